"""A small builder of ONNX graphs. Plain NumPy code that runs on a `Value` records its operations as nodes.

    graph = Graph()
    rows = graph.input("rows", ("batch", 6))
    graph.output("result", np.tanh(rows @ matrix))

So an export records the head's own scoring code, and the head is never written a second time.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from evergrow.encoders import onnx_format
from evergrow.encoders.onnx_format import Node
from evergrow.errors import ModelError

MAX_FILE_BYTES = 2**31 - 10**7
"""The limit for constants and metadata. An ONNX file can have 2 GB, of which the nodes need a little."""
MIN_EXTERNAL_BYTES = 2**16
"""A constant of this size stays outside the serialised model for as long as possible, so that it is not copied."""
OPEN_END = 2**62
"""The end of an ONNX slice that has no end."""

UFUNC_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul", "negative": "Neg",
    "greater": "Greater", "less": "Less", "maximum": "Max", "minimum": "Min", "absolute": "Abs", "rint": "Round",
    "log": "Log", "exp": "Exp", "sqrt": "Sqrt", "tanh": "Tanh",
}  # fmt: skip
"""The ONNX operator for each of NumPy's ufuncs that can be recorded, besides `square`."""

_name_numbers = count()
"""All graphs draw their names from one counter, so that new nodes in a copy never clash with those of the original."""


