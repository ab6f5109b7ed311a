"""DualPrompt against its equations."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.research.methods.dualprompt import DualPrompt, DualPromptSettings
from support import assert_same_with_gradients, noise, plain_vit

SETTINGS = DualPromptSettings(general_blocks=1, general_length=2, expert_length=3)
PIXELS = noise(3, 3, 1, 1) + noise(3, 3, 32, 32)
"""Three images, each with its own overall colour so that their queries differ."""
CLOSEST_TASKS = [2, 0, 1]
"""For each of those images, the task whose key is set to match it."""


def dualprompt_with_tasks(vit, task_count, settings=SETTINGS):
    rng = torch.Generator().manual_seed(0)
    method = DualPrompt(settings, vit, rng)
    for _ in range(task_count):
        method.add_task(None, settings, rng)
    return method


def reference_feature(method, vit, image, task):
    """Compute one image's feature with the expert of `task`."""

    def prefix(block, key_or_value, head, class_tokens):
        if block == 0:
            return method.general[0, key_or_value, head]
        return method.experts[task][block - 1, key_or_value, head]

    return plain_vit(vit, image, prefix)[0]


@pytest.fixture
def queries(vit):
    return torch.stack([plain_vit(vit, image)[0] for image in PIXELS])


@pytest.fixture
def method(vit, queries):
    """DualPrompt with three different experts. Each key points along one image's query, and their lengths differ."""
    method = dualprompt_with_tasks(vit, 3)
    for query, task in zip(queries, CLOSEST_TASKS, strict=True):
        method.keys[task].data = query * (task + 1)
        method.experts[task].data = noise(*method.expert_shape, seed=task)
    return method


def test_training_uses_the_current_tasks_expert(method, vit):
    step = method.start_training(vit, SETTINGS).step(PIXELS)
    expected = torch.stack([reference_feature(method, vit, image, task=2) for image in PIXELS])
    assert_same_with_gradients(step.features, expected, [method.general, method.experts[2]])


def test_the_loss_pulls_the_current_key_towards_the_queries(method, vit, queries):
    step = method.start_training(vit, SETTINGS).step(PIXELS)
    expected = -F.cosine_similarity(queries, method.keys[2][None]).mean()
    assert_same_with_gradients(step.loss[None], expected[None], [method.keys[2]])


def test_prediction_uses_the_expert_with_the_closest_key(method, vit):
    expected = [reference_feature(method, vit, image, task) for image, task in zip(PIXELS, CLOSEST_TASKS, strict=True)]
    assert_close(method.encoder(vit)(PIXELS), torch.stack(expected), atol=1e-5, rtol=1e-4)


def test_a_new_expert_starts_as_a_copy_of_the_previous_one_but_its_key_does_not(vit):
    method = dualprompt_with_tasks(vit, 2)
    assert torch.equal(method.experts[0], method.experts[1])
    assert method.experts[0].data_ptr() != method.experts[1].data_ptr()
    assert not torch.equal(method.keys[0], method.keys[1])


def test_the_defaults_are_two_general_blocks_and_three_expert_blocks(vit):
    vit.depth = 12
    method = dualprompt_with_tasks(vit, 1, DualPromptSettings())
    assert method.general.shape == (2, 2, 2, 5, 16)
    assert method.experts[0].shape == (3, 2, 2, 5, 16)
