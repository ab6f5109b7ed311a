"""The few messages of onnx.proto that a graph needs, in the wire format of protocol buffers.

Importing the package onnx takes longer than all the rest of a prediction, so only export does that.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

OPSET, IR_VERSION = 20, 9
TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}


class Node(NamedTuple):
    operator: str
    """One that is not standard has its domain and a dot before it."""
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = {}
    """Each is a number, a string, some integers, or the bytes of a whole AttributeProto."""


def model(nodes: Sequence[Node], tensors: Iterable[bytes], inputs: Iterable[bytes], outputs: Iterable[str]) -> bytes:
    """The outputs have names alone. Their types can be inferred."""
    graph = _field(1, *map(_node, nodes)) + _field(2, "evergrow") + _field(5, *tensors) + _field(11, *inputs)
    graph += _field(12, *(_field(1, name) for name in outputs))
    versions = {node.operator.rpartition(".")[0]: 1 for node in nodes} | {"": OPSET}
    opsets = (_field(1, domain) + _field(2, version) for domain, version in versions.items())
    return _field(1, IR_VERSION) + _field(7, graph) + _field(8, *opsets)


def float_input(name: str, shape: Sequence[int | str]) -> bytes:
    sides = _field(1, *(_field(2 if isinstance(side, str) else 1, side) for side in shape))
    return _field(1, name) + _field(2, _field(1, _field(1, TYPES["float32"]) + _field(2, sides)))


def tensor(name: str, array: NDArray[Any], external: Mapping[str, object] | None = None) -> bytes:
    """`external` says where the values are, and they are then left out."""
    head = _field(1, *array.shape) + _field(2, TYPES[array.dtype.name]) + _field(8, name)
    if external is None:
        return head + _field(9, array.tobytes())
    return (
        head + _field(13, *(_field(1, key) + _field(2, str(value)) for key, value in external.items())) + _field(14, 1)
    )


def _node(node: Node) -> bytes:
    attributes = (_attribute(name, value) for name, value in node.attributes.items())
    domain, _, operator = node.operator.rpartition(".")
    values = _field(1, *node.inputs) + _field(2, *node.outputs)
    return values + _field(4, operator) + _field(5, *attributes) + _field(7, domain)


def _attribute(name: str, value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    number, kind = {float: (2, 1), int: (3, 2), bool: (3, 2), str: (4, 3), tuple: (8, 7), list: (8, 7)}[type(value)]
    return _field(1, name) + _field(number, *np.ravel(value).tolist()) + _field(20, kind)


def _field(number: int, *values: int | float | str | bytes) -> bytes:
    """Write the field of a message that has this number in onnx.proto, once for each value."""
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value % 2**64)]
        elif isinstance(value, float):
            parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
