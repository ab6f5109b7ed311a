"""Frozen matrices, packed once in oneDNN's layouts. PyTorch would repack them on each call."""

import ctypes
from functools import cached_property, lru_cache

import torch
from torch import Tensor

ops = torch.ops.mkldnn

POINTWISE = [0, 0], [1, 1], [1, 1], 1
"""These are a convolution's padding, stride, dilation and groups."""
ROWS = range(300, 23, -1)
"""So many tokens may make one image for the convolution."""
SHORT_ROWS = 8, 64
"""Filters are packed for so many rows of so many tokens."""
TELLING_BYTES = 2**16


def pack(weight: Tensor) -> "Packed":
    return Convolution(weight) if weight.dtype == torch.float32 else InnerProduct(weight)


class InnerProduct:
    """`weight` is (outputs, inputs), and the inputs are (batch, tokens, inputs)."""

    def __init__(self, weight: Tensor) -> None:
        self._packed = ops._reorder_linear_weight(weight.contiguous(), 512)  # a hint: any number of rows works

    def __call__(self, inputs: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
        return ops._linear_pointwise(inputs.contiguous(), self._packed, bias, *_activation(gelu))

    def with_residual(self, residual: Tensor, inputs: Tensor, bias: Tensor) -> Tensor:
        return ops._linear_pointwise.binary(inputs.contiguous(), residual.contiguous(), self._packed, bias, "add")

    def dense(self) -> Tensor:
        return self._packed.to_dense()


class Convolution:
    """The same product as a 1 x 1 convolution, whose float32 kernel is faster by a seventh on AVX2.

    For a long row of tokens oneDNN wants another layout, with a kernel that takes three times as long. So the tokens
    are folded into rows that suit the layout for short ones, with a blank token more where their number allows none,
    as with SigLIP's 196. Where that fails too, an inner product serves, which holds the weights a second time.
    """

    def __init__(self, weight: Tensor) -> None:
        self._filters = _pack_filters(weight, *SHORT_ROWS)
        self._layout = _layout(weight.shape, *SHORT_ROWS, torch.get_num_threads())

    def __call__(self, inputs: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
        if not (row := self._row(inputs)):
            return self._inner_product(inputs, bias, gelu)
        outputs = ops._convolution_pointwise(_folded(inputs, row), self._filters, bias, *POINTWISE, *_activation(gelu))
        return _unfolded(outputs, inputs)

    def with_residual(self, residual: Tensor, inputs: Tensor, bias: Tensor) -> Tensor:
        if not (row := self._row(inputs)):
            return self._inner_product.with_residual(residual, inputs, bias)
        images, add = (_folded(inputs, row), _folded(residual, row)), ops._convolution_pointwise.binary
        return _unfolded(add(*images, self._filters, bias, *POINTWISE, "add", None, None, [], None), inputs)

    def dense(self) -> Tensor:
        return self._filters.to_dense().flatten(1)

    @cached_property
    def _inner_product(self) -> InnerProduct:
        return InnerProduct(self.dense())

    def _row(self, inputs: Tensor) -> int | None:
        tokens = inputs.shape[0] * inputs.shape[1]
        return _row_for(self._layout, self._filters.shape[:2], tokens, torch.get_num_threads())


Packed = InnerProduct | Convolution


def _activation(gelu: str | None) -> tuple[str, list[float], str]:
    return ("gelu", [], gelu) if gelu else ("none", [], "")


def _folded(tokens: Tensor, row: int) -> Tensor:
    """View tokens as images of (width, row, 1), with the channels last in memory."""
    flat = tokens.flatten(0, 1).contiguous()
    if blanks := -len(flat) % row:
        flat = torch.cat([flat, flat.new_zeros(blanks, flat.shape[1])])
    return flat.view(-1, row, 1, flat.shape[1]).permute(0, 3, 1, 2)


def _unfolded(images: Tensor, like: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).flatten(0, 2)[: like.shape[0] * like.shape[1]].unflatten(0, like.shape[:2])


def _pack_filters(weight: Tensor, rows: int, row: int) -> Tensor:
    shape = rows, weight.shape[1], row, 1
    return ops._reorder_convolution_weight(weight.contiguous()[:, :, None, None], *POINTWISE, shape)


@lru_cache(maxsize=256)
def _layout(shape: tuple[int, int], rows: int, row: int, _threads: int) -> bytes:
    """Tell a layout by where it puts numbered weights. Its own description has stray bytes, which vary by thread."""
    numbered = torch.arange(shape[0] * shape[1], dtype=torch.float32, device="cpu").view(shape)
    packed = _pack_filters(numbered, rows, row)
    return ctypes.string_at(ops.data_ptr(packed), min(TELLING_BYTES, ops._nbytes(packed)))


@lru_cache(maxsize=4096)
def _row_for(layout: bytes, shape: tuple[int, int], tokens: int, threads: int) -> int | None:
    """Give the longest row that divides the tokens, or else one token more, and for which oneDNN wants that layout."""
    for blanks in (0, 1):
        for row in ROWS:
            rows, left = divmod(tokens + blanks, row)
            if rows and not left and _layout(shape, rows, row, threads) == layout:
                return row
    return None
