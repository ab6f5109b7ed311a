"""Whether the x86 kernels serve. They call private operators of PyTorch, which any release may change."""

import os
import platform
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from evergrow.backbones import kernels, x86_kernels
from evergrow.backbones.weights import Affine
from evergrow.errors import SettingsError, one_line
from evergrow.utils.notices import warn

SWITCH = "EVERGROW_KERNELS"
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}
"""The x86 kernels have these precisions, and may be so far from the stock ones in each."""
WIDTH, HEADS = 16, 2


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def kernels_for(device: torch.device, dtype: torch.dtype) -> ModuleType:
    if (asked := os.environ.get(SWITCH, "").strip().lower()) not in ("", "auto", "stock"):
        raise SettingsError(f"{SWITCH} cannot be {asked}. Set it to auto or stock.")
    on_x86 = device.type == "cpu" and is_x86()
    usable = asked != "stock" and on_x86 and dtype in TOLERANCES and torch.backends.mkldnn.is_available()
    return x86_kernels if usable and _x86_kernels_work(dtype) else kernels


@cache
def _x86_kernels_work(dtype: torch.dtype) -> bool:
    try:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            for tuned, stock in zip(_probe(x86_kernels, dtype), _probe(kernels, torch.float32), strict=True):
                if not (tuned.float() - stock).abs().max() <= TOLERANCES[dtype] * stock.abs().max():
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
    rng, results = torch.Generator().manual_seed(0), []

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=rng, dtype=torch.float32, device="cpu")

    qkv, out = (
        module.Linear(Affine(noise(rows, WIDTH) / WIDTH**0.5, noise(rows)), torch.device("cpu"), dtype)
        for rows in (3 * WIDTH, WIDTH)
    )
    for count in (5, 32):  # too few tokens for a convolution, and enough
        tokens, prefix = noise(2, count, WIDTH).to(dtype), noise(2, 2, HEADS, 3, WIDTH // HEADS)
        results += [out(tokens, gelu=form) for form in ("none", "tanh")]
        inputs = tokens.requires_grad_(), prefix.requires_grad_()
        outputs = out(module.attention(qkv(tokens), prefix, HEADS, count), residual=tokens)
        results += [outputs.detach(), *torch.autograd.grad(outputs.float().square().sum(), inputs)]
    return results
