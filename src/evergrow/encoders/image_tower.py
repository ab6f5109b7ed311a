"""The image tower of a ViT, DINOv2 or SigLIP as an ONNX graph. `research.backbones` computes the same in PyTorch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evergrow.encoders.blocks import BlockBuilder, linear, merge_tokens, normalise_rows
from evergrow.encoders.embeddings import EmbeddingLayout, EmbeddingOptions, Floats
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.weights import (
    DETAILS_MEAN_WEIGHT,
    DETAILS_SPREAD_WEIGHT,
    Affine,
    Pooling,
    TransformerWeights,
    details_block,
    merge_schedule,
    resize_positions,
)

PIXELS_INPUT = "pixels"
EMBEDDING_OUTPUT = "features"


def patches_output(block: int) -> str:
    """Return the name of the output that has the patch embeddings after a block."""
    return f"patches_{block}"


def image_graph(
    weights: TransformerWeights,
    image_size: int,
    options: EmbeddingOptions = EmbeddingOptions(),  # noqa: B008 - it is immutable
    norms: Floats | None = None,
    patch_blocks: Sequence[int] = (),
    is_portable: bool = True,
) -> Graph:
    """Return a graph from normalised pixels, (batch, 3, size, size), to the outputs that `Encoding` describes.

    Args:
        norms: Tuned LayerNorm weights that replace `weights.stacked_norms()`.
        patch_blocks: The blocks, counted from 1, whose patch embeddings are outputs too. No tokens may be merged.
        is_portable: As for `Graph`.

    Raises:
        SettingsError: The image size is not a multiple of the patch size.
    """
    options = weights.supported(options)
    layer_norms = weights.norms if norms is None else [Affine(*pair) for pair in np.array(norms, np.float32)]
    final_norm = layer_norms[2 * weights.depth]
    pooling = weights.pooling
    positions = resize_positions(weights.positions, image_size, weights.patch, weights.antialias)
    side = image_size // weights.patch
    builder = BlockBuilder(len(positions), weights.width, weights.heads, weights.norm_eps, weights.gelu)
    merge_counts = merge_schedule(len(positions), weights.depth, options.merged_share)

    graph = Graph(is_portable)
    pixels = graph.input(PIXELS_INPUT, ("batch", 3, image_size, image_size))
    rows = _embed_patches(pixels, weights, side, positions)
    # Item n has the tokens after n blocks, and the builder that knows how many tokens are left by then.
    hidden_states = [(rows, builder)]
    for index, block in enumerate(weights.blocks):
        # After the last block, a ViT reads only its class token. The other tokens are computed there only on request.
        is_last = index == weights.depth - 1
        only_class_token = is_last and not pooling and weights.depth not in patch_blocks
        rows, keys = builder.attention(rows, block, layer_norms[2 * index], 0 if only_class_token else None)
        if pooling and merge_counts[index]:
            attention = _pooling_attention(builder.layer_norm(rows, final_norm), pooling, builder)
            rows, builder = _merge(rows, keys, attention.mean(1), builder, merge_counts[index], side**2)
        rows = builder.mlp(rows, block, layer_norms[2 * index + 1])
        hidden_states.append((rows, builder))

    if pooling:
        embeddings = _pool(builder.layer_norm(rows, final_norm), pooling, layer_norms[-1], builder)
    else:
        class_tokens = builder.by_image(rows)[:, 0] if weights.depth in patch_blocks else rows
        embeddings = builder.layer_norm(class_tokens, final_norm)
    if options.details:
        details = _details(*hidden_states[details_block(weights.depth)])
        parts = EmbeddingLayout.in_order(pooled=normalise_rows(embeddings), details=details)
        embeddings = graph.op("Concat", *parts, axis=1)

    graph.output(EMBEDDING_OUTPUT, embeddings)
    for number in patch_blocks:
        patches = _standardise(*hidden_states[number])[:, -(side**2) :]  # any class token comes before them
        graph.output(patches_output(number), patches.reshape(-1, side, side, weights.width))
    return graph


def _embed_patches(pixels: Value, weights: TransformerWeights, side: int, positions: Floats) -> Value:
    """Return the tokens that enter the first block, as rows. An image has `side` patches in each direction."""
    patch = weights.patch
    patches = pixels.reshape(-1, 3, side, patch, side, patch).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3 * patch**2)
    tokens = linear(patches, weights.embedding).reshape(-1, side**2, weights.width)
    if weights.class_token is not None:
        # A row of zeros goes before the patches, and the class token is added to it along with the positions.
        tokens = tokens.op("Pad", np.array([0, 1, 0, 0, 0, 0]))
        positions = np.vstack([positions[0] + weights.class_token, positions[1:]])
    return (tokens + positions).reshape(-1, weights.width)


def _merge(
    rows: Value, keys: Value, attention: Value, builder: BlockBuilder, count: int, patch_count: int
) -> tuple[Value, BlockBuilder]:
    """Merge `count` tokens per image. Return the remaining rows, and a builder for that number of tokens.

    A token's importance is its share of the pooling's `attention`, (batch, tokens), plus its share of the patches.
    """
    sizes = builder.sizes
    if sizes is None:
        sizes = 0 * attention + 1  # ones, for a batch whose size is not known yet
    importance = attention + sizes / patch_count
    tokens, sizes = merge_tokens(builder.by_image(rows), sizes, keys, importance, builder.tokens, count)
    return tokens.reshape(-1, builder.width), replace(builder, tokens=builder.tokens - count, sizes=sizes)


def _pooling_attention(rows: Value, pooling: Pooling, builder: BlockBuilder) -> Value:
    """Return the attention weights of the pooling's one query, (batch, heads, tokens)."""
    scores = builder.by_image(rows) @ pooling.folded_query(builder.heads)
    return builder.attention_weights(scores.transpose(0, 2, 1)[:, :, None])[:, :, 0]


