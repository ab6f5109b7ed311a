"""InfLoRA against its equations."""

import pytest
import torch
from torch.testing import assert_close

from evergrow.research.methods.inflora import InfLoRASettings, extend_taken_directions, strongest_free_directions
from support import FIRST, SECOND, noise, pictures, plain_vit


def diagonal(*values):
    return torch.tensor(values).double().diag()


FIRST_TWO_TAKEN = diagonal(1, 1, 0, 0)
LATER_MOMENTS = diagonal(3, 0, 1, 2)
"""A later task with the energies 9, 0, 1 and 4. The first two directions hold 9 of its 14."""


def test_the_first_task_takes_one_direction_fewer_than_the_threshold_needs():
    # The energies are 16, 9, 4 and 1, so it takes three directions to hold 90 % of the total of 30.
    taken = extend_taken_directions(diagonal(4, 3, 2, 1), diagonal(0, 0, 0, 0), 0.9, is_first_task=True)
    assert_close(taken, FIRST_TWO_TAKEN)


@pytest.mark.parametrize(("threshold", "expected"), [(0.9, diagonal(1, 1, 0, 1)), (0.6, FIRST_TWO_TAKEN)])
def test_a_later_task_takes_only_the_directions_that_the_threshold_needs(threshold, expected):
    taken = extend_taken_directions(LATER_MOMENTS, FIRST_TWO_TAKEN, threshold, is_first_task=False)
    assert_close(taken, expected)


def test_a_task_uses_its_strongest_direction_that_is_not_taken():
    directions = strongest_free_directions(LATER_MOMENTS, FIRST_TWO_TAKEN, 1)
    assert_close(directions.abs(), torch.tensor([[0.0], [0], [0], [1]]).double())


def test_taken_directions_are_not_used_even_if_too_few_are_free():
    directions = strongest_free_directions(LATER_MOMENTS, FIRST_TWO_TAKEN, 4)
    assert not (FIRST_TWO_TAKEN @ directions).any()


@pytest.mark.parametrize(("task_number", "expected"), [(1, 0.95), (3, 0.96), (10, 0.995), (50, 0.995)])
def test_the_threshold_rises_until_the_last_planned_task(task_number, expected):
    assert InfLoRASettings().threshold(task_number) == pytest.approx(expected)


@pytest.fixture
def model(tiny):
    """An InfLoRA model of rank 3 that has learned one task."""
    return tiny("inflora", rank=3, learning_rate=0.05).learn(pictures(FIRST))


def test_the_second_tasks_directions_are_orthogonal_to_each_other_and_to_the_taken_ones(model, method_of):
    taken_by_first_task = method_of(model).taken
    model.learn(pictures(SECOND))
    first_down, second_down = method_of(model).downs

    assert_close(second_down.mT @ second_down, torch.eye(3).expand(3, 3, 3) / 3)
    assert (taken_by_first_task @ second_down).abs().max() < 1e-5
    assert (taken_by_first_task @ first_down).abs().max() > 0.1


def test_features_and_second_moments_match_the_equations(model, method_of, vit):
    method = method_of(model.learn(pictures(SECOND)))
    pixels = noise(2, 3, 32, 32)
    expected_moments = torch.zeros(vit.depth, vit.width, vit.width)

    def update(block, tokens):
        expected_moments[block] += tokens.T @ tokens
        query_update = torch.zeros_like(tokens)
        task_updates = [tokens @ down[block] @ up[block] for down, up in zip(method.downs, method.ups, strict=True)]
        return torch.cat([query_update, sum(task_updates)], dim=1)

    expected = torch.stack([plain_vit(vit, image, update=update)[0] for image in pixels])
    assert not torch.allclose(expected, vit.features(pixels), atol=1e-3), "the test needs updates that have an effect"
    assert_close(method.encoder(vit)(pixels), expected)
    assert_close(method.second_moments(vit, pixels), expected_moments, atol=1e-3, rtol=0)
