"""Finding and correcting mistakes. With frozen embeddings, the result is the same as never having made them."""

import pytest

from evergrow import Classifier, DataError, SettingsError
from evergrow.demo import open_sample
from evergrow.encoders.session import Session
from evergrow.storage.example_chunks import CLASS
from support import FIRST, SECOND, assert_alike, internals, picture, pictures, unlabelled_pictures, write_folders

EXTRA_BLUE = unlabelled_pictures(["blue"], 4, start=20)
"""Blue photos that no fixture has learned. The tests teach them under wrong labels."""


@pytest.fixture(params=["default", "classic-fast"])
def new_model(request, tiny, siglip):
    return lambda: tiny(request.param, backbone=siglip)


@pytest.fixture
def model(new_model):
    return new_model().learn(pictures(FIRST)).learn(pictures(SECOND))


def assert_same(model, expected):
    """Assert that two models have the same photo counts, confidences and novelty scores."""
    assert model.info()["images"] == expected.info()["images"]
    assert_alike(model, expected, within=1e-3)
    probes = unlabelled_pictures(FIRST, 2, start=100)
    for ours, theirs in zip(model.predict(probes), expected.predict(probes), strict=True):
        assert ours.novelty == pytest.approx(theirs.novelty, abs=1e-4)


def as_tuples(mistakes):
    return [(mistake.path, mistake.label, mistake.predicted) for mistake in mistakes]


def test_a_photo_that_is_already_learned_is_skipped(model):
    stamp = model.stamp
    model.learn(pictures(FIRST))
    assert model.stamp == stamp
    assert model.review.already_learned == 12

    known = picture("red", 5)
    new = picture("red", 6)
    model.learn([known, new, new], label="red")
    assert model.info()["images"]["red"] == 7
    assert model.review.images == 1
    assert model.review.already_learned == 2


@pytest.mark.parametrize("wrong_label", ["red", "black"])
def test_forgetting_equals_never_having_learned(new_model, model, wrong_label):
    model.learn(EXTRA_BLUE, label=wrong_label)
    model.forget([*EXTRA_BLUE, picture("white")])
    assert model.warnings[-1] == "The model has no record of 1 photo: Image 4."
    assert_same(model, new_model().learn(pictures(FIRST + SECOND)))

    model.learn(EXTRA_BLUE, label=wrong_label)
    assert model.review.images == 4


@pytest.mark.parametrize("wrong_label", ["red", "black"])
def test_a_photo_under_a_new_label_moves_and_is_encoded_once(new_model, model, wrong_label, monkeypatch):
    model.learn(EXTRA_BLUE, label=wrong_label)
    photos = [*EXTRA_BLUE, picture("blue", 30)]
    encoded = []
    real_run = Session.run

    def run(session, pixels):
        encoded.extend(pixels)
        return real_run(session, pixels)

    with monkeypatch.context() as patch:
        patch.setattr(Session, "run", run)
        model.learn(photos, label="blue")
    assert model.review.moved == 4
    assert model.review.images == 5
    assert len(encoded) == 5
    assert_same(model, new_model().learn(pictures(FIRST + SECOND)).learn(photos, label="blue"))


def test_two_classes_can_swap_their_photos(new_model):
    images, labels = pictures(FIRST)
    swapped = new_model().learn(images, labels[::-1])
    swapped.learn(images, labels)
    assert_same(swapped, new_model().learn(images, labels))


def test_removing_equals_never_having_learned(new_model, model):
    model.remove("red", "cyan")
    assert_same(model, new_model().learn(pictures(["green", "blue", "yellow"])))


def test_a_class_that_was_added_by_name_stays_when_its_photos_are_forgotten(tiny, siglip):
    model = tiny("fast", backbone=siglip).learn(pictures(FIRST)).add("blue")
    expected = tiny("fast", backbone=siglip).learn(pictures(FIRST)).add("blue")
    model.learn(EXTRA_BLUE, label="blue").forget(EXTRA_BLUE)
    assert_same(model, expected)


@pytest.mark.parametrize(
    ("classes", "into"), [(["cyan"], "blue"), (["cyan", "blue"], "blue"), (["blue", "cyan"], "white")]
)
def test_merging_gives_the_same_statistics_as_one_label_from_the_start(new_model, model, classes, into):
    images, labels = pictures(FIRST + SECOND)
    merged_labels = [into if label in ("blue", "cyan") else label for label in labels]
    expected = new_model().learn(images, merged_labels)
    model.merge(*classes, into=into)
    assert model.info()["images"] == expected.info()["images"]

    head = internals(model).model.head
    expected_head = internals(expected).model.head
    in_expected_order = [model.classes.index(name) for name in expected.classes]
    assert head.scatter == pytest.approx(expected_head.scatter, abs=1e-3)
    assert head.means[in_expected_order] == pytest.approx(expected_head.means, abs=1e-4)

    new_photos = unlabelled_pictures(["blue", "cyan"], start=50)
    assert model.evaluate(new_photos, [into] * 12).accuracy == 1
    model.learn(unlabelled_pictures(["cyan"]), label=into)
    assert model.review.already_learned == 6


def test_renaming_equals_that_name_from_the_start(new_model, model):
    images, labels = pictures(FIRST + SECOND)
    expected = new_model().learn(images, [label.replace("red", "white") for label in labels])
    assert_same(model.rename("red", "white"), expected)
    assert model.rename("white", "White").classes[1] == "White"


