"""The image tower of SigLIP and SigLIP 2. It has no class token: one learned query pools the patches by attention."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones.kernels import Linear
from evergrow.backbones.transformer import Layers, Transformer
from evergrow.backbones.weights import TransformerWeights

MEAN_WEIGHT, SPREAD_WEIGHT = 0.7, 1.5
"""With these, the details vary from photo to photo about as much as the unit feature does."""


class Siglip(Transformer):
    def _take_own_layers(self, weights: TransformerWeights) -> None:
        assert weights.pooling
        self.query = weights.pooling.query.view(1, self.heads, 1, -1).to(self.device, copy=True)
        self.pooling = Layers(*(self._linear(layer, self.device, self.dtype) for layer in weights.pooling.block))

    def _convert_layers(self, convert: Callable[[Linear], Linear]) -> None:
        super()._convert_layers(convert)
        self.pooling = Layers(*map(convert, self.pooling))

    @property
    def detailed_width(self) -> int:
        return 2 * self.width

    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        return self._encode(pixels, norms)[0]

    def detailed_features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        """The pooled feature holds what a caption would say, and no caption tells of a hairline crack.

        The patches still do, two thirds of the way up: in each channel's mean, and in its spread over the image.
        """
        pooled, middle = self._encode(pixels, norms)
        patches = F.layer_norm(middle.float(), (self.width,))
        mean = patches.mean(1)
        log_spread = ((patches - mean[:, None]).square().mean(1) + 1e-6).log() / 2
        details = MEAN_WEIGHT * F.normalize(mean, dim=1) + SPREAD_WEIGHT * log_spread / self.width**0.5
        return torch.cat([F.normalize(pooled, dim=1), details], dim=1)

    def _encode(self, pixels: Tensor, norms: Tensor | None) -> tuple[Tensor, Tensor]:
        """Give the pooled feature, and the patches after two thirds of the blocks."""
        norm = (self.norms if norms is None else norms).unbind()
        middle = tokens = (self._patches(pixels) + self.positions).to(self._stream)
        for index, block in enumerate(self.blocks):
            tokens = self._attend(block, tokens, self._qkv(block, tokens, norm[2 * index]), None)
            tokens = self._mlp(block, tokens, norm[2 * index + 1])
            if index + 1 == 2 * self.depth // 3:
                middle = tokens

        sides = self.pooling.qkv(self._norm(tokens, norm[-2])).float().unflatten(2, (2, self.heads, -1))
        keys, values = sides.permute(2, 0, 3, 1, 4).unbind()
        pooled = F.scaled_dot_product_attention(self.query.expand(pixels.shape[0], -1, -1, -1), keys, values)
        pooled = self.pooling.out(pooled.transpose(1, 2).flatten(2)).float()
        return self._mlp(self.pooling, pooled, norm[-1])[:, 0], middle
