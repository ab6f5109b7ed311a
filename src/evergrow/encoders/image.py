"""The image tower of a ViT, DINOv2 or SigLIP as an ONNX graph."""

from dataclasses import replace

import numpy as np

from evergrow.encoders.blocks import Blocks, linear, unit
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.merging import merged, merged_counts
from evergrow.encoders.positions import resized_positions
from evergrow.encoders.pretraining import Floats
from evergrow.encoders.weights import MEAN_WEIGHT, SPREAD_WEIGHT, Affine, Pooling, TransformerWeights


def embedding_width(weights: TransformerWeights, details: bool) -> int:
    """Only SigLIP has details to give."""
    return weights.width * (2 if details and weights.pooling else 1)


def image_graph(
    weights: TransformerWeights,
    image_size: int,
    norms: Floats | None = None,
    details: bool = False,
    merged_share: float = 0,
) -> Graph:
    """Give a graph from normalised `pixels`, (batch, 3, size, size), to `features`. Raises SettingsError.

    `norms` stand in for `weights.stacked_norms()`.
    """
    positions = resized_positions(weights.positions, image_size, weights.patch, weights.antialias)
    norm = weights.norms if norms is None else [Affine(*pair) for pair in np.array(norms, np.float32)]
    tower = Blocks(len(positions), weights.width, weights.heads, weights.norm_eps, weights.gelu)
    graph, depth, pooling = Graph(), len(weights.blocks), weights.pooling
    rows = _embedded(graph.input("pixels", ("batch", 3, image_size, image_size)), weights, image_size, positions)
    middle, counts = (rows, tower), merged_counts(tower.tokens, depth, merged_share)
    for index, (block, count) in enumerate(zip(weights.blocks, counts, strict=True)):
        only = 0 if index == depth - 1 and not pooling else None  # nothing reads a ViT's patches after its last block
        rows, keys = tower.attend(rows, block, norm[2 * index], only)
        if pooling and count:
            attention = _attention(tower.norm(rows, norm[2 * depth]), pooling, tower).mean(1)
            rows, tower = _with_fewer_tokens(rows, keys, attention, tower, count, len(positions))
        rows = tower.mlp(rows, block, norm[2 * index + 1])
        if index + 1 == 2 * depth // 3:
            middle = rows, tower
    embeddings = tower.norm(rows, norm[2 * depth])
    if pooling:
        embeddings = tower.mlp(
            linear(_attended(embeddings, pooling, tower), pooling.block.out), pooling.block, norm[-1]
        )
        if details:
            embeddings = graph.op("Concat", unit(embeddings), _details(*middle), axis=1)
    graph.output("features", embeddings)
    return graph


def _embedded(pixels: Value, weights: TransformerWeights, image_size: int, positions: Floats) -> Value:
    patch, side = weights.patch, image_size // weights.patch
    patches = pixels.reshape(-1, 3, side, patch, side, patch).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3 * patch**2)
    tokens = linear(patches, weights.embedding).reshape(-1, side**2, weights.width)
    if weights.class_token is not None:  # it is added with the positions, to a row of zeros before the patches
        tokens = tokens.op("Pad", np.array([0, 1, 0, 0, 0, 0]))
        positions = np.vstack([positions[0] + weights.class_token, positions[1:]])
    return (tokens + positions).reshape(-1, weights.width)


def _with_fewer_tokens(
    rows: Value, keys: Value, attention: Value, tower: Blocks, count: int, patches: int
) -> tuple[Value, Blocks]:
    """A token matters by its share of the pooling's `attention`, and by its share of the patches."""
    sizes = 0 * attention + 1 if tower.sizes is None else tower.sizes
    importance = attention + sizes / patches
    tokens, sizes = merged(tower.by_image(rows), sizes, tower.by_image(keys), importance, tower.tokens, count)
    return tokens.reshape(-1, tower.width), replace(tower, tokens=tower.tokens - count, sizes=sizes)


def _attention(rows: Value, pooling: Pooling, tower: Blocks) -> Value:
    """Give the shares of the one learned query, (batch, heads, tokens)."""
    scores = tower.by_image(rows) @ pooling.folded_query(tower.heads)
    return tower.shares(scores.transpose(0, 2, 1)[:, :, None])[:, :, 0]


def _attended(rows: Value, pooling: Pooling, tower: Blocks) -> Value:
    """Only each head's mean needs a value."""
    values = pooling.block.qkv[1]
    means = (_attention(rows, pooling, tower) @ tower.by_image(rows)).transpose(1, 2, 0)  # (heads, width, batch)
    by_head = values.weight.reshape(tower.heads, -1, tower.width)
    return (by_head @ means).transpose(2, 0, 1).reshape(-1, tower.width) + values.bias


def _details(rows: Value, tower: Blocks) -> Value:
    """Give each channel's mean and spread over the patches, as `Siglip.detailed_features` does."""

    def mean_of(values: Value) -> Value:
        if (sizes := tower.sizes) is None:
            return values.mean(1)
        return ((sizes / sizes.sum(1, keepdims=True))[:, None] @ values)[:, 0]

    patches = tower.by_image(rows.op("LayerNormalization", np.ones(tower.width, np.float32)))
    mean = mean_of(patches)
    log_spread = np.log(mean_of(np.square(patches - mean[:, None])) + 1e-6) / 2
    return MEAN_WEIGHT * unit(mean) + SPREAD_WEIGHT / tower.width**0.5 * log_spread
