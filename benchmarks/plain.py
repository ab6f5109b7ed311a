"""ConvPrompt as its released code computes it: in float32, with a convolution for each image, head and generator."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.convprompt import ConvPrompt


def plain_features(method: ConvPrompt, vit: ViT, pixels: Tensor) -> Tensor:
    """`vit` only holds the weights, and must be portable and float32."""

    def norm(tokens: Tensor, index: int) -> Tensor:
        return F.layer_norm(tokens, (vit.width,), method.norms[index, 0], method.norms[index, 1], vit.norm_eps)

    weight = vit.embedding.weight.unflatten(1, (3, vit.patch, vit.patch))
    patches = F.conv2d(pixels, weight, vit.embedding.bias, stride=vit.patch).flatten(2).mT
    tokens = torch.cat([vit.class_token.expand(len(pixels), 1, -1), patches], dim=1) + vit.positions
    previous: Tensor | int = 0
    for index, block in enumerate(vit.blocks):
        qkv = F.linear(norm(tokens, 2 * index), block.qkv.weight, block.qkv.bias)
        queries, keys, values = qkv.unflatten(2, (3, vit.heads, -1)).permute(2, 0, 3, 1, 4)
        if index < len(method.shared):
            mix = _mix(method, index, tokens[:, 0])
            prefix, previous = mix + previous, mix
            keys, values = torch.cat([prefix[0], keys], dim=2), torch.cat([prefix[1], values], dim=2)
        attended = (queries @ keys.mT * queries.shape[3] ** -0.5).softmax(3) @ values
        tokens = tokens + F.linear(attended.transpose(1, 2).flatten(2), block.out.weight, block.out.bias)
        hidden = F.gelu(F.linear(norm(tokens, 2 * index + 1), block.up.weight, block.up.bias))
        tokens = tokens + F.linear(hidden, block.down.weight, block.down.bias)
    return norm(tokens, -1)[:, 0]


def _mix(method: ConvPrompt, block: int, class_token: Tensor) -> Tensor:
    """(2, batch, heads, rows, columns). One call convolves all the batch's copies of an embedding."""
    projector = method.projector
    tasks = method.generators
    query = F.linear(
        F.linear(class_token, projector.weight1, projector.bias1).relu(), projector.weight2, projector.bias2
    )
    weights = [F.cosine_similarity(query, key[None])[:, None, None, None] for task in tasks for key in task.keys]
    # The released code has a module for each kernel. Unbinding gives as cheap a backward pass.
    kernels = [each.flatten(0, 1).unbind() for task in tasks for each in task.kernels[:, block]]
    biases = [each.flatten().unbind() for task in tasks for each in task.biases[:, block]]
    heads = []
    for plane, embedding in enumerate(method.shared[block].flatten(0, 1)):
        copies = embedding.repeat(len(class_token), 1, 1, 1)
        parts = [
            weight * F.conv2d(copies, kernel[plane][None, None], bias[plane][None])
            for weight, kernel, bias in zip(weights, kernels, biases, strict=True)
        ]
        heads.append(sum(parts[1:], parts[0])[:, 0])
    return torch.stack(heads).unflatten(0, (2, -1)).transpose(1, 2)
