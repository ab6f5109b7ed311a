"""torch.compile for the parts of a block, with one line said where it cannot work."""

import logging
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

from evergrow.errors import is_out_of_memory, one_line
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)

MOST_GRAPHS = 64
"""A block differs by its prefix, by what needs a gradient and by the batch. DualPrompt passes PyTorch's limit of 8."""

Part = Callable[..., Tensor]


def compiled(parts: list[Part], device: torch.device) -> list[Part]:
    """Once any of them has failed to compile, all run as they are."""
    if device.type == "cuda" and not find_spec("triton"):
        log.info("Triton is not installed, so training runs without compiling.")
        return parts
    failed = False

    def give_up(error: Exception) -> None:
        nonlocal failed
        failed = True
        warn("Compiling failed (%s), so training runs without it.", one_line(error, 150))

    def guarded(part: Part) -> Part:
        fast = torch._dynamo.config.patch(recompile_limit=MOST_GRAPHS)(torch.compile(part))

        def run(*given: object) -> Tensor:
            try:
                return (part if failed else fast)(*given)
            except torch._dynamo.exc.TorchDynamoException as error:
                if is_out_of_memory(error):
                    raise
                give_up(error)
                return part(*given)

        return run

    try:
        return list(map(guarded, parts))
    except RuntimeError as error:  # torch.compile itself refuses a Python that is newer than it knows
        give_up(error)
        return parts
