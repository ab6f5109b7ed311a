"""ConvPrompt computed in the way of its released code: in float32, with one convolution per image, head and generator.

`speed.py` times this as a baseline. tests/benchmarks checks that it gives the same features and gradients as ours.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.convprompt import ConvPrompt


def plain_features(method: ConvPrompt, vit: ViT, pixels: Tensor) -> Tensor:
    """Return the features, (batch, width). `vit` only supplies the weights, which must be unpacked and in float32."""

    def norm(tokens: Tensor, index: int) -> Tensor:
        scale, shift = method.norms[index, 0], method.norms[index, 1]
        return F.layer_norm(tokens, (vit.width,), scale, shift, vit.norm_eps)

    patch_kernel = vit.embedding.weight.unflatten(1, (3, vit.patch, vit.patch))
    patches = F.conv2d(pixels, patch_kernel, vit.embedding.bias, stride=vit.patch).flatten(2).mT
    tokens = torch.cat([vit.class_token.expand(len(pixels), 1, -1), patches], dim=1) + vit.positions
    previous_prompt: Tensor | int = 0
    for index, block in enumerate(vit.blocks):
        qkv = F.linear(norm(tokens, 2 * index), block.qkv.weight, block.qkv.bias)
        queries, keys, values = qkv.unflatten(2, (3, vit.heads, -1)).permute(2, 0, 3, 1, 4)
        if index < len(method.shared):
            prompt = _generate_prompt(method, index, tokens[:, 0])
            prefix = prompt + previous_prompt
            previous_prompt = prompt
            keys = torch.cat([prefix[0], keys], dim=2)
            values = torch.cat([prefix[1], values], dim=2)
        attended = (queries @ keys.mT * queries.shape[3] ** -0.5).softmax(3) @ values
        tokens = tokens + F.linear(attended.transpose(1, 2).flatten(2), block.out.weight, block.out.bias)
        hidden = F.gelu(F.linear(norm(tokens, 2 * index + 1), block.up.weight, block.up.bias))
        tokens = tokens + F.linear(hidden, block.down.weight, block.down.bias)
    return norm(tokens, -1)[:, 0]


def _generate_prompt(method: ConvPrompt, block: int, class_token: Tensor) -> Tensor:
    """Return a block's prompt for the keys and the values, (2, batch, heads, length, head width)."""
    projector = method.projector
    hidden = F.linear(class_token, projector.weight1, projector.bias1).relu()
    query = F.linear(hidden, projector.weight2, projector.bias2)

    # One entry per generator. The released code has a module for each kernel, and `unbind` makes the backward pass
    # as cheap as it is there.
    tasks = method.generators
    weights = [F.cosine_similarity(query, key[None])[:, None, None, None] for task in tasks for key in task.keys]
    kernels = [generator.flatten(0, 1).unbind() for task in tasks for generator in task.kernels[:, block]]
    biases = [generator.flatten().unbind() for task in tasks for generator in task.biases[:, block]]

    # There is one shared embedding for each head's keys and one for its values. Each image convolves its own copy.
    prompts = []
    for index, embedding in enumerate(method.shared[block].flatten(0, 1)):
        copies = embedding.repeat(len(class_token), 1, 1, 1)
        components = [
            weight * F.conv2d(copies, kernel[index][None, None], bias[index][None])
            for weight, kernel, bias in zip(weights, kernels, biases, strict=True)
        ]
        prompts.append(sum(components[1:], components[0])[:, 0])
    return torch.stack(prompts).unflatten(0, (2, -1)).transpose(1, 2)
