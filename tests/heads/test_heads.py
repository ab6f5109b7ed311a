"""The heads, on features whose distribution is known."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.heads import HEADS
from evergrow.heads.base import FinishedTask, LabelledFeatures, Readout
from evergrow.heads.drift import Drift
from support import noise

WIDTH = 8
CENTRES = 2 * noise(6, WIDTH, seed=99)


def new(name, width=WIDTH, **settings):
    return HEADS[name](HEADS[name].settings_type(**settings), width)


def task(features, drift=None, readout=None):
    """`features` has each class's, by its index."""
    labels = torch.cat([torch.full([len(rows)], label) for label, rows in enumerate(features.values())])
    sample = LabelledFeatures(torch.cat(list(features.values())), labels)
    return FinishedTask(list(features), readout, lambda: sample, torch.Generator().manual_seed(0), drift)


def drawn(index, count, seed=0):
    """The first direction holds far more noise than any difference between classes."""
    return CENTRES[index] + noise(count, WIDTH, seed=10 * seed + index) * torch.tensor([20] + [0.5] * (WIDTH - 1))


def recall(head, index):
    return (head.scorer()(drawn(index, 300, seed=7)).argmax(1) == index).float().mean()


def test_prototype_logits_are_scaled_cosines_to_the_class_means_of_all_tasks():
    head = new("prototype", 2, cosine_scale=10)
    head.add_task(task({0: torch.tensor([[6.0, 0], [0, 8]]), 1: torch.tensor([[0.0, 1]])}))
    head.add_task(task({2: torch.tensor([[-5.0, 0]])}))
    assert_close(head.scorer()(torch.tensor([[2.0, 0], [0, 7]])), torch.tensor([[6.0, 0, -10], [8, 10, 0]]))


def test_ridge_keeps_the_statistics_of_all_images_however_they_came():
    rows, head = [drawn(index, 20) for index in range(3)], new("ridge")
    for part in ({0: rows[0][:1]}, {1: rows[1][:15], 0: rows[0][1:]}, {2: rows[2]}, {1: rows[1][15:]}):
        head.add_task(task(part))
    assert_close(head.means.data, torch.stack([own.mean(0) for own in rows]))
    assert_close(head._square().float(), 19 * sum(own.T.cov() for own in rows), rtol=1e-4, atol=1e-3)
    assert (head.counts.tolist(), head.freedom.item()) == ([20, 20, 20], 57)


def test_ridge_discounts_noise_that_misleads_the_prototype_and_is_fair_to_a_rare_class():
    heads = {name: new(name) for name in ("ridge", "prototype")}
    for head in heads.values():
        head.add_task(task({index: drawn(index, 3 if index == 2 else 300) for index in range(4)}))
    worst = {name: min(recall(head, index) for index in range(4)) for name, head in heads.items()}
    assert worst["prototype"] < 0.6 < 0.8 < worst["ridge"]


def test_ridge_makes_more_of_a_cosine_where_classes_come_in_close_pairs():
    def own_logit(centres):
        head = new("ridge")
        head.add_task(task({index: centre[None] for index, centre in enumerate(centres)}))
        return head.scorer()(centres[:1])[0, 0]

    angles = torch.tensor([[0, 90, 180, 270], [0, 60, 180, 240]]).deg2rad()
    apart, paired = (own_logit(F.pad(torch.stack([row.cos(), row.sin()], 1), (0, WIDTH - 2))) for row in angles)
    assert (apart, paired) == pytest.approx((25 / 2**0.5, 25), rel=1e-4)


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


def test_earlier_classes_follow_the_drift_of_a_later_tasks_images():
    matrix, shift = torch.eye(WIDTH) + 0.2 * noise(WIDTH, WIDTH), noise(WIDTH, seed=1)
    old, later = CENTRES[0] + noise(40, WIDTH, seed=2), CENTRES[1] + noise(5000, WIDTH, seed=3)
    carried, fresh = new("ridge"), new("ridge")
    carried.add_task(task({0: old}))
    carried.add_task(task({1: (later @ matrix + shift)[:2]}, Drift.between(later, later @ matrix + shift)))
    fresh.add_task(task({0: old @ matrix + shift, 1: (later @ matrix + shift)[:2]}))
    assert_close(carried.means, fresh.means, atol=0.05, rtol=0)
    assert F.mse_loss(carried.scatter, fresh.scatter) < 1e-3 * fresh.scatter.square().mean()


def test_ridge_trusts_a_covariance_less_the_fewer_images_it_rests_on():
    def pull_of_the_noisy_direction(count):
        """Both numbers of images give the same means and the same shape of scatter."""
        head, spread = new("ridge", 2), torch.tensor([[1.0, 0], [-1, 0]]).repeat(count, 1)
        head.add_task(task({0: spread + 1, 1: spread - 1}))
        return head.scorer()(torch.tensor([[1.0, 0]]))[0, 0]

    assert pull_of_the_noisy_direction(1) > 1.5 * pull_of_the_noisy_direction(100)
