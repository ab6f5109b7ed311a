"""The frozen vision transformer. Whatever a method learns is passed in, so one ViT never changes and is never saved."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbone.checkpoint import Affine, Block, Checkpoint
from evergrow.errors import SettingsError

Prefixes = Callable[[int, Tensor], Tensor | None]
"""From a block's index and the class token entering it, (batch, width), to that block's prefix or None.

A prefix is (batch, 2, heads, rows, width / heads): keys, then values. Blocks are asked in order.
"""


class Stem(NamedTuple):
    """All that comes before the first prompt. A query pass and a prompted pass share it."""

    tokens: Tensor  # (batch, 1 + patches, width)
    qkv: Tensor  # the first block's, (batch, 1 + patches, 3 * width)


class ViT:
    """Matrix products run in `dtype`, with weights cast once. The residual stream and the norms stay in float32."""

    def __init__(self, checkpoint: Checkpoint, image_size: int, device: torch.device, dtype: torch.dtype) -> None:
        patch = checkpoint.patch
        if image_size % patch:
            below = max(patch, image_size // patch * patch)
            raise SettingsError(
                f"The image size {image_size} is not a multiple of the backbone's patch size, {patch}. "
                f"Use --image-size {below} or {below + patch}."
            )

        def placed(layer: Affine) -> Affine:
            return Affine(*(tensor.to(device, dtype, copy=True) for tensor in layer))

        self.device, self.dtype = device, dtype
        self.width, self.depth, self.heads = len(checkpoint.class_token), len(checkpoint.blocks), checkpoint.heads
        self.patch, self.norm_eps = patch, checkpoint.norm_eps
        self.class_token = checkpoint.class_token.to(device, copy=True)
        self.positions = _resized(checkpoint.positions, image_size // patch, checkpoint.antialias).to(device, copy=True)
        self.embedding = placed(checkpoint.embedding)
        self.blocks = [Block(*map(placed, block)) for block in checkpoint.blocks]
        self.norms = torch.stack([torch.stack(list(norm)) for norm in checkpoint.norms]).to(device)
        """The LayerNorms' weights and biases, (2 * depth + 1, 2, width)."""

    def stem(self, pixels: Tensor, norms: Tensor | None = None) -> Stem:
        """`pixels` are normalised, (batch, 3, size, size)."""
        patches = pixels.unflatten(2, (-1, self.patch)).unflatten(4, (-1, self.patch)).permute(0, 2, 4, 1, 3, 5)
        patches = self._linear(patches.flatten(3).flatten(1, 2), self.embedding)
        tokens = torch.cat([self.class_token.expand(len(pixels), 1, -1), patches.float()], dim=1) + self.positions
        return Stem(tokens, self._qkv(tokens, (self.norms if norms is None else norms)[0], 0))

    def __call__(
        self,
        images: Tensor | Stem,
        *,
        prefixes: Prefixes | None = None,
        prompts: Tensor | None = None,
        norms: Tensor | None = None,
    ) -> Tensor:
        """The class token, then the prompt tokens, after the final norm: (batch, 1 + prompts, width).

        `images` are pixels or their stem. `prompts`, (batch, count, width), join the sequence at the class token's
        position. `norms` stand in for `self.norms`.
        """
        tokens, qkv = images if isinstance(images, Stem) else self.stem(images, norms)
        norm = (self.norms if norms is None else norms).unbind()
        read = 1
        if prompts is not None:
            prompts, read = prompts + self.positions[0], 1 + prompts.shape[1]
            tokens = torch.cat([tokens[:, :1], prompts, tokens[:, 1:]], dim=1)
            qkv = torch.cat([qkv[:, :1], self._qkv(prompts, norm[0], 0), qkv[:, 1:]], dim=1)

        for index, block in enumerate(self.blocks):
            prefix = prefixes(index, tokens[:, 0]) if prefixes else None
            if index:
                qkv = self._qkv(tokens, norm[2 * index], index)
            queries, keys, values = (part.transpose(1, 2) for part in qkv.unflatten(2, (3, self.heads, -1)).unbind(2))
            if prefix is not None:
                prefix_keys, prefix_values = prefix.to(self.dtype).unbind(1)
                keys, values = torch.cat([prefix_keys, keys], dim=2), torch.cat([prefix_values, values], dim=2)
            if index == self.depth - 1:  # nothing reads the patches after this
                tokens, queries = tokens[:, :read], queries[:, :, :read]
            tokens = tokens + self._linear(_attention(queries, keys, values).transpose(1, 2).flatten(2), block.out)
            hidden = F.gelu(self._linear(self._norm(tokens, norm[2 * index + 1]), block.up))
            tokens = tokens + self._linear(hidden, block.down)
        return self._norm(tokens, norm[-1])

    def _qkv(self, tokens: Tensor, norm: Tensor, block: int) -> Tensor:
        return self._linear(self._norm(tokens, norm), self.blocks[block].qkv)

    def _linear(self, inputs: Tensor, layer: Affine) -> Tensor:
        return F.linear(inputs.to(self.dtype).contiguous(), *layer)

    def _norm(self, tokens: Tensor, norm: Tensor) -> Tensor:
        return F.layer_norm(tokens, (self.width,), norm[0], norm[1], self.norm_eps)


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if keys.requires_grad and keys.is_cpu and keys.dtype == torch.bfloat16:
        # On a CPU, the fused kernel's backward pass in bfloat16 is several times slower than these two products.
        return (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1) @ values
    return F.scaled_dot_product_attention(queries, keys, values)


def _resized(positions: Tensor, side: int, antialias: bool) -> Tensor:
    """Position embeddings for a grid of `side` by `side` patches."""
    trained_side = math.isqrt(len(positions) - 1)
    if side == trained_side:
        return positions
    grid = positions[1:].T.reshape(1, -1, trained_side, trained_side)
    grid = F.interpolate(grid, size=(side, side), mode="bicubic", align_corners=False, antialias=antialias)
    return torch.cat([positions[:1], grid[0].flatten(1).T])
