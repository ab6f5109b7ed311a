"""Test videos, as files and as a stream on the loopback interface."""

import io
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import av
import numpy as np

from http_support import with_tls
from support import picture

FRAMES_PER_SECOND = 10


def frames(colours, seconds=2, seed=0):
    """Yield frames that show each colour's picture for `seconds`, with new noise in every frame."""
    rng = np.random.default_rng(seed)
    for colour in colours:
        still = picture(colour, 50).repeat(4, axis=0).repeat(4, axis=1)
        for _ in range(round(seconds * FRAMES_PER_SECOND)):
            noisy = still + rng.normal(0, 5, still.shape)
            yield noisy.clip(0, 255).astype(np.uint8)


def write_video(file, arrays, form=None, *, codec="mpeg4", rotation=0, mirrored=False, pixel_aspect=None, times=None):
    """Encode RGB arrays into a path or an open file, and return it.

    `form` is FFmpeg's name for the container, and `times` has the second at which each frame appears.
    """
    with av.open(file, "w", form) as container:
        stream = container.add_stream(codec, FRAMES_PER_SECOND, bit_rate=4 * 10**6, gop_size=5)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        for number, array in enumerate(arrays):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = array.shape[:2]
            frame = av.VideoFrame.from_ndarray(array, "rgb24")
            frame.pts = round(times[number] * FRAMES_PER_SECOND) if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())  # flushes the encoder
    return file


def self_signed(folder, host):
    """Create a certificate for a host such as `IP:127.0.0.1`, with its key next to it, and return its path."""
    certificate = folder / "camera.pem"
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", certificate.with_suffix(".key")]
    subject = ["-subj", "/CN=camera", "-addext", f"subjectAltName={host}"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", certificate], check=True, capture_output=True)
    return certificate


@contextmanager
def streaming(colour, port=0, certificate=None, requests=None):
    """Serve an endless video of one colour to a single client, and yield the port.

    With a `certificate`, the server uses HTTPS. If `requests` is a list, the client's request is appended to it.
    """
    content = write_video(io.BytesIO(), frames([colour], seconds=1), "mpegts").getvalue()
    stopped = threading.Event()

    def accept():
        connection, _ = listener.accept()
        if not certificate:
            return connection
        return with_tls(connection, certificate)

    def serve():
        with suppress(OSError), accept() as connection:
            request = connection.recv(9999)
            if requests is not None:
                requests.append(request)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while not stopped.wait(0.05):
                connection.sendall(content)

    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            stopped.set()
