"""Mistakes are found and put right. With frozen features, the result is that of never having made them."""

import pytest

from evergrow import Classifier, DataError, ModelError, SettingsError
from evergrow.demo import open_sample
from evergrow.encoders.session import Session
from evergrow.storage.repository import Repository
from support import FIRST, SECOND, assert_alike, picture, pictures, write_folders

WRONG = pictures(["blue"], 4, start=20)[0]


@pytest.fixture(params=["default", "classic-fast"])
def new(request, tiny, siglip):
    return lambda: tiny(request.param, backbone=siglip)


@pytest.fixture
def model(new):
    return new().learn(pictures(FIRST)).learn(pictures(SECOND))


def assert_same(model, expected):
    assert model.info()["images"] == expected.info()["images"]
    assert_alike(model, expected, within=1e-3)
    probes = pictures(FIRST, 2, start=100)[0]
    ours, theirs = ([best.novelty for best in each.predict(probes)] for each in (model, expected))
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_the_same_photo_again_changes_nothing(model):
    stamp = model._loaded.model.stamp
    assert (model.learn(pictures(FIRST))._loaded.model.stamp, model.review.already_learned) == (stamp, 12)
    model.learn([picture("red", 5), picture("red", 6), picture("red", 6)], label="red")
    assert (model.info()["images"]["red"], model.review.images, model.review.already_learned) == (7, 1, 2)


@pytest.mark.parametrize("label", ["red", "black"])
def test_forgetting_equals_never_having_learned(new, model, label):
    model.learn(WRONG, label=label).forget([*WRONG, picture("white")])
    assert model.warnings[-1] == "The model has no record of 1 photo: Image 4."
    assert_same(model, new().learn(pictures(FIRST + SECOND)))
    assert model.learn(WRONG, label=label).review.images == 4


@pytest.mark.parametrize("label", ["red", "black"])
def test_under_another_label_a_photo_moves_and_is_encoded_once(new, model, label, monkeypatch):
    model.learn(WRONG, label=label)
    seen, real = [], Session.run
    with monkeypatch.context() as patch:
        patch.setattr(Session, "run", lambda self, pixels: seen.extend(pixels) or real(self, pixels))
        model.learn([*WRONG, picture("blue", 30)], label="blue")
    assert (model.review.moved, model.review.images, len(seen)) == (4, 5, 5)
    assert_same(model, new().learn(pictures(FIRST + SECOND)).learn([*WRONG, picture("blue", 30)], label="blue"))


def test_two_classes_can_swap_their_photos(new):
    images, labels = pictures(FIRST)
    assert_same(new().learn(images, labels[::-1]).learn(images, labels), new().learn(images, labels))


def test_removing_equals_never_having_learned(new, model):
    assert_same(model.remove("red", "cyan"), new().learn(pictures(["green", "blue", "yellow"])))


def test_a_correction_after_training_takes_out_exactly_what_was_put_in(tiny):
    """Each task moves the features far, so a photo's present feature is not the one that its class holds."""
    model = tiny("tuned", least_error=0, learning_rate=0.1).learn(pictures(FIRST, 12)).learn(pictures(SECOND, 12))
    model.forget(pictures(["red"], 10)[0]).learn(pictures(["green"], 3)[0], label="blue").remove("cyan")
    stored, (chunk,) = model._loaded.model, model._loaded.state.chunks
    for row, mean in zip(stored.classes.rows, stored.head.means, strict=True):
        own = chunk.rows().embeddings[chunk.keys[:, 1] == row.id]
        assert (len(own), mean) == (row.images, pytest.approx(own.mean(0, float), abs=1e-4))


def test_forgetting_half_of_a_class_after_training_leaves_it_whole():
    train, test = open_sample()
    model = Classifier("tuned", backbone="facebook/dinov2-small", image_size=56, least_error=0, learning_rate=0.02)
    for task in [0, 1, 7], [2, 3, 4, 6]:
        model.learn(train, classes=[train.classes[index] for index in task], epochs=1)
    trousers = train.select([name := train.classes[1]], per_class=15)
    before = model.evaluate(test.select([name])).accuracy
    model.forget([trousers[row] for row in range(15)])
    assert model.evaluate(test.select([name])).accuracy >= before - 0.1 > 0.6


def test_a_class_added_by_name_outlives_its_photos(tiny, siglip):
    model, expected = (tiny("fast", backbone=siglip).learn(pictures(FIRST)).add("blue") for _ in range(2))
    assert_same(model.learn(WRONG, label="blue").forget(WRONG), expected)


@pytest.mark.parametrize(("classes", "into"), [(["cyan"], "blue"), (["cyan", "blue"], "blue"), (SECOND[:2], "white")])
def test_merging_gives_the_sums_of_one_label_from_the_start(new, model, classes, into):
    images, labels = pictures(FIRST + SECOND)
    expected = new().learn(images, [into if label in SECOND[:2] else label for label in labels])
    assert model.merge(*classes, into=into).info()["images"] == expected.info()["images"]
    ours, theirs = (each._loaded.model.head for each in (model, expected))
    assert ours.scatter == pytest.approx(theirs.scatter, abs=1e-3)
    assert ours.means[[model.classes.index(name) for name in expected.classes]] == pytest.approx(theirs.means, abs=1e-4)
    assert model.evaluate(pictures(SECOND[:2], start=50)[0], [into] * 12).accuracy == 1
    assert model.learn(pictures(["cyan"])[0], label=into).review.already_learned == 6


