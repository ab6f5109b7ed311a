"""The head of the default recipe, on a made-up space in which images and texts lie in separate cones."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.heads import HEADS
from evergrow.heads.base import FinishedTask, LabelledFeatures, Texts
from evergrow.heads.discriminant import Discriminant
from support import noise

WIDTH, CLASSES = 256, 9
IMAGE_CONE, TEXT_CONE, *MEANINGS = F.normalize(noise(2 + CLASSES, WIDTH, seed=1))
WORDS = F.normalize(TEXT_CONE + 0.25 * torch.stack(MEANINGS) + 0.3 * F.normalize(noise(CLASSES, WIDTH, seed=2)))
CODES = F.normalize(TEXT_CONE + 0.3 * F.normalize(noise(CLASSES, WIDTH, seed=3)))
LOOKS = F.normalize(noise(40, WIDTH, seed=4))


def photos(index, count, seed=0):
    """They vary along forty directions, and a little along all."""
    seed = 100 * seed + index + 10
    spread = 0.1 * noise(count, 40, seed=seed) @ LOOKS + 0.02 * noise(count, WIDTH, seed=seed + 50)
    return F.normalize(IMAGE_CONE + 0.25 * MEANINGS[index] + spread)


def sample(counts, seed=0):
    labels = torch.cat([torch.full([count], label) for label, count in enumerate(counts.values())])
    return LabelledFeatures(torch.cat([photos(index, count, seed) for index, count in counts.items()]), labels)


def learned(counts, texts=None, name="language"):
    """`counts` has each class's number of photos, by its index."""
    head = HEADS[name](HEADS[name].settings_type(), WIDTH)
    if texts is not None:
        head.set_texts(range(len(texts)), Texts(texts, 100, CODES[0]))
    if counts:
        head.add_task(FinishedTask(list(counts), None, lambda: sample(counts), torch.Generator()))
    return head


def accuracy(head, classes=range(CLASSES)):
    score = head.scorer()
    return torch.cat([score(photos(index, 100, seed=7)).argmax(1) == index for index in classes]).float().mean()


ONE_EACH = dict.fromkeys(range(CLASSES), 1)


def test_names_help_as_far_as_they_mean_something():
    alone = accuracy(learned(ONE_EACH))
    assert accuracy(learned(ONE_EACH, WORDS)) > alone + 0.1
    for texts in (CODES, 0 * CODES, WORDS.roll(1, 0)):
        assert accuracy(learned(ONE_EACH, texts)) > alone - 0.02
    mixed = learned(ONE_EACH, torch.cat([WORDS[:5], CODES[5:7], 0 * CODES[7:]]))
    assert accuracy(mixed) > alone


def test_names_count_for_less_as_photos_grow():
    def part_of_names(count):
        counts, probes = dict.fromkeys(range(CLASSES), count), photos(0, 50, seed=7)
        with_names, without = (learned(counts, texts).scorer()(probes) for texts in (WORDS, 0 * WORDS))
        return 1 - torch.stack([with_names.flatten(), without.flatten()]).corrcoef()[0, 1]

    assert part_of_names(1) > 2 * part_of_names(30)


@pytest.mark.parametrize("others", [WORDS, 0 * WORDS], ids=["words", "codes"])
def test_classes_by_name_alone_stand_beside_classes_with_photos(others):
    head = learned(dict.fromkeys(range(3, CLASSES), 20), torch.cat([WORDS[:3], others[3:]]))
    assert accuracy(head, range(3)) > 0.4
    assert accuracy(head, range(3, CLASSES)) > 0.9
    assert accuracy(learned({}, WORDS)) > 0.7


@pytest.mark.parametrize("name", ["language", "ridge"])
@pytest.mark.parametrize("classes", [1, 2, 6])
def test_a_stranger_is_unknown_and_few_known_photos_are(name, classes):
    judge = learned(dict.fromkeys(range(classes), 20), name=name).judge()
    known, stranger = judge(photos(0, 200, seed=7))[1], judge(F.normalize(noise(20, WIDTH) / 8 + IMAGE_CONE))[1]
    assert (known > 0.5).float().mean() < 0.1
    assert stranger.min() > 0.5
    assert judge(photos(8, 200))[1].median() > known.median()


@pytest.mark.parametrize("name", ["language", "ridge"])
def test_few_known_photos_are_unknown_where_some_show_their_class_only_faintly(name):
    """Each class then varies along its own direction, which a scatter that thirty classes share hardly shows."""
    meanings = F.normalize(noise(33, WIDTH, seed=5))

    def faint_and_clear(labels, seed):
        clearness = (1 + 0.5 * noise(len(labels), 1, seed=seed)).clamp(min=0.2)
        return IMAGE_CONE + 0.3 * clearness * meanings[labels] + 0.02 * noise(len(labels), WIDTH, seed=seed + 1)

    labels, head = torch.arange(30).repeat(20), learned({}, name=name)
    taught = LabelledFeatures(faint_and_clear(labels, 6), labels)
    head.add_task(FinishedTask(range(30), None, lambda: taught, torch.Generator()))
    known, strangers = (head.judge()(faint_and_clear(each, 8))[1] for each in (labels, 30 + labels % 3))
    assert (known > 0.5).float().mean() < 0.05
    assert (strangers > 0.5).float().mean() > 0.5


def test_the_distance_of_fresh_photos_is_known_from_the_scatter_alone():
    space = learned(dict.fromkeys(range(4), 10)).discriminant(1 / 12)
    fresh = space.compare(photos(0, 500, seed=7)).squared_distances[:, 0].mean()
    seen = space.compare(photos(0, 10)).squared_distances[:, 0].mean()
    assert float(space._own_distances[0]) == pytest.approx(float(fresh), rel=0.2)
    assert seen < fresh / 5


def test_leaving_a_photo_out_equals_never_having_had_it():
    def space(features, labels, ridge=0.05):
        means = LabelledFeatures(features, labels).means()
        scatter = (rows := features - means[labels]).T @ rows
        return Discriminant(means, labels.bincount(), scatter, 1, ridge / float(scatter.diagonal().mean()))

    features, labels = sample({0: 2, 1: 5, 2: 3})
    left_out = space(features, labels).compare_left_out(features, labels)
    for row in range(len(labels)):
        others = torch.arange(len(labels)) != row
        expected = space(features[others], labels[others]).compare(features[row, None])
        assert_close(left_out.cosines[row], expected.cosines[0], atol=1e-4, rtol=1e-3)
        assert_close(left_out.squared_distances[row], expected.squared_distances[0], atol=1e-4, rtol=1e-3)


def test_taking_out_a_feature_that_was_never_quite_put_in_leaves_a_head_that_works():
    head = learned({0: 12, 1: 12})
    head.forget(LabelledFeatures(photos(0, 2, seed=3), torch.zeros(2, dtype=torch.int64)), [0])
    assert torch.linalg.eigvalsh(head._square()).min() > -1e-6
    assert accuracy(head, range(2)) > 0.8