def test_a_correction_after_training_keeps_the_class_means_equal_to_the_examples_means(tiny):
    """At this learning rate, encoding a photo again would give a very different embedding from the learned one."""
    model = tiny("tuned", least_error=0, learning_rate=0.1)
    model.learn(pictures(FIRST, 12)).learn(pictures(SECOND, 12))
    model.forget(unlabelled_pictures(["red"], 10))
    model.learn(unlabelled_pictures(["green"], 3), label="blue")
    model.remove("cyan")

    stored = internals(model).model
    examples = stored.examples.all_rows()
    for row, mean in zip(stored.classes.rows, stored.head.means, strict=True):
        embeddings = examples.embeddings[examples.keys[:, CLASS] == row.id]
        assert len(embeddings) == row.images
        assert mean == pytest.approx(embeddings.mean(axis=0, dtype=float), abs=1e-4)


def test_forgetting_half_of_a_class_after_training_keeps_its_accuracy():
    train, test = open_sample()
    model = Classifier("tuned", backbone="facebook/dinov2-small", image_size=56, least_error=0, learning_rate=0.02)
    for task in ([0, 1, 7], [2, 3, 4, 6]):
        model.learn(train, classes=[train.classes[index] for index in task], epochs=1)
    trousers = train.classes[1]
    before = model.evaluate(test.select([trousers])).accuracy
    assert before > 0.7

    half = train.select([trousers], per_class=15)
    model.forget([half[index] for index in range(15)])
    assert model.evaluate(test.select([trousers])).accuracy >= before - 0.1


def test_a_papers_recipe_can_rename_but_cannot_forget_or_merge(tiny):
    model = tiny().learn(pictures(FIRST)).rename("red", "rose")
    assert model.predict(picture("red"))[0].label == "rose"
    with pytest.raises(SettingsError, match="default and fast can"):
        model.forget(picture("red"))
    with pytest.raises(SettingsError, match="default and fast can"):
        model.merge("rose", into="green")


@pytest.mark.parametrize(
    ("change", "error_type", "message"),
    [
        (lambda model: model.forget(picture("white")), DataError, "nothing to forget"),
        (lambda model: model.forget(unlabelled_pictures(FIRST)), DataError, "no class"),
        (lambda model: model.forget([picture("red"), "missing.png"]), DataError, "missing.png"),
        (lambda model: model.rename("rot", "rose"), DataError, "no class named rot"),
        (lambda model: model.rename("red", "green"), DataError, "merge red into it"),
        (lambda model: model.rename("red", "Green"), DataError, "letter case"),
        (lambda model: model.merge("red", into="red"), SettingsError, "nothing to merge"),
        (lambda model: model.merge("red", "rot", into="green"), DataError, "no class named rot"),
        (lambda model: model.learn(EXTRA_BLUE, ["a"] * 4, label="b"), SettingsError, "one class"),
    ],
)
def test_a_correction_that_is_refused_changes_nothing(tiny, change, error_type, message):
    model = tiny("fast").learn(pictures(FIRST))
    stamp = model.stamp
    with pytest.raises(error_type, match=message):
        change(model)
    assert model.stamp == stamp


def test_learning_estimates_its_accuracy_and_finds_a_mislabelled_photo(new_model, tmp_path):
    root = write_folders(tmp_path / "photos", FIRST + SECOND, 8)
    stray = (root / "blue/0.png").rename(root / "red/stray.png")
    model = new_model().learn(root)

    review = model.review
    assert review.checked == 40
    assert review.estimated_accuracy == pytest.approx((4 + 8 / 9) / 5)  # four classes are perfect, and red has 8 of 9
    assert review.min_confidence == 0
    assert as_tuples(review.suspects) == [(str(stray), "red", "blue")]
    assert model.info()["estimated_accuracy"] == pytest.approx(review.estimated_accuracy)

    model.forget(stray)
    assert model.info()["estimated_accuracy"] == 1


def test_the_estimate_is_low_for_labels_that_mean_nothing(new_model):
    review = new_model().learn(unlabelled_pictures(["red"], 60), FIRST * 30).review
    assert review.estimated_accuracy < 0.7
    assert review.min_confidence is None


def test_evaluating_reports_the_mistakes_and_counts_photos_that_were_learned(model, tmp_path):
    root = write_folders(tmp_path / "check", FIRST, 2, start=50)
    mislabelled = (root / "red/50.png").rename(root / "green/<b>.png")
    model.learn(root / "red/51.png", label="red")

    result = model.evaluate(root, report=tmp_path / "mistakes.html")
    assert as_tuples(result.mistakes) == [(str(mislabelled), "green", "red")]
    assert result.already_learned == 1
    page = (tmp_path / "mistakes.html").read_text()
    assert page.count("data:image/jpeg") == 1
    assert "&lt;b&gt;.png" in page


def test_evaluating_accepts_the_former_names_of_renamed_and_merged_classes(model):
    model.merge("blue", "cyan", into="cold").rename("red", "rose")
    result = model.evaluate(pictures(FIRST + SECOND, 2, start=50))
    assert result.images == 10
    assert result.unknown_classes == []
    assert result.per_class["cold"] == 1


def test_embed_returns_the_embeddings_that_the_head_has_learned(model):
    embeddings = model.embed(unlabelled_pictures(["red"]))
    class_mean = internals(model).model.head.means[model.classes.index("red")]
    assert embeddings.mean(axis=0) == pytest.approx(class_mean, abs=1e-3)