def _pool(rows: Value, pooling: Pooling, mlp_norm: Affine, builder: BlockBuilder) -> Value:
    """Pool each image's tokens into one embedding, (batch, width).

    The value layer is linear, so it is applied to each head's weighted mean of the tokens, and not to every token.
    """
    _, to_values = pooling.block.qkv
    attention = _pooling_attention(rows, pooling, builder)
    means = (attention @ builder.by_image(rows)).transpose(1, 2, 0)  # (heads, width, batch)
    weight_by_head = to_values.weight.reshape(builder.heads, -1, builder.width)
    attended = (weight_by_head @ means).transpose(2, 0, 1).reshape(-1, builder.width) + to_values.bias
    return builder.mlp(linear(attended, pooling.block.out), pooling.block, mlp_norm)


def _standardise(rows: Value, builder: BlockBuilder) -> Value:
    """Return the tokens after a LayerNorm without learned weights, (batch, tokens, width)."""
    return builder.by_image(rows.op("LayerNormalization", np.ones(builder.width, np.float32)))


def _details(rows: Value, builder: BlockBuilder) -> Value:
    """Combine each channel's mean and log standard deviation over the patches, (batch, width).

    The pooled embedding has what a caption would say, and no caption mentions a hairline crack. The patches two thirds
    of the way through the tower still show such details.
    """
    sizes = builder.sizes

    def mean_over_patches(values: Value) -> Value:
        if sizes is None:
            return values.mean(1)
        shares = sizes / sizes.sum(1, keepdims=True)
        return (shares[:, None] @ values)[:, 0]

    patches = _standardise(rows, builder)
    mean = mean_over_patches(patches)
    variance = mean_over_patches(np.square(patches - mean[:, None]))
    log_spread = np.log(variance + 1e-6) / 2
    return DETAILS_MEAN_WEIGHT * normalise_rows(mean) + DETAILS_SPREAD_WEIGHT / builder.width**0.5 * log_spread
