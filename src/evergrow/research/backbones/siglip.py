"""The image tower of SigLIP and SigLIP 2. It has no class token: one learned query pools the patches by attention.

`evergrow.encoders.image_tower` computes the same as an ONNX graph, and explains token merging and the `details`, which
are patch statistics that are appended to the embedding. In both modules, `sizes` are the number of patches that each
token stands for, (batch, tokens).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.embeddings import EmbeddingLayout, EmbeddingOptions
from evergrow.encoders.weights import (
    DETAILS_MEAN_WEIGHT,
    DETAILS_SPREAD_WEIGHT,
    TransformerWeights,
    details_block,
    merge_schedule,
)
from evergrow.research.backbones.base import TensorEncoding
from evergrow.research.backbones.transformer import Transformer


class Siglip(Transformer):
    def _load_readout(self, weights: TransformerWeights) -> None:
        assert weights.pooling
        self.query = torch.from_numpy(weights.pooling.query).view(1, self.heads, 1, -1).to(self.device)
        self.folded_query = torch.from_numpy(weights.pooling.folded_query(self.heads)).to(self.device)
        self.pooling = self._load_block(weights.pooling.block)

    def embedding_width(self, options: EmbeddingOptions) -> int:
        return 2 * self.width if options.details else self.width

    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        return self.encode(pixels, EmbeddingOptions(), norms).embeddings

    def encode(
        self,
        pixels: Tensor,
        options: EmbeddingOptions,
        norms: Tensor | None = None,
        patch_blocks: Sequence[int] = (),
    ) -> TensorEncoding:
        layer_norms = (self.norms if norms is None else norms).unbind()
        final_norm = layer_norms[2 * self.depth]
        merge_counts = merge_schedule(len(self.positions), self.depth, options.merged_share)
        tokens = (self._patches(pixels) + self.positions).to(self._stream_dtype)
        sizes = torch.ones_like(tokens[:, :, 0], dtype=torch.float32)
        detail_inputs = (tokens, sizes)
        grids = {}
        for index, block in enumerate(self.blocks):
            qkv = self._qkv(block, tokens, layer_norms[2 * index])
            has_merged = any(merge_counts[:index])
            if has_merged:
                queries, keys, values = self._by_head(qkv)
                tokens = block.out(_attention_by_size(queries, keys, values, sizes), residual=tokens)
            else:
                tokens = self._attend(block, tokens, qkv, None)
            if merge_counts[index]:
                _, keys, _ = qkv.chunk(3, dim=2)
                tokens, sizes = self._merge(tokens, sizes, keys, merge_counts[index], final_norm)
            tokens = self._mlp(block, tokens.to(self._stream_dtype), layer_norms[2 * index + 1])

            if index + 1 == details_block(self.depth):
                detail_inputs = (tokens, sizes)
            if index + 1 in patch_blocks:
                grids[index + 1] = self._patch_grid(tokens)

        embeddings = self._pool(self._norm(tokens, final_norm), sizes, mlp_norm=layer_norms[-1])
        if options.details:
            details = self._details(*detail_inputs)
            parts = EmbeddingLayout.in_order(pooled=F.normalize(embeddings, dim=1), details=details)
            embeddings = torch.cat(parts, dim=1)
        return TensorEncoding(embeddings, grids)

    def _merge(
        self, tokens: Tensor, sizes: Tensor, keys: Tensor, count: int, final_norm: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A token's importance is its share of the pooling's attention plus its share of the patches."""
        scores = self._norm(tokens.float(), final_norm) @ self.folded_query + sizes.log()[:, :, None]
        importance = scores.softmax(1).mean(2) + sizes / len(self.positions)
        return merge_tokens(tokens, sizes, keys, importance, count)

    def _pool(self, tokens: Tensor, sizes: Tensor, mlp_norm: Tensor) -> Tensor:
        keys, values = self._by_head(self.pooling.qkv(tokens))
        queries = self.query.expand(tokens.shape[0], -1, -1, -1)
        attended = self.pooling.out(_attention_by_size(queries, keys, values, sizes)).float()
        return self._mlp(self.pooling, attended, mlp_norm)[:, 0]

    def _details(self, tokens: Tensor, sizes: Tensor) -> Tensor:
        """Combine each channel's mean and log standard deviation over the patches, (batch, width)."""
        patches = self._standardise(tokens)
        shares = (sizes / sizes.sum(1, keepdim=True))[:, :, None]
        mean = (shares * patches).sum(1)
        variance = (shares * (patches - mean[:, None]).square()).sum(1)
        log_spread = (variance + 1e-6).log() / 2
        return DETAILS_MEAN_WEIGHT * F.normalize(mean, dim=1) + DETAILS_SPREAD_WEIGHT * log_spread / self.width**0.5

    def _by_head(self, fused: Tensor) -> tuple[Tensor, ...]:
        """Split (batch, tokens, n * width) into n float32 tensors of (batch, heads, tokens, width / heads)."""
        parts = fused.float().unflatten(2, (-1, self.heads, self.width // self.heads))
        return parts.permute(2, 0, 3, 1, 4).unbind()


def _attention_by_size(queries: Tensor, keys: Tensor, values: Tensor, sizes: Tensor) -> Tensor:
    """Attend to each merged token as much as to all of its patches. Return (batch, queries, width)."""
    attended = F.scaled_dot_product_attention(queries, keys, values, sizes.log()[:, None, None])
    return attended.transpose(1, 2).flatten(2)


def merge_tokens(tokens: Tensor, sizes: Tensor, keys: Tensor, importance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Merge `count` tokens of each image into others, as `evergrow.encoders.blocks.merge_tokens` describes."""
    length = tokens.shape[1]
    keys = F.normalize(keys.float(), dim=2)
    distances = 1 - keys[:, ::2] @ keys[:, 1::2].mT
    costs = distances * (importance[:, ::2, None] + importance[:, None, 1::2])  # (batch, sources, targets)
    lowest_costs, best_targets = costs.min(2)
    cheapest_sources = lowest_costs.argsort(dim=1, stable=True)[:, :count]

    # These are positions in the whole sequence.
    targets = 2 * best_targets.gather(1, cheapest_sources) + 1
    sources = 2 * cheapest_sources
    is_merged = torch.zeros_like(sizes).scatter(1, sources, 1)
    kept = is_merged.argsort(dim=1, stable=True)[:, : length - count, None]

    own_sizes = sizes[:, :, None].gather(1, kept)
    arriving_sizes = (kept == targets[:, None]) * sizes.gather(1, sources)[:, None]  # (batch, kept, count)
    new_sizes = own_sizes + arriving_sizes.sum(2, keepdim=True)
    tokens = tokens.float()
    arriving_part = arriving_sizes / new_sizes @ tokens.take_along_dim(sources[:, :, None], 1)
    own_part = own_sizes / new_sizes * tokens.take_along_dim(kept, 1)
    return own_part + arriving_part, new_sizes[:, :, 0]
