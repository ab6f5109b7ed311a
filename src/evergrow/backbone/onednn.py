"""Frozen matrices, packed once in oneDNN's layouts. PyTorch would repack them on each call."""

from functools import lru_cache

import torch
from torch import Tensor

ops = torch.ops.mkldnn

POINTWISE = [0, 0], [1, 1], [1, 1], 1
"""A convolution's padding, stride, dilation and groups."""


def pack(weight: Tensor) -> "Packed":
    return Convolution(weight) if weight.dtype == torch.float32 else InnerProduct(weight)


class InnerProduct:
    """`weight` is (outputs, inputs), and the inputs are (batch, tokens, inputs)."""

    def __init__(self, weight: Tensor) -> None:
        self._packed = ops._reorder_linear_weight(weight.contiguous(), 512)  # a hint: any number of rows works

    def __call__(self, inputs: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
        return ops._linear_pointwise(inputs.contiguous(), self._packed, bias, *_activation(gelu))

    def onto(self, summand: Tensor, inputs: Tensor, bias: Tensor) -> Tensor:
        return ops._linear_pointwise.binary(inputs.contiguous(), summand.contiguous(), self._packed, bias, "add")

    def dense(self) -> Tensor:
        return self._packed.to_dense()


class Convolution:
    """The same product as a 1 x 1 convolution, whose float32 kernel is faster by a seventh on AVX2.

    oneDNN chooses its layout by the input's shape, and converts from another very slowly. So each layout is kept.
    """

    def __init__(self, weight: Tensor) -> None:
        self._outputs = len(weight)
        packed = _pack_filters(weight, (8, weight.shape[1], 64, 1))
        self._packed = {_layout(packed): packed}

    def __call__(self, inputs: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
        image = _as_image(inputs)
        return _as_tokens(ops._convolution_pointwise(image, self._filters(image), bias, *POINTWISE, *_activation(gelu)))

    def onto(self, summand: Tensor, inputs: Tensor, bias: Tensor) -> Tensor:
        image, add = _as_image(inputs), ops._convolution_pointwise.binary
        filters = self._filters(image)
        return _as_tokens(add(image, _as_image(summand), filters, bias, *POINTWISE, "add", None, None, [], None))

    def dense(self) -> Tensor:
        return next(iter(self._packed.values())).to_dense().flatten(1)

    def _filters(self, image: Tensor) -> Tensor:
        layout = _layout_for(image.shape, self._outputs, torch.get_num_threads())
        if layout not in self._packed:
            self._packed = self._packed | {layout: _pack_filters(self.dense(), image.shape)}
        return self._packed[layout]


Packed = InnerProduct | Convolution


def _activation(gelu: bool) -> tuple[str, list[float], str]:
    return ("gelu", [], "none") if gelu else ("none", [], "")


def _as_image(tokens: Tensor) -> Tensor:
    """(batch, width, tokens, 1), with the channels last in memory."""
    return tokens.contiguous().unsqueeze(2).permute(0, 3, 1, 2)


def _as_tokens(image: Tensor) -> Tensor:
    return image.squeeze(3).mT


def _pack_filters(weight: Tensor, shape: tuple[int, ...]) -> Tensor:
    return ops._reorder_convolution_weight(weight.contiguous()[:, :, None, None], *POINTWISE, shape)


def _layout(packed: Tensor) -> bytes:
    return ops._get_mkldnn_serialized_md(packed).numpy().tobytes()


@lru_cache(maxsize=4096)
def _layout_for(shape: tuple[int, ...], outputs: int, _threads: int) -> bytes:
    return _layout(_pack_filters(torch.zeros(outputs, shape[1], dtype=torch.float32), shape))
