"""The frozen vision transformer. Whatever a method learns is passed in, so one ViT never changes and is never saved."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbone import compiling, kernels, x86_kernels
from evergrow.backbone.checkpoint import Checkpoint
from evergrow.backbone.kernel_choice import kernels_for
from evergrow.errors import SettingsError

Prefixes = Callable[[int, Tensor], Tensor | None]
"""From a block's index and the class token entering it, (batch, width), to that block's prefix or None.

A prefix is (batch, 2, heads, rows, width / heads): keys, then values. Blocks are asked in order.
"""


class Stem(NamedTuple):
    """All that comes before the first prompt. A query pass and a prompted pass share it."""

    tokens: Tensor  # (batch, 1 + patches, width)
    qkv: Tensor  # the first block's, (batch, 1 + patches, 3 * width)


class Layers(NamedTuple):
    """One block's."""

    qkv: kernels.Linear
    out: kernels.Linear
    up: kernels.Linear
    down: kernels.Linear


class ViT:
    """Matrix products run in `dtype`, with weights cast once. The residual stream and the norms are float32."""

    def __init__(
        self, checkpoint: Checkpoint, image_size: int, device: torch.device, dtype: torch.dtype, portable: bool = False
    ) -> None:
        """`portable` keeps to stock PyTorch's operators, which export needs."""
        patch = checkpoint.patch
        if image_size % patch:
            below = max(patch, image_size // patch * patch)
            raise SettingsError(
                f"The image size {image_size} is not a multiple of the backbone's patch size, {patch}. "
                f"Use --image-size {below} or {below + patch}."
            )

        chosen = kernels if portable else kernels_for(device, dtype)
        self._attention = chosen.attention
        self._stream, self._antialias = torch.float32, checkpoint.antialias
        self.device, self.dtype = device, dtype
        self.width, self.depth, self.heads = len(checkpoint.class_token), len(checkpoint.blocks), checkpoint.heads
        self.family, self.patch, self.norm_eps = checkpoint.family, patch, checkpoint.norm_eps
        self.class_token = checkpoint.class_token.to(device, copy=True)
        self.positions = _resized(checkpoint.positions, image_size // patch, checkpoint.antialias).to(device, copy=True)
        self.embedding = chosen.Linear(checkpoint.embedding, device, dtype)
        self.blocks = [Layers(*(chosen.Linear(layer, device, dtype) for layer in block)) for block in checkpoint.blocks]
        self.norms = torch.stack([torch.stack(list(norm)) for norm in checkpoint.norms]).to(device)
        """The LayerNorms' weights and biases, (2 * depth + 1, 2, width)."""

    def stem(self, pixels: Tensor, norms: Tensor | None = None) -> Stem:
        """`pixels` are normalised, (batch, 3, size, size)."""
        patches = pixels.unflatten(2, (-1, self.patch)).unflatten(4, (-1, self.patch)).permute(0, 2, 4, 1, 3, 5)
        patches = self.embedding(patches.flatten(3).flatten(1, 2)).float()
        tokens = torch.cat([self.class_token.expand(pixels.shape[0], 1, -1), patches], dim=1) + self.positions
        tokens = tokens.to(self._stream)
        return Stem(tokens, self._qkv(self.blocks[0], tokens, (self.norms if norms is None else norms)[0]))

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
            prompts, read = (prompts + self.positions[0]).to(self._stream), 1 + prompts.shape[1]
            tokens = torch.cat([tokens[:, :1], prompts, tokens[:, 1:]], dim=1)
            qkv = torch.cat([qkv[:, :1], self._qkv(self.blocks[0], prompts, norm[0]), qkv[:, 1:]], dim=1)

        for index, block in enumerate(self.blocks):
            prefix = prefixes(index, tokens[:, 0].float()) if prefixes else None
            if index:
                qkv = self._qkv(block, tokens, norm[2 * index])
            if index == self.depth - 1:  # nothing reads the patches after this
                tokens = tokens[:, :read]
            tokens = self._rest(block, tokens, qkv, prefix, norm[2 * index + 1])
        return self._norm(tokens.float(), norm[-1])

    def at_size(self, image_size: int) -> Self:
        """The same weights, for images of another size."""
        twin = copy.copy(self)
        twin.positions = _resized(self.positions.cpu(), image_size // self.patch, self._antialias).to(self.device)
        return twin

    def for_training(self, compiled: bool = False) -> Self:
        """The same weights, run in the way that trains fastest."""
        twin = copy.copy(self)
        if self._attention is x86_kernels.attention:
            twin._stream = self.dtype  # oneDNN then adds the residual, and no tensor is cast
        elif compiled:  # once for all blocks
            parts = compiling.compiled([self._qkv, self._rest], self.device)
            vars(twin).update(zip(("_qkv", "_rest"), parts, strict=True))
        return twin

    def product(self, rows: Tensor, matrix: Tensor) -> Tensor:
        """`rows @ matrix` in float32, for values that go on into the backbone.

        A product rounds differently with the number of rows. bfloat16 would blow that last bit up to a change of 1 % in
        a feature, so that an image depended on its batch. From float64, the last bit is the same for any batch.
        """
        if self.dtype == torch.float32 or torch.is_grad_enabled() or not rows.is_cpu:
            return rows @ matrix
        return (rows.double() @ matrix.double()).float()

    def _qkv(self, block: Layers, tokens: Tensor, norm: Tensor) -> Tensor:
        return block.qkv(self._norm(tokens, norm))

    def _rest(self, block: Layers, tokens: Tensor, qkv: Tensor, prefix: Tensor | None, norm: Tensor) -> Tensor:
        tokens = block.out(self._attention(qkv, prefix, self.heads, tokens.shape[1]), onto=tokens)
        return block.down(block.up(self._norm(tokens, norm), gelu=True), onto=tokens)

    def _norm(self, tokens: Tensor, norm: Tensor) -> Tensor:
        weight, bias = norm.unbind()
        return F.layer_norm(tokens, (self.width,), weight, bias, self.norm_eps)


def _resized(positions: Tensor, side: int, antialias: bool) -> Tensor:
    """Position embeddings for a grid of `side` by `side` patches."""
    trained_side = math.isqrt(len(positions) - 1)
    if side == trained_side:
        return positions
    grid = positions[1:].T.reshape(1, -1, trained_side, trained_side)
    grid = F.interpolate(grid, size=(side, side), mode="bicubic", align_corners=False, antialias=antialias)
    return torch.cat([positions[:1], grid[0].flatten(1).T])
