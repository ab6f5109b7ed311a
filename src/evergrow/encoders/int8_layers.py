"""Linear layers whose matrix product runs on 8-bit integers.

To quantise a value is to round it to a multiple of some *scale*. That multiple, which fits in a byte, is its *level*.
A weight has one scale per output channel. An input gets its scale in one of two ways, and neither lets one image affect
another:

- The output of a LayerNorm is about equally large for every token, so `FixedScaleLayers` gives it one fixed scale.
  That is the faster way, because the integer product then applies the scale and the bias itself.
- After attention and the GELU, one token can be a thousand times larger than the next. `TokenScaleLayers` therefore
  scales each token by its own range.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from evergrow.encoders.embeddings import Floats
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.onnx_format import TYPES
from evergrow.encoders.weights import Affine

MAX_INPUT_LEVEL = 255
MAX_WEIGHT_LEVEL = 127
SYMMETRIC_ZERO = 128
"""The input level that stands for 0 where negative and positive values are equally large."""
GELU_ZERO = 28
"""The input level that stands for 0 after a GELU. Its negative outputs are small, and need about this many levels."""
GELU_MINIMUM = -0.17
"""No output of a GELU is below this."""
UNIT_SCALE = np.array(1, np.float32)

ROTATED_CHANNELS = 32
"""A LayerNorm's output is rotated in groups of this many channels. Larger groups are slower and hardly more exact."""
RANGE_MARGIN = 1.1
"""A fixed scale covers this multiple of the samples' range. The rare values beyond that are clipped."""
TINY = 1e-12
"""A lower bound that avoids division by zero."""


class Int8Layers(Protocol):
    """Linear layers that have the same input. Their constants are in a graph, and a call adds their nodes to it."""

    includes_norm: bool
    """Whether a call takes the input of the LayerNorm before the layers, and not its output."""

    def __call__(self, rows: Value) -> list[Value]:
        """Return the output of each layer for (tokens, inputs)."""


class FixedScaleLayers:
    """A LayerNorm and the layers that read its output, which is rounded with a fixed scale.

    A few channels of that output are much larger than the rest, and one scale would round the others to almost
    nothing. So the output is transformed first, and the layers' weights undo the transformation:

    1. Each channel is centred, and its magnitude is balanced against that of its weights, as in SmoothQuant. The
       LayerNorm's own weight and bias do this at no cost.
    2. A Hadamard rotation spreads each channel over its group of channels, as in QuaRot.

    Args:
        norm_attributes: The attributes of the LayerNorm's node.
        samples: The LayerNorm's output for some tokens, (tokens, inputs).

    References:
        Xiao et al., "SmoothQuant", 2023. Ashkboos et al., "QuaRot", 2024.
    """

    includes_norm = True

    def __init__(
        self, graph: Graph, norm: Affine, norm_attributes: Mapping[str, Any], layers: Sequence[Affine], samples: Floats
    ) -> None:
        means = samples.mean(0)
        smoothing = _smoothing_factors(samples, np.concatenate([layer.weight for layer in layers]))
        rotation = _hadamard_matrix(math.gcd(len(means), ROTATED_CHANNELS))
        largest = np.abs(_rotate((samples - means) / smoothing, rotation)).max()
        scale = max(RANGE_MARGIN * largest / (MAX_INPUT_LEVEL - SYMMETRIC_ZERO), TINY)

        # The LayerNorm also divides by the scale, so that the rotated values only have to be rounded.
        divisors = smoothing * scale
        self._norm = [graph.constant(norm.weight / divisors), graph.constant((norm.bias - means) / divisors)]
        self._norm_attributes = norm_attributes
        self._rotation = graph.constant(rotation)
        self._group_size = len(rotation)
        self._width = len(means)
        self._products = [
            _IntegerProduct(graph, _rotate(layer.weight * divisors, rotation), layer.bias + layer.weight @ means)
            for layer in layers
        ]

    def __call__(self, rows: Value) -> list[Value]:
        normed = rows.op("LayerNormalization", *self._norm, **self._norm_attributes)
        rotated = (normed.reshape(-1, self._group_size) @ self._rotation).reshape(-1, self._width)
        levels = _to_levels(rotated, UNIT_SCALE, np.array(SYMMETRIC_ZERO, np.uint8))
        return [product(levels, SYMMETRIC_ZERO) for product in self._products]


