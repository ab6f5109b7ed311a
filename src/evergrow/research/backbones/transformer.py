"""The parts that ViT and SigLIP share: the patch embedding and the blocks, on evergrow's own kernels."""

import copy
import math
from abc import abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.embeddings import Floats
from evergrow.encoders.weights import Block, TransformerWeights, resize_positions
from evergrow.research.backbones import kernels, x86_kernels
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.kernel_choice import kernels_for


class Layers(NamedTuple):
    """The four linear layers of one transformer block."""

    qkv: kernels.Linear
    out: kernels.Linear
    up: kernels.Linear
    down: kernels.Linear


class Transformer(Backbone):
    """Matrix products run in `dtype`. The residual stream and the norms are float32, except in `for_training`.

    Attributes:
        positions: The position embeddings for this image size, (tokens, width).
        norms: (norms, 2, width), in the order of `TransformerWeights.norms`.

    `TransformerWeights` describes the other attributes, and `build_backbone` the arguments.
    """

    def __init__(
        self,
        weights: TransformerWeights,
        image_size: int,
        device: torch.device,
        dtype: torch.dtype,
        portable: bool = False,
    ) -> None:
        super().__init__(weights.pretraining, device, dtype)
        self.family = weights.family
        self.width = weights.width
        self.depth = weights.depth
        self.heads = weights.heads
        self.patch = weights.patch
        self.size_step = weights.patch
        self.norm_eps = weights.norm_eps
        self._antialias = weights.antialias
        self._gelu = weights.gelu
        self._stream_dtype = torch.float32

        chosen_kernels = kernels if portable else kernels_for(device, dtype)
        # A module cannot be copied or pickled, so only its two members are kept.
        self._attention = chosen_kernels.attention
        self._linear_type = chosen_kernels.Linear

        self._set_positions(weights.positions, image_size)
        self.embedding = self._linear_type(weights.embedding, device, dtype)
        self.blocks = [self._load_block(block) for block in weights.blocks]
        self.norms = torch.from_numpy(weights.stacked_norms()).to(device)
        self._load_readout(weights)

    @abstractmethod
    def _load_readout(self, weights: TransformerWeights) -> None:
        """Put the weights that turn tokens into one embedding on the device: the class token, or the pooling."""

    def _load_block(self, block: Block) -> Layers:
        return Layers(*(self._linear_type(layer, self.device, self.dtype) for layer in block.fused_layers()))

    def _set_positions(self, positions: Floats, image_size: int) -> None:
        resized = resize_positions(positions, image_size, self.patch, self._antialias)
        self.positions = torch.from_numpy(resized).to(self.device)
        self.activations = resized.size

    def for_training(self, image_size: int | None = None) -> Self:
        twin = copy.copy(self)
        if image_size:
            twin._set_positions(self.positions.cpu().numpy(), image_size)
        if self._attention is x86_kernels.attention:
            twin._stream_dtype = self.dtype  # oneDNN then adds the residual itself, and no tensor has to be cast
        return twin

    def _patches(self, pixels: Tensor) -> Tensor:
        """Cut images into patches and embed them, (batch, patches, width)."""
        grid = pixels.unflatten(2, (-1, self.patch)).unflatten(4, (-1, self.patch))
        patches = grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        return self.embedding(patches).float()

    def _qkv(self, block: Layers, tokens: Tensor, norm: Tensor) -> Tensor:
        return block.qkv(self._norm(tokens, norm))

    def _attend(self, block: Layers, tokens: Tensor, qkv: Tensor, prefix: Tensor | None) -> Tensor:
        """Add attention to `tokens`. They may be only the first few of those in `qkv`. The others get no output."""
        return block.out(self._attention(qkv, prefix, self.heads, tokens.shape[1]), residual=tokens)

    def _mlp(self, block: Layers, tokens: Tensor, norm: Tensor) -> Tensor:
        hidden = block.up(self._norm(tokens, norm), gelu=self._gelu)
        return block.down(hidden, residual=tokens)

    def _norm(self, tokens: Tensor, norm: Tensor) -> Tensor:
        weight, bias = norm.unbind()
        return F.layer_norm(tokens, (self.width,), weight, bias, self.norm_eps)

    def _standardise(self, tokens: Tensor) -> Tensor:
        """Apply a LayerNorm without learned weights, in float32."""
        return F.layer_norm(tokens.float(), (self.width,))

    def _patch_grid(self, tokens: Tensor) -> Tensor:
        """Turn a block's output into patch embeddings, (batch, rows, columns, width)."""
        side = math.isqrt(len(self.positions))
        patches = tokens[:, -(side**2) :]  # any class token comes before them
        return self._standardise(patches).unflatten(1, (side, side))
