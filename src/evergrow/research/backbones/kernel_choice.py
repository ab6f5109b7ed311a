"""Whether the x86 kernels serve. They call private operators of PyTorch, which any release may change."""

import math
import os
import platform
from functools import cache
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from evergrow.encoders.pretraining import Floats
from evergrow.encoders.weights import Affine
from evergrow.errors import SettingsError, one_line
from evergrow.research.backbones import kernels, x86_kernels
from evergrow.utils.reporting import warn

SWITCH = "EVERGROW_KERNELS"
TOLERANCE = 0.1
"""The x86 kernels may be so far from the stock ones in float32."""
TOKENS, WIDTH, HEADS = 5, 16, 2


def kernels_for(device: torch.device, dtype: torch.dtype) -> ModuleType:
    if (asked := os.environ.get(SWITCH, "").strip().lower()) not in ("", "auto", "stock"):
        raise SettingsError(f"{SWITCH} cannot be {asked}. Set it to auto or stock.")
    on_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    usable = asked != "stock" and on_x86 and dtype == torch.bfloat16 and torch.backends.mkldnn.is_available()
    return x86_kernels if usable and _x86_kernels_work() else kernels


@cache
def _x86_kernels_work() -> bool:
    try:
        if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            results = _probe(x86_kernels, torch.bfloat16), _probe(kernels, torch.float32)
            for tuned, stock in zip(*results, strict=True):
                if not (tuned.float() - stock).abs().max() <= TOLERANCE * stock.abs().max():
                    raise ArithmeticError("they give other numbers than PyTorch's own")
    except Exception as error:  # a changed operator can fail in any way
        warn(
            "evergrow's fast x86 kernels do not work with torch %s (%s), so it uses PyTorch's own, which are slower. "
            "Upgrade evergrow, or set %s=stock to skip this check.",
            *(torch.__version__, one_line(error, 120) or type(error).__name__, SWITCH),
        )
        return False
    return True


def _probe(module: ModuleType, dtype: torch.dtype) -> list[Tensor]:
    """Give a tiny block's outputs and gradients, by every path that the kernels have."""
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> Floats:
        return rng.standard_normal(shape, np.float32)

    qkv, out = (
        module.Linear(Affine(noise(rows, WIDTH) / math.sqrt(WIDTH), noise(rows)), torch.device("cpu"), dtype)
        for rows in (3 * WIDTH, WIDTH)
    )
    tokens, prefix = map(torch.from_numpy, (noise(2, TOKENS, WIDTH), noise(2, 2, HEADS, 3, WIDTH // HEADS)))
    tokens = tokens.to(dtype)
    activated = [out(tokens, gelu=form) for form in ("none", "tanh")]
    inputs = tokens.requires_grad_(), prefix.requires_grad_()
    outputs = out(module.attention(qkv(tokens), prefix, HEADS, TOKENS), residual=tokens)
    return [*activated, outputs.detach(), *torch.autograd.grad(outputs.float().square().sum(), inputs)]
