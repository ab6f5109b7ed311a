"""The least time that a training step could take: its necessary FLOPs over the best rate of a matrix product."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.nn import functional as F

from evergrow.encoders.weights import Affine
from evergrow.research.backbones import x86_kernels
from evergrow.research.backbones.kernel_choice import kernels_for
from evergrow.research.training.hardware import dtype_of
from evergrow.utils.hardware import Hardware
from jobs import Setup

DEPTH, PATCH_VALUES = 12, 3 * 16**2
PREFIX_ROWS = {"convprompt": [20] * 7, "dualprompt": [5] * 5, "coda": [4] * 5}
OURS = ("l2p", "none", "tuned", "convprompt", "dualprompt", "coda", "ranpac", "ease", "inflora")
"""These are the methods, with `tuned` for `norms`."""
DEFAULT_WIDTH, DEFAULT_TOKENS = 768, 121
"""`tuned` trains its SigLIP on views of 176 px."""


def step_flops(method: str, batch: int, width: int = 768, patches: int = 196) -> float:
    """Of the backbone's matrix products alone. Prompts, adapters and every other operator count as overhead."""
    if method == "tuned":  # all tokens are read, by the keys and values of the pooling
        width, tokens = DEFAULT_WIDTH, DEFAULT_TOKENS
        return batch * (2 * tokens * width * (PATCH_VALUES + 4 * width) + _both_ways(width, tokens, tokens, []))
    tokens = 1 + patches
    flops, first_qkv = 2 * patches * PATCH_VALUES * width, 6 * tokens * width**2
    if method in ("none", "l2p", "dualprompt", "coda"):
        flops += _forward(width, tokens, 1, []) - first_qkv * (method != "none")  # the query, which shares that product
    if method != "none":
        prompts = 25 if method == "l2p" else 0
        flops += _both_ways(width, tokens + prompts, prompts or 1, PREFIX_ROWS.get(method, []))
    if method not in ("none", "convprompt"):  # only ConvPrompt trains the first LayerNorm
        flops -= first_qkv
    if method in ("ranpac", "ease"):  # no gradient is needed below the first block's output
        flops -= 18 * tokens * width**2 + 8 * width * tokens**2
    return batch * flops


def _forward(width: int, tokens: int, read: int, prefixes: Sequence[int], passes: tuple[int, int] = (1, 1)) -> int:
    """The last block needs keys and values of all tokens, and the rest only for those that are read."""
    flops = 0
    for block in range(DEPTH):
        queries = read if block == DEPTH - 1 else tokens
        keys = tokens + (prefixes[block] if block < len(prefixes) else 0)
        flops += passes[0] * 2 * width**2 * (2 * tokens + 10 * queries) + passes[1] * 4 * width * queries * keys
    return flops


_both_ways = partial(_forward, passes=(2, 3))
"""A frozen layer's backward pass is one product for its one, and attention's is four for its two."""


def best_rate(setup: Setup, hardware: Hardware) -> float:
    """FLOP/s, over the backbone's shapes, and over both PyTorch's own product and the packed one."""
    rates, width, device, dtype = [], setup.width, torch.device(hardware.device), dtype_of(hardware)
    for inputs, outputs in ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)):
        left, weight, bias = (
            torch.randn(shape).to(device, dtype)
            for shape in ((setup.batch, 1 + setup.patches, inputs), (outputs, inputs), (outputs,))
        )
        products: list[Callable[[], object]] = [partial(F.linear, left, weight)]
        if kernels_for(device, dtype) is x86_kernels:
            layer = Affine(weight.float().numpy(), bias.float().numpy())
            products.append(partial(x86_kernels.Linear(layer, device, dtype), left))
        rates += [2 * left.numel() * outputs / _seconds(setup, product) for product in products]
    return max(rates)


def _seconds(setup: Setup, product: Callable[[], object]) -> float:
    """Sustained over a tenth of a second or more."""
    product()
    count = max(2, round(0.1 / setup.timed(product)))
    started = setup.now()
    for _ in range(count):
        product()
    return (setup.now() - started) / count
