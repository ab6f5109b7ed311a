"""The blocks that the ViT and SigLIP share, on evergrow's own kernels."""

import copy
from abc import abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.positions import resized_positions
from evergrow.encoders.pretraining import Floats
from evergrow.encoders.weights import Block, TransformerWeights
from evergrow.research.backbones import compiling, kernels, x86_kernels
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.kernel_choice import kernels_for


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
        self.patch = self.size_step = weights.patch
        chosen = kernels if portable else kernels_for(device, dtype)
        self._attention, self._linear = chosen.attention, chosen.Linear
        self.rounds_alike = chosen is x86_kernels and not torch.cpu._is_amx_tile_supported()
        """The blocks give an image the same bits in any batch."""
        self._stream, self._antialias, self._gelu = torch.float32, weights.antialias, weights.gelu
        self.width, self.depth, self.heads = weights.width, len(weights.blocks), weights.heads
        self.family, self.norm_eps = weights.family, weights.norm_eps
        self._set_positions(weights.positions, image_size)
        self.embedding = chosen.Linear(weights.embedding, device, dtype)
        self.blocks = list(map(self._layers, weights.blocks))
        self.norms = torch.from_numpy(weights.stacked_norms()).to(device)  # (norms, 2, width)
        self._take_own_layers(weights)

    @abstractmethod
    def _take_own_layers(self, weights: TransformerWeights) -> None:
        """Put on the device what this kind of transformer has beside the blocks."""

    def _layers(self, block: Block) -> Layers:
        return Layers(*(self._linear(layer, self.device, self.dtype) for layer in block.layers()))

    def for_training(self, image_size: int | None = None, compiled: bool = False) -> Self:
        twin = copy.copy(self)
        if image_size:
            twin._set_positions(self.positions.cpu().numpy(), image_size)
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

    def _set_positions(self, positions: Floats, image_size: int) -> None:
        resized = resized_positions(positions, image_size, self.patch, self._antialias)
        self.positions, self.activations = torch.from_numpy(resized).to(self.device), resized.size
