"""Reading the latest frame from a camera or a stream. Frames that arrive while the caller is busy are dropped."""

import errno
import logging
import math
import re
import ssl
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import takewhile
from typing import Any

import av

from evergrow.data.images.inputs import Frame
from evergrow.data.video.frames import MIN_HOLD_SECONDS, DecodedFrame, decode_packets
from evergrow.errors import DataError, counted
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp")
OPTIONAL_SCHEMES = ("srt",)
"""These work only with a build of FFmpeg that has them, which PyAV's wheels do not."""
TLS_PREFIXES = ("https://", "rtsps://", "rtmps://")
STREAM_OPTIONS = {
    "rtsp_transport": "tcp",  # over UDP, lost packets would smear the picture
    "protocol_whitelist": ",".join([*SCHEMES, *OPTIONAL_SCHEMES, "tls", "rtp", "crypto", "httpproxy"]),
    "analyzeduration": "500000",
    "tls_verify": "1",
}
ADDRESS = re.compile(r"(?P<scheme>\w+://)([^/?#]*@)?(?P<host>([\w.-]*|\[[\w:.%]+])(:\d+)?)([/?#]|$)")
AT_SIGN_AFTER_HOST = re.compile(r"://[^/?#]*[/?#].*@")
TLS_FAILURE = (
    "its TLS connection failed, most likely because the certificate is not trusted or is for another host. "
    "To trust a camera's own certificate, set SSL_CERT_FILE to that file"
)
NO_VIDEO_OVER_HTTPS = (
    "it gives no video. If it is an HLS stream, the certificate of its segments may not be trusted. "
    "On Linux, FFmpeg verifies that certificate only against /etc/pki/tls/cert.pem"
)
CAMERA_FORMAT_BY_PLATFORM = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
TIMEOUT_SECONDS = 10
"""A stream that sends nothing for this long is opened again."""
SECONDS_BETWEEN_TRIES = 1
SECONDS_BETWEEN_POLLS = 0.005

_TimedFrame = tuple[float, DecodedFrame]
"""The Unix time at which a frame arrived, and the frame."""


def without_secrets(source: str) -> str:
    """Return only a stream's scheme, host and port, because any other part may hold a password. Raises DataError."""
    if "://" not in source:
        return source
    address = ADDRESS.match(source)
    if not address:
        raise DataError(
            "The stream's address must start with SCHEME://HOST or SCHEME://USER:PASSWORD@HOST:PORT. "
            "In a password, write / as %2F, ? as %3F and # as %23."
        )
    return address["scheme"] + address["host"]


def live_frames(source: str, every: float, max_looks: int) -> Iterator[Frame]:
    """Yield the latest frame at most once per `every` seconds. Raises DataError if the source can never be opened.

    Some sources send a frame only when the picture changes. So while a source is connected, its latest frame is yielded
    again for each period without a new one, up to `max_looks` times in all.
    """
    reader = _Reader(source)
    hold_seconds = max(every, MIN_HOLD_SECONDS)
    try:
        while True:
            arrival_time, decoded = reader.take()
            frame = Frame(reader.name, round(arrival_time, 3), decoded.as_shown())
            for _ in range(max_looks):
                looked_at = time.monotonic()
                yield frame
                time.sleep(max(0, looked_at + every - time.monotonic()))
                if reader.wait(looked_at + hold_seconds - time.monotonic()) or not reader.is_connected:
                    break
    finally:
        reader.is_closed = True


