"""The few messages of onnx.proto that a graph needs, written in the wire format of protocol buffers.

Importing the package `onnx` takes longer than all the rest of a prediction, so only an export imports it.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PORTABLE_OPSET = 20
"""The version of ONNX's operators that an exported file uses, which is old enough for most runtimes."""
ATTENTION_OPSET = 23
"""The first version that has attention as one operator."""
IR_VERSION = 9
TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}
"""ONNX's number for each of NumPy's types."""

FIELD_NUMBERS = {
    "Model": {"ir_version": 1, "graph": 7, "opset_import": 8},
    "OperatorSetId": {"domain": 1, "version": 2},
    "Graph": {"node": 1, "name": 2, "initializer": 5, "input": 11, "output": 12},
    "Node": {"input": 1, "output": 2, "op_type": 4, "attribute": 5, "domain": 7},
    "Attribute": {"name": 1, "f": 2, "i": 3, "s": 4, "ints": 8, "type": 20},
    "Tensor": {"dims": 1, "data_type": 2, "name": 8, "raw_data": 9, "external_data": 13, "data_location": 14},
    "StringStringEntry": {"key": 1, "value": 2},
    "ValueInfo": {"name": 1, "type": 2},
    "Type": {"tensor_type": 1},
    "TensorType": {"elem_type": 1, "shape": 2},
    "TensorShape": {"dim": 1},
    "Dimension": {"dim_value": 1, "dim_param": 2},
}
"""The fields that are used of each message, with their numbers in onnx.proto."""

# The values of two enums in onnx.proto.
FLOAT_ATTRIBUTE, INT_ATTRIBUTE, STRING_ATTRIBUTE, INTS_ATTRIBUTE = 1, 2, 3, 7
EXTERNAL_LOCATION = 1

# The wire types of protocol buffers.
VARINT, LENGTH_PREFIXED, FIXED_32_BITS = 0, 2, 5

Scalar = int | float | str | bytes


class Node(NamedTuple):
    """One operation in a graph.

    Attributes:
        operator: Its name. An operator that is not standard has its domain and a dot before the name.
        attributes: Each is a number, a string, a sequence of integers, or a serialised AttributeProto.
    """

    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = {}


def model(
    nodes: Sequence[Node], tensors: list[bytes], inputs: list[bytes], output_names: Iterable[str], opset: int
) -> bytes:
    """Return a ModelProto. Its outputs have only names, since their types can be inferred."""
    graph = _message(
        "Graph",
        node=[_node(node) for node in nodes],
        name="evergrow",
        initializer=tensors,
        input=inputs,
        output=[_message("ValueInfo", name=name) for name in output_names],
    )
    versions = {node.operator.rpartition(".")[0]: 1 for node in nodes}
    versions[""] = opset  # the standard domain
    opsets = [_message("OperatorSetId", domain=domain, version=version) for domain, version in versions.items()]
    return _message("Model", ir_version=IR_VERSION, graph=graph, opset_import=opsets)


def float_input(name: str, shape: Sequence[int | str]) -> bytes:
    """Return the ValueInfoProto of a float32 input. A string in `shape` stands for any length."""
    axes = [
        _message("Dimension", dim_param=length) if isinstance(length, str) else _message("Dimension", dim_value=length)
        for length in shape
    ]
    tensor_type = _message("TensorType", elem_type=TYPES["float32"], shape=_message("TensorShape", dim=axes))
    return _message("ValueInfo", name=name, type=_message("Type", tensor_type=tensor_type))


def tensor(name: str, array: NDArray[Any], external: Mapping[str, object] | None = None) -> bytes:
    """Return a TensorProto. With `external`, it says where the values are instead of containing them."""
    header = _message("Tensor", dims=list(array.shape), data_type=TYPES[array.dtype.name], name=name)
    if external is None:
        return header + _message("Tensor", raw_data=array.tobytes())
    entries = [_message("StringStringEntry", key=key, value=str(value)) for key, value in external.items()]
    return header + _message("Tensor", external_data=entries, data_location=EXTERNAL_LOCATION)


def _node(node: Node) -> bytes:
    domain, _, operator = node.operator.rpartition(".")
    return _message(
        "Node",
        input=list(node.inputs),
        output=list(node.outputs),
        op_type=operator,
        attribute=[_attribute(name, value) for name, value in node.attributes.items()],
        domain=domain,
    )


def _attribute(name: str, value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, float):
        return _message("Attribute", name=name, f=value, type=FLOAT_ATTRIBUTE)
    if isinstance(value, int):
        return _message("Attribute", name=name, i=value, type=INT_ATTRIBUTE)
    if isinstance(value, str):
        return _message("Attribute", name=name, s=value, type=STRING_ATTRIBUTE)
    return _message("Attribute", name=name, ints=np.ravel(value).tolist(), type=INTS_ATTRIBUTE)


def _message(kind: str, /, **fields: Scalar | list[Any]) -> bytes:
    """Serialise some fields of a message. A list is a repeated field, and a nested message is given as its bytes.

    Two results for one message can be concatenated.
    """
    numbers = FIELD_NUMBERS[kind]
    parts = []
    for name, value in fields.items():
        items = value if isinstance(value, list) else [value]
        parts += [_field(numbers[name], item) for item in items]
    return b"".join(parts)


def _field(number: int, value: Scalar) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value % 2**64)  # a negative number is its two's complement
    if isinstance(value, float):
        return _varint(number << 3 | FIXED_32_BITS) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | LENGTH_PREFIXED) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    """Write seven bits per byte, the lowest first. The top bit of a byte says that another follows."""
    if number < 128:
        return bytes([number])
    return bytes([number & 127 | 128]) + _varint(number >> 7)
