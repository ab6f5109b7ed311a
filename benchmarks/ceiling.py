"""The least time that a training step could take: its necessary FLOPs over the best rate of a matrix product."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.nn import functional as F

from evergrow.backbones import x86_kernels
from evergrow.backbones.kernel_choice import kernels_for
from evergrow.backbones.weights import Affine
from evergrow.training.hardware import Hardware
from jobs import Setup

WIDTH, DEPTH, PATCHES = 768, 12, 196
"""ViT-B/16 at 224 px."""
PREFIX_ROWS = {"convprompt": [20] * 7, "dualprompt": [5] * 5, "coda": [4] * 5}


def step_flops(method: str, batch: int) -> float:
    """Of the backbone's matrix products alone. Making the prompts, and every other operator, counts as overhead."""
    tokens, square = 1 + PATCHES, 2 * WIDTH**2
    flops = PATCHES * square  # the patch embedding
    if method in ("none", "l2p", "dualprompt", "coda"):
        flops += _forward(tokens, 1, [])  # the query
    if method == "l2p":
        flops += (
            _both_ways(tokens + 25, 25, []) - 2 * 3 * tokens * square
        )  # the first QKV is shared, and has no gradient
    elif method in ("dualprompt", "coda"):
        flops += _both_ways(tokens, 1, PREFIX_ROWS[method]) - 2 * 3 * tokens * square
    elif method == "convprompt":  # the first LayerNorm is trained, so the gradient goes all the way
        flops += _both_ways(tokens, 1, PREFIX_ROWS[method])
    return batch * flops


def _forward(tokens: int, read: int, prefixes: Sequence[int], passes: tuple[int, int] = (1, 1)) -> int:
    """The last block needs keys and values of all tokens, and the rest only for those that are read."""
    flops = 0
    for block in range(DEPTH):
        queries = read if block == DEPTH - 1 else tokens
        keys = tokens + (prefixes[block] if block < len(prefixes) else 0)
        flops += passes[0] * 2 * WIDTH**2 * (2 * tokens + 10 * queries) + passes[1] * 4 * WIDTH * queries * keys
    return flops


_both_ways = partial(_forward, passes=(2, 3))
"""A frozen layer's backward pass is one product for its one, and attention's is four for its two."""


def best_rate(setup: Setup, hardware: Hardware) -> float:
    """FLOP/s, over the backbone's shapes, and over both PyTorch's own product and the packed one."""
    rates = []
    for inputs, outputs in ((WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)):
        left, weight, bias = (
            torch.randn(shape).to(hardware.device, hardware.dtype)
            for shape in ((setup.batch, 1 + PATCHES, inputs), (outputs, inputs), (outputs,))
        )
        products: list[Callable[[], object]] = [partial(F.linear, left, weight)]
        if kernels_for(hardware.device, hardware.dtype) is x86_kernels:
            products.append(partial(x86_kernels.Linear(Affine(weight, bias), hardware.device, hardware.dtype), left))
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