class TokenScaleLayers:
    """Layers whose input is rounded with a scale for each token, so that no value is ever clipped.

    Args:
        mean_input: (inputs,). The bias corrects the error that rounding the weights causes for this input.
    """

    includes_norm = False

    def __init__(self, graph: Graph, layers: Sequence[Affine], mean_input: Floats, follows_gelu: bool) -> None:
        self._follows_gelu = follows_gelu
        self._products = [_IntegerProduct(graph, layer.weight) for layer in layers]
        self._biases = [
            graph.constant(layer.bias + (layer.weight - product.rounded_weight()) @ mean_input)
            for layer, product in zip(layers, self._products, strict=True)
        ]

    def __call__(self, rows: Value) -> list[Value]:
        if self._follows_gelu:
            zero = GELU_ZERO
            scale_for_negatives = -GELU_MINIMUM / zero
        else:
            zero = SYMMETRIC_ZERO
            scale_for_negatives = np.maximum(rows.min(1) / -zero, TINY)
        scales = np.maximum(rows.max(1) / (MAX_INPUT_LEVEL - zero), scale_for_negatives)
        zeros = rows.graph.op("Expand", np.array(zero, np.uint8), scales.op("Shape"))
        levels = _to_levels(rows, scales, zeros)
        return [
            product(levels, zero) * scales[:, None] + bias
            for product, bias in zip(self._products, self._biases, strict=True)
        ]


class _IntegerProduct:
    """Computes `(levels - zero) @ weight.T + bias`, with the weight rounded to one scale per output channel."""

    def __init__(self, graph: Graph, weight: Floats, bias: Floats | None = None) -> None:
        # AVX2 adds two neighbouring products in 16 bits. With inputs of up to 255, that sum is safe from overflow only
        # if the two weights together are within MAX_WEIGHT_LEVEL too.
        pair_sums = weight[:, :-1:2] + weight[:, 1::2]
        largest = np.maximum(np.abs(weight).max(1), np.abs(pair_sums).max(1))
        scales = (largest / MAX_WEIGHT_LEVEL).clip(TINY)
        weight_levels = np.rint(weight / scales[:, None]).astype(np.int8)

        self._scales = graph.constant(scales)
        self._weight_levels = graph.constant(np.ascontiguousarray(weight_levels.T))
        self._bias = None if bias is None else graph.constant(bias)

    def rounded_weight(self) -> Floats:
        """Return the weight that the product really applies, (outputs, inputs)."""
        constants = self._scales.graph.constants
        return (constants[self._weight_levels.name] * constants[self._scales.name]).T

    def __call__(self, levels: Value, zero: int) -> Value:
        zero_level = np.array(zero, np.uint8)
        if levels.graph.is_portable:
            sums = levels.op("MatMulInteger", self._weight_levels, zero_level)
            outputs = sums.op("Cast", to=TYPES["float32"]) * self._scales
            return outputs if self._bias is None else outputs + self._bias

        # This operator scales each piece of the product while it is still in the CPU's cache.
        omitted = Value(levels.graph, "")
        bias = omitted if self._bias is None else self._bias
        operands = (self._weight_levels, UNIT_SCALE, self._scales, zero_level, omitted, bias)
        return levels.op("com.microsoft.MatMulIntegerToFloat", *operands)


def _to_levels(rows: Value, scales: Any, zeros: Any) -> Value:
    """Return `rows / scales + zeros`, rounded and clipped to bytes. There is one scale and zero, or one per row."""
    # ONNX Runtime 1.23, the last for Intel's Macs, lacks the standard operator in the opset that has Attention.
    operator = "QuantizeLinear" if rows.graph.is_portable else "com.microsoft.QuantizeLinear"
    return rows.op(operator, scales, zeros, axis=0)


def _smoothing_factors(samples: Floats, weight: Floats) -> Floats:
    """Return the number to divide each input channel by, so that it is about as large as its weights, (inputs,)."""
    input_sizes = samples.std(0)
    unit_rows = weight / np.linalg.norm(weight, axis=1, keepdims=True).clip(TINY)
    weight_sizes = np.linalg.norm(unit_rows, axis=0)
    # The lower bounds keep a channel that is silent in the samples, or has almost no weights, from being magnified.
    input_sizes = input_sizes.clip(np.median(input_sizes) / 2).clip(TINY)
    weight_sizes = weight_sizes.clip(np.median(weight_sizes) / 10).clip(TINY)
    return np.sqrt(input_sizes / weight_sizes)


def _hadamard_matrix(size: int) -> Floats:
    """Return an orthogonal matrix whose entries all have the same magnitude. `size` must be a power of two."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / size**0.5


def _rotate(rows: Floats, rotation: Floats) -> Floats:
    """Rotate each group of consecutive channels."""
    return (rows.reshape(-1, len(rotation)) @ rotation).reshape(rows.shape)
