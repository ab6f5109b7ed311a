"""A model's parts, limit and figures follow from its examples as they are now."""

import numpy as np
import pytest
from PIL import Image

from evergrow import Classifier, DataError, ModelError, SettingsError
from evergrow.heads.base import Sample
from evergrow.heads.ridge import RidgeHead, RidgeSettings
from evergrow.heads.subclusters import Parts
from support import COLOURS, FIRST, SECOND, copy_of, picture, pictures, scene, scenes, write_folders


@pytest.fixture
def mixed(tiny):
    """Each of two classes has six colours, which no one centre can tell from the other's."""
    colours = np.random.default_rng(0).integers(30, 220, (12, 3))
    shades = [np.random.default_rng(n).normal(colours[n % 12], 6, (32, 32, 3)).astype(np.uint8) for n in range(120)]
    labels = ["ab"[n % 2] for n in range(120)]
    return (lambda: tiny("default", details=False)), shades, labels


def parts(model):
    return model._loaded.model.head.parts


def test_unfolding_gives_the_head_that_learned_the_parts_as_classes():
    rng = np.random.default_rng(0)
    places = np.arange(60) % 5
    features, owners = rng.normal(places[:, None], 1, (60, 8)).astype(np.float32), np.array([0, 1, 0, 0, 1])
    whole, expected = RidgeHead(RidgeSettings(), 8), RidgeHead(RidgeSettings(), 8)
    for head, classes in (whole, owners[places]), (expected, places):
        head.grow(classes.max() + 1)
        head.add(Sample(features, classes))
    whole.parts = Parts(owners[2:], expected.counts[2:], expected.means[2:])
    for name, tensor in expected.tensors().items():
        assert whole.unfolded().tensors()[name] == pytest.approx(tensor, abs=1e-3)
    shares = np.exp(expected.scorer()(features)[0])
    assert np.exp(whole.scorer()(features)[0]) == pytest.approx(shares @ np.eye(2)[owners], rel=1e-2)


def test_a_class_of_unlike_things_gets_several_centres_whatever_the_order(mixed):
    new, shades, labels = mixed
    model, backwards = new().learn(shades[:80], labels[:80]), new()
    for start in 60, 40, 20, 0:
        backwards.learn(shades[start : start + 20][::-1], labels[start : start + 20][::-1])
    assert len(parts(model).classes)
    assert model.evaluate(shades[80:], labels[80:]).accuracy == 1
    order = [backwards.classes.index(name) for name in model.classes]
    assert backwards.predict_proba(shades[80:])[:, order] == pytest.approx(model.predict_proba(shades[80:]), abs=1e-2)


@pytest.mark.parametrize("suffix", ["onnx", "zip"])
def test_an_export_keeps_the_parts(mixed, tmp_path, suffix):
    new, shades, labels = mixed
    (model := new().learn(shades[:80], labels[:80])).export(file := tmp_path / f"model.{suffix}")
    opened = Classifier.load(file, **({"precision": "float32"} if suffix == "zip" else {}))
    assert opened.predict_proba(shades[80:]) == pytest.approx(model.predict_proba(shades[80:]), abs=1e-3)
    if suffix == "zip":
        assert opened.learn(pictures(["red"])).evaluate(shades[80:], labels[80:]).accuracy == 1


def test_tidy_classes_stay_whole(tiny):
    assert not len(parts(tiny("default").learn(pictures(FIRST + SECOND, 20))).classes)


def test_a_class_that_dwarfs_one_too_small_to_check_is_split(tiny):
    many = pictures(["green", "blue", "cyan", "yellow"], 25)[0]
    model = tiny("default").learn(many, label="other").learn(picture("red"), label="red")
    assert set(parts(model).classes) == {0}
    assert [best.label for best in model.predict(pictures(["red", "blue"], 3, start=50)[0])] == ["red"] * 3 + [
        "other"
    ] * 3
    assert model.info()["estimated_per_class"] == {"other": 1, "red": None}


def test_the_figures_are_those_of_the_model_as_it_is(tiny):
    reds, greens = pictures(["red"], 24)[0], pictures(["green"], 12)[0]
    model = tiny("default").learn(greens, label="green").learn(reds[:12], label="one").learn(reds[12:], label="two")
    at_once = tiny("default").learn(greens + reds, ["green"] * 12 + ["one"] * 12 + ["two"] * 12)
    figures, rows = model.info()["estimated_per_class"], model._loaded.classes
    assert figures == at_once.info()["estimated_per_class"]
    assert figures["one"] < 0.9
    assert rows["one"].rival == rows["two"].id
    assert model.merge("one", "two", into="red").info()["estimated_per_class"] == {"green": 1, "red": 1}


def test_about_one_known_photo_in_twenty_is_unknown(tiny):
    model = tiny("default").learn(scenes(FIRST + SECOND, 30))
    fresh = [scene(1000 + seed, (FIRST + SECOND)[seed % 5]) for seed in range(300)]
    assert model._loaded.model.head.limit_shift
    assert 0.01 <= np.mean([best.unknown for best in model.predict(fresh)]) <= 0.1


