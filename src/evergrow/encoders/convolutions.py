"""Large linear layers as 1 x 1 convolutions, in the blocked layout that ONNX Runtime has for x86.

That kernel is faster than Gemm's, and it reads its weight where it lies. So all sessions share one copy, where each
would pack its own for Gemm. The operators are ONNX Runtime's own, and no exported file has them.
"""

import mmap
from dataclasses import replace

import numpy as np

from evergrow.encoders.graph import LARGE_BYTES, Graph, Value
from evergrow.encoders.mapped import read_apart
from evergrow.encoders.onnx_format import Node
from evergrow.encoders.pretraining import Floats

DOMAIN = "com.microsoft.nchwc"


def with_convolutions(graph: Graph, lanes: int) -> tuple[Graph, dict[str, Floats]]:
    """Give a graph that computes the same up to rounding, and the weights that it takes as further inputs.

    A block has as many channels as the CPU's vector registers have `lanes`.
    """
    result = replace(graph, nodes=[], constants=dict(graph.constants), inputs=dict(graph.inputs))
    weights: dict[str, Floats] = {}
    blocked: dict[str, Value] = {}  # the values that are at hand in that layout
    for node in graph.nodes:
        if node.operator == "Gelu" and node.inputs[0] in blocked:
            blocked[node.outputs[0]] = blocked[node.inputs[0]].op("Gelu", **node.attributes)
        if not _is_large_layer(node, graph, lanes):
            result.nodes.append(node)
            continue
        rows, weight, *bias = node.inputs
        outputs, inputs = graph.constants[weight].shape
        if rows not in blocked:
            blocked[rows] = Value(result, rows).reshape(1, -1, 1, inputs).op(f"{DOMAIN}.ReorderInput", channels_last=1)
        if (name := f"{weight}.blocked") not in weights:
            weights[name] = _in_blocks(read_apart(graph.constants[weight]), lanes)
        operands = result.input(name, weights[name].shape), *(Value(result, each) for each in bias)
        product = blocked[node.outputs[0]] = blocked[rows].op(f"{DOMAIN}.Conv", *operands)
        plain = product.op(f"{DOMAIN}.ReorderOutput", channels=outputs, channels_last=1).reshape(-1, outputs)
        result.nodes.append(Node("Identity", [plain.name], node.outputs))
    return result, weights


def _is_large_layer(node: Node, graph: Graph, lanes: int) -> bool:
    if node.operator != "Gemm" or node.attributes != {"transB": 1} or not graph.constants.keys() >= {*node.inputs[1:]}:
        return False
    weight, *bias = (graph.constants[name] for name in node.inputs[1:])
    fits = not any(side % lanes for side in weight.shape) and all(each.shape == weight.shape[:1] for each in bias)
    return fits and weight.dtype == np.float32 and weight.nbytes >= LARGE_BYTES


def _in_blocks(weight: Floats, lanes: int) -> Floats:
    """Each input channel's weights for one block of outputs lie together, and no block straddles a cache line."""
    outputs, inputs = weight.shape
    aligned = np.frombuffer(mmap.mmap(-1, weight.nbytes, access=mmap.ACCESS_COPY), np.float32)  # it starts a page
    aligned.reshape(-1, inputs, lanes)[:] = weight.reshape(-1, lanes, inputs).transpose(0, 2, 1)
    return aligned.reshape(outputs, inputs, 1, 1)
