"""The head of the default recipe, on a made-up space in which images and texts lie in separate cones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evergrow.heads.arrays import normalised
from evergrow.heads.base import Sample, Texts
from evergrow.heads.discriminant import Discriminant
from evergrow.recipes.registry import HEADS
from support import array_noise as noise

WIDTH, CLASSES = 256, 9
IMAGE_CONE, TEXT_CONE, *MEANINGS = normalised(noise(2 + CLASSES, WIDTH, seed=1))
WORDS = normalised(TEXT_CONE + 0.25 * np.stack(MEANINGS) + 0.3 * normalised(noise(CLASSES, WIDTH, seed=2)))
CODES = normalised(TEXT_CONE + 0.3 * normalised(noise(CLASSES, WIDTH, seed=3)))
LOOKS = normalised(noise(40, WIDTH, seed=4))


def photos(index, count, seed=0):
    """They vary along forty directions, and a little along all."""
    seed = 100 * seed + index + 10
    spread = 0.1 * noise(count, 40, seed=seed) @ LOOKS + 0.02 * noise(count, WIDTH, seed=seed + 50)
    return normalised(IMAGE_CONE + 0.25 * MEANINGS[index] + spread)


def sample(counts, seed=0):
    labels = np.concatenate([np.full(count, index) for index, count in counts.items()])
    return Sample(np.concatenate([photos(index, count, seed) for index, count in counts.items()]), labels)


def learned(counts, texts=None, name="language"):
    """`counts` has each class's number of photos, by its index."""
    head = HEADS[name](HEADS[name].settings_type(), WIDTH)
    head.grow(max(counts, default=-1) + 1 if texts is None else len(texts))
    if texts is not None:
        head.set_texts(range(len(texts)), Texts(texts, 100, CODES[0]))
    if counts:
        head.add(sample(counts))
    return head


def accuracy(head, classes=range(CLASSES)):
    score = head.scorer()
    return np.concatenate([score(photos(index, 100, seed=7))[0].argmax(1) == index for index in classes]).mean()


ONE_EACH = dict.fromkeys(range(CLASSES), 1)


def test_names_help_as_far_as_they_mean_something():
    alone = accuracy(learned(ONE_EACH))
    assert accuracy(learned(ONE_EACH, WORDS)) > alone + 0.1
    for texts in (CODES, 0 * CODES, np.roll(WORDS, 1, 0)):
        assert accuracy(learned(ONE_EACH, texts)) > alone - 0.02
    mixed = learned(ONE_EACH, np.concatenate([WORDS[:5], CODES[5:7], 0 * CODES[7:]]))
    assert accuracy(mixed) > alone


def test_names_count_for_less_as_photos_grow():
    def part_of_names(count):
        counts, probes = dict.fromkeys(range(CLASSES), count), photos(0, 50, seed=7)
        with_names, without = (learned(counts, texts).scorer()(probes)[0] for texts in (WORDS, 0 * WORDS))
        return 1 - np.corrcoef(with_names.flatten(), without.flatten())[0, 1]

    assert part_of_names(1) > 2 * part_of_names(30)


@pytest.mark.parametrize("others", [WORDS, 0 * WORDS], ids=["words", "codes"])
def test_classes_by_name_alone_stand_beside_classes_with_photos(others):
    head = learned(dict.fromkeys(range(3, CLASSES), 20), np.concatenate([WORDS[:3], others[3:]]))
    assert accuracy(head, range(3)) > 0.4
    assert accuracy(head, range(3, CLASSES)) > 0.9
    assert accuracy(learned({}, WORDS)) > 0.7


@pytest.mark.parametrize("name", ["language", "ridge"])
@pytest.mark.parametrize("classes", [1, 2, 6])
def test_a_stranger_is_unknown_and_few_known_photos_are(name, classes):
    score = learned(dict.fromkeys(range(classes), 20), name=name).scorer()
    known, stranger = score(photos(0, 200, seed=7))[1], score(normalised(noise(20, WIDTH) / 8 + IMAGE_CONE))[1]
    assert (known > 0.5).mean() < 0.1
    assert stranger.min() > 0.5
    assert np.median(score(photos(8, 200))[1]) > np.median(known)


@pytest.mark.parametrize("name", ["language", "ridge"])
def test_few_known_photos_are_unknown_where_some_show_their_class_only_faintly(name):
    """Each class then varies along its own direction, which a scatter that thirty classes share hardly shows."""
    meanings = normalised(noise(33, WIDTH, seed=5))

    def faint_and_clear(labels, seed):
        clearness = (1 + 0.5 * noise(len(labels), 1, seed=seed)).clip(min=0.2)
        return IMAGE_CONE + 0.3 * clearness * meanings[labels] + 0.02 * noise(len(labels), WIDTH, seed=seed + 1)

    labels, head = np.tile(np.arange(30), 20), learned({}, name=name)
    head.grow(30)
    head.add(Sample(faint_and_clear(labels, 6), labels))
    known, strangers = (head.scorer()(faint_and_clear(each, 8))[1] for each in (labels, 30 + labels % 3))
    assert (known > 0.5).mean() < 0.05
    assert (strangers > 0.5).mean() > 0.5


def test_the_distance_of_fresh_photos_is_known_from_the_scatter_alone():
    space = learned(dict.fromkeys(range(4), 10)).discriminant(1 / 12)
    fresh = space.compare(photos(0, 500, seed=7)).squared_distances[:, 0].mean()
    seen = space.compare(photos(0, 10)).squared_distances[:, 0].mean()
    assert float(space._own_distances[0]) == pytest.approx(float(fresh), rel=0.2)
    assert seen < fresh / 5


def test_leaving_a_photo_out_equals_never_having_had_it():
    def space(features, labels, ridge=0.05):
        means = Sample(features, labels).by_class()[3].astype(np.float32)
        scatter = (rows := features - means[labels]).T @ rows
        return Discriminant(means, np.bincount(labels), scatter, 1, ridge / float(scatter.diagonal().mean()))

    features, labels = sample({0: 2, 1: 5, 2: 3})
    left_out = space(features, labels).compare_left_out(features, labels)
    for row in range(len(labels)):
        others = np.arange(len(labels)) != row
        expected = space(features[others], labels[others]).compare(features[row, None])
        assert_allclose(left_out.cosines[row], expected.cosines[0], atol=1e-4, rtol=1e-3)
        assert_allclose(left_out.squared_distances[row], expected.squared_distances[0], atol=1e-4, rtol=1e-3)


def test_taking_out_a_feature_that_was_never_quite_put_in_leaves_a_head_that_works():
    head = learned({0: 12, 1: 12})
    head.forget(Sample(photos(0, 2, seed=3), np.zeros(2, np.int64)))
    assert np.linalg.eigvalsh(head.square()).min() > -1e-6
    assert accuracy(head, range(2)) > 0.8
