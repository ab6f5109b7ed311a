"""The image tower of SigLIP and SigLIP 2. It has no class token: one learned query pools the patches by attention."""

from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones.transformer import Layers, Transformer
from evergrow.backbones.weights import TransformerWeights


class Siglip(Transformer):
    def _take_own_layers(self, weights: TransformerWeights) -> None:
        assert weights.pooling
        self.query = weights.pooling.query.view(1, self.heads, 1, -1).to(self.device, copy=True)
        self.pooling = Layers(*(self._linear(layer, self.device, self.dtype) for layer in weights.pooling.block))

    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        norm = (self.norms if norms is None else norms).unbind()
        tokens = (self._patches(pixels) + self.positions).to(self._stream)
        for index, block in enumerate(self.blocks):
            tokens = self._attend(block, tokens, self._qkv(block, tokens, norm[2 * index]), None)
            tokens = self._mlp(block, tokens, norm[2 * index + 1])

        sides = self.pooling.qkv(self._norm(tokens, norm[-2])).float().unflatten(2, (2, self.heads, -1))
        keys, values = sides.permute(2, 0, 3, 1, 4).unbind()
        pooled = F.scaled_dot_product_attention(self.query.expand(pixels.shape[0], -1, -1, -1), keys, values)
        return self._mlp(self.pooling, self.pooling.out(pooled.transpose(1, 2).flatten(2)).float(), norm[-1])[:, 0]