def test_copies_count_once(tiny):
    images, labels = scenes(["red"], 16)[0], ["one", "two"] * 8
    model = tiny("default").learn(images, labels)
    before = model.info()["estimated_accuracy"]
    model.learn(list(map(copy_of, images)), labels)
    assert model.info()["estimated_accuracy"] == pytest.approx(before, abs=0.13)
    assert (model.audit().checked, [len(group) for group in model.audit().duplicates]) == (16, [2] * 16)


def test_shots_of_a_fixed_camera_are_not_copies(tiny):
    def shot(seed):
        (pixels := np.array(scene(0)))[seed : seed + 2, 5:7] = 0
        return pixels

    model = tiny("default").learn([shot(4 * n) for n in range(8)], label="good").learn(shot(40), label="scratched")
    assert (model.info()["images"], model.audit().duplicates) == ({"good": 8, "scratched": 1}, [])


@pytest.fixture
def mistaken(tiny, tmp_path):
    photos = write_folders(tmp_path / "photos", FIRST + SECOND, 10)
    (photos / "blue/0.png").rename(photos / "red/<b>wrong.png")
    return tiny("default").learn(photos), photos


def test_audit_finds_a_wrong_label_and_shows_it(mistaken, tmp_path):
    model, photos = mistaken
    result = model.audit(photos, report=tmp_path / "audit.html")
    assert [(each.name, each.label, each.predicted) for each in result.suspects] == [("<b>wrong.png", "red", "blue")]
    assert [(each.label, each.predicted, each.images) for each in result.confusions] == [("red", "blue", 1)]
    page = (tmp_path / "audit.html").read_text()
    assert (page.count("<img"), "&lt;b&gt;wrong.png" in page) == (1, True)
    assert model.forget(example=result.suspects[0].example).audit().suspects == []


def test_classes_that_cannot_be_told_apart_bring_doubt_and_no_suspect(tiny):
    model = tiny("default").learn(pictures(["red"], 40)[0], ["one", "two"] * 20)
    assert sum(each.images for each in model.audit().confusions) >= 10
    assert len(model.audit().suspects) == len(model.review.suspects) == 0
    assert np.mean([best.confidence for best in model.predict(pictures(["red"], 20, start=50)[0])]) < 0.7


def test_similar_names_the_nearest_examples(mistaken):
    model, photos = mistaken
    plain, (best,) = model.predict(photos / "green/3.png")[0], model.predict(photos / "green/3.png", similar=3)
    assert (plain.similar, best.similar[0].name, [each.label for each in best.similar]) == (
        None,
        "3.png",
        ["green"] * 3,
    )


def test_a_model_without_examples_says_so(mistaken, tmp_path):
    mistaken[0].export(tmp_path / "model.zip")
    with pytest.raises(ModelError, match="no examples"):
        Classifier.load(tmp_path / "model.zip").audit()
    with pytest.raises(SettingsError, match="keeps no examples"):
        Classifier.load(tmp_path / "model.zip").predict(picture("red"), similar=1)


def test_evaluate_counts_untaught_classes_as_strangers(tiny):
    model, (images, labels) = tiny("default").learn(pictures(FIRST, 20)), pictures([*FIRST, "blue"], 20, start=50)
    result, unknown = model.evaluate(images, labels), [best.unknown for best in model.predict(images)]
    assert (result.images, result.strangers_caught, result.false_alarms) == (40, 1, np.mean(unknown[:40]))
    assert model.evaluate(images[:40], labels[:40]).strangers_caught is None


@pytest.fixture
def wary(tiny):
    """It has been shown that blue is neither of its classes, and has a class on either side of that in its table."""
    return (
        tiny("default")
        .learn(pictures(["green"], 12))
        .learn(pictures(["blue"])[0], unknown=True)
        .learn(pictures(["red"], 12))
    )


def test_photos_of_no_class_make_their_like_unknown_and_are_no_class(wary, tiny):
    images, labels = pictures([*FIRST, "blue"], 10, start=50)
    assert wary.classes == wary.info()["classes"] == list(wary.info()["estimated_per_class"]) == FIRST
    assert {top.label for best in wary.predict(images, top_k=5) for top in best.top} == set(FIRST)
    assert wary.predict_proba(images).sum(1) == pytest.approx(np.ones(30))
    result = wary.evaluate(images, labels)
    assert (result.accuracy, result.strangers_caught, result.false_alarms <= 0.2) == (1, 1, True)
    as_a_class = tiny("default").learn(pictures([*FIRST, "blue"], 12)).predict(images[20:])
    assert sum(best.unknown for best in as_a_class) <= 3


