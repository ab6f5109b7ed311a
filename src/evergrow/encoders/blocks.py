"""The parts of a transformer as ONNX nodes: attention, the MLP and token merging. Both towers are built from these.

Between the parts, all tokens are the rows of one matrix, (batch * tokens, width). A linear layer is then a single Gemm,
which reads its weight in the layout that the checkpoint has.
"""

from dataclasses import dataclass

import numpy as np

from evergrow.encoders.graph import Value
from evergrow.encoders.onnx_format import TYPES
from evergrow.encoders.weights import Affine, Block


def linear(rows: Value, layer: Affine) -> Value:
    return rows.op("Gemm", layer.weight, layer.bias, transB=1)


def normalise_rows(rows: Value) -> Value:
    """Scale each row to unit length. This is faster than the operator LpNormalization."""
    return rows / np.maximum(np.sqrt(np.square(rows).sum(-1, keepdims=True)), 1e-12)


@dataclass(frozen=True)
class BlockBuilder:
    """Adds the nodes of transformer blocks to a graph, for one tower and one number of tokens.

    Attributes:
        tokens: The number of tokens per image or text.
        sizes: The number of patches that each token stands for, (batch, tokens), or None until tokens have merged.
    """

    tokens: int
    width: int
    heads: int
    norm_eps: float
    gelu: str
    sizes: Value | None = None

    def attention(self, rows: Value, block: Block, norm: Affine, only_token: int | None = None) -> tuple[Value, Value]:
        """Add self-attention to the residual stream. Return the new rows, and the keys, which token merging needs.

        The keys are (batch, tokens, width).

        Args:
            only_token: Compute the output only at this position, which leaves one row per image.
        """
        to_queries, to_keys, to_values = block.qkv
        normed = self.layer_norm(rows, norm)
        if only_token is None:
            queries = self.by_image(linear(normed, to_queries))
        else:
            rows = self.by_image(rows)[:, only_token]
            queries = linear(self.by_image(normed)[:, only_token], to_queries)[:, None]
        keys = self.by_image(linear(normed, to_keys))
        values = self.by_image(linear(normed, to_values))
        attend = self._explicit_attention if rows.graph.is_portable else self._fused_attention
        attended = attend(queries, keys, values).reshape(-1, self.width)
        return rows + linear(attended, block.out), keys

    def _fused_attention(self, queries: Value, keys: Value, values: Value) -> Value:
        """Compute `_explicit_attention` in one operator, which needs no transposed copies."""
        biases = []
        if self.sizes is not None:
            biases = [self.sizes.op("Log")[:, None, None].op("Expand", np.array([self.tokens, self.tokens]))]
        return queries.op("Attention", keys, values, *biases, q_num_heads=self.heads, kv_num_heads=self.heads)

    def _explicit_attention(self, queries: Value, keys: Value, values: Value) -> Value:
        """Return the attention's output, (batch, queries, width). The inputs are (batch, length, width) too."""
        head_width = self.width // self.heads
        # In ONNX, 0 keeps the length of that axis.
        queries, keys, values = (
            part.reshape(0, 0, self.heads, head_width).transpose(0, 2, 1, 3) for part in (queries, keys, values)
        )
        scores = queries @ keys.transpose(0, 1, 3, 2) * head_width**-0.5
        attended = self.attention_weights(scores) @ values
        return attended.transpose(0, 2, 1, 3).reshape(0, 0, self.width)

    def attention_weights(self, scores: Value) -> Value:
        """Apply the softmax to scores, (batch, heads, queries, tokens).

        A merged token receives as much attention as all of its patches would have.
        """
        if self.sizes is not None:
            scores = scores + np.log(self.sizes)[:, None, None]
        return scores.op("Softmax")

    def mlp(self, rows: Value, block: Block, norm: Affine) -> Value:
        """Add the MLP's output to the residual stream."""
        hidden = linear(self.layer_norm(rows, norm), block.up).op("Gelu", approximate=self.gelu)
        return rows + linear(hidden, block.down)

    def layer_norm(self, rows: Value, norm: Affine) -> Value:
        return rows.op("LayerNormalization", norm.weight, norm.bias, epsilon=self.norm_eps)

    def by_image(self, rows: Value) -> Value:
        """Reshape rows to (batch, tokens, width)."""
        return rows.reshape(-1, self.tokens, self.width)


def merge_tokens(
    tokens: Value, sizes: Value, keys: Value, importance: Value, length: int, count: int
) -> tuple[Value, Value]:
    """Merge `count` tokens of each image into others. `research.backbones.siglip` has the same function in PyTorch.

    The tokens at even positions are sources, and those at odd positions are targets. Merging a pair costs

        (1 - the cosine between their keys) * (the sum of their importances)

    Each source picks its cheapest target, and the `count` cheapest sources are averaged into their targets. The factor
    for importance is not in the paper. It protects the tokens that matter.

    Args:
        tokens, keys: (batch, length, width).
        sizes: The number of patches that each token stands for, (batch, length).
        importance: (batch, length).

    Returns:
        The remaining tokens in their original order, (batch, length - count, width), and their sizes.

    References:
        Bolya et al., "Token merging: your ViT but faster", 2023.
    """
    keys = normalise_rows(keys)
    distances = 1 - keys[:, ::2] @ keys[:, 1::2].transpose(0, 2, 1)
    costs = distances * (importance[:, ::2, None] + importance[:, None, 1::2])  # (batch, sources, targets)
    cheapest_sources = costs.min(2).indices_of_smallest(count)
    their_targets = _gather(costs.op("ArgMin", axis=2, keepdims=0), cheapest_sources)

    # These are positions in the whole sequence. They use `op`, because * and + would make the constants float32.
    targets = their_targets.op("Mul", np.array(2)).op("Add", np.array(1))
    sources = cheapest_sources.op("Mul", np.array(2))
    is_merged = _equal_pairs(tokens.graph.constant(np.arange(length)[None]), sources).sum(2)
    # Adding `length` to the position of each merged token sorts those last, and leaves the others in order.
    kept = (length * is_merged + np.arange(length)).indices_of_smallest(length - count)

    own_sizes = _gather(sizes, kept)[:, :, None]
    arriving_sizes = _equal_pairs(kept, targets) * _gather(sizes, sources)[:, None]  # (batch, kept, count)
    new_sizes = own_sizes + arriving_sizes.sum(2, keepdims=True)
    own_part = own_sizes / new_sizes * _gather(tokens, kept)
    arriving_part = arriving_sizes / new_sizes @ _gather(tokens, sources)
    return own_part + arriving_part, new_sizes[:, :, 0]


def _gather(values: Value, indices: Value) -> Value:
    """Return values[image, indices[image]] for each image."""
    return values.op("GatherND", indices[:, :, None], batch_dims=1)


def _equal_pairs(first: Value, second: Value) -> Value:
    """Compare (batch, m) with (batch, n). Return (batch, m, n), with 1 where the two are equal and 0 elsewhere."""
    return first[:, :, None].op("Equal", second[:, None]).op("Cast", to=TYPES["float32"])
