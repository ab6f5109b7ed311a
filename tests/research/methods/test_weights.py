"""The helpers that initialise a method's weights."""

import torch
from torch.testing import assert_close

from evergrow.research.methods.weights import orthogonal_rows


def test_new_rows_are_orthonormal_and_orthogonal_to_any_earlier_rows():
    earlier = torch.tensor([[1.0, 1, 0, 0], [1, 0, 0, 0]])  # these two are not orthogonal to each other
    rows = orthogonal_rows(2, earlier, torch.Generator().manual_seed(0))
    assert_close(rows @ rows.T, torch.eye(2))
    assert_close(rows @ earlier.T, torch.zeros(2, 2))


def test_with_more_rows_than_dimensions_the_latest_rows_are_orthonormal():
    rows = orthogonal_rows(9, torch.empty(0, 3), torch.Generator().manual_seed(0))
    latest = rows[-3:]
    assert_close(latest @ latest.T, torch.eye(3))
