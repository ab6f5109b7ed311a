"""The running statistics and the simple heads, on embeddings whose distribution is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evergrow.heads.base import Sample
from evergrow.heads.drift import Drift
from evergrow.heads.lda import inverse_cholesky
from evergrow.heads.subclusters import Subclusters
from evergrow.recipes.components import HEADS
from support import array_noise as noise

WIDTH = 8
CENTRES = 2 * noise(6, WIDTH, seed=99)


def new_head(name, width=WIDTH, **settings):
    head_type = HEADS[name]
    return head_type(head_type.settings_type(**settings), width)


def sample_of(embeddings_by_class):
    classes = np.concatenate([np.full(len(rows), index) for index, rows in embeddings_by_class.items()])
    embeddings = np.concatenate(list(embeddings_by_class.values()))
    return Sample(embeddings.astype(np.float32), classes)


def taught(head, *tasks):
    """Teach the tasks in turn and return the head. Each task maps class indices to their embeddings."""
    for embeddings_by_class in tasks:
        head.grow(max(embeddings_by_class) + 1)
        head.add(sample_of(embeddings_by_class))
    return head


def logits(head, embeddings):
    return head.scorer()(np.array(embeddings, np.float32))[0]


def draw_photos(index, count, seed=0):
    """Draw embeddings of one class. Their first dimension holds far more noise than any difference between classes."""
    deviations = np.float32([20] + [0.5] * (WIDTH - 1))
    return CENTRES[index] + noise(count, WIDTH, seed=10 * seed + index) * deviations


def recall(head, index):
    return (logits(head, draw_photos(index, 300, seed=7)).argmax(1) == index).mean()


def assert_has_statistics_of(head, classes):
    """Check the head against statistics that are computed directly from each class's embeddings."""
    counts = [len(embeddings) for embeddings in classes]
    scatter = sum((len(embeddings) - 1) * np.cov(embeddings.T) for embeddings in classes)
    assert_allclose(head.means, [embeddings.mean(0) for embeddings in classes], atol=1e-4)
    assert_allclose(head.scatter_matrix(), scatter, rtol=1e-4, atol=1e-2)
    assert head.counts.tolist() == counts
    assert head.degrees_of_freedom.item() == sum(counts) - len(classes)


def test_prototype_logits_are_scaled_cosines_to_the_class_means_of_all_tasks():
    first_task = {0: [[6, 0], [0, 8]], 1: [[0, 1]]}
    second_task = {2: [[-5, 0]]}
    head = taught(new_head("prototype", 2, cosine_scale=10), first_task, second_task)
    assert_allclose(logits(head, [[2, 0], [0, 7]]), [[6, 0, -10], [8, 10, 0]], atol=1e-5)


def test_ridge_keeps_exact_statistics_while_photos_are_added_forgotten_and_merged():
    first, second, third = (draw_photos(index, 20) for index in range(3))
    tasks = [{0: first[:1]}, {1: second[:15], 0: first[1:]}, {2: third}, {1: second[15:]}]
    head = taught(new_head("ridge"), *tasks)
    assert_has_statistics_of(head, [first, second, third])

    more_of_third = draw_photos(2, 5, seed=1)
    head.absorb(taught(new_head("ridge"), {0: more_of_third}), [2])
    head.forget(sample_of({0: first[:7], 1: second}))
    head.keep([0, 2])
    assert_has_statistics_of(head, [first[7:], np.vstack([third, more_of_third])])

    head.merge(1, 0)
    head.keep([0])
    assert_has_statistics_of(head, [np.vstack([first[7:], third, more_of_third])])


def test_ridge_discounts_noise_that_misleads_the_prototype_and_is_fair_to_a_rare_class():
    photos = {index: draw_photos(index, count) for index, count in enumerate([300, 300, 3, 300])}

    def worst_recall(name):
        head = taught(new_head(name), photos)
        return min(recall(head, index) for index in photos)

    assert worst_recall("prototype") < 0.6
    assert worst_recall("ridge") > 0.8


def test_ridge_scales_cosines_up_when_classes_come_in_close_pairs():
    def logit_of_first_class(angles_in_degrees):
        angles = np.deg2rad(angles_in_degrees)
        centres = np.column_stack([np.cos(angles), np.sin(angles)])
        head = taught(new_head("ridge", 2), dict(enumerate(centres[:, None])))
        return logits(head, centres[:1])[0, 0]

    assert logit_of_first_class([0, 90, 180, 270]) == pytest.approx(25 / 2**0.5, rel=1e-4)
    assert logit_of_first_class([0, 60, 180, 240]) == pytest.approx(25, rel=1e-4)


def test_earlier_classes_follow_the_drift_of_a_later_tasks_images():
    matrix = np.eye(WIDTH) + 0.2 * noise(WIDTH, WIDTH)
    shift = noise(WIDTH, seed=1)
    earlier = CENTRES[0] + noise(40, WIDTH, seed=2)
    later = CENTRES[1] + noise(5000, WIDTH, seed=3)

    followed = taught(new_head("ridge"), {0: earlier})
    followed.follow(Drift.between(later, later @ matrix + shift))

    expected = taught(new_head("ridge"), {0: earlier @ matrix + shift})
    assert_allclose(followed.means, expected.means, atol=0.05)
    assert np.square(followed.scatter - expected.scatter).mean() < 1e-3 * np.square(expected.scatter).mean()


def test_ridge_shrinks_the_covariance_more_when_it_rests_on_fewer_photos():
    def logit_along_the_noisy_direction(pairs):
        """Any number of pairs gives the same means, and a scatter of the same shape."""
        residuals = np.tile([[1.0, 0], [-1, 0]], (pairs, 1))
        head = taught(new_head("ridge", 2), {0: residuals + 1, 1: residuals - 1})
        return logits(head, [[1, 0]])[0, 0]

    assert logit_along_the_noisy_direction(1) > 1.5 * logit_along_the_noisy_direction(100)


def test_subclusters_are_scored_as_if_each_had_been_taught_as_a_class():
    centres = np.arange(60) % 5
    class_of_centre = np.array([0, 1, 0, 0, 1])
    embeddings = np.random.default_rng(0).normal(centres[:, None], 1, (60, WIDTH)).astype(np.float32)
    separate = new_head("ridge")
    separate.grow(5)
    separate.add(Sample(embeddings, centres))
    split = new_head("ridge")
    split.grow(2)
    split.add(Sample(embeddings, class_of_centre[centres]))

    split.subclusters = Subclusters(class_of_centre[2:], separate.counts[2:], separate.means[2:])

    tensors = split.with_subclusters_as_classes().tensors()
    for name, expected in separate.tensors().items():
        assert tensors[name] == pytest.approx(expected, abs=1e-3)
    summed_odds = np.exp(logits(separate, embeddings)) @ np.eye(2)[class_of_centre]
    assert np.exp(logits(split, embeddings)) == pytest.approx(summed_odds, rel=1e-2)


def test_the_blockwise_inverse_cholesky_factor_equals_numpys():
    rows = noise(300, 211)
    matrix = rows.T @ rows + np.eye(211, dtype=np.float32)
    assert_allclose(inverse_cholesky(matrix), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-5)
