"""Quantising a graph: finding the linear layers of its blocks, and replacing them with those of `int8_layers`."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evergrow.encoders.embeddings import Floats
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.int8_layers import FixedScaleLayers, Int8Layers, TokenScaleLayers
from evergrow.encoders.onnx_format import Node
from evergrow.encoders.session import Session
from evergrow.encoders.weights import Affine, read_unmapped
from evergrow.errors import SettingsError
from evergrow.utils.hardware import single_blas_thread

MIN_CALIBRATION_TOKENS = 16
"""A fixed scale is chosen only from this many tokens. A layer that reads one token per image gets too few of them."""


class LayerUse(NamedTuple):
    """One use of a linear layer in a graph, with the names of its input and its output.

    Attributes:
        input_is_matrix: Whether the input is known to have two axes. In a graph from PyTorch, it may have more.
    """

    input_name: str
    output_name: str
    layer: Affine
    input_is_matrix: bool

    def digest(self) -> bytes:
        """Identify the layer by its values, because PyTorch's exporter may give each use a copy of the weight."""
        return hashlib.sha256(read_unmapped(self.layer.weight).tobytes() + self.layer.bias.tobytes()).digest()


def quantise(graph: Graph, samples: Floats) -> Graph:
    """Return a copy of an image tower in which the linear layers of the blocks run in int8.

    Args:
        samples: The normalised pixels of a few images of any kind.
    """
    # Queries, keys and values have the same input, which is quantised only once.
    uses_by_input: dict[str, list[LayerUse]] = {}
    for use in _block_layers(graph):
        uses_by_input.setdefault(use.input_name, []).append(use)
    if not uses_by_input:
        raise SettingsError("This backbone cannot run in int8, because it has no transformer blocks.")
    producers = {name: node for node in graph.nodes for name in node.outputs if name in uses_by_input}
    sample_inputs = _sample_inputs(graph, producers, samples)

    result = graph.copy()
    quantised: dict[tuple[bytes, ...], Int8Layers] = {}
    replacements: dict[str, list[Node]] = {}  # the nodes that replace the one with this output
    # A prompt method runs each layer twice. Going backwards, the layer is calibrated on the pass that has the prompts.
    for input_name, uses in reversed(uses_by_input.items()):
        producer = producers[input_name]
        key = tuple(use.digest() for use in uses)
        if key not in quantised:
            layers = [Affine(read_unmapped(use.layer.weight), use.layer.bias) for use in uses]
            with single_blas_thread():  # the number of threads would change the last bits, and so some roundings
                quantised[key] = _quantise_layers(result, producer, layers, sample_inputs[input_name])
        first, *others = uses
        result.nodes = []  # so that it collects only the new nodes
        _add_layers(result, producer, uses, quantised[key])
        replacements[first.output_name] = result.nodes
        for use in others:
            replacements[use.output_name] = []

    result.nodes = []
    for node in graph.nodes:
        result.nodes += replacements.get(node.outputs[0], [node])
    return result


def _is_layer_norm(node: Node, graph: Graph) -> bool:
    """Return whether a node is a LayerNorm with a constant weight and bias."""
    is_constant = [name in graph.constants for name in node.inputs]
    return node.operator == "LayerNormalization" and is_constant == [False, True, True]


def _quantise_layers(graph: Graph, producer: Node, layers: Sequence[Affine], sample_inputs: Floats) -> Int8Layers:
    """Choose the kind of quantisation from the node that produces the layers' input."""
    if _is_layer_norm(producer, graph) and len(sample_inputs) >= MIN_CALIBRATION_TOKENS:
        norm = Affine(*(graph.constants[name] for name in producer.inputs[1:]))
        return FixedScaleLayers(graph, norm, producer.attributes, layers, sample_inputs)
    return TokenScaleLayers(graph, layers, sample_inputs.mean(0), follows_gelu=producer.operator == "Gelu")


def _add_layers(graph: Graph, producer: Node, uses: Sequence[LayerUse], layers: Int8Layers) -> None:
    """Add the nodes that compute the outputs of all uses of one input."""
    input_name = producer.inputs[0] if layers.includes_norm else uses[0].input_name
    inputs = Value(graph, input_name)
    if uses[0].input_is_matrix:
        outputs = layers(inputs)
    else:
        output_shape = inputs.op("Shape", end=-1).op("Concat", np.array([-1]), axis=0)
        outputs = [rows.op("Reshape", output_shape) for rows in layers(inputs.op("Flatten", axis=-1))]
    for use, output in zip(uses, outputs, strict=True):
        graph.nodes.append(Node("Identity", [output.name], [use.output_name]))


def _sample_inputs(graph: Graph, producers: Mapping[str, Node], samples: Floats) -> dict[str, Floats]:
    """Run the graph on the samples, and return the named values as rows.

    A LayerNorm's output has one row per token. Of any other value, only the mean of each image is needed.
    """
    probe = graph.copy()
    probe.outputs = {}
    for name, producer in producers.items():
        tokens = Value(probe, name).op("Flatten", axis=-1)
        rows = tokens if _is_layer_norm(producer, graph) else tokens.mean(0, keepdims=True)
        probe.output(f"{name}.rows", rows[None])  # an output's first axis is the batch
    per_image = Session(probe).run_named(samples)
    return {name: np.concatenate(per_image.pop(f"{name}.rows")) for name in producers}


def _block_layers(graph: Graph) -> list[LayerUse]:
    """Find the linear layers of the transformer's blocks that are to be quantised.

    The first linear layer is the patch embedding, whose output has the width of the tokens. Whatever a method adds,
    such as an adapter or a comparison with keys, is narrower than that or has no bias.

    Two layers stay in float32, because the later blocks magnify their errors the most: the patch embedding, and the
    layer after the first block's attention.
    """
    uses = _linear_layers(graph)
    if not uses:
        return []
    patch_embedding = uses[0].layer.weight
    token_width = len(patch_embedding)
    wide = [use for use in uses if min(use.layer.weight.shape) >= token_width]
    in_blocks = _without(wide, patch_embedding)
    # The first layers compute queries, keys and values from one input, and the next one follows attention.
    after_attention = next((use for use in in_blocks if use.input_name != in_blocks[0].input_name), None)
    return _without(in_blocks, after_attention.layer.weight) if after_attention else in_blocks


def _without(uses: Sequence[LayerUse], weight: Floats) -> list[LayerUse]:
    return [use for use in uses if not np.array_equal(use.layer.weight, weight)]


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
            uses.append(LayerUse(rows, outputs[0], Affine(constants[weight], constants[bias]), input_is_matrix=True))
        elif operator == "MatMul" and constant_axes == [None, 2]:
            matmul_inputs[outputs[0]] = inputs
        elif operator == "Add" and constant_axes == [None, 1] and inputs[0] in matmul_inputs:
            product, bias = inputs
            rows, weight = matmul_inputs[product]
            uses.append(LayerUse(rows, outputs[0], Affine(constants[weight].T, constants[bias]), input_is_matrix=False))
    return uses
