"""A small data set, decoded once and held on a GPU, where its training views are then made."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from evergrow.data.images.batches import Images, decode_groups, in_groups, refuse_unreadable


@dataclass(frozen=True)
class HeldImages:
    pixels: Tensor
    """These are uint8, (images, 3, height, width). A smaller image lies in the top left corner."""
    sizes: list[tuple[int, int]]
    """These are each image's width and height."""

    @classmethod
    def of(cls, images: Images, size: int, device: torch.device, most_bytes: int) -> Self | None:
        """Decode and upload the images, or give None if they need more than `most_bytes`.

        `size` is that of the views.
        """
        decoded, height, width = [], 0, 0
        for group, errors in decode_groups(images, lambda image, _: image, in_groups(range(len(images)), 16), size):
            refuse_unreadable(errors.values())
            for array in group.values():
                height, width = max(height, array.shape[0]), max(width, array.shape[1])
                decoded.append(array)
            if 3 * height * width * len(images) > most_bytes:
                return None
        padded = np.zeros((len(images), 3, height, width), np.uint8)
        for place, array in zip(padded, decoded, strict=True):
            place[:, : array.shape[0], : array.shape[1]] = array.transpose(2, 0, 1)
        return cls(torch.from_numpy(padded).to(device), [array.shape[1::-1] for array in decoded])

    def views(self, rows: Tensor, size: int) -> Tensor:
        """Give what `cropped` makes, without its rounding to whole numbers: float32 (batch, 3, size, size).

        Each of `rows` is an image's index, then its `Crop`.
        """
        index, left, top, right, bottom, mirrored = rows.unbind(1)
        down = _resampling(top, bottom, self.pixels.shape[2], size)
        across = _resampling(left, right, self.pixels.shape[3], size)
        across = torch.where(mirrored[:, None, None] > 0, across.flip(1), across)
        return down[:, None] @ self.pixels[index].float() @ across.mT[:, None]


def _resampling(start: Tensor, end: Tensor, side: int, size: int) -> Tensor:
    """Give matrices, (batch, size, side), that scale a span of pixels to `size` as Pillow's bilinear filter does."""
    start, end = start[:, None, None], end[:, None, None]
    step = (end - start) / size
    sources = torch.arange(side, device=start.device) + 0.5
    targets = start + (torch.arange(size, device=start.device)[:, None] + 0.5) * step
    weights = (1 - (sources - targets).abs() / step.clamp(min=1)).clamp(min=0) * ((start < sources) & (sources < end))
    return weights / weights.sum(2, keepdim=True)
