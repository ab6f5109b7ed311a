"""The image tower of a ViT, DINOv2 or SigLIP as an ONNX graph."""

import numpy as np

from evergrow.encoders.blocks import Blocks, linear, unit
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.positions import resized_positions
from evergrow.encoders.pretraining import Floats
from evergrow.encoders.weights import MEAN_WEIGHT, SPREAD_WEIGHT, Affine, Pooling, TransformerWeights


def feature_width(weights: TransformerWeights, details: bool) -> int:
    """Only SigLIP has details to give."""
    return weights.width * (2 if details and weights.pooling else 1)


def image_graph(
    weights: TransformerWeights, image_size: int, norms: Floats | None = None, details: bool = False
) -> Graph:
    """Give a graph from normalised `pixels`, (batch, 3, size, size), to `features`. Raises SettingsError.

    `norms` stand in for `weights.stacked_norms()`.
    """
    positions = resized_positions(weights.positions, image_size, weights.patch, weights.antialias)
    norm = weights.norms if norms is None else [Affine(*pair) for pair in np.array(norms, np.float32)]
    tower = Blocks(len(positions), weights.width, weights.heads, weights.norm_eps, weights.gelu)
    graph, depth, pooling = Graph(), len(weights.blocks), weights.pooling
    pixels = graph.input("pixels", ("batch", 3, image_size, image_size))
    middle = rows = _embedded(pixels, weights, image_size, positions)
    for index, block in enumerate(weights.blocks):
        only = 0 if index == depth - 1 and not pooling else None  # nothing reads a ViT's patches after its last block
        rows = tower.block(rows, block, norm[2 * index : 2 * index + 2], only)
        if index + 1 == 2 * depth // 3:
            middle = rows
    features = tower.norm(rows, norm[2 * depth])
    if pooling:
        features = tower.mlp(linear(_attended(features, pooling, tower), pooling.block.out), pooling.block, norm[-1])
        if details:
            features = graph.op("Concat", unit(features), _details(middle, tower), axis=1)
    graph.output("features", features)
    return graph


def _embedded(pixels: Value, weights: TransformerWeights, image_size: int, positions: Floats) -> Value:
    patch, side = weights.patch, image_size // weights.patch
    patches = pixels.reshape(-1, 3, side, patch, side, patch).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3 * patch**2)
    tokens = linear(patches, weights.embedding).reshape(-1, side**2, weights.width)
    if weights.class_token is not None:  # it is added with the positions, to a row of zeros before the patches
        tokens = tokens.op("Pad", np.array([0, 1, 0, 0, 0, 0]))
        positions = np.vstack([positions[0] + weights.class_token, positions[1:]])
    return (tokens + positions).reshape(-1, weights.width)


def _attended(rows: Value, pooling: Pooling, tower: Blocks) -> Value:
    """Attend with the one learned query. It folds into the keys' weights, and only each head's mean needs a value."""
    keys, values = pooling.block.qkv
    by_head = tower.heads, -1, tower.width
    folded = (pooling.query.reshape(tower.heads, 1, -1) @ keys.weight.reshape(by_head))[:, 0]
    tokens = rows.reshape(-1, tower.tokens, tower.width)
    shares = (tokens @ (folded.T * (tower.width // tower.heads) ** -0.5)).transpose(0, 2, 1).op("Softmax")
    means = (shares @ tokens).transpose(1, 2, 0)  # (heads, width, batch)
    return (values.weight.reshape(by_head) @ means).transpose(2, 0, 1).reshape(-1, tower.width) + values.bias


def _details(rows: Value, tower: Blocks) -> Value:
    """Give each channel's mean and spread over the patches, as `Siglip.detailed_features` does."""
    patches = rows.op("LayerNormalization", np.ones(tower.width, np.float32)).reshape(-1, tower.tokens, tower.width)
    mean = patches.mean(1)
    log_spread = np.log(np.square(patches - mean[:, None]).mean(1) + 1e-6) / 2
    return MEAN_WEIGHT * unit(mean) + SPREAD_WEIGHT / tower.width**0.5 * log_spread
