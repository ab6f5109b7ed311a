"""ConvPrompt's convolution against PyTorch's."""

import pytest
import torch
from torch.nn import functional as F

from evergrow.research.methods.correlation import correlate
from support import assert_same_with_gradients, noise


@pytest.mark.parametrize(("frozen_count", "kernel_size"), [(0, 3), (4, 1), (2, 6)])
def test_outputs_and_gradients_match_a_grouped_convolution(frozen_count, kernel_size):
    planes = noise(3, 6, 9).requires_grad_()
    trained_kernels = noise(3, 2, kernel_size, kernel_size, seed=1).requires_grad_()
    frozen_kernels = noise(3, frozen_count, kernel_size, kernel_size, seed=2)

    all_kernels = torch.cat([frozen_kernels, trained_kernels], dim=1)
    expected = F.conv2d(planes, all_kernels.flatten(0, 1)[:, None], groups=3).unflatten(0, (3, -1))
    outputs = correlate(planes, frozen_kernels, trained_kernels, torch.float32)
    assert_same_with_gradients(outputs, expected, [planes, trained_kernels])
