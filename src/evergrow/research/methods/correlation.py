"""ConvPrompt's convolution, computed with matrix products.

The result equals a grouped `conv2d` without padding, which takes four times as long once its gradients are included.
"""

from typing import Any

import torch
from torch import Tensor


def correlate(planes: Tensor, frozen_kernels: Tensor, trained_kernels: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the valid cross-correlation of each plane with each of its kernels.

    Args:
        planes: The matrices to convolve, (planes, rows + k - 1, columns + k - 1).
        frozen_kernels: Kernels that get no gradient, (planes, frozen, k, k).
        trained_kernels: Kernels that get a gradient, (planes, trained, k, k).
        dtype: The type in which to multiply, which is also the type of the result.

    Returns:
        A tensor of shape (planes, frozen + trained, rows, columns), with the frozen kernels' outputs first.
    """
    return _Correlation.apply(planes, frozen_kernels, trained_kernels, dtype)


class _Correlation(torch.autograd.Function):
    """The forward and backward passes of `correlate`.

    Each row of a plane is stored k times, once for each horizontal shift. All the k * k inputs under one output row
    are then consecutive rows of that array, so the output row is one matrix product with the flattened kernels.
    """

    @staticmethod
    def forward(
        context: Any, planes: Tensor, frozen_kernels: Tensor, trained_kernels: Tensor, dtype: torch.dtype
    ) -> Tensor:
        kernel_size = trained_kernels.shape[3]
        rows = planes.shape[1] - kernel_size + 1
        columns = planes.shape[2] - kernel_size + 1
        shifted = planes.to(dtype).unfold(2, columns, 1).flatten(1, 2)  # (planes, input rows * k, columns)
        kernels = torch.cat([frozen_kernels, trained_kernels], dim=1).to(dtype).flatten(2)  # (planes, kernels, k * k)

        context.save_for_backward(shifted, kernels)
        context.planes_shape = planes.shape
        context.trained_shape = trained_kernels.shape
        output_rows = [kernels @ _windows(shifted, row, kernel_size) for row in range(rows)]
        return torch.stack(output_rows, dim=2)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, None, Tensor, None]:
        shifted, kernels = context.saved_tensors
        plane_count, trained_count, kernel_size, _ = context.trained_shape

        grad_shifted = torch.zeros_like(shifted)
        grad_trained = shifted.new_zeros(plane_count, kernel_size**2, trained_count, dtype=torch.float32)
        for row, grad_row in enumerate(grad_output.unbind(2)):
            grad_row = grad_row.contiguous()  # (planes, kernels, columns)
            _windows(grad_shifted, row, kernel_size).add_(kernels.mT @ grad_row)
            grad_trained += _windows(shifted, row, kernel_size) @ grad_row[:, -trained_count:].mT

        # Each input was copied to k shifted positions, so its gradient is the sum over those copies.
        grad_planes = grad_trained.new_zeros(context.planes_shape)
        grad_by_shift = grad_shifted.unflatten(1, (-1, kernel_size)).unbind(2)
        for shift, grad_copy in enumerate(grad_by_shift):
            grad_planes.narrow(2, shift, grad_copy.shape[2]).add_(grad_copy)

        grad_kernels = grad_trained.mT.unflatten(2, (kernel_size, kernel_size))
        return grad_planes, None, grad_kernels, None


def _windows(shifted: Tensor, row: int, kernel_size: int) -> Tensor:
    """Return a view of the inputs under one output row, (planes, k * k, columns)."""
    return shifted.narrow(1, row * kernel_size, kernel_size**2)
