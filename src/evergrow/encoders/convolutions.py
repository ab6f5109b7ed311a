"""Large linear layers as 1 x 1 convolutions, for which ONNX Runtime has a faster kernel on x86."""

import platform
from dataclasses import replace

from evergrow.encoders.graph import LARGE_BYTES, Graph, Value
from evergrow.encoders.onnx_format import Node


def with_convolutions(graph: Graph) -> Graph:
    """It computes the same, up to rounding. It takes longer to start and more memory, so it suits only long work."""
    has_ties = any(node.operator == "TopK" for node in graph.nodes)  # which rounding could decide otherwise
    if has_ties or platform.machine().lower() not in ("x86_64", "amd64"):
        return graph
    result = replace(graph, nodes=[], constants=dict(graph.constants))
    for node in graph.nodes:
        weight = graph.constants.get(node.inputs[1]) if node.operator == "Gemm" else None
        if weight is None or weight.nbytes < LARGE_BYTES or node.attributes != {"transB": 1}:
            result.nodes.append(node)
            continue
        rows, _, *bias = (Value(result, name) for name in node.inputs)
        column = rows.reshape(1, -1, 1, weight.shape[1]).transpose(0, 3, 1, 2)
        product = column.op("Conv", weight[:, :, None, None], *bias).transpose(0, 2, 3, 1).reshape(-1, len(weight))
        result.nodes.append(Node("Identity", [product.name], node.outputs))
    return result
