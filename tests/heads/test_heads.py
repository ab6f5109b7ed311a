"""The heads, on features whose distribution is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evergrow.heads.base import Sample
from evergrow.heads.discriminant import inverse_cholesky
from evergrow.heads.drift import Drift
from evergrow.recipes.registry import HEADS
from support import array_noise as noise

WIDTH = 8
CENTRES = 2 * noise(6, WIDTH, seed=99)


def new(name, width=WIDTH, **settings):
    return HEADS[name](HEADS[name].settings_type(**settings), width)


def sample(features):
    """`features` has each class's, by its index."""
    classes = np.concatenate([np.full(len(rows), index) for index, rows in features.items()])
    return Sample(np.concatenate(list(features.values())).astype(np.float32), classes)


def taught(head, *tasks):
    for features in tasks:
        head.grow(max(features) + 1)
        head.add(sample(features))
    return head


def logits(head, features):
    return head.scorer()(np.array(features, np.float32))[0]


def drawn(index, count, seed=0):
    """The first direction holds far more noise than any difference between classes."""
    return CENTRES[index] + noise(count, WIDTH, seed=10 * seed + index) * np.float32([20] + [0.5] * (WIDTH - 1))


def recall(head, index):
    return (logits(head, drawn(index, 300, seed=7)).argmax(1) == index).mean()


def assert_statistics_of(head, rows):
    assert_allclose(head.means, [own.mean(0) for own in rows], atol=1e-4)
    assert_allclose(head.square(), sum((len(own) - 1) * np.cov(own.T) for own in rows), rtol=1e-4, atol=1e-2)
    assert head.counts.tolist() == list(map(len, rows))
    assert head.degrees_of_freedom.item() == sum(map(len, rows)) - len(rows)


def test_prototype_logits_are_scaled_cosines_to_the_class_means_of_all_tasks():
    head = taught(new("prototype", 2, cosine_scale=10), {0: [[6, 0], [0, 8]], 1: [[0, 1]]}, {2: [[-5, 0]]})
    assert_allclose(logits(head, [[2, 0], [0, 7]]), [[6, 0, -10], [8, 10, 0]], atol=1e-5)


def test_ridge_keeps_the_statistics_of_all_images_however_they_came_and_went():
    rows = [drawn(index, 20) for index in range(3)]
    head = taught(new("ridge"), {0: rows[0][:1]}, {1: rows[1][:15], 0: rows[0][1:]}, {2: rows[2]}, {1: rows[1][15:]})
    assert_statistics_of(head, rows)
    head.absorb(taught(new("ridge"), {0: (more := drawn(2, 5, seed=1))}), [2])
    head.forget(sample({0: rows[0][:7], 1: rows[1]}))
    head.keep([0, 2])
    assert_statistics_of(head, [rows[0][7:], np.vstack([rows[2], more])])
    head.merge(1, 0)
    head.keep([0])
    assert_statistics_of(head, [np.vstack([rows[0][7:], rows[2], more])])


def test_ridge_discounts_noise_that_misleads_the_prototype_and_is_fair_to_a_rare_class():
    photos = {index: drawn(index, 3 if index == 2 else 300) for index in range(4)}
    worst = {name: min(recall(taught(new(name), photos), at) for at in range(4)) for name in ("ridge", "prototype")}
    assert worst["prototype"] < 0.6 < 0.8 < worst["ridge"]


def test_ridge_makes_more_of_a_cosine_where_classes_come_in_close_pairs():
    def own_logit(degrees):
        centres = np.column_stack([np.cos(np.deg2rad(degrees)), np.sin(np.deg2rad(degrees))])
        return logits(taught(new("ridge", 2), dict(enumerate(centres[:, None]))), centres[:1])[0, 0]

    assert (own_logit([0, 90, 180, 270]), own_logit([0, 60, 180, 240])) == pytest.approx((25 / 2**0.5, 25), rel=1e-4)


def test_earlier_classes_follow_the_drift_of_a_later_tasks_images():
    matrix, shift = np.eye(WIDTH) + 0.2 * noise(WIDTH, WIDTH), noise(WIDTH, seed=1)
    old, later = CENTRES[0] + noise(40, WIDTH, seed=2), CENTRES[1] + noise(5000, WIDTH, seed=3)
    carried, fresh = taught(new("ridge"), {0: old}), taught(new("ridge"), {0: old @ matrix + shift})
    carried.follow(Drift.between(later, later @ matrix + shift))
    assert_allclose(carried.means, fresh.means, atol=0.05)
    assert np.square(carried.scatter - fresh.scatter).mean() < 1e-3 * np.square(fresh.scatter).mean()


def test_ridge_trusts_a_covariance_less_the_fewer_images_it_rests_on():
    def pull_of_the_noisy_direction(count):
        """Both numbers of images give the same means and the same shape of scatter."""
        spread = np.tile([[1.0, 0], [-1, 0]], (count, 1))
        return logits(taught(new("ridge", 2), {0: spread + 1, 1: spread - 1}), [[1, 0]])[0, 0]

    assert pull_of_the_noisy_direction(1) > 1.5 * pull_of_the_noisy_direction(100)


def test_whitening_by_halves_equals_numpys():
    square = (rows := noise(300, 211)).T @ rows + np.eye(211, dtype=np.float32)
    assert_allclose(inverse_cholesky(square), np.linalg.inv(np.linalg.cholesky(square)), atol=1e-5)
