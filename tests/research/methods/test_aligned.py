"""SLCA's head, on features whose distribution is known."""

import pytest
import torch
from torch.testing import assert_close

from evergrow.recipes.registry import HEADS
from evergrow.research.heads.base import FinishedTask, LabelledFeatures, Readout
from support import noise

WIDTH = 8
CENTRES = 2 * noise(6, WIDTH, seed=99)


def new(name, **settings):
    return HEADS[name](HEADS[name].settings_type(**settings), WIDTH)


def task(features, readout):
    """`features` has each class's, by its index."""
    labels = torch.cat([torch.full([len(rows)], label) for label, rows in enumerate(features.values())])
    sample = LabelledFeatures(torch.cat(list(features.values())), labels)
    return FinishedTask(readout, lambda: sample, torch.Generator().manual_seed(0))


def test_aligned_sets_right_two_readouts_that_never_met():
    heads, class_indices = {name: new(name) for name in ("aligned", "linear")}, torch.arange(4)
    for head in heads.values():
        for pair in class_indices.split(2):
            readout = Readout(torch.zeros(2, WIDTH)).requires_grad_(False)
            readout.weight.copy_(CENTRES[pair] / 20)
            readout.bias += 2 * pair[0]  # the later task outbids the earlier
            head.add_task(task({int(p): CENTRES[p] + noise(50, WIDTH, seed=int(p)) for p in pair}, readout=readout))
    assert heads["linear"].scorer()(CENTRES[:2]).argmax(1).min() >= 2
    assert heads["aligned"].scorer()(CENTRES[:4]).argmax(1).equal(class_indices)


@pytest.mark.parametrize("rank", [2, WIDTH])
def test_aligned_draws_samples_with_the_spread_of_the_class(rank):
    head, rows = new("aligned", covariance_rank=rank), noise(200, WIDTH) @ noise(WIDTH, WIDTH, seed=1)
    head.add_task(task({0: rows, 1: -rows}, readout=Readout(torch.zeros(2, WIDTH))))
    rng = torch.Generator().manual_seed(0)
    found, expected = torch.cat([head._samples(rng)[0] for _ in range(200)]).T.cov(), rows.T.cov()
    assert_close(found.diagonal(), expected.diagonal(), rtol=0.05, atol=0)
    assert torch.allclose(found, expected, atol=0.3) == (rank == WIDTH)