def test_renaming_equals_that_name_from_the_start(new, model):
    images, labels = pictures(FIRST + SECOND)
    assert_same(model.rename("red", "white"), new().learn(images, [each.replace("red", "white") for each in labels]))
    assert model.rename("white", "White").classes[1] == "White"


def test_a_paper_recipe_can_rename_and_no_more(tiny):
    model = tiny().learn(pictures(FIRST)).rename("red", "rose")
    assert model.predict(picture("red"))[0].label == "rose"
    for change in (lambda: model.forget(picture("red")), lambda: model.merge("rose", into="green")):
        with pytest.raises(SettingsError, match="default and fast can"):
            change()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (lambda model: model.forget(picture("white")), DataError, "nothing to forget"),
        (lambda model: model.forget(pictures(FIRST)[0]), DataError, "no class"),
        (lambda model: model.forget([picture("red"), "missing.png"]), DataError, "missing.png"),
        (lambda model: model.rename("rot", "rose"), DataError, "no class named rot"),
        (lambda model: model.rename("red", "green"), DataError, "merge red into it"),
        (lambda model: model.rename("red", "Green"), DataError, "letter case"),
        (lambda model: model.merge("red", into="red"), SettingsError, "nothing to merge"),
        (lambda model: model.merge("red", "rot", into="green"), DataError, "no class named rot"),
        (lambda model: model.learn(WRONG, ["a"] * 4, label="b"), SettingsError, "one class"),
    ],
)
def test_a_correction_that_cannot_be_made_changes_nothing(tiny, change, kind, message):
    stamp = (model := tiny("fast").learn(pictures(FIRST)))._loaded.model.stamp
    with pytest.raises(kind, match=message):
        change(model)
    assert model._loaded.model.stamp == stamp


def test_learning_estimates_its_accuracy_and_names_a_mislabelled_photo(new, tmp_path):
    root = write_folders(tmp_path / "photos", FIRST + SECOND, 8)
    wrong = (root / "blue/0.png").rename(root / "red/stray.png")
    review = (model := new().learn(root)).review
    assert (review.checked, review.estimated_accuracy, review.min_confidence) == (40, pytest.approx((4 + 8 / 9) / 5), 0)
    assert [(each.path, each.label, each.predicted) for each in review.suspects] == [(str(wrong), "red", "blue")]
    assert model.info()["estimated_accuracy"] == pytest.approx(review.estimated_accuracy)
    assert model.forget(wrong).info()["estimated_accuracy"] == 1


def test_the_estimate_is_not_fooled_by_labels_that_mean_nothing(new):
    review = new().learn(pictures(["red"], 60)[0], FIRST * 30).review
    assert (review.estimated_accuracy < 0.7, review.min_confidence) == (True, None)


def test_evaluating_names_the_mistakes_and_the_photos_that_were_learned(model, tmp_path):
    root = write_folders(tmp_path / "check", FIRST, 2, start=50)
    (root / "red/50.png").rename(wrong := root / "green/<b>.png")
    model.learn(root / "red/51.png", label="red")
    result = model.evaluate(root, report=tmp_path / "mistakes.html")
    assert [(each.path, each.label, each.predicted) for each in result.mistakes] == [(str(wrong), "green", "red")]
    page = (tmp_path / "mistakes.html").read_text()
    assert (result.already_learned, page.count("data:image/jpeg"), "&lt;b&gt;.png" in page) == (1, 1, True)


def test_embedding_gives_the_features_that_were_learned(model):
    features = model.embed(pictures(["red"])[0])
    assert features.mean(0) == pytest.approx(model._loaded.model.head.means[1], abs=1e-3)


def test_undo_goes_back_through_twenty_changes(tiny, tmp_path):
    (model := tiny("fast").learn(pictures(FIRST))).save(folder := tmp_path / "shop")
    for number in range(22):
        model.rename(model.classes[0], f"name {number}").save(folder)
    entries = Repository(folder).history()
    assert [entry.steps for entry in entries] == list(range(1, 21))
    assert (entries[0].description, len(list(folder.glob("state-*")))) == ("Renamed name 20 to name 21.", 20)
    with pytest.raises(ModelError, match="can go back 20 steps, and not 21"):
        Repository(folder).undo(21)
    Repository(folder).undo(19)
    Repository(folder).undo()
    assert (Classifier.load(folder).classes[0], len(list(folder.glob("*.*s*")))) == ("name 1", 4)
    assert [entry.steps for entry in Repository(folder).history()] == [None] * 3


def test_evaluating_follows_renaming_and_merging(model):
    result = model.merge("blue", "cyan", into="cold").rename("red", "rose").evaluate(pictures(FIRST + SECOND, 2, 50))
    assert (result.images, result.unknown_classes, result.per_class["cold"]) == (10, [], 1)
