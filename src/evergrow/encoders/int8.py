"""Quantising a graph, so that its large matrix products run on 8-bit integers.

Each token is scaled by its own range while the graph runs. So no image affects another, and no input is clipped.

A transformer's activations have a few channels that are hundreds of times larger than the rest. These outliers stay in
float32. The magnitudes of the other channels are evened out between inputs and weights, as in SmoothQuant (Xiao et al.,
2023). Sample images are needed only to measure those magnitudes.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evergrow.encoders.embeddings import Floats
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.onnx_format import TYPES, Node
from evergrow.encoders.session import Session
from evergrow.encoders.weights import Affine
from evergrow.errors import SettingsError

CHANNELS_PER_OUTLIER = 64
"""One of every 64 input channels stays in float32."""
INPUT_STEPS = 254
"""A token's range is divided into 254 of the 255 steps of a byte. The spare step lets one level fall exactly on 0."""
MAX_WEIGHT_LEVEL = 127
TINY = 1e-12
"""A lower bound that avoids division by zero."""


class ChannelStatistics(NamedTuple):
    """Each input channel's largest magnitude and its mean over the samples, both (inputs,)."""

    magnitudes: Floats
    means: Floats


class LayerUse(NamedTuple):
    """One use of a linear layer in a graph, with the names of its input and its output."""

    input_name: str
    output_name: str
    layer: Affine

    def digest(self) -> bytes:
        """Identify the layer by its values, because PyTorch's exporter may give each use a copy of the weight."""
        return hashlib.sha256(self.layer.weight.tobytes() + self.layer.bias.tobytes()).digest()


