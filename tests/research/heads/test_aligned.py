"""SLCA's head, on features whose distribution is known."""

import pytest
import torch
from torch.testing import assert_close

from evergrow.research.heads.aligned import AlignedHead, AlignedSettings
from evergrow.research.heads.base import FinishedTask, LabelledFeatures, Readout
from evergrow.research.heads.linear import LinearHead
from support import noise

WIDTH = 8
CENTRES = 2 * noise(4, WIDTH, seed=99)
"""The mean features of four classes."""


def finished_task(features_by_class, readout):
    labels = [torch.full([len(features)], label) for label, features in enumerate(features_by_class)]
    data = LabelledFeatures(torch.cat(features_by_class), torch.cat(labels))
    return FinishedTask(readout, lambda: data, torch.Generator().manual_seed(0))


def predictions_after_two_unbalanced_tasks(head):
    """Add two tasks, of which the second has much larger logits, and return the class predicted for each centre."""
    for classes, bias in [([0, 1], 0), ([2, 3], 4)]:
        readout = Readout(CENTRES[classes] / 20).requires_grad_(False)
        readout.bias += bias
        features = [CENTRES[index] + noise(50, WIDTH, seed=index) for index in classes]
        head.add_task(finished_task(features, readout))
    return head.scorer()(CENTRES).argmax(1).tolist()


def test_without_alignment_the_task_with_larger_logits_takes_every_image():
    predictions = predictions_after_two_unbalanced_tasks(LinearHead(None, WIDTH))
    assert set(predictions) <= {2, 3}


def test_alignment_makes_the_logits_of_two_tasks_comparable():
    predictions = predictions_after_two_unbalanced_tasks(AlignedHead(AlignedSettings(), WIDTH))
    assert predictions == [0, 1, 2, 3]


@pytest.mark.parametrize(("rank", "keeps_covariances"), [(2, False), (WIDTH, True)])
def test_samples_have_the_class_variances_and_at_full_rank_also_its_covariances(rank, keeps_covariances):
    head = AlignedHead(AlignedSettings(covariance_rank=rank), WIDTH)
    features = noise(200, WIDTH) @ noise(WIDTH, WIDTH, seed=1)
    head.add_task(finished_task([features, -features], Readout(torch.zeros(2, WIDTH))))

    rng = torch.Generator().manual_seed(0)
    samples = torch.cat([head.sample_features(rng)[0] for _ in range(200)])
    covariance = samples.T.cov()
    expected = features.T.cov()
    assert_close(covariance.diagonal(), expected.diagonal(), rtol=0.05, atol=0)
    assert torch.allclose(covariance, expected, atol=0.3) == keeps_covariances
