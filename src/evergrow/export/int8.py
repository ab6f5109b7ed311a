"""The layer of `backbones.int8`, in ONNX's standard operators."""

from typing import Any

from onnx import TensorProto
from onnxscript import opset20 as op

from evergrow.backbones.int8 import STEPS, TINY


def linear(inputs: Any, gains: Any, outliers: Any, levels: Any, scales: Any, rest: Any) -> Any:
    def number(value: float) -> Any:
        return op.Constant(value_float=float(value))

    def integers(*values: int) -> Any:
        return op.Constant(value_ints=values)

    tokens, channels = op.Flatten(inputs, axis=2), integers(1)
    smoothed = op.Mul(tokens, gains)
    lowest = op.ReduceMin(smoothed, channels)
    steps = op.Div(op.Max(op.Sub(op.ReduceMax(smoothed, channels), lowest), number(TINY)), number(STEPS))
    zeros, column = op.Round(op.Neg(op.Div(lowest, steps))), op.Shape(steps)
    zero_points = op.Cast(op.Squeeze(zeros, channels), to=TensorProto.UINT8)
    rounded = op.QuantizeLinear(smoothed, op.Squeeze(steps, channels), zero_points, axis=0)
    # onnxruntime fuses the product with its scales only where they are written in this order.
    product = op.Mul(op.Cast(op.MatMulInteger(rounded, levels), to=TensorProto.FLOAT), op.Mul(steps, scales))
    large = op.GatherElements(tokens, op.Expand(outliers, column), axis=1)
    others = op.Concat(large, op.Mul(zeros, steps), op.Expand(number(1), column), axis=1)
    return op.Reshape(op.Gemm(others, rest, product), op.Concat(op.Shape(inputs, end=2), integers(-1), axis=0))
