"""The functions that the prompt methods share."""

import torch

from evergrow.research.methods.prompting import dominant_task, select_prompts

SCORES = torch.tensor([[4.0, 3, 2, 1], [1, 4, 3, 2], [1, 3, 4, 2]])
"""The scores of three images for four prompts."""


def test_each_image_selects_its_own_best_prompts():
    assert select_prompts(SCORES, 2, batch_vote=False).tolist() == [[0, 1], [1, 2], [2, 1]]


def test_a_batch_vote_gives_every_image_the_most_often_selected_prompts():
    assert select_prompts(SCORES, 2, batch_vote=True).tolist() == [[1, 2], [1, 2], [1, 2]]


def test_the_dominant_task_has_the_largest_mean_absolute_weight():
    first_block = torch.tensor([[0.3, 0.3, -0.5], [0.9, 0.1, 0.2]])
    second_block = torch.tensor([[0.3, 0.3, 0.3], [0.1, -0.9, 0.7]])
    assert dominant_task([first_block, second_block], components_by_task=[2, 1]).tolist() == [1, 0]
