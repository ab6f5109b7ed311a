"""The default head, in a synthetic embedding space in which images and texts lie in separate cones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evergrow.heads.arrays import normalised
from evergrow.heads.base import Sample, Texts
from evergrow.heads.config import HeadConfig
from evergrow.heads.lda import ShrinkageLDA
from evergrow.recipes.components import HEADS
from support import array_noise as noise

WIDTH = 256
CLASSES = 9
IMAGE_CONE, TEXT_CONE, *MEANINGS = normalised(noise(2 + CLASSES, WIDTH, seed=1))
WORDS = normalised(TEXT_CONE + 0.25 * np.stack(MEANINGS) + 0.3 * normalised(noise(CLASSES, WIDTH, seed=2)))
"""Text embeddings that share each class's meaning with its photos."""
CODES = normalised(TEXT_CONE + 0.3 * normalised(noise(CLASSES, WIDTH, seed=3)))
"""Text embeddings that are unrelated to the photos."""
NO_TEXTS = np.zeros_like(WORDS)
NUISANCE_DIRECTIONS = normalised(noise(40, WIDTH, seed=4))
ONE_PHOTO_PER_CLASS = dict.fromkeys(range(CLASSES), 1)


def photos(index, count, seed=0):
    """Draw embeddings of one class. They vary mostly along the nuisance directions, and a little along all others."""
    seed = 100 * seed + index + 10
    variation = 0.1 * noise(count, 40, seed=seed) @ NUISANCE_DIRECTIONS + 0.02 * noise(count, WIDTH, seed=seed + 50)
    return normalised(IMAGE_CONE + 0.25 * MEANINGS[index] + variation)


def sample(counts):
    """Draw photos. `counts` maps class indices to their numbers of photos."""
    embeddings = np.concatenate([photos(index, count) for index, count in counts.items()])
    classes = np.concatenate([np.full(count, index) for index, count in counts.items()])
    return Sample(embeddings, classes)


def learned(counts, texts=None, name="language"):
    """Return a head that has learned `sample(counts)`. A class with a text but no count is known only by name."""
    head = HEADS[name](HEADS[name].settings_type(), WIDTH)
    if texts is None:
        head.grow(max(counts, default=-1) + 1)
    else:
        head.grow(len(texts))
        head.set_texts(range(len(texts)), Texts(texts, scale=100, blank=CODES[0]))
    if counts:
        head.add(sample(counts))
    return head


def accuracy(head, classes=range(CLASSES)):
    score = head.scorer()
    return np.mean([score(photos(index, 100, seed=7))[0].argmax(1) == index for index in classes])


def novelty(head, embeddings):
    return head.scorer()(embeddings)[1]


def test_meaningful_names_raise_the_accuracy():
    assert accuracy(learned(ONE_PHOTO_PER_CLASS, WORDS)) > accuracy(learned(ONE_PHOTO_PER_CLASS)) + 0.1


@pytest.mark.parametrize("texts", [CODES, NO_TEXTS, np.roll(WORDS, 1, 0)], ids=["codes", "no texts", "wrong names"])
def test_meaningless_names_do_no_harm(texts):
    assert accuracy(learned(ONE_PHOTO_PER_CLASS, texts)) > accuracy(learned(ONE_PHOTO_PER_CLASS)) - 0.02


def test_names_help_when_only_some_are_meaningful():
    texts = np.concatenate([WORDS[:5], CODES[5:7], NO_TEXTS[7:]])
    assert accuracy(learned(ONE_PHOTO_PER_CLASS, texts)) > accuracy(learned(ONE_PHOTO_PER_CLASS))


def test_a_small_class_gains_no_more_from_a_borrowed_name_than_its_owner_does():
    owner = 0
    borrower = CLASSES - 1
    head = learned(dict.fromkeys(range(borrower), 30), np.vstack([WORDS[:borrower], NO_TEXTS[:1]]))
    head.add(Sample(head.means[[owner]], np.array([borrower])))
    probes = photos(owner, 100, seed=7)

    def logits(config):
        head.config = config
        return head.scorer()(probes)[0]

    def typical_gain_ratio():
        gains = logits(HeadConfig()) - logits(HeadConfig(name_weight=0))
        return np.median(gains[:, borrower] / gains[:, owner])

    assert typical_gain_ratio() > 2  # as in a model that has trained, whose answers must stay
    head.calibrated_on_examples[0] = True
    assert typical_gain_ratio() == pytest.approx(1, abs=0.1)


