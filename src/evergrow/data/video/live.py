"""The latest frame of a camera or a stream. Those that come while it is being looked at are dropped."""

import errno
import logging
import re
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager

import av

from evergrow.data.images.frames import Frame
from evergrow.data.video.decoding import upright
from evergrow.errors import DataError
from evergrow.utils.notices import warn

log = logging.getLogger(__name__)

SCHEMES = "rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp", "srt"
OF_A_STREAM = {
    "rtsp_transport": "tcp",  # lost packets would smear the picture
    "protocol_whitelist": ",".join([*SCHEMES, "tls", "rtp", "crypto", "httpproxy"]),
    "analyzeduration": "500000",
    "tls_verify": "1",
}
ADDRESS = re.compile(r"(?P<scheme>\w+://)([^/?#]*@)?(?P<host>([\w.-]*|\[[\w:.%]+])(:\d+)?)([/?#]|$)")
AT_AFTER_HOST = re.compile(r"://[^/?#]*[/?#].*@")
WITH_TLS = "https://", "rtsps://", "rtmps://"
TLS_FAILURE = (
    "its TLS connection failed, most likely because the certificate is not trusted or is for another host. "
    "To trust a camera's own certificate, set SSL_CERT_FILE to that file"
)
CAMERAS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
SECONDS_SILENT, SECONDS_BETWEEN_TRIES = 10, 1


def without_secrets(source: str) -> str:
    """Return a stream's scheme, host and port, since any other part may hold a password. Raises DataError."""
    if "://" not in source:
        return source
    if not (parts := ADDRESS.match(source)):
        raise DataError(
            "The stream's address must start with SCHEME://HOST or SCHEME://USER:PASSWORD@HOST:PORT. "
            "In a password, write / as %2F, ? as %3F and # as %23."
        )
    return parts["scheme"] + parts["host"]


def live_frames(source: str, every: float) -> Iterator[Frame]:
    """Give a frame at most every so many seconds, with the Unix time. Raises DataError if a camera cannot be opened."""
    reader = _Reader(source)
    try:
        while True:
            due, (seen, frame) = time.monotonic() + every, reader.take()
            yield Frame(reader.name, round(seen, 3), upright(frame))
            time.sleep(max(0, due - time.monotonic()))
    finally:
        reader.is_closed = True


class _Reader:
    """Its thread reads all the time, so that no buffer ever fills with old frames."""

    def __init__(self, source: str) -> None:
        self._source, self.name, self.is_closed = source, without_secrets(source), False
        if "://" in source and source.partition("://")[0].lower() not in SCHEMES:
            raise DataError(f"{self.name} is no stream that can be read. Those start with {', '.join(SCHEMES)}.")
        self._arrival = threading.Condition()
        self._latest: tuple[float, av.VideoFrame] | DataError | None = None
        threading.Thread(target=self._read, name="frames", daemon=True).start()

    def take(self) -> tuple[float, av.VideoFrame]:
        with self._arrival:
            while not self._latest:
                self._arrival.wait(1)  # Windows lets Ctrl-C through only between waits
            latest, self._latest = self._latest, None
        if isinstance(latest, DataError):
            raise latest
        return latest

    def _give(self, latest: tuple[float, av.VideoFrame] | DataError) -> None:
        with self._arrival:
            self._latest = latest
            self._arrival.notify()

    def _read(self) -> None:
        has_worked, trouble = False, None
        while not self.is_closed:
            cause = "it has ended"
            try:
                with self._opened() as container:
                    for frame in container.decode(video=0):
                        if self.is_closed:
                            return
                        if trouble or not has_worked:
                            log.info("Watching %s.", self.name)
                        has_worked, trouble = True, None
                        self._give((time.time(), frame))
            except (av.FFmpegError, IndexError, ValueError) as error:  # the whole message would have the password
                cause = self._cause_of(error)
            if not (has_worked or "://" in self._source):
                self._give(DataError(f"The camera {self.name} cannot be opened: {cause}. Check that it is free."))
                return
            if cause != trouble:
                # In `user:p@ss#1@host`, part of the password is read as the host. A stream that has worked is safe.
                may_hold_password = not has_worked and AT_AFTER_HOST.search(self._source)
                warn("%s gives no frames: %s. Trying again.", "The stream" if may_hold_password else self.name, cause)
                trouble = cause
            time.sleep(SECONDS_BETWEEN_TRIES)

    def _cause_of(self, error: Exception) -> str:
        # FFmpeg reports a refused certificate only as an input/output error.
        if getattr(error, "errno", None) == errno.EIO and self.name.lower().startswith(WITH_TLS):
            return TLS_FAILURE
        return str(getattr(error, "strerror", None) or "it gives no video").lower()

    def _opened(self) -> AbstractContextManager[av.container.InputContainer]:
        source = self._source
        if "://" in source:
            options = dict(OF_A_STREAM)
            if trusted := ssl.get_default_verify_paths().cafile:  # this honours SSL_CERT_FILE
                options["ca_file"] = trusted
            return av.open(source, "r", container_options=options, timeout=SECONDS_SILENT)
        device = f"/dev/video{source}" if source.isdecimal() and sys.platform == "linux" else source
        rate = {"framerate": "30"} if sys.platform == "darwin" else {}  # its default is one that few cameras have
        return av.open(device, "r", CAMERAS.get(sys.platform), container_options=rate)
