"""From a video's packets to pictures as a player shows them. Files, streams and cameras all use this."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image

from evergrow.data.images.hdr import ColourSpace

MIN_HOLD_SECONDS = 0.2
"""With a variable frame rate, a frame that stays on screen is seen again after each period, but no sooner than this."""


class DecodedFrame(NamedTuple):
    """A frame, with the facts about its stream that are needed to show it.

    Attributes:
        pixel_aspect: The width of a pixel divided by its height.
    """

    frame: av.VideoFrame
    colour_space: ColourSpace
    pixel_aspect: float

    def as_shown(self) -> Image.Image:
        """Return the picture in sRGB, with square pixels, and turned and mirrored as its display matrix says."""
        frame = self.frame
        width = max(1, round(frame.width * self.pixel_aspect))
        image = Image.fromarray(frame.to_ndarray(format="rgb24", width=width))
        image = self.colour_space.to_srgb(image)

        side_data = frame.side_data.get("DISPLAYMATRIX")
        if not side_data:
            return image
        # The matrix moves the point (x, y) to (a x + c y, b x + d y), where y points down.
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3).tolist()
        if a * d < b * c:  # a negative determinant mirrors. This flip leaves the direction of the x axis to rotate.
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        return image.rotate(-round(math.degrees(math.atan2(b, a))), expand=True)


def decode_packets(
    stream: av.VideoStream, packets: Iterable["av.Packet[Any]"], on_damage: Callable[[], None]
) -> Iterator[DecodedFrame]:
    """Decode those packets that belong to the stream. A damaged one is skipped, and `on_damage` is called."""
    for packet in packets:
        if packet.stream is not stream:
            continue
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            on_damage()
            continue
        codec = stream.codec_context
        colour_space = ColourSpace(codec.color_primaries, codec.color_trc)
        for frame in frames:
            yield DecodedFrame(frame, colour_space, float(stream.sample_aspect_ratio or 1))
