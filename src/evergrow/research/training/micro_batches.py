"""Splitting a batch into micro-batches, to limit how many images go through the backbone at once.

The results of the micro-batches add up to the result of the whole batch, so splitting changes only memory and speed.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from evergrow.errors import counted, is_out_of_memory
from evergrow.research.backbones.base import Backbone
from evergrow.research.training.hardware import out_of_memory_error

log = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_CPU_BYTES = 10_000_000
"""On a CPU, the limit for a micro-batch's activations between two layers. Training's memory is proportional to it."""
MAX_CPU_BYTES_PER_THREAD = 2_500_000
"""With few threads, this lower limit applies instead."""
INFERENCE_MEMORY_SHARE = 0.5
"""The share of those limits that a pass without gradients uses.

With larger tensors, glibc would return their memory to the system after every block and then have to request it again.
"""


@dataclass
class MicroBatches:
    """Splits batches, and learns from each out-of-memory error to split them further."""

    max_size: int
    divisible: bool = True
    """False if an image's result depends on the rest of its batch, so that a batch must never be split."""

    @classmethod
    def for_backbone(
        cls, backbone: Backbone, batch_size: int, divisible: bool = True, memory_share: float = 1
    ) -> "MicroBatches":
        """Choose the initial size. A GPU starts with the whole batch, and a CPU with what fits the limits above."""
        if backbone.device.type != "cpu" or not divisible:
            return cls(batch_size, divisible)
        bytes_per_image = backbone.activations * backbone.dtype.itemsize
        max_bytes = min(MAX_CPU_BYTES, MAX_CPU_BYTES_PER_THREAD * torch.get_num_threads())
        images_that_fit = int(memory_share * max_bytes) // bytes_per_image
        return cls(min(batch_size, max(1, images_that_fit)))

    def run(self, image_count: int, work: Callable[[list[slice]], Result]) -> Result:
        """Call `work` with the slices that split a batch of `image_count` images.

        If the device runs out of memory, `work` is called again with micro-batches of half the size, so it must be safe
        to repeat. Later batches keep the smaller size.
        """
        while True:
            size = min(self.max_size, image_count)
            try:
                return work(self._split(image_count))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if size <= 1 or not self.divisible:
                    raise out_of_memory_error(counted(size, "image")) from error
            self.max_size = math.ceil(size / 2)
            log.info("The device ran out of memory. Each batch is now processed %d images at a time.", self.max_size)

    def _split(self, image_count: int) -> list[slice]:
        """Return as few slices as possible, whose lengths differ by at most one."""
        count = math.ceil(image_count / self.max_size)
        return [slice(image_count * index // count, image_count * (index + 1) // count) for index in range(count)]
