"""The ceiling on training speed, for `speed.py`.

No step can be faster than its necessary FLOPs divided by the best rate that a matrix product reaches on the machine.
Only the backbone's matrix products count as necessary. Prompts, adapters and all other operators count as overhead.
A multiplication and an addition count as two FLOPs.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.nn import functional as F

from evergrow.encoders.weights import Affine
from evergrow.research.backbones import x86_kernels
from evergrow.research.backbones.kernel_choice import kernels_for
from evergrow.research.training.hardware import dtype_of
from evergrow.utils.hardware import Hardware
from workers import Setup

METHODS = ("l2p", "none", "tuned", "convprompt", "dualprompt", "coda", "ranpac", "ease", "inflora")
"""The methods that have a ceiling. The recipe `tuned` stands for the method `norms`."""

BLOCKS = 12
VALUES_PER_PATCH = 3 * 16**2
PREFIX_LENGTHS = {"convprompt": [20] * 7, "dualprompt": [5] * 5, "coda": [4] * 5}
"""The number of keys and values that a method prepends in each of the first blocks."""
L2P_PROMPT_TOKENS = 25
SIGLIP_WIDTH = 768
SIGLIP_TOKENS = 121
"""`tuned` trains its SigLIP on views of 176 px."""


def step_flops(method: str, batch: int, width: int = 768, patches: int = 196) -> int:
    """Return the necessary FLOPs of one training step."""
    if method == "tuned":
        return batch * _tuned_flops()

    tokens = 1 + patches
    first_qkv = 6 * tokens * width**2  # the first block's product for its queries, keys and values
    patch_embedding = 2 * patches * VALUES_PER_PATCH * width
    unprompted_pass = _block_flops(width, tokens, output_tokens=1)
    if method == "none":
        return batch * (patch_embedding + unprompted_pass)

    if method == "l2p":  # its feature is read from the prompt tokens
        training_pass = _block_flops(width, tokens + L2P_PROMPT_TOKENS, L2P_PROMPT_TOKENS, with_backward=True)
    else:
        training_pass = _block_flops(width, tokens, 1, PREFIX_LENGTHS.get(method, ()), with_backward=True)
    flops = patch_embedding + training_pass
    if method in ("l2p", "dualprompt", "coda"):  # these first compute a query, whose first product is reused
        flops += unprompted_pass - first_qkv
    if method != "convprompt":  # only ConvPrompt trains the first LayerNorm, and needs this product's backward pass
        flops -= first_qkv
    if method in ("ranpac", "ease"):  # their first adapter is beside the first MLP, so the backward pass ends there
        flops -= 18 * tokens * width**2 + 8 * width * tokens**2
    return batch * flops


def _tuned_flops() -> int:
    """SigLIP's attention pooling reads every token. Its keys and values take two more products in each direction."""
    patch_embedding = 2 * SIGLIP_TOKENS * VALUES_PER_PATCH * SIGLIP_WIDTH
    pooling = 8 * SIGLIP_TOKENS * SIGLIP_WIDTH**2
    return patch_embedding + pooling + _block_flops(SIGLIP_WIDTH, SIGLIP_TOKENS, SIGLIP_TOKENS, with_backward=True)


def _block_flops(
    width: int, tokens: int, output_tokens: int, prefix_lengths: Sequence[int] = (), with_backward: bool = False
) -> int:
    """Return the FLOPs of all transformer blocks for one image.

    The last block needs the keys and values of all tokens, but everything else only for the `output_tokens`.
    """
    linear_flops = 0
    attention_flops = 0
    for block in range(BLOCKS):
        queries = output_tokens if block == BLOCKS - 1 else tokens
        keys = tokens + (prefix_lengths[block] if block < len(prefix_lengths) else 0)
        # In units of width², keys and values take 2 per token. The query, the output and the MLP take 1 + 1 + 8.
        linear_flops += 2 * width**2 * (2 * tokens + 10 * queries)
        attention_flops += 4 * width * queries * keys
    if with_backward:
        # A frozen linear layer's backward pass is one more product. Attention's is four products on top of its two.
        return 2 * linear_flops + 3 * attention_flops
    return linear_flops + attention_flops


def best_flop_rate(setup: Setup, hardware: Hardware) -> float:
    """Return the highest FLOP/s over the shapes of a block's linear layers, with PyTorch's kernel or our packed one."""
    device = torch.device(hardware.device)
    dtype = dtype_of(hardware)
    width = setup.width
    rates = []
    for input_width, output_width in ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)):
        inputs = torch.randn(setup.batch, 1 + setup.patches, input_width).to(device, dtype)
        weight = torch.randn(output_width, input_width).to(device, dtype)
        products: list[Callable[[], object]] = [partial(F.linear, inputs, weight)]
        if kernels_for(device, dtype) is x86_kernels:
            layer = Affine(weight.float().numpy(), torch.randn(output_width).numpy())
            products.append(partial(x86_kernels.Linear(layer, device, dtype), inputs))
        flops = 2 * inputs.numel() * output_width
        rates += [flops / _sustained_seconds(setup, product) for product in products]
    return max(rates)


def _sustained_seconds(setup: Setup, product: Callable[[], object]) -> float:
    """Return the mean time of a product that is repeated for about a tenth of a second, and at least twice."""
    product()  # to warm up
    repeats = max(2, round(0.1 / setup.time(product)))
    started = setup.now()
    for _ in range(repeats):
        product()
    return (setup.now() - started) / repeats