class Int8Linear:
    """A quantised linear layer. Calling it adds its nodes to the graph.

    With the weights as `scales * weight_levels`, and a smoothed token as `step * (levels - zero)`:

        output = step * scales * (levels @ weight_levels)         in integers
                 + outlier_channels @ outlier_weights             in float32, like the next two terms
                 - step * zero * scales * sum(weight_levels)
                 + bias

    The three float32 terms are computed as one small matrix product.
    """

    def __init__(self, graph: Graph, layer: Affine, statistics: ChannelStatistics) -> None:
        weight = layer.weight
        magnitudes, means = statistics
        channel_count = len(magnitudes)
        outliers = np.argsort(-magnitudes)[: max(1, channel_count // CHANNELS_PER_OUTLIER)]
        is_quantised = ~np.isin(np.arange(channel_count), outliers)

        # Each input channel is divided by its smoothing factor, and its weights are multiplied by it.
        relative_weights = np.abs(weight) / np.abs(weight).max(1, keepdims=True).clip(TINY)
        weight_magnitudes = relative_weights.max(0)
        input_range = magnitudes.clip(np.median(magnitudes)).clip(TINY)
        weight_range = weight_magnitudes.clip(np.median(weight_magnitudes) / 10).clip(TINY)
        smoothing = np.sqrt(input_range / weight_range)
        input_gains = is_quantised / smoothing
        smoothed = weight * (is_quantised * smoothing)

        # AVX2 adds neighbouring products in 16 bits, so the sum of two neighbouring weights must fit the limit too.
        pair_sums = smoothed[:, :-1:2] + smoothed[:, 1::2]
        largest = np.maximum(np.abs(smoothed).max(1), np.abs(pair_sums).max(1))
        scales = (largest / MAX_WEIGHT_LEVEL).clip(TINY)
        weight_levels = np.rint(smoothed / scales[:, None])

        # The bias corrects the error that rounding the weights causes for the mean input.
        bias = layer.bias + weight @ (means * is_quantised) - scales * (weight_levels @ (means * input_gains))
        float_weights = np.vstack([weight[:, outliers].T, -scales * weight_levels.sum(1), bias])

        self._input_gains = graph.constant(input_gains)
        self._outliers = graph.constant(outliers)
        self._scales = graph.constant(scales)
        self._weight_levels = graph.constant(weight_levels.T.astype(np.int8, order="C"))
        self._float_weights = graph.constant(float_weights)

    def __call__(self, inputs: Value) -> Value:
        graph = inputs.graph
        tokens = inputs.op("Flatten", axis=-1)
        smoothed = tokens * self._input_gains  # the outliers become 0, so every token's range includes 0
        lowest = smoothed.min(1, keepdims=True)
        steps = np.maximum(smoothed.max(1, keepdims=True) - lowest, TINY) / INPUT_STEPS
        zeros = np.rint(-lowest / steps)  # 0 must be exact, because most outputs of a GELU are near it
        levels = smoothed.op("QuantizeLinear", steps[:, 0], zeros[:, 0].op("Cast", to=TYPES["uint8"]), axis=0)

        # ONNX Runtime fuses the integer product with its scales only if they are written in this order.
        integer_product = levels.op("MatMulInteger", self._weight_levels).op("Cast", to=TYPES["float32"])
        scaled_product = integer_product * (steps * self._scales)

        column_shape = steps.op("Shape")  # (tokens, 1)
        outlier_channels = tokens.op("GatherElements", self._outliers.op("Expand", column_shape), axis=1)
        offsets = zeros * steps
        ones = graph.op("Expand", np.ones(1, np.float32), column_shape)
        float_inputs = graph.op("Concat", outlier_channels, offsets, ones, axis=1)
        output_shape = inputs.op("Shape", end=-1).op("Concat", np.array([-1]), axis=0)
        return float_inputs.op("Gemm", self._float_weights, scaled_product).op("Reshape", output_shape)


def quantise(graph: Graph, samples: Floats) -> Graph:
    """Return a copy of an image tower in which the linear layers of the blocks run in int8.

    Args:
        samples: The normalised pixels of a few images of any kind.
    """
    # Queries, keys and values have the same input. Their layers are fused, so that it is quantised only once.
    uses_by_input: dict[str, list[LayerUse]] = {}
    for use in _block_layers(graph):
        uses_by_input.setdefault(use.input_name, []).append(use)
    if not uses_by_input:
        raise SettingsError("This backbone cannot run in int8. Only a plain ViT, DINOv2 and SigLIP can.")
    statistics = _measure_channels(graph, list(uses_by_input), samples)

    result = graph.copy()
    layers: dict[tuple[bytes, ...], Int8Linear] = {}
    replacements: dict[str, list[Node]] = {}  # the nodes that replace the one with this output
    # A prompt method runs each layer twice. Going backwards, the layer is calibrated on its last use.
    for input_name, uses in reversed(uses_by_input.items()):
        key = tuple(use.digest() for use in uses)
        if key not in layers:
            fused = Affine.concatenate([use.layer for use in uses])
            layers[key] = Int8Linear(result, fused, statistics[input_name])
        result.nodes = []  # so that it collects only the nodes of this layer
        fused_output = layers[key](Value(result, input_name))
        first, *others = uses
        replacements[first.output_name] = [*result.nodes, _split_node(fused_output, uses)]
        for use in others:
            replacements[use.output_name] = []

    result.nodes = []
    for node in graph.nodes:
        result.nodes += replacements.get(node.outputs[0], [node])
    return result


def _split_node(fused_output: Value, uses: Sequence[LayerUse]) -> Node:
    """Return the node that turns a fused layer's output into the outputs of the original layers."""
    output_names = [use.output_name for use in uses]
    if len(uses) == 1:
        return Node("Identity", [fused_output.name], output_names)
    widths = fused_output.graph.constant(np.array([len(use.layer.bias) for use in uses]))
    return Node("Split", [fused_output.name, widths.name], output_names, {"axis": -1})


def _measure_channels(graph: Graph, names: list[str], samples: Floats) -> dict[str, ChannelStatistics]:
    """Run the graph on the samples, and return the statistics of the values with these names."""
    probe = graph.copy()
    probe.outputs = {}
    for name in names:
        tokens = Value(probe, name).op("Flatten", axis=-1)
        probe.output(f"{name}.magnitudes", abs(tokens).max(0, keepdims=True))
        probe.output(f"{name}.means", tokens.mean(0, keepdims=True))
    per_image = Session(probe).run_named(samples)
    return {
        name: ChannelStatistics(per_image[f"{name}.magnitudes"].max(0), per_image[f"{name}.means"].mean(0))
        for name in names
    }


def _block_layers(graph: Graph) -> list[LayerUse]:
    """Find the linear layers of the transformer's blocks.

    The first linear layer is the patch embedding. It stays in float32, and its output has the width of the tokens.
    Whatever a method adds, such as an adapter or a comparison with keys, is narrower than that or has no bias.
    """
    uses = _linear_layers(graph)
    if not uses:
        return []
    patch_embedding = uses[0].layer.weight
    token_width = len(patch_embedding)
    wide = [use for use in uses if min(use.layer.weight.shape) >= token_width]
    return [use for use in wide if not np.array_equal(use.layer.weight, patch_embedding)]


def _linear_layers(graph: Graph) -> list[LayerUse]:
    """Find the linear layers that have a bias and depend on the pixels, in the order in which they run.

    Such a layer is one Gemm, or in a graph from PyTorch also a MatMul that is followed by an Add.
    """
    constants = dict(graph.constants)
    depends_on_pixels = set(graph.inputs)
    matmul_inputs: dict[str, Sequence[str]] = {}
    uses = []
    for operator, inputs, outputs, attributes in graph.nodes:
        # The number of axes of each input that is a constant, and None for any other.
        constant_axes = [constants[name].ndim if name in constants else None for name in inputs]
        if operator == "Transpose" and constant_axes == [2]:
            constants[outputs[0]] = constants[inputs[0]].transpose(attributes.get("perm"))
        if depends_on_pixels.isdisjoint(inputs):
            continue
        depends_on_pixels.update(outputs)

        if operator == "Gemm" and constant_axes == [None, 2, 1] and attributes == {"transB": 1}:
            rows, weight, bias = inputs
            uses.append(LayerUse(rows, outputs[0], Affine(constants[weight], constants[bias])))
        elif operator == "MatMul" and constant_axes == [None, 2]:
            matmul_inputs[outputs[0]] = inputs
        elif operator == "Add" and constant_axes == [None, 1] and inputs[0] in matmul_inputs:
            product, bias = inputs
            rows, weight = matmul_inputs[product]
            uses.append(LayerUse(rows, outputs[0], Affine(constants[weight].T, constants[bias])))
    return uses
