"""RanPAC's two phases: the adapters of the method `ranpac`, and the ridge regression of the head `projected`."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from evergrow.heads.base import Sample
from evergrow.heads.projected import LOGIT_SCALE, PENALTIES, ProjectedHead, ProjectedSettings, best_penalty
from support import FIRST, SECOND, noise, pictures

LABELS = torch.arange(90) % 3
FEATURES = noise(3, 6)[LABELS] + noise(90, 6, seed=1)
"""Thirty noisy features around each of three class means."""


@pytest.fixture
def head():
    return ProjectedHead(ProjectedSettings(projected_width=40), 6)


def add_task(head, features, labels):
    sample = Sample(features.numpy(), np.array(labels))
    head.grow(max(labels) + 1)
    head.start_task(sample, np.random.default_rng(0))
    head.add(sample)
    return sample


def logits_of(head, features):
    logits, _ = head.scorer()(features.numpy())
    return logits


def ridge_weights(inputs, targets, penalty):
    gram = inputs.T @ inputs + penalty * torch.eye(inputs.shape[1])
    return torch.linalg.solve(gram, inputs.T @ targets.double())


def test_the_adapters_are_trained_only_in_the_first_task(tiny, method_of):
    images, _ = pictures(FIRST, 1)
    model = tiny("ranpac").learn(pictures(FIRST))
    assert method_of(model).adapters.up.any()

    features_before = model.embed(images)
    model.learn(pictures(SECOND))
    assert np.array_equal(model.embed(images), features_before)


def test_the_head_equals_one_ridge_regression_on_all_remaining_images(head):
    in_first_task = LABELS < 2
    add_task(head, FEATURES[in_first_task], LABELS[in_first_task].tolist())
    mislabelled = add_task(head, noise(9, 6, seed=2), [1] * 9)
    add_task(head, FEATURES[~in_first_task], LABELS[~in_first_task].tolist())
    head.forget(mislabelled)
    head.penalty[0] = 10

    projected = F.relu(FEATURES @ torch.from_numpy(head.projection)).double()
    expected = LOGIT_SCALE * projected @ ridge_weights(projected, F.one_hot(LABELS), 10)
    assert logits_of(head, FEATURES) == pytest.approx(expected.numpy(), abs=1e-3)

    # Ridge regression is linear in its targets, so a merged class gets the sum of the two logits.
    head.merge(2, 0)
    head.keep([0, 1])
    expected_merged = expected[:, 0] + expected[:, 2]
    assert logits_of(head, FEATURES)[:, 0] == pytest.approx(expected_merged.numpy(), abs=1e-3)


@pytest.mark.parametrize("width", [30, 200])
def test_the_penalty_is_the_best_one_on_a_held_out_fifth(width):
    labels = torch.arange(100) % 4
    targets = F.one_hot(labels)
    inputs = F.relu(targets.float() @ noise(4, width) + 3 * noise(100, width, seed=1)).double()
    errors = []
    for penalty in PENALTIES:
        weights = ridge_weights(inputs[:80], targets[:80], penalty)
        errors.append(F.mse_loss(inputs[80:] @ weights, targets[80:]))

    chosen = best_penalty(inputs.numpy(), labels.numpy())
    assert chosen == PENALTIES[np.argmin(errors)]
    assert 1 < chosen < 1e5


def test_a_small_task_keeps_the_penalty_that_a_large_task_chose(head):
    add_task(head, FEATURES, LABELS.tolist())
    chosen = head.penalty.item()
    assert chosen in PENALTIES

    add_task(head, noise(9, 6), [3] * 9)
    assert head.penalty.item() == chosen
