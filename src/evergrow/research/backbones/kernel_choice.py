"""Choosing between the stock kernels and those for x86.

The x86 kernels call private operators of PyTorch, which any release may change. So they are tested once per process.
"""

import math
import os
from functools import cache
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from evergrow.encoders.embeddings import Floats
from evergrow.encoders.hardware import is_x86
from evergrow.encoders.weights import Affine
from evergrow.errors import SettingsError, one_line
from evergrow.research.backbones import kernels, x86_kernels
from evergrow.utils.reporting import warn

KERNELS_VARIABLE = "EVERGROW_KERNELS"
MAX_RELATIVE_ERROR = 0.1
"""How far the x86 kernels in bfloat16 may be from the stock kernels in float32, as a share of the largest value."""


def kernels_for(device: torch.device, dtype: torch.dtype) -> ModuleType:
    """Return the module `kernels` or `x86_kernels`. Both provide `Linear` and `attention`."""
    choice = os.environ.get(KERNELS_VARIABLE, "").strip().lower()
    if choice not in ("", "auto", "stock"):
        raise SettingsError(f"{KERNELS_VARIABLE} cannot be {choice}. Set it to auto or stock.")
    suits_x86 = device.type == "cpu" and is_x86() and dtype == torch.bfloat16
    may_use_x86 = choice != "stock" and suits_x86 and torch.backends.mkldnn.is_available()
    return x86_kernels if may_use_x86 and _x86_kernels_work() else kernels


@cache
def _x86_kernels_work() -> bool:
    try:
        if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            x86_results = _run_tiny_block(x86_kernels, torch.bfloat16)
            stock_results = _run_tiny_block(kernels, torch.float32)
            for x86, stock in zip(x86_results, stock_results, strict=True):
                is_close = (x86.float() - stock).abs().max() <= MAX_RELATIVE_ERROR * stock.abs().max()
                if not is_close:
                    raise ArithmeticError("they give other numbers than PyTorch's own")
    except Exception as error:  # a changed operator can fail in any way
        warn(
            "evergrow's fast x86 kernels do not work with torch %s (%s), so it uses PyTorch's own, which are slower. "
            "Upgrade evergrow, or set %s=stock to skip this check.",
            torch.__version__,
            one_line(error, 120) or type(error).__name__,
            KERNELS_VARIABLE,
        )
        return False
    return True


def _run_tiny_block(module: ModuleType, dtype: torch.dtype) -> list[Tensor]:
    """Return the outputs and gradients of a tiny random block, which takes every path through the kernels."""
    length = 5
    width = 16
    heads = 2
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> Floats:
        return rng.standard_normal(shape, np.float32)

    def random_layer(outputs: int) -> kernels.Linear:
        layer = Affine(noise(outputs, width) / math.sqrt(width), noise(outputs))
        return module.Linear(layer, torch.device("cpu"), dtype)

    qkv = random_layer(3 * width)
    out = random_layer(width)
    tokens = torch.from_numpy(noise(2, length, width)).to(dtype)
    prefix = torch.from_numpy(noise(2, 2, heads, 3, width // heads))
    # The GELU is fused into the layer only while no gradient is needed.
    activations = [out(tokens, gelu=approximation) for approximation in ("none", "tanh")]

    tokens.requires_grad_()
    prefix.requires_grad_()
    outputs = out(module.attention(qkv(tokens), prefix, heads, length), residual=tokens)
    gradients = torch.autograd.grad(outputs.float().square().sum(), (tokens, prefix))
    return [*activations, outputs.detach(), *gradients]