@dataclass(frozen=True, eq=False)
class Value(NDArrayOperatorsMixin):
    """A tensor in a graph. Its shape is not known until the graph runs.

    It supports arithmetic, basic indexing, the methods below, `UFUNC_OPERATORS`, `np.concatenate` and `np.take`.
    Anything else raises TypeError. Numbers and arrays in arithmetic become float32 constants.
    """

    graph: "Graph"
    name: str

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """Apply an ONNX operator with this value as its first input."""
        return self.graph.op(operator, self, *others, **attributes)

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", np.array(shape))

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def sum(self, axis: int, keepdims: bool = False) -> "Value":
        return self.op("ReduceSum", np.array([axis]), keepdims=keepdims)

    def mean(self, axis: int, keepdims: bool = False) -> "Value":
        return self.op("ReduceMean", np.array([axis]), keepdims=keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Value":
        return self.op("ReduceMax", np.array([axis]), keepdims=keepdims)

    def min(self, axis: int, keepdims: bool = False) -> "Value":
        return self.op("ReduceMin", np.array([axis]), keepdims=keepdims)

    def indices_of_smallest(self, count: int) -> "Value":
        """Return the indices of the `count` smallest values along the last axis, starting with the smallest."""
        values = self.op("TopK", np.array([count]), largest=0)
        # TopK has the indices as a second output, which `op` does not name.
        indices = Value(self.graph, f"{values.name}.indices")
        self.graph.nodes[-1] = self.graph.nodes[-1]._replace(outputs=[values.name, indices.name])
        return indices

    def __getitem__(self, key: int | slice | tuple[int | slice | None, ...] | None) -> "Value":
        parts = key if isinstance(key, tuple) else (key,)
        value = self
        axis = 0
        for part in parts:
            if part is None:
                value = value.op("Unsqueeze", np.array([axis]))
                axis += 1
            elif isinstance(part, slice):
                value = value._slice(part, axis)
                axis += 1
            else:  # an integer removes its axis
                value = value.op("Gather", np.array(part, np.int64), axis=axis)
        return value

    def _slice(self, part: slice, axis: int) -> "Value":
        if part == slice(None):
            return self
        step = part.step or 1
        default_start, default_stop = (0, OPEN_END) if step > 0 else (-1, -OPEN_END)
        start = default_start if part.start is None else part.start
        stop = default_stop if part.stop is None else part.stop
        return self.op("Slice", np.array([start]), np.array([stop]), np.array([axis]), np.array([step]))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A value in a graph has no numbers yet, so it cannot be tested, iterated or made an array.")

    __bool__ = __iter__ = __array__ = _refuse

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `value += other` passes the value as `out`. That is ignored, and Python binds the name to the result.
        out = options.pop("out", [self])[0]
        if method != "__call__" or not isinstance(out, Value) or options:
            return NotImplemented
        if ufunc is np.square:
            return self * self
        if ufunc.__name__ not in UFUNC_OPERATORS:
            return NotImplemented
        return self.graph.op(UFUNC_OPERATORS[ufunc.__name__], *map(_as_operand, inputs))

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        def concatenate(values: Iterable[Any], axis: int = 0) -> Value:
            return self.graph.op("Concat", *map(_as_operand, values), axis=axis)

        def take(value: Value, indices: Any, axis: int) -> Value:
            return value.op("Gather", np.asarray(indices, np.int64), axis=axis)

        if function is np.concatenate:
            return concatenate(*args, **kwargs)
        if function is np.take:
            return take(*args, **kwargs)
        return NotImplemented


def _as_operand(operand: Any) -> Any:
    return operand if isinstance(operand, Value) else np.asarray(operand, np.float32)


@dataclass(eq=False)
class Graph:
    """An ONNX graph that is being built.

    Attributes:
        is_portable: Whether the graph may be exported, and so must have only the operators that every runtime knows.
            Any other graph uses ONNX Runtime's fused operators, which are faster.
        constants: These stay NumPy arrays, so the weights of a memory-mapped checkpoint are not copied.
        inputs: The shape of each input.
        outputs: The first axis of every output is the batch.
        known_types: The types of the outputs of a graph from PyTorch. Its shapes are computed while it runs, so ONNX
            cannot infer them.
    """

    is_portable: bool = True
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    inputs: dict[str, Sequence[int | str]] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    known_types: list[Any] = field(default_factory=list)

    @classmethod
    def from_model_proto(cls, model: Any) -> Self:
        """Convert the result of `torch.onnx.export`. Its stack traces are dropped, because they contain local paths."""
        from onnx import ValueInfoProto, numpy_helper

        source = model.graph
        graph = cls()
        # Each output gets an internal name, because its public name is given to it only when the graph is written.
        renamed = {output.name: f"exported.{output.name}" for output in source.output}
        for node in source.node:
            inputs = [renamed.get(name, name) for name in node.input]
            outputs = [renamed.get(name, name) for name in node.output]
            attributes = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
            graph.nodes.append(Node(node.op_type, inputs, outputs, attributes))
        for source_input in source.input:
            axes = source_input.type.tensor_type.shape.dim
            graph.input(source_input.name, [axis.dim_param or axis.dim_value for axis in axes])
        for tensor in source.initializer:
            graph.constants[tensor.name] = numpy_helper.to_array(tensor)
        for output in source.output:
            graph.output(output.name, Value(graph, renamed[output.name]))
            graph.known_types.append(ValueInfoProto(name=renamed[output.name], type=output.type))
        return graph

    @property
    def is_quantised(self) -> bool:
        return any(array.dtype == np.int8 for array in self.constants.values())

    def copy(self) -> "Graph":
        """Return a graph that can be changed without affecting this one. The two share their constants' arrays."""
        copy = replace(self, nodes=list(self.nodes), constants=dict(self.constants), inputs=dict(self.inputs))
        copy.outputs = {name: Value(copy, value.name) for name, value in self.outputs.items()}
        return copy

    def input(self, name: str, shape: Sequence[int | str]) -> Value:
        """Add a float32 input. A string in `shape`, such as "batch", stands for any length."""
        self.inputs[name] = shape
        return Value(self, name)

    def output(self, name: str, value: Value) -> None:
        self.outputs[name] = value

    def take_output(self, name: str) -> Value:
        """Remove an output and return it, so that more nodes can be built on it."""
        return self.outputs.pop(name)

    def constant(self, array: NDArray[Any]) -> Value:
        name = f"c{next(_name_numbers)}"
        self.constants[name] = array
        return Value(self, name)

    def op(self, operator: str, *inputs: Value | NDArray[Any], **attributes: Any) -> Value:
        """Add a node with one output. An array among the inputs becomes a constant, and keeps its type."""
        values = [operand if isinstance(operand, Value) else self.constant(operand) for operand in inputs]
        name = f"v{next(_name_numbers)}"
        self.nodes.append(Node(operator, [value.name for value in values], [name], attributes))
        return Value(self, name)

    def to_skeleton(self, locate: Callable[[str, NDArray[Any]], Mapping[str, object]]) -> bytes:
        """Serialise the nodes and constants that the outputs need, with large constants as external data.

        Args:
            locate: Takes a large constant's name and array, and returns ONNX's `external_data` entries for it.
        """
        nodes_backwards = [Node("Identity", [value.name], [name]) for name, value in self.outputs.items()]
        needed = {value.name for value in self.outputs.values()}
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes_backwards.append(node)
                needed.update(node.inputs)

        tensors = []
        for name, array in self.constants.items():
            if name in needed:
                external = locate(name, array) if array.nbytes >= MIN_EXTERNAL_BYTES else None
                tensors.append(onnx_format.tensor(name, array, external))
        inputs = [onnx_format.float_input(name, shape) for name, shape in self.inputs.items()]
        opset = onnx_format.PORTABLE_OPSET if self.is_portable else onnx_format.ATTENTION_OPSET
        return onnx_format.model(nodes_backwards[::-1], tensors, inputs, self.outputs, opset)

    def to_bytes(self, metadata: dict[str, str]) -> bytes:
        """Return a self-contained ONNX file, whose outputs have types and shapes. Raises ModelError past 2 GB."""
        import onnx

        model = onnx.load_from_string(self.to_skeleton(lambda *_: {"location": "memory"}))
        constant_bytes = sum(self.constants[tensor.name].nbytes for tensor in model.graph.initializer)
        metadata_bytes = sum(len(text) for text in metadata.values())
        if constant_bytes + metadata_bytes > MAX_FILE_BYTES:
            raise ModelError(
                "The model and its backbone are larger than the 2 GB that an ONNX file allows. Use a smaller backbone."
            )

        # Shape inference copies the model, so it runs before the weights are filled in.
        model.graph.value_info.extend(self.known_types)
        model = onnx.shape_inference.infer_shapes(model)
        del model.graph.value_info[:]
        for output in model.graph.output:
            output.type.tensor_type.shape.dim[0].dim_param = "batch"
        for tensor in model.graph.initializer:
            tensor.CopyFrom(onnx.numpy_helper.from_array(self.constants[tensor.name], tensor.name))
        onnx.helper.set_model_props(model, metadata)
        return model.SerializeToString()


def _attribute_value(attribute: Any) -> int | tuple[int, ...] | bytes:
    """Decode the integers of an AttributeProto, which graph rewrites look at. Any other kind stays serialised."""
    if attribute.type == attribute.INT:
        return attribute.i
    if attribute.type == attribute.INTS:
        return tuple(attribute.ints)
    return attribute.SerializeToString()
