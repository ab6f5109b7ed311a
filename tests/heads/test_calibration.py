"""What a model measures on its current examples: subclusters, the novelty threshold, estimates and suspect labels."""

import numpy as np
import pytest
from PIL import Image

from evergrow import Classifier, DataError, ModelError, SettingsError
from support import COLOURS, FIRST, SECOND, copy_of, picture, pictures, scene, scenes, write_folders


def internals(model):
    """Return the model's state, for the few facts that the public interface does not show."""
    return model._loaded.model


def subcluster_sizes(model):
    return internals(model).head.subclusters.counts.tolist()


def photos_of(colours, count=6, start=0):
    images, _ = pictures(colours, count, start)
    return images


def predicted_labels(model, images):
    return [prediction.label for prediction in model.predict(images)]


def exported(model, file, **options):
    """Export the model, and return the exported file opened as a classifier."""
    model.export(file)
    return Classifier.load(file, **options)


# Subclusters


@pytest.fixture
def new_model(tiny):
    return lambda: tiny("default", details=False)


@pytest.fixture
def mixed_photos():
    """120 photos and their labels. Each of the two classes has six colours, so one centre per class cannot work."""
    colours = np.random.default_rng(0).integers(30, 220, (12, 3))
    images = [np.random.default_rng(n).normal(colours[n % 12], 6, (32, 32, 3)).astype(np.uint8) for n in range(120)]
    labels = ["a", "b"] * 60
    return images, labels


def test_a_class_of_dissimilar_things_gets_subclusters_in_any_order_of_teaching(new_model, mixed_photos):
    images, labels = mixed_photos
    model = new_model().learn(images[:80], labels[:80])
    backwards = new_model()
    for start in 60, 40, 20, 0:
        task = slice(start, start + 20)
        backwards.learn(images[task][::-1], labels[task][::-1])

    assert subcluster_sizes(model)
    assert model.evaluate(images[80:], labels[80:]).accuracy == 1
    columns = [backwards.classes.index(name) for name in model.classes]
    assert backwards.predict_proba(images[80:])[:, columns] == pytest.approx(model.predict_proba(images[80:]), abs=1e-2)


def test_an_onnx_export_keeps_the_subclusters(new_model, mixed_photos, tmp_path):
    images, labels = mixed_photos
    model = new_model().learn(images[:80], labels[:80])
    opened = exported(model, tmp_path / "model.onnx")
    assert opened.predict_proba(images[80:]) == pytest.approx(model.predict_proba(images[80:]), abs=1e-3)


def test_a_snapshot_keeps_the_subclusters_and_goes_on_learning(new_model, mixed_photos, tmp_path):
    images, labels = mixed_photos
    model = new_model().learn(images[:80], labels[:80])
    opened = exported(model, tmp_path / "model.zip", precision="float32")
    assert opened.predict_proba(images[80:]) == pytest.approx(model.predict_proba(images[80:]), abs=1e-3)
    opened.learn(pictures(["red"]))
    assert opened.evaluate(images[80:], labels[80:]).accuracy == 1


def test_learning_and_forgetting_leave_a_snapshots_subclusters_unchanged(new_model, mixed_photos, tmp_path):
    images, labels = mixed_photos
    model = exported(new_model().learn(images[:80], labels[:80]), tmp_path / "model.zip")
    sizes_before = subcluster_sizes(model)
    assert sizes_before
    model.learn(images[80:], labels[80:])
    model.forget(images[80:])
    assert subcluster_sizes(model) == sizes_before


def test_uniform_classes_are_not_split(tiny):
    model = tiny("default").learn(pictures(FIRST + SECOND, 20))
    assert subcluster_sizes(model) == []


