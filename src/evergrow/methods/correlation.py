"""ConvPrompt's convolution, as matrix products. A grouped convolution takes four times as long with its gradients."""

from typing import Any

import torch
from torch import Tensor


def correlate(planes: Tensor, frozen: Tensor, trained: Tensor, dtype: torch.dtype) -> Tensor:
    """Each plane's valid cross-correlation with each of its kernels: (planes, kernels, rows, columns) in `dtype`.

    `frozen` and `trained` are (planes, kernels, k, k). The frozen come first, and get no gradient.
    """
    return _Correlation.apply(planes, frozen, trained, dtype)


class _Correlation(torch.autograd.Function):
    """With each row of a plane stored at all k shifts, the windows under one output row are one slice of memory."""

    @staticmethod
    def forward(context: Any, planes: Tensor, frozen: Tensor, trained: Tensor, dtype: torch.dtype) -> Tensor:
        size = trained.shape[3]
        rows, columns = (side - size + 1 for side in planes.shape[1:])
        shifted = planes.to(dtype).unfold(2, columns, 1).flatten(1, 2)  # (planes, their rows * k, columns)
        kernels = torch.cat([frozen, trained], dim=1).to(dtype).flatten(2)
        context.save_for_backward(shifted, kernels)
        context.shapes = planes.shape, trained.shape
        return torch.stack([kernels @ shifted.narrow(1, row * size, size**2) for row in range(rows)], dim=2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None]:
        shifted, kernels = context.saved_tensors
        planes_shape, (planes, trained, size, _) = context.shapes
        of_shifted = torch.zeros_like(shifted)
        of_trained = shifted.new_zeros(planes, size**2, trained, dtype=torch.float32)
        for row, of_row in enumerate(gradient.unbind(2)):
            of_row = of_row.contiguous()
            of_shifted.narrow(1, row * size, size**2).add_(kernels.mT @ of_row)
            of_trained += shifted.narrow(1, row * size, size**2) @ of_row[:, -trained:].mT
        of_planes = of_trained.new_zeros(planes_shape)
        for shift, part in enumerate(of_shifted.unflatten(1, (-1, size)).unbind(2)):
            of_planes.narrow(2, shift, part.shape[2]).add_(part)
        return of_planes, None, of_trained.mT.unflatten(2, (size, size)), None
