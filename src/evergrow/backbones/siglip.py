"""The image tower of SigLIP and SigLIP 2. It has no class token: one learned query pools the patches by attention."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones.transformer import Transformer
from evergrow.encoders.weights import MEAN_WEIGHT, SPREAD_WEIGHT, TransformerWeights


class Siglip(Transformer):
    def _take_own_layers(self, weights: TransformerWeights) -> None:
        assert weights.pooling
        self.query = torch.from_numpy(weights.pooling.query).view(1, self.heads, 1, -1).to(self.device)
        self.pooling = self._layers(weights.pooling.block)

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