def test_a_large_class_is_split_beside_a_class_that_is_too_small_to_check(tiny):
    model = tiny("default").learn(photos_of(["green", "blue", "cyan", "yellow"], 25), label="other")
    model.learn(picture("red"), label="red")
    assert set(internals(model).head.subclusters.classes) == {0}
    assert predicted_labels(model, photos_of(["red"], 3, start=50)) == ["red"] * 3
    assert predicted_labels(model, photos_of(["blue"], 3, start=50)) == ["other"] * 3
    assert model.info()["estimated_per_class"] == {"other": 1, "red": None}


@pytest.mark.parametrize("as_snapshot", [False, True])
def test_a_merged_class_keeps_the_centres_of_its_former_classes(new_model, mixed_photos, tmp_path, as_snapshot):
    images, labels = mixed_photos
    model = new_model().learn(images[:36], [f"c{n % 12}" for n in range(36)])
    if as_snapshot:
        model = exported(model, tmp_path / "model.zip")
    model.merge("c0", "c2", "c4", "c6", "c8", "c10", into="a")
    model.merge("c1", "c3", "c5", into="b")
    model.merge("c7", "c9", "c11", into="b")
    model.save(tmp_path / "merged")

    merged = Classifier.load(tmp_path / "merged")
    assert subcluster_sizes(merged) == [3] * 10
    assert merged.evaluate(images[36:], labels[36:]).accuracy == 1
    never_merged = new_model().learn(images[:36], labels[:36]).forget(images[:12])
    assert never_merged.evaluate(images[36:], labels[36:]).accuracy < 0.9


def test_the_subclusters_of_a_merged_class_follow_its_photos(tiny):
    model = tiny("default").learn(pictures(["red", "green", "blue"], 3))
    model.merge("red", "green", into="warm")
    model.learn(photos_of(["red"], 2, start=50), label="warm")
    assert subcluster_sizes(model) == [5]

    combined = tiny("default").learn(pictures(["cyan"])).combine(model)
    assert subcluster_sizes(combined) == [5]

    model.learn(photos_of(["red"], 3), label="blue")
    assert subcluster_sizes(model) == []
    assert len(internals(model).examples.merged_from) == 3


# Estimates and calibration


def test_the_estimates_describe_the_current_model(tiny):
    reds = photos_of(["red"], 24)
    greens = photos_of(["green"], 12)
    model = tiny("default").learn(greens, label="green")
    model.learn(reds[:12], label="one")
    model.learn(reds[12:], label="two")
    at_once = tiny("default").learn(greens + reds, ["green"] * 12 + ["one"] * 12 + ["two"] * 12)

    estimates = model.info()["estimated_per_class"]
    assert estimates == at_once.info()["estimated_per_class"]
    assert estimates["one"] < 0.9
    classes = internals(model).classes
    assert classes["one"].rival == classes["two"].id

    model.merge("one", "two", into="red")
    assert model.info()["estimated_per_class"] == {"green": 1, "red": 1}


def test_about_one_known_photo_in_twenty_is_called_unknown(tiny):
    colours = FIRST + SECOND
    model = tiny("default").learn(scenes(colours, 30))
    new_photos = [scene(1000 + seed, colours[seed % 5]) for seed in range(300)]
    assert internals(model).head.threshold_shift != 0
    assert 0.01 <= np.mean([prediction.unknown for prediction in model.predict(new_photos)]) <= 0.1


def test_calibration_is_discarded_when_all_photos_are_forgotten(tiny, siglip):
    reds = photos_of(["red"], 40)
    model = tiny("default", backbone=siglip).add(*FIRST).learn(reds, FIRST * 20)
    assert internals(model).head.logit_scale < 1
    names_only = tiny("default", backbone=siglip).add(*FIRST)
    model.forget(reds)
    assert model.predict_proba(reds) == pytest.approx(names_only.predict_proba(reds))


def test_copies_of_a_photo_count_once(tiny):
    images, _ = scenes(["red"], 16)
    labels = ["one", "two"] * 8
    model = tiny("default").learn(images, labels)
    estimate_before = model.info()["estimated_accuracy"]

    model.learn([copy_of(image) for image in images], labels)

    assert model.info()["estimated_accuracy"] == pytest.approx(estimate_before, abs=0.13)
    audit = model.audit()
    assert audit.checked == 16
    assert [len(group) for group in audit.duplicates] == [2] * 16