def test_names_count_for_less_as_photos_are_added():
    def influence_of_names(photos_per_class):
        counts = dict.fromkeys(range(CLASSES), photos_per_class)
        probes = photos(0, 50, seed=7)
        with_names, _ = learned(counts, WORDS).scorer()(probes)
        without_names, _ = learned(counts, NO_TEXTS).scorer()(probes)
        return 1 - np.corrcoef(with_names.flatten(), without_names.flatten())[0, 1]

    assert influence_of_names(1) > 2 * influence_of_names(30)


def test_names_alone_classify():
    assert accuracy(learned({}, WORDS)) > 0.7


@pytest.mark.parametrize("other_texts", [WORDS, NO_TEXTS], ids=["words", "codes"])
def test_name_only_classes_work_beside_classes_with_photos(other_texts):
    head = learned(dict.fromkeys(range(3, CLASSES), 20), np.concatenate([WORDS[:3], other_texts[3:]]))
    assert accuracy(head, range(3)) > 0.4
    assert accuracy(head, range(3, CLASSES)) > 0.9


@pytest.mark.parametrize("name", ["language", "ridge"])
@pytest.mark.parametrize("class_count", [1, 2, 6])
def test_unrelated_photos_are_unknown_and_few_known_photos_are(name, class_count):
    head = learned(dict.fromkeys(range(class_count), 20), name=name)
    known = novelty(head, photos(0, 200, seed=7))
    unrelated = novelty(head, normalised(noise(20, WIDTH) / 8 + IMAGE_CONE))
    untaught_class = novelty(head, photos(8, 200))
    assert (known > 0.5).mean() < 0.1
    assert unrelated.min() > 0.5
    assert np.median(untaught_class) > np.median(known)


@pytest.mark.parametrize("name", ["language", "ridge"])
def test_few_known_photos_are_unknown_when_some_show_their_class_only_faintly(name):
    """Each class then varies along its own direction, which hardly shows in a scatter that thirty classes share."""
    meanings = normalised(noise(33, WIDTH, seed=5))

    def faint_and_clear_photos(classes, seed):
        clearness = (1 + 0.5 * noise(len(classes), 1, seed=seed)).clip(min=0.2)
        return IMAGE_CONE + 0.3 * clearness * meanings[classes] + 0.02 * noise(len(classes), WIDTH, seed=seed + 1)

    classes = np.tile(np.arange(30), 20)
    head = learned({}, name=name)
    head.grow(30)
    head.add(Sample(faint_and_clear_photos(classes, seed=6), classes))

    known = novelty(head, faint_and_clear_photos(classes, seed=8))
    untaught = novelty(head, faint_and_clear_photos(30 + classes % 3, seed=8))
    assert (known > 0.5).mean() < 0.05
    assert (untaught > 0.5).mean() > 0.5


def test_the_distance_of_new_photos_is_predicted_from_the_scatter_alone():
    lda = learned(dict.fromkeys(range(4), 10)).fit_lda(shrinkage_samples_per_dim=1 / 12)
    new_distance = lda.compare(photos(0, 500, seed=7)).squared_distances[:, 0].mean()
    taught_distance = lda.compare(photos(0, 10)).squared_distances[:, 0].mean()
    assert float(lda.expected_squared_distances[0]) == pytest.approx(float(new_distance), rel=0.2)
    assert taught_distance < new_distance / 5


def test_closed_form_leave_one_out_equals_fitting_without_the_photo():
    def fit(taught, ridge=0.05):
        groups = taught.by_class()
        means = groups.means.astype(np.float32)
        residuals = taught.embeddings - means[taught.classes]
        scatter = residuals.T @ residuals
        shrinkage = ridge / float(scatter.diagonal().mean())
        return ShrinkageLDA(means, groups.counts, scatter, 1, shrinkage, HeadConfig())

    taught = sample({0: 2, 1: 5, 2: 3})
    left_out = fit(taught).compare_left_out(taught.embeddings, taught.classes)
    rows = np.arange(len(taught.classes))
    for row in rows:
        expected = fit(taught.select(rows != row)).compare(taught.embeddings[row, None])
        assert_allclose(left_out.cosines[row], expected.cosines[0], atol=1e-4, rtol=1e-3)
        assert_allclose(left_out.squared_distances[row], expected.squared_distances[0], atol=1e-4, rtol=1e-3)


def test_forgetting_embeddings_that_were_never_added_leaves_a_working_head():
    head = learned({0: 12, 1: 12})
    head.forget(Sample(photos(0, 2, seed=3), np.zeros(2, np.int64)))
    assert np.linalg.eigvalsh(head.scatter_matrix()).min() > -1e-6
    assert accuracy(head, range(2)) > 0.8
