"""ConvPrompt's convolution, as matrix products. A grouped convolution takes four times as long with its gradients."""

from typing import Any

import torch
from torch import Tensor


def correlate(planes: Tensor, frozen: Tensor, trained: Tensor, dtype: torch.dtype) -> Tensor:
    """Give each plane's valid cross-correlation with each of its kernels: (planes, kernels, rows, columns) in `dtype`.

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
        grad_shifted = torch.zeros_like(shifted)
        grad_trained = shifted.new_zeros(planes, size**2, trained, dtype=torch.float32)
        for row, grad_row in enumerate(gradient.unbind(2)):
            grad_row = grad_row.contiguous()
            grad_shifted.narrow(1, row * size, size**2).add_(kernels.mT @ grad_row)
            grad_trained += shifted.narrow(1, row * size, size**2) @ grad_row[:, -trained:].mT
        grad_planes = grad_trained.new_zeros(planes_shape)
        for shift, part in enumerate(grad_shifted.unflatten(1, (-1, size)).unbind(2)):
            grad_planes.narrow(2, shift, part.shape[2]).add_(part)
        return grad_planes, None, grad_trained.mT.unflatten(2, (size, size)), None
