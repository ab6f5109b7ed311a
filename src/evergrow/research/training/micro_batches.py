"""How many images go through the backbone at once. Micro-batches add up to the result of the whole batch."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import torch

from evergrow.errors import counted, is_out_of_memory
from evergrow.research.backbones.base import Backbone
from evergrow.research.training.hardware import no_memory

log = logging.getLogger(__name__)

Result = TypeVar("Result")

CPU_BYTES_A_THREAD, CPU_BYTES = 2_500_000, 10_000_000
"""A micro-batch's activations between two layers take at most this. Training's memory grows in proportion to it."""
PASS_SHARE = 0.5
"""A pass without gradients takes this share of that. glibc would hand more back to the system after every block."""


@dataclass
class MicroBatches:
    most: int
    divisible: bool = True

    @classmethod
    def of(cls, backbone: Backbone, batch: int, divisible: bool = True, share: float = 1) -> Self:
        """A GPU starts with the whole batch."""
        if backbone.device.type != "cpu" or not divisible:
            return cls(batch, divisible)
        image_bytes = backbone.activations * backbone.dtype.itemsize
        room = min(CPU_BYTES, CPU_BYTES_A_THREAD * torch.get_num_threads())
        return cls(min(batch, max(1, int(share * room) // image_bytes)))

    def run(self, images: int, work: Callable[[list[slice]], Result]) -> Result:
        """Give `work` a batch's micro-batches. If memory runs out it starts again, and all later ones are smaller."""
        while True:
            count = math.ceil(images / self.most)
            try:
                return work([slice(images * part // count, images * (part + 1) // count) for part in range(count)])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if min(self.most, images) <= 1 or not self.divisible:
                    raise no_memory(counted(min(self.most, images), "image")) from error
            self.most = math.ceil(min(self.most, images) / 2)
            log.info("The device's memory is full. Each batch now goes through %d images at a time.", self.most)
