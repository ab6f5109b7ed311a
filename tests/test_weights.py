import torch
from torch.testing import assert_close

from evergrow.research.methods.weights import orthogonal_rows


def test_new_rows_are_orthogonal_to_earlier_ones_that_are_not():
    earlier = torch.tensor([[1.0, 1, 0, 0], [1, 0, 0, 0]])
    rows = orthogonal_rows(2, earlier, torch.Generator().manual_seed(0))
    assert_close(rows @ rows.T, torch.eye(2))
    assert_close(rows @ earlier.T, torch.zeros(2, 2))


def test_rows_go_on_past_the_width():
    rows = orthogonal_rows(9, torch.empty(0, 3), torch.Generator().manual_seed(0))
    assert_close(rows[-3:] @ rows[-3:].T, torch.eye(3))