def test_shots_from_a_fixed_camera_are_not_copies(tiny):
    def shot_with_a_spot(row):
        pixels = np.array(scene(0))
        pixels[row : row + 2, 5:7] = 0
        return pixels

    model = tiny("default").learn([shot_with_a_spot(4 * n) for n in range(8)], label="good")
    model.learn(shot_with_a_spot(40), label="scratched")
    assert model.info()["images"] == {"good": 8, "scratched": 1}
    assert model.audit().duplicates == []


# Audits and similar examples


@pytest.fixture
def mislabelled_folder(tmp_path):
    """Class folders in which one blue photo lies among the red ones. Its name needs escaping in HTML."""
    folder = write_folders(tmp_path / "photos", FIRST + SECOND, 10)
    (folder / "blue/0.png").rename(folder / "red/<b>wrong.png")
    return folder


def test_audit_finds_a_wrong_label_and_shows_it(tiny, mislabelled_folder, tmp_path):
    model = tiny("default").learn(mislabelled_folder)
    audit = model.audit(mislabelled_folder, report=tmp_path / "audit.html")

    [suspect] = audit.suspects
    assert suspect.name == "<b>wrong.png"
    assert suspect.label == "red"
    assert suspect.predicted == "blue"
    [confusion] = audit.confusions
    assert confusion.label == "red"
    assert confusion.predicted == "blue"
    assert confusion.images == 1
    page = (tmp_path / "audit.html").read_text()
    assert page.count("<img") == 1
    assert "&lt;b&gt;wrong.png" in page

    model.forget(example=suspect.example)
    assert model.audit().suspects == []


def test_indistinguishable_classes_give_low_confidences_and_no_suspects(tiny):
    model = tiny("default").learn(photos_of(["red"], 40), ["one", "two"] * 20)
    audit = model.audit()
    assert sum(confusion.images for confusion in audit.confusions) >= 10
    assert len(audit.suspects) == 0
    assert len(model.review.suspects) == 0
    predictions = model.predict(photos_of(["red"], 20, start=50))
    assert np.mean([prediction.confidence for prediction in predictions]) < 0.7


def test_similar_lists_the_nearest_examples(tiny, mislabelled_folder):
    model = tiny("default").learn(mislabelled_folder)
    photo = mislabelled_folder / "green/3.png"
    assert model.predict(photo)[0].similar is None
    [prediction] = model.predict(photo, similar=3)
    assert prediction.similar[0].name == "3.png"
    assert [example.label for example in prediction.similar] == ["green"] * 3


def test_a_snapshot_explains_that_it_has_no_examples(tiny, mislabelled_folder, tmp_path):
    snapshot = exported(tiny("default").learn(mislabelled_folder), tmp_path / "model.zip")
    with pytest.raises(ModelError, match="no examples"):
        snapshot.audit()
    with pytest.raises(SettingsError, match="keeps no examples"):
        snapshot.predict(picture("red"), similar=1)


# Unknown photos


def test_evaluate_counts_photos_of_untaught_classes_as_strangers(tiny):
    model = tiny("default").learn(pictures(FIRST, 20))
    images, labels = pictures([*FIRST, "blue"], 20, start=50)
    result = model.evaluate(images, labels)
    is_unknown = [prediction.unknown for prediction in model.predict(images)]
    assert result.images == 40
    assert result.strangers_caught == 1
    assert result.false_alarms == np.mean(is_unknown[:40])
    assert model.evaluate(images[:40], labels[:40]).strangers_caught is None


@pytest.fixture
def taught_blue_as_unknown(tiny):
    """A model of green and red. The unknown photos come second, so their row lies between the two classes' rows."""
    model = tiny("default").learn(pictures(["green"], 12))
    model.learn(photos_of(["blue"]), unknown=True)
    return model.learn(pictures(["red"], 12))


