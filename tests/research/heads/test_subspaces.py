"""EASE's head, on examples small enough to compute by hand. Each subspace has two dimensions."""

import math

import pytest
import torch
from torch.testing import assert_close

from evergrow.research.heads.base import FinishedTask, LabelledFeatures
from evergrow.research.heads.subspaces import SubspacesHead, SubspacesSettings


def add_task(head, class_means):
    data = LabelledFeatures(torch.tensor(class_means).float(), torch.arange(len(class_means)))
    head.add_task(FinishedTask(None, lambda: data, torch.Generator()))


@pytest.fixture
def head():
    """A head with one class in its first task and two in its second."""
    head = SubspacesHead(SubspacesSettings(), 2)
    add_task(head, [[2, 0]])
    add_task(head, [[3, 0, 1, 0], [0, 5, 0, 1]])
    return head


def test_an_old_class_gets_an_estimated_prototype_in_a_later_subspace(head):
    # In the first subspace, the old class has cosines of 1 and 0 to the new classes. After the softmax, its prototype
    # in the second subspace therefore points along (e, 1).
    old_class_score = 1 + 0.1 / math.hypot(math.e, 1)
    logits = head.scorer()(torch.tensor([[7.0, 0, 0, 4]]))
    assert_close(logits, 30 * torch.tensor([[old_class_score, 0.1, 1]]))


def test_the_estimate_uses_every_class_that_was_measured_in_that_subspace(head):
    # This class is orthogonal to the old one in the first subspace, so that one's second prototype turns to (e, 2).
    add_task(head, [[0, 1, 0, 1, 1, 0]])
    old_class_score = 1 + 0.1 / 2 * (2 / math.hypot(math.e, 2) + 1)
    logits = head.scorer()(torch.tensor([[7.0, 0, 0, 4, 9, 0]]))
    assert logits[0, 0].item() == pytest.approx(30 * old_class_score)