def test_photos_of_no_class_are_exported_and_corrected_as_others_are(wary, tmp_path):
    wary.export(tmp_path / "model.onnx")
    (red, blue), opened = pictures(["red", "blue"], 1, start=50)[0], Classifier.load(tmp_path / "model.onnx")
    assert (opened.classes, [best.unknown for best in opened.predict([red, blue])]) == (FIRST, [False, True])
    with pytest.raises(DataError, match="needs a class too"):
        wary.remove(*FIRST)
    assert wary.rename("(none of these)", "blue").predict(blue, reject_unknown=True)[0].label == "blue"


def test_photos_of_no_class_need_a_model_that_tells_unknowns(tiny):
    with pytest.raises(SettingsError, match="Photos of no class cannot be taught"):
        tiny("default", head="prototype").learn(pictures(FIRST)).learn(picture("blue"), unknown=True)


def test_examples_join_a_snapshots_classes_and_leave_them_as_they_were(mixed, tmp_path):
    new, shades, labels = mixed
    new().learn(shades[:80], labels[:80]).export(tmp_path / "model.zip")
    model = Classifier.load(tmp_path / "model.zip")
    before = parts(model).counts.tolist()
    model.learn(shades[80:], labels[80:]).forget(shades[80:])
    assert before
    assert parts(model).counts.tolist() == before


def test_nothing_measured_outlasts_the_photos(tiny, siglip):
    reds = pictures(["red"], 40)[0]
    model = tiny("default", backbone=siglip).add(*FIRST).learn(reds, FIRST * 20)
    assert model._loaded.model.head.sharpness < 1
    expected = tiny("default", backbone=siglip).add(*FIRST).predict_proba(reds)
    assert model.forget(reds).predict_proba(reds) == pytest.approx(expected)


@pytest.mark.parametrize("suffix", [None, "onnx", "zip"])
def test_a_blank_frame_is_unknown_unless_its_class_has_one(tiny, tmp_path, suffix):
    def answers(model):
        if suffix:
            model.export(file := tmp_path / f"{len(list(tmp_path.iterdir()))}.{suffix}")
            model = Classifier.load(file)
        return [(best.label, best.unknown) for best in model.predict([flat["red"], flat["blue"], faint])]

    flat = {colour: Image.new("RGB", (32, 32), COLOURS[colour]) for colour in ("red", "blue")}
    faint = (np.random.default_rng(0).integers(-9, 9, (32, 32, 3)) + COLOURS["red"]).astype(np.uint8)
    model = tiny("default", details=False).learn(pictures(["red", "blue"], 8))
    assert answers(model) == [("red", True), ("blue", True), ("red", False)]
    assert answers(model.learn(flat["red"], label="red")) == [("red", False), ("blue", True), ("red", False)]
    assert answers(model.forget(flat["red"])) == [("red", True), ("blue", True), ("red", False)]


@pytest.mark.parametrize("as_snapshot", [False, True])
def test_a_merged_class_keeps_the_centres_of_its_classes(mixed, tmp_path, as_snapshot):
    new, shades, labels = mixed
    model, whole = new().learn(shades[:36], [f"c{n % 12}" for n in range(36)]), new().learn(shades[:36], labels[:36])
    if as_snapshot:
        model.export(file := tmp_path / "model.zip")
        model = Classifier.load(file)
    model.merge(*(f"c{n}" for n in range(0, 12, 2)), into="a").merge("c1", "c3", "c5", into="b")
    model.merge("c7", "c9", "c11", into="b").save(tmp_path / "merged")
    model = Classifier.load(tmp_path / "merged")
    assert parts(model).counts.tolist() == [3] * 10
    assert model.evaluate(shades[36:], labels[36:]).accuracy == 1
    assert whole.forget(shades[:12]).evaluate(shades[36:], labels[36:]).accuracy < 0.9


def test_the_parts_of_a_merged_class_follow_its_photos(tiny):
    model = tiny("default").learn(pictures(["red", "green", "blue"], 3)).merge("red", "green", into="warm")
    assert parts(model.learn(pictures(["red"], 2, start=50)[0], label="warm")).counts.tolist() == [5]
    assert parts(tiny("default").learn(pictures(["cyan"])).combine(model)).counts.tolist() == [5]
    model.learn(pictures(["red", "green", "blue"], 3)[0][:3], label="blue")
    assert not len(parts(model).classes)
    assert len(model._loaded.examples.merged_from) == 3


@pytest.mark.parametrize("suffix", [None, "onnx"])
def test_the_confidence_of_a_single_class_says_how_well_the_photo_fits(tiny, tmp_path, suffix):
    model = tiny("default").learn(pictures(["red"], 20))
    if suffix:
        model.export(tmp_path / "model.onnx")
        model = Classifier.load(tmp_path / "model.onnx")
    photos = [picture("red", 50), picture("blue")]
    red, blue = model.predict(photos, min_confidence=0.5)
    assert (red.label, blue.label) == ("red", None)
    assert blue.confidence == pytest.approx(1 - blue.novelty)
    assert model.predict_proba(photos)[:, 0] == pytest.approx([red.confidence, blue.confidence])
