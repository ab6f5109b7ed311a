import pytest
import torch
from torch.nn import functional as F

from evergrow.research.methods.correlation import correlate
from support import assert_same_with_gradients, noise


@pytest.mark.parametrize(("frozen", "size"), [(0, 3), (4, 1), (2, 6)])
def test_equals_a_grouped_convolution(frozen, size):
    planes, trained = noise(3, 6, 9).requires_grad_(), noise(3, 2, size, size, seed=1).requires_grad_()
    earlier = noise(3, frozen, size, size, seed=2)
    expected = F.conv2d(planes, torch.cat([earlier, trained], dim=1).flatten(0, 1)[:, None], groups=3)
    fast = correlate(planes, earlier, trained, torch.float32)
    assert_same_with_gradients(fast, expected.unflatten(0, (3, -1)), [planes, trained])