class _Reader:
    """Reads a source continuously on a background thread, so that no buffer fills up with old frames.

    The thread reconnects after a failure, and ends once `is_closed` is set.
    """

    def __init__(self, source: str) -> None:
        self.name = without_secrets(source)
        self.is_closed = False
        self._source = source
        self._is_stream = "://" in source
        if self._is_stream and source.partition("://")[0].lower() not in (*SCHEMES, *OPTIONAL_SCHEMES):
            raise DataError(
                f"{self.name} is not a stream that can be read. A stream's address starts with {', '.join(SCHEMES)}."
            )
        self._has_worked = False
        self._damaged_packets = 0
        self._reported_failure: str | None = None
        self._arrival = threading.Condition()
        self._latest: _TimedFrame | DataError | None = None
        threading.Thread(target=self._run, name="frames", daemon=True).start()

    @property
    def is_connected(self) -> bool:
        return self._has_worked and not self._reported_failure

    def wait(self, seconds: float) -> bool:
        """Wait at most this long for a frame that has not been taken yet, and return whether there is one."""
        with self._arrival:
            return bool(self._arrival.wait_for(lambda: self._latest, seconds))

    def take(self) -> _TimedFrame:
        """Wait for a frame that has not been taken yet, and return the newest."""
        with self._arrival:
            while not self._latest:
                self._arrival.wait(1)  # on Windows, Ctrl-C only gets through between waits
            latest = self._latest
            self._latest = None
        if isinstance(latest, DataError):
            raise latest
        return latest

    def _publish(self, latest: _TimedFrame | DataError) -> None:
        with self._arrival:
            self._latest = latest
            self._arrival.notify()

    def _run(self) -> None:
        while not self.is_closed:
            try:
                self._read_until_end()
                cause = "it has ended"
            except av.error.ProtocolNotFoundError:
                self._publish(DataError(f"{self.name} cannot be read, because PyAV's FFmpeg lacks that protocol."))
                return
            except (av.FFmpegError, IndexError, ValueError) as error:
                cause = self._cause_of(error)
            if self.is_closed:
                return
            if not self._is_stream and not self._has_worked:
                self._publish(DataError(f"The camera {self.name} cannot be opened: {cause}. Check that it is free."))
                return
            self._warn_once(cause)
            time.sleep(SECONDS_BETWEEN_TRIES)

    def _read_until_end(self) -> None:
        with self._open() as container:
            for frame in decode_packets(container.streams.video[0], self._packets(container), self._count_damage):
                if not self.is_connected:
                    log.info("Watching %s.", self.name)
                self._has_worked = True
                self._reported_failure = None
                self._publish((time.time(), frame))

    def _packets(self, container: av.container.InputContainer) -> Iterator["av.Packet[Any]"]:
        """Yield the source's packets until it ends or this reader is closed."""
        while not self.is_closed:
            try:
                yield from takewhile(lambda _: not self.is_closed, container.demux(video=0))
                return
            except BlockingIOError:  # a camera on macOS reports EAGAIN until its next frame is ready
                time.sleep(SECONDS_BETWEEN_POLLS)

    def _count_damage(self) -> None:
        """Warn of the first damaged frame, and again at the tenth, the hundredth and so on."""
        self._damaged_packets += 1
        if math.log10(self._damaged_packets).is_integer():
            warn("Skipped %s of the stream so far.", counted(self._damaged_packets, "damaged frame"))

    def _warn_once(self, cause: str) -> None:
        """Warn of a failure, unless the previous attempt failed for the same cause."""
        if cause == self._reported_failure:
            return
        # In `user:p@ss#1@host`, part of the password is mistaken for the host. If the stream worked, the host is real.
        may_show_password = not self._has_worked and AT_SIGN_AFTER_HOST.search(self._source)
        name = "The stream" if may_show_password else self.name
        warn("%s sends no frames: %s. Trying again.", name, cause)
        self._reported_failure = cause

    def _cause_of(self, error: Exception) -> str:
        """Describe an error without its full text, which would include the address and its password."""
        # FFmpeg reports both a closed connection and a rejected certificate only as an input/output error.
        is_io_error = getattr(error, "errno", None) == errno.EIO
        if is_io_error and self._is_stream and self.is_connected:
            return "the connection was closed"
        if is_io_error and self.name.lower().startswith(TLS_PREFIXES):
            return TLS_FAILURE
        # FFmpeg skips each HLS segment that it cannot open, and then reports the empty stream as invalid data.
        if isinstance(error, av.error.InvalidDataError) and self.name.lower().startswith("https://"):
            return NO_VIDEO_OVER_HTTPS
        return str(getattr(error, "strerror", None) or "it gives no video").lower()

    def _open(self) -> AbstractContextManager[av.container.InputContainer]:
        if self._is_stream:
            options = dict(STREAM_OPTIONS)
            if ca_file := ssl.get_default_verify_paths().cafile:  # this honours SSL_CERT_FILE
                options["ca_file"] = ca_file
            # PyAV warns of the options that this protocol does not use. They are needed anyway, because an http
            # address can redirect to https.
            warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=__name__)
            return av.open(self._source, "r", container_options=options, timeout=TIMEOUT_SECONDS)
        device = self._source
        if sys.platform == "linux" and device.isdecimal():
            device = f"/dev/video{device}"
        # On macOS, FFmpeg's default frame rate is one that few cameras support.
        options = {"framerate": "30"} if sys.platform == "darwin" else {}
        return av.open(device, "r", CAMERA_FORMAT_BY_PLATFORM.get(sys.platform), container_options=options)
