"""Videos of pictures, as files and as a stream on loopback."""

import io
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import av
import numpy as np

from support import picture

RATE = 10


def frames(colours, seconds=2, seed=0):
    """Each colour's picture stands for so long, under fresh noise."""
    rng = np.random.default_rng(seed)
    for colour in colours:
        still = picture(colour, 50).repeat(4, 0).repeat(4, 1)
        for _ in range(round(seconds * RATE)):
            yield (still + rng.normal(0, 5, still.shape)).clip(0, 255).astype(np.uint8)


def write_video(file, arrays, form=None, rotation=0):
    with av.open(file, "w", form) as container:
        stream = container.add_stream("mpeg4", RATE, bit_rate=4 * 10**6, gop_size=5)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, array in enumerate(arrays):
            if not number:
                stream.height, stream.width = array.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(array, "rgb24")))
        container.mux(stream.encode())
    return file


def self_signed(folder, host):
    """Makes a certificate for a host such as IP:127.0.0.1, with its key beside it."""
    certificate = folder / "camera.pem"
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", certificate.with_suffix(".key")]
    subject = ["-subj", "/CN=camera", "-addext", f"subjectAltName={host}"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", certificate], check=True, capture_output=True)
    return certificate


@contextmanager
def streaming(colour, port=0, certificate=None, requests=None):
    """Serves that colour again and again, over HTTP or with a certificate over HTTPS, and gives the port."""
    content, ended = write_video(io.BytesIO(), frames([colour], 1), "mpegts").getvalue(), threading.Event()

    def accepted():
        connection = listener.accept()[0]
        if not certificate:
            return connection
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        return context.wrap_socket(connection, server_side=True)

    def serve():
        with suppress(OSError), accepted() as connection:
            request = connection.recv(9999)
            if requests is not None:
                requests.append(request)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while not ended.wait(0.05):
                connection.sendall(content)

    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            ended.set()