def test_photos_taught_as_unknown_form_no_class(taught_blue_as_unknown):
    model = taught_blue_as_unknown
    images = photos_of([*FIRST, "blue"], 10, start=50)
    assert model.classes == FIRST
    assert model.info()["classes"] == FIRST
    assert list(model.info()["estimated_per_class"]) == FIRST
    assert {top.label for prediction in model.predict(images, top_k=5) for top in prediction.top} == set(FIRST)
    assert model.predict_proba(images).sum(1) == pytest.approx(np.ones(30))


def test_photos_taught_as_unknown_make_similar_photos_unknown(taught_blue_as_unknown, tiny):
    images, labels = pictures([*FIRST, "blue"], 10, start=50)
    result = taught_blue_as_unknown.evaluate(images, labels)
    assert result.accuracy == 1
    assert result.strangers_caught == 1
    assert result.false_alarms <= 0.2

    taught_blue_as_class = tiny("default").learn(pictures([*FIRST, "blue"], 12))
    assert sum(prediction.unknown for prediction in taught_blue_as_class.predict(images[20:])) <= 3


def test_photos_taught_as_unknown_are_exported_and_corrected_like_others(taught_blue_as_unknown, tmp_path):
    model = taught_blue_as_unknown
    red, blue = photos_of(["red", "blue"], 1, start=50)
    opened = exported(model, tmp_path / "model.onnx")
    assert opened.classes == FIRST
    assert [prediction.unknown for prediction in opened.predict([red, blue])] == [False, True]

    with pytest.raises(DataError, match="needs a class too"):
        model.remove(*FIRST)
    model.rename("(none of these)", "blue")
    assert model.predict(blue, reject_unknown=True)[0].label == "blue"


def test_teaching_photos_as_unknown_needs_a_head_that_detects_unknowns(tiny):
    model = tiny("default", head="prototype").learn(pictures(FIRST))
    with pytest.raises(SettingsError, match="Unknown photos cannot be taught"):
        model.learn(picture("blue"), unknown=True)


@pytest.mark.parametrize("suffix", [None, "onnx", "zip"])
def test_a_blank_frame_is_unknown_unless_its_class_has_one(new_model, tmp_path, suffix):
    blank_red = Image.new("RGB", (32, 32), COLOURS["red"])
    blank_blue = Image.new("RGB", (32, 32), COLOURS["blue"])
    noisy_red = (np.random.default_rng(0).integers(-9, 9, (32, 32, 3)) + COLOURS["red"]).astype(np.uint8)

    def answers(model, step):
        if suffix:
            model = exported(model, tmp_path / f"{step}.{suffix}")
        predictions = model.predict([blank_red, blank_blue, noisy_red])
        return [(prediction.label, prediction.unknown) for prediction in predictions]

    model = new_model().learn(pictures(["red", "blue"], 8))
    assert answers(model, "before") == [("red", True), ("blue", True), ("red", False)]
    model.learn(blank_red, label="red")
    assert answers(model, "learned") == [("red", False), ("blue", True), ("red", False)]
    model.forget(blank_red)
    assert answers(model, "forgotten") == [("red", True), ("blue", True), ("red", False)]


@pytest.mark.parametrize("as_onnx", [False, True])
def test_the_confidence_of_a_single_class_says_how_well_the_photo_fits(tiny, tmp_path, as_onnx):
    model = tiny("default").learn(pictures(["red"], 20))
    if as_onnx:
        model = exported(model, tmp_path / "model.onnx")
    photos = [picture("red", 50), picture("blue")]
    red, blue = model.predict(photos, min_confidence=0.5)
    assert red.label == "red"
    assert blue.label is None
    assert blue.confidence == pytest.approx(1 - blue.novelty)
    assert model.predict_proba(photos)[:, 0] == pytest.approx([red.confidence, blue.confidence])
