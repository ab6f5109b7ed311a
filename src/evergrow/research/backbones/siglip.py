"""The image tower of SigLIP and SigLIP 2. It has no class token: one learned query pools the patches by attention."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.merging import merged_counts
from evergrow.encoders.weights import MEAN_WEIGHT, SPREAD_WEIGHT, TransformerWeights
from evergrow.research.backbones.merging import merged
from evergrow.research.backbones.transformer import Transformer


class Siglip(Transformer):
    merged_share = 0.0

    def _take_own_layers(self, weights: TransformerWeights) -> None:
        assert weights.pooling
        self.query = torch.from_numpy(weights.pooling.query).view(1, self.heads, 1, -1).to(self.device)
        self.folded_query = torch.from_numpy(weights.pooling.folded_query(self.heads)).to(self.device)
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
        pooled, middle, sizes = self._encode(pixels, norms)
        patches, shares = F.layer_norm(middle.float(), (self.width,)), (sizes / sizes.sum(1, keepdim=True))[:, :, None]
        mean = (shares * patches).sum(1)
        log_spread = ((shares * (patches - mean[:, None]).square()).sum(1) + 1e-6).log() / 2
        details = MEAN_WEIGHT * F.normalize(mean, dim=1) + SPREAD_WEIGHT * log_spread / self.width**0.5
        return torch.cat([F.normalize(pooled, dim=1), details], dim=1)

    def merging(self, share: float) -> Self:
        (twin := copy.copy(self)).merged_share = share
        return twin

    def _encode(self, pixels: Tensor, norms: Tensor | None) -> tuple[Tensor, ...]:
        """Give the pooled feature, and the tokens after two thirds of the blocks with their numbers of patches."""
        encode = partial(self._pass, norm=(self.norms if norms is None else norms).unbind())
        # Rounding can decide a near tie between two merges, so the batch must have no part in it.
        return self._apart(encode, pixels) if self.merged_share and not self.rounds_alike else encode(pixels)

    def _apart(self, work: Callable[..., tuple[Tensor, ...]], *batch: Tensor) -> tuple[Tensor, ...]:
        """A CPU takes an image at a time. A GPU has no need to, since all its passes have one size."""
        if self.device.type != "cpu":
            return work(*batch)
        results = (work(*image) for image in zip(*(tensor.split(1) for tensor in batch), strict=True))
        return tuple(map(torch.cat, zip(*results, strict=True)))

    def _pass(self, pixels: Tensor, norm: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        tokens = (self._patches(pixels) + self.positions).to(self._stream)
        sizes = torch.ones_like(tokens[:, :, 0], dtype=torch.float32)
        counts, middle = merged_counts(len(self.positions), self.depth, self.merged_share), (tokens, sizes)
        for index, (block, count) in enumerate(zip(self.blocks, counts, strict=True)):
            qkv = self._qkv(block, tokens, norm[2 * index])
            if any(counts[:index]):
                queries, keys, values = self._by_head(qkv)
                tokens = block.out(_attended(queries, keys, values, sizes), residual=tokens)
            else:
                tokens = self._attend(block, tokens, qkv, None)
            if count:
                merge = partial(self._with_fewer_tokens, count=count, last_norm=norm[-2])
                tokens, sizes = self._apart(merge, tokens, sizes, qkv.chunk(3, 2)[1])
            tokens = self._mlp(block, tokens.to(self._stream), norm[2 * index + 1])
            if index + 1 == 2 * self.depth // 3:
                middle = tokens, sizes
        return self._pooled(tokens, sizes, norm), *middle

    def _with_fewer_tokens(
        self, tokens: Tensor, sizes: Tensor, keys: Tensor, count: int, last_norm: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A token matters by its share of the pooling's attention, and by its share of the patches."""
        scores = self._norm(tokens.float(), last_norm) @ self.folded_query + sizes.log()[:, :, None]
        return merged(tokens, sizes, keys, scores.softmax(1).mean(2) + sizes / len(self.positions), count)

    def _pooled(self, tokens: Tensor, sizes: Tensor, norm: Sequence[Tensor]) -> Tensor:
        keys, values = self._by_head(self.pooling.qkv(self._norm(tokens, norm[-2])))
        attended = _attended(self.query.expand(tokens.shape[0], -1, -1, -1), keys, values, sizes)
        return self._mlp(self.pooling, self.pooling.out(attended).float(), norm[-1])[:, 0]

    def _by_head(self, sides: Tensor) -> tuple[Tensor, ...]:
        return sides.float().unflatten(2, (-1, self.heads, self.width // self.heads)).permute(2, 0, 3, 1, 4).unbind()


def _attended(queries: Tensor, keys: Tensor, values: Tensor, sizes: Tensor) -> Tensor:
    """A token is attended as all of its patches would be."""
    return F.scaled_dot_product_attention(queries, keys, values, sizes.log()[:, None, None]).transpose(1, 2).flatten(2)
