"""A graph whose large matrix products run on 8-bit integers.

Each token is scaled by its own range, so no image affects another, and no input is ever clipped. A transformer's
inputs have a few channels that are hundreds of times larger than the rest. Those stay in float32, and the sizes of the
others are evened out between inputs and weights, as in SmoothQuant (Xiao et al., 2023). Samples only tell the sizes.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.onnx_format import TYPES, Node
from evergrow.encoders.pretraining import Floats
from evergrow.encoders.session import Session
from evergrow.encoders.weights import Affine
from evergrow.errors import SettingsError

CHANNELS_AN_OUTLIER = 64
"""One input channel in so many stays in float32."""
STEPS = 254
"""A token's range has so many, which leaves one for moving the levels onto 0."""
LARGEST_WEIGHT, TINY = 127, 1e-12


class Product(NamedTuple):
    """One use of a linear layer, by the names of its values in the graph."""

    inputs: str
    outputs: str
    layer: Affine

    def digest(self) -> bytes:
        """An exporter may give each use a copy of the weight, so a layer is known by its values."""
        return hashlib.sha256(self.layer.weight.tobytes() + self.layer.bias.tobytes()).digest()


class Int8Linear:
    def __init__(self, graph: Graph, layer: Affine, sizes: Floats, mean: Floats) -> None:
        """`sizes` and `mean` are each input channel's largest magnitude and mean, over the samples."""
        weight, outliers = layer.weight, np.argsort(-sizes)[: max(1, len(sizes) // CHANNELS_AN_OUTLIER)]
        rounded = ~np.isin(np.arange(len(sizes)), outliers)
        shares = (np.abs(weight) / np.abs(weight).max(1, keepdims=True).clip(TINY)).max(0)
        smoothing = np.sqrt(sizes.clip(np.median(sizes)).clip(TINY) / shares.clip(np.median(shares) / 10).clip(TINY))
        gains, smoothed = rounded / smoothing, weight * (rounded * smoothing)
        # AVX2 adds each two neighbouring products in 16 bits, so their weights must not add up to more either.
        pairs = smoothed[:, :-1:2] + smoothed[:, 1::2]
        scales = (np.maximum(np.abs(smoothed).max(1), np.abs(pairs).max(1)) / LARGEST_WEIGHT).clip(TINY)
        levels = np.rint(smoothed / scales[:, None])
        # The bias makes up for what rounding the weights does to the mean input.
        bias = layer.bias + weight @ (mean * rounded) - scales * (levels @ (mean * gains))
        rest = np.vstack([weight[:, outliers].T, -scales * levels.sum(1), bias])
        self._gains, self._outliers, self._scales = map(graph.constant, (gains, outliers, scales))
        self._levels, self._rest = graph.constant(levels.T.astype(np.int8, order="C")), graph.constant(rest)
        """The rest are the weights of the outliers, of a token's offset, and of the number one."""

    def __call__(self, inputs: Value) -> Value:
        graph, tokens = inputs.graph, inputs.op("Flatten", axis=-1)
        smoothed = tokens * self._gains  # the outliers' places hold 0, so every token's range has it
        lowest = smoothed.min(1, keepdims=True)
        steps = np.maximum(smoothed.max(1, keepdims=True) - lowest, TINY) / STEPS
        zeros = np.rint(-lowest / steps)  # 0 has a level of its own, since most of a GELU's outputs are near it
        levels = smoothed.op("QuantizeLinear", steps[:, 0], zeros[:, 0].op("Cast", to=TYPES["uint8"]), axis=0)
        # ONNX Runtime fuses the product with its scales only where they are written in this order.
        product = levels.op("MatMulInteger", self._levels).op("Cast", to=TYPES["float32"]) * (steps * self._scales)
        column = steps.op("Shape")
        large = tokens.op("GatherElements", self._outliers.op("Expand", column), axis=1)
        others = graph.op("Concat", large, zeros * steps, graph.op("Expand", np.ones(1, np.float32), column), axis=1)
        shape = inputs.op("Shape", end=-1).op("Concat", np.array([-1]), axis=0)
        return others.op("Gemm", self._rest, product).op("Reshape", shape)


def quantised(graph: Graph, samples: Floats) -> Graph:
    """Give an image tower in int8. `samples` are normalised pixels, of a few pictures of any kind."""
    readers: dict[str, list[Product]] = {}  # queries, keys and values share an input, which is then rounded once
    for product in _block_products(graph):
        readers.setdefault(product.inputs, []).append(product)
    if not readers:
        raise SettingsError("This backbone cannot run in int8. Only a plain ViT, DINOv2 and SigLIP can.")
    result, statistics = _copy(graph), _statistics(graph, list(readers), samples)
    layers: dict[tuple[bytes, ...], Int8Linear] = {}  # a prompt method uses each layer twice, and the last use counts
    replacements: dict[str, list[Node]] = {}
    for inputs, products in reversed(readers.items()):
        if (key := tuple(map(Product.digest, products))) not in layers:
            layers[key] = Int8Linear(result, Affine.joined([each.layer for each in products]), *statistics[inputs])
        result.nodes, outputs = [], [each.outputs for each in products]
        joined = layers[key](Value(result, inputs)).name
        widths = result.constant(np.array([len(each.layer.bias) for each in products])).name
        last = (
            Node("Split", [joined, widths], outputs, {"axis": -1})
            if outputs[1:]
            else Node("Identity", [joined], outputs)
        )
        replacements |= {name: [] for name in outputs} | {outputs[0]: [*result.nodes, last]}
    result.nodes = [new for node in graph.nodes for new in replacements.get(node.outputs[0], [node])]
    result.outputs = {name: Value(result, value.name) for name, value in graph.outputs.items()}
    return result


def _copy(graph: Graph) -> Graph:
    return replace(graph, nodes=list(graph.nodes), constants=dict(graph.constants), outputs={})


def _statistics(graph: Graph, names: list[str], samples: Floats) -> dict[str, tuple[Floats, Floats]]:
    """Give the largest magnitude and the mean of each channel of these values."""
    probe = _copy(graph)
    for name in names:
        tokens = Value(probe, name).op("Flatten", axis=-1)
        probe.output(f"{name}.sizes", abs(tokens).max(0, keepdims=True))
        probe.output(f"{name}.mean", tokens.mean(0, keepdims=True))
    seen = iter(Session(probe).run(samples))
    return {name: (next(seen).max(0), next(seen).mean(0)) for name in names}


def _block_products(graph: Graph) -> list[Product]:
    """Find the linear layers of the blocks.

    The first layer that the pixels reach is the patch embedding, which stays in float32 and tells the tokens' width.
    What a method adds, such as an adapter or a match with keys, is narrower than that or has no bias.
    """
    constants, reached = dict(graph.constants), set(graph.inputs)
    unbiased: dict[str, Sequence[str]] = {}
    found: list[Product] = []
    for operator, inputs, outputs, attributes in graph.nodes:
        ranks = [constants[name].ndim if name in constants else None for name in inputs]
        if operator == "Transpose" and ranks == [2]:
            constants[outputs[0]] = constants[inputs[0]].transpose(attributes.get("perm"))
        if reached.isdisjoint(inputs):
            continue
        reached.update(outputs)
        if operator == "Gemm" and ranks == [None, 2, 1] and attributes == {"transB": 1}:
            rows, weight, bias = inputs
            found.append(Product(rows, outputs[0], Affine(constants[weight], constants[bias])))
        elif operator == "MatMul" and ranks == [None, 2]:
            unbiased[outputs[0]] = inputs
        elif operator == "Add" and ranks == [None, 1] and inputs[0] in unbiased:
            rows, weight = unbiased[inputs[0]]
            found.append(Product(rows, outputs[0], Affine(constants[weight].T, constants[inputs[1]])))
    if not found:
        return []
    embedding = found[0].layer.weight
    wide = (each for each in found if min(each.layer.weight.shape) >= len(embedding))
    return [each for each in wide if not np.array_equal(each.layer.weight, embedding)]
