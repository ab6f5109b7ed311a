"""A picture that is a frame of a video."""

from dataclasses import dataclass

from PIL import Image

VIDEO_SUFFIXES = (
    ".3gp",
    ".avi",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ts",
    ".webm",
    ".wmv",
)
FRAME_BITS = 12
"""The hashes of one video's frames differ only in so many of their last bits, which shows them to be one group."""


@dataclass(frozen=True, eq=False)
class Frame:
    video: str
    """This is its path or address, without any password."""
    time: float
    image: Image.Image
    digest: bytes = b""
    number: int = 0
    """A frame that is to be learned has its video's SHA-256, and its place among the frames that were looked at."""
