"""The blocks that the ViT and SigLIP share, on evergrow's own kernels."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones import compiling, int8, kernels, x86_kernels
from evergrow.backbones.base import Backbone
from evergrow.backbones.kernel_choice import kernels_for
from evergrow.backbones.weights import TransformerWeights
from evergrow.errors import SettingsError


class Layers(NamedTuple):
    """The four linear layers of one transformer block."""

    qkv: kernels.Linear
    out: kernels.Linear
    up: kernels.Linear
    down: kernels.Linear


class Transformer(Backbone):
    """Matrix products run in `dtype`, with weights cast once. The residual stream and the norms are float32."""

    def __init__(
        self,
        weights: TransformerWeights,
        image_size: int,
        device: torch.device,
        dtype: torch.dtype,
        portable: bool = False,
    ) -> None:
        """`portable` keeps to stock PyTorch's operators, which export needs."""
        super().__init__(weights.pretraining, device, dtype)
        self.patch = self.size_step = patch = weights.patch
        if image_size % patch:
            below = max(patch, image_size // patch * patch)
            raise SettingsError(
                f"The image size {image_size} is not a multiple of the backbone's patch size, {patch}. "
                f"Use --image-size {below} or {below + patch}."
            )
        chosen = kernels if portable else kernels_for(device, dtype)
        self._attention, self._linear = chosen.attention, chosen.Linear
        self._stream, self._antialias, self._gelu = torch.float32, weights.antialias, weights.gelu
        self._class_tokens = int(weights.class_token is not None)
        self.width, self.depth, self.heads = weights.positions.shape[1], len(weights.blocks), weights.heads
        self.family, self.norm_eps = weights.family, weights.norm_eps
        self._set_positions(weights.positions, image_size)
        self.embedding = chosen.Linear(weights.embedding, device, dtype)
        self.blocks = [Layers(*(chosen.Linear(layer, device, dtype) for layer in block)) for block in weights.blocks]
        self.norms = torch.stack([torch.stack(list(norm)) for norm in weights.norms]).to(device)  # (norms, 2, width)
        self._take_own_layers(weights)

    @abstractmethod
    def _take_own_layers(self, weights: TransformerWeights) -> None:
        """Put on the device what this kind of transformer has beside the blocks."""

    def _convert_layers(self, convert: Callable[[kernels.Linear], kernels.Linear]) -> None:
        """Replace every linear layer but the patch embedding."""
        self.blocks = [Layers(*map(convert, block)) for block in self.blocks]

    def quantised(self, samples: Tensor) -> Self:
        watched, twin, converted = copy.copy(self), copy.copy(self), {}

        class Watched(kernels.Linear):
            def __init__(self, layer: kernels.Linear) -> None:
                self._layer = layer

            def __call__(self, inputs: Tensor, **options: Any) -> Tensor:
                converted[self._layer] = int8.Linear(self._layer, inputs.flatten(0, 1))
                return self._layer(inputs, **options)

        watched._convert_layers(Watched)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            watched.features(samples)
        twin._convert_layers(converted.__getitem__)
        twin.is_int8 = True
        return twin

    def for_training(self, image_size: int | None = None, compiled: bool = False) -> Self:
        if self.is_int8:
            raise SettingsError(
                "This task needs training, which int8 cannot do. Leave --precision int8 out. "
                "The recipe fast never trains, so it learns in int8."
            )
        twin = copy.copy(self)
        if image_size:
            twin._set_positions(self.positions.cpu(), image_size)
        if self._attention is x86_kernels.attention:
            twin._stream = self.dtype  # oneDNN then adds the residual, and no tensor is cast
        elif compiled:  # once for all blocks
            parts = compiling.compiled([self._qkv, self._attend, self._mlp], self.device)
            vars(twin).update(zip(("_qkv", "_attend", "_mlp"), parts, strict=True))
        return twin

    def _patches(self, pixels: Tensor) -> Tensor:
        patches = pixels.unflatten(2, (-1, self.patch)).unflatten(4, (-1, self.patch)).permute(0, 2, 4, 1, 3, 5)
        return self.embedding(patches.flatten(3).flatten(1, 2)).float()

    def _qkv(self, block: Layers, tokens: Tensor, norm: Tensor) -> Tensor:
        return block.qkv(self._norm(tokens, norm))

    def _attend(self, block: Layers, tokens: Tensor, qkv: Tensor, prefix: Tensor | None) -> Tensor:
        """`tokens` may be only the first of those that `qkv` has. The others then get no output."""
        return block.out(self._attention(qkv, prefix, self.heads, tokens.shape[1]), residual=tokens)

    def _mlp(self, block: Layers, tokens: Tensor, norm: Tensor) -> Tensor:
        return block.down(block.up(self._norm(tokens, norm), gelu=self._gelu), residual=tokens)

    def _norm(self, tokens: Tensor, norm: Tensor) -> Tensor:
        weight, bias = norm.unbind()
        return F.layer_norm(tokens, (self.width,), weight, bias, self.norm_eps)

    def _set_positions(self, positions: Tensor, image_size: int) -> None:
        """Interpolate the patches' position embeddings to this image size."""
        own, patches = positions.tensor_split([self._class_tokens])
        side, trained_side = image_size // self.patch, math.isqrt(len(patches))
        if side != trained_side:
            grid = patches.T.reshape(1, -1, trained_side, trained_side)
            grid = F.interpolate(grid, (side, side), mode="bicubic", align_corners=False, antialias=self._antialias)
            patches = grid[0].flatten(1).T
        self.positions = torch.cat([own, patches]).to(self.device)
        self.activations = self.positions.numel()
