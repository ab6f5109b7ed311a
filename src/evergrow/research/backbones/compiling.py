"""`torch.compile` for the parts of a block. If it fails, one line is logged and training goes on without it."""

import logging
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

from evergrow.errors import is_out_of_memory, one_line
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)

MAX_GRAPHS = 64
"""The limit on recompiling a part. It is compiled again for each kind of prefix, each set of inputs that need a
gradient and each batch size, so DualPrompt exceeds PyTorch's own limit of 8."""

Part = Callable[..., Tensor]


def compile_parts(parts: list[Part], device: torch.device) -> list[Part]:
    """Return a compiled version of each function. Once one of them has failed to compile, all run uncompiled."""
    if device.type == "cuda" and not find_spec("triton"):
        log.info("Triton is not installed, so training runs without compiling.")
        return parts
    has_failed = False

    def give_up(error: Exception) -> None:
        nonlocal has_failed
        has_failed = True
        warn("Compiling failed (%s), so training runs without it.", one_line(error, 150))

    def compile_with_fallback(part: Part) -> Part:
        compiled_part = torch._dynamo.config.patch(recompile_limit=MAX_GRAPHS)(torch.compile(part))

        def run(*args: object) -> Tensor:
            if has_failed:
                return part(*args)
            try:
                return compiled_part(*args)
            except torch._dynamo.exc.TorchDynamoException as error:
                if is_out_of_memory(error):
                    raise
                give_up(error)
                return part(*args)

        return run

    try:
        return [compile_with_fallback(part) for part in parts]
    except RuntimeError as error:  # torch.compile refuses a version of Python that is newer than it knows
        give_up(error)
        return parts
