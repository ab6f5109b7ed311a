"""A small builder of ONNX graphs. Plain NumPy code that runs on a `Value` records its operators as nodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from evergrow.encoders import onnx_format
from evergrow.encoders.onnx_format import Node
from evergrow.errors import ModelError

MOST_BYTES = 2**31 - 10**7
"""One ONNX file holds 2 GB, of which the nodes and the metadata need a little."""
LARGE_BYTES = 2**16
"""A constant of this size is worth keeping out of a model until the model is written."""
FAR = 2**62
"""A slice that ends here has no end."""
OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul", "negative": "Neg",
    "greater": "Greater", "less": "Less", "maximum": "Max", "minimum": "Min", "absolute": "Abs", "rint": "Round",
    "log": "Log", "exp": "Exp", "sqrt": "Sqrt", "tanh": "Tanh",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Value(NDArrayOperatorsMixin):
    """A tensor in a graph. Its shape is not known until the graph runs."""

    graph: "Graph"
    name: str

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """Apply an ONNX operator whose first input is this."""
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

    def least(self, count: int) -> "Value":
        """Give the indices of so many of the smallest along the last axis, from the smallest up."""
        values = self.op("TopK", np.array([count]), largest=0)
        indices = Value(self.graph, f"{values.name}.indices")
        self.graph.nodes[-1] = self.graph.nodes[-1]._replace(outputs=[values.name, indices.name])
        return indices

    def __getitem__(self, key: int | slice | tuple[int | slice | None, ...] | None) -> "Value":
        value, axis = self, 0
        for part in key if isinstance(key, tuple) else (key,):
            if part is None:
                value = value.op("Unsqueeze", np.array([axis]))
            elif not isinstance(part, slice):
                value = value.op("Gather", np.array(part, np.int64), axis=axis)
                continue
            elif part != slice(None):
                step = part.step or 1
                first, last = (0, FAR) if step > 0 else (-1, -FAR)
                start, stop = first if part.start is None else part.start, last if part.stop is None else part.stop
                value = value.op("Slice", *np.array([[start], [stop], [axis], [step]]))
            axis += 1
        return value

    def __bool__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A value in a graph has no numbers yet, so it cannot be tested, iterated or made an array.")

    __iter__ = __array__ = __bool__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """In `value += other`, `out` is the value itself, and the name is bound to the result instead."""
        if method != "__call__" or not isinstance(options.pop("out", [self])[0], Value) or options:
            return NotImplemented
        if ufunc is np.square:
            return self * self
        if ufunc.__name__ not in OPERATORS:
            return NotImplemented
        return self.graph.op(OPERATORS[ufunc.__name__], *map(_as_float, inputs))

    def __array_function__(self, function: Callable[..., Any], _: Any, given: Any, named: Mapping[str, Any]) -> Any:
        def concatenate(values: Iterable[Any], axis: int = 0) -> Value:
            return self.graph.op("Concat", *map(_as_float, values), axis=axis)

        def take(value: Value, indices: Any, axis: int) -> Value:
            return value.op("Gather", np.asarray(indices, np.int64), axis=axis)

        known: dict[object, Callable[..., Value]] = {np.concatenate: concatenate, np.take: take}
        return known[function](*given, **named) if function in known else NotImplemented


def _as_float(operand: Any) -> Any:
    return operand if isinstance(operand, Value) else np.asarray(operand, np.float32)


@dataclass(eq=False)
class Graph:
    """Its constants stay NumPy arrays, so the weights of a mapped file are never copied for it."""

    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    inputs: dict[str, Sequence[int | str]] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    known_types: list[Any] = field(default_factory=list)
    """These come with an exported graph, through whose computed shapes ONNX's inference cannot see."""

    _numbers = count()

    @classmethod
    def of(cls, model: Any) -> Self:
        """Wrap the ModelProto that `torch.onnx.export` made, without its stack traces, which hold local paths."""
        from onnx import ValueInfoProto, numpy_helper

        graph, source = cls(), model.graph
        inner = {output.name: f"exported.{output.name}" for output in source.output}
        for node in source.node:
            inputs, outputs = ([inner.get(name, name) for name in names] for names in (node.input, node.output))
            attributes = {
                each.name: {each.INT: each.i, each.INTS: tuple(each.ints)}.get(each.type, each.SerializeToString())
                for each in node.attribute
            }
            graph.nodes.append(Node(node.op_type, inputs, outputs, attributes))
        for each in source.input:
            graph.input(each.name, [side.dim_param or side.dim_value for side in each.type.tensor_type.shape.dim])
        graph.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer}
        graph.outputs = {name: Value(graph, inner[name]) for name in inner}
        graph.known_types = [ValueInfoProto(name=inner[each.name], type=each.type) for each in source.output]
        return graph

    def input(self, name: str, shape: Sequence[int | str]) -> Value:
        """Add a float32 input. A string in `shape`, such as "batch", stands for any length."""
        self.inputs[name] = shape
        return Value(self, name)

    def output(self, name: str, value: Value) -> None:
        """The first axis of every output is the batch."""
        self.outputs[name] = value

    def take_output(self, name: str) -> Value:
        """Remove an output and give it, so that more can be built on it."""
        return self.outputs.pop(name)

    def constant(self, array: NDArray[Any]) -> Value:
        self.constants[name := f"c{next(self._numbers)}"] = array
        return Value(self, name)

    def op(self, operator: str, *inputs: Value | NDArray[Any], **attributes: Any) -> Value:
        """Add a node with one output. Arrays become constants of their own type."""
        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        self.nodes.append(Node(operator, names, [name := f"v{next(self._numbers)}"], attributes))
        return Value(self, name)

    def skeleton(self, place: Callable[[str, NDArray[Any]], Mapping[str, object]]) -> bytes:
        """Give a model of just what the outputs need. Its large constants are external data, where `place` says."""
        nodes = [Node("Identity", [value.name], [name]) for name, value in self.outputs.items()]
        needed = {value.name for value in self.outputs.values()}
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(node.inputs)
        tensors = [
            onnx_format.tensor(name, array, place(name, array) if array.nbytes >= LARGE_BYTES else None)
            for name, array in self.constants.items()
            if name in needed
        ]
        inputs = [onnx_format.float_input(name, shape) for name, shape in self.inputs.items()]
        return onnx_format.model(nodes[::-1], tensors, inputs, self.outputs)

    def serialised(self, metadata: dict[str, str]) -> bytes:
        """Give one self-contained file, whose outputs have types and shapes. Raises ModelError."""
        import onnx

        model = onnx.load_from_string(self.skeleton(lambda *_: {"location": "memory"}))
        sizes = [self.constants[tensor.name].nbytes for tensor in model.graph.initializer]
        if sum(sizes) + sum(map(len, metadata.values())) > MOST_BYTES:
            raise ModelError(
                "The model and its backbone pass the 2 GB that one ONNX file holds. Use a smaller backbone."
            )
        model.graph.value_info.extend(self.known_types)
        model = onnx.shape_inference.infer_shapes(model)
        del model.graph.value_info[:]
        for output in model.graph.output:
            output.type.tensor_type.shape.dim[0].dim_param = "batch"
        for tensor in model.graph.initializer:
            tensor.CopyFrom(onnx.numpy_helper.from_array(self.constants[tensor.name], tensor.name))
        onnx.helper.set_model_props(model, metadata)
        return model.SerializeToString()
