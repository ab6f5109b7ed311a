import pytest
import torch

from evergrow.language.similarity import generators_for, task_similarity


def test_similarity_is_averaged_over_the_new_vectors():
    one, two = torch.tensor([[2.0, 0]]), torch.tensor([[1.0, 0], [3, 4]])
    assert task_similarity(one, two) == pytest.approx(1)
    assert task_similarity(two, one) == pytest.approx(0.8)


@pytest.mark.parametrize(("similarity", "count"), [(1, 1), (0.86, 1), (0.7, 2), (0.59, 3), (0, 5), (-0.5, 5)])
def test_generators_are_rounded_up_and_bounded(similarity, count):
    assert generators_for(similarity, 5) == count
