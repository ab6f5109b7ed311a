"""Combining two models without their photos, and rebuilding a model from its photos."""

import shutil

import pytest

from evergrow import Classifier, DataError, ModelError, SettingsError
from support import FIRST, SECOND, assert_alike, picture, pictures, unlabelled_pictures, write_folders


@pytest.fixture
def new_model(tiny, siglip):
    def make(recipe="default", **settings):
        return tiny(recipe, backbone=siglip, **settings)

    return make


def labels_by_id(model):
    return {example.example: example.label for example in model.examples()}


def test_two_combined_models_equal_one_that_learned_both_sets_of_photos(new_model, tmp_path):
    our_photos = pictures(FIRST)
    their_photos = pictures(["red", *SECOND], start=4)  # two red photos are in both sets
    new_model().learn(their_photos).add("white").save(tmp_path)
    model = new_model().learn(our_photos).combine(tmp_path)
    expected = new_model().learn(our_photos).learn(their_photos).add("white")
    assert model.info()["images"] == expected.info()["images"]
    assert model.warnings == []

    assert_alike(model.remove("white"), expected.remove("white"), within=1e-3)
    assert_alike(model.forget(picture("cyan", 5)), expected.forget(picture("cyan", 5)), within=1e-3)


def test_combining_again_changes_neither_model(new_model):
    other = new_model().learn(pictures(SECOND))
    model = new_model().learn(pictures(FIRST)).combine(other)
    stamp = model.stamp
    model.combine(other, model)
    assert model.stamp == stamp
    assert other.classes == SECOND


def test_a_photo_with_two_labels_keeps_this_models_label_and_causes_a_warning(new_model):
    photos = unlabelled_pictures(["red"], 2) + unlabelled_pictures(["blue"])
    other = new_model().learn(photos, ["blue"] * 8)
    model = new_model().learn(pictures(FIRST)).combine(other)
    assert "2 photos (2 red here and blue there)" in model.warnings[0]
    assert model.info()["images"] == {"green": 6, "red": 6, "blue": 6}


def test_combining_a_snapshot_works_but_warns_that_shared_photos_cannot_be_found(new_model, tmp_path):
    new_model().learn(pictures(SECOND)).export(tmp_path / "other.zip")
    model = new_model().learn(pictures(FIRST)).combine(tmp_path / "other.zip")
    assert "18 photos are not on record" in model.warnings[0]
    assert_alike(model, new_model().learn(pictures(FIRST + SECOND)), within=1e-3)


@pytest.mark.parametrize(
    ("settings", "difference"),
    [
        ({"image_size": 16}, "image sizes"),
        ({"margin": True}, "ways of scaling"),
        ({"details": False}, "values of details"),
        ({"merged_share": 0}, "values of merged_share"),
        ({"recipe": "tuned", "least_error": 0}, "trained weights"),
        ({"head": "ridge"}, "heads"),
    ],
)
def test_the_error_for_incompatible_models_names_the_difference(new_model, settings, difference):
    model = new_model(resample="bicubic").learn(pictures(FIRST))
    other = new_model(resample="bicubic", **settings).learn(pictures(SECOND))
    with pytest.raises(ModelError, match=f"have different {difference}"):
        model.combine(other)


def test_models_with_different_backbones_cannot_be_combined(new_model, tiny):
    model = new_model().learn(pictures(FIRST))
    other = tiny("default").learn(pictures(SECOND))
    with pytest.raises(ModelError, match="different backbones"):
        model.combine(other)


def test_models_of_a_papers_recipe_cannot_be_combined(tiny):
    model = tiny().learn(pictures(FIRST))
    other = tiny().learn(pictures(SECOND))
    with pytest.raises(SettingsError, match="default and fast can"):
        model.combine(other)


def test_rebuilding_learns_the_corrected_labels_on_another_backbone(new_model, backbone, tmp_path):
    photos = write_folders(tmp_path / "photos", FIRST + SECOND)
    old = new_model().learn(photos)
    old.rename("red", "rose").remove("yellow").learn(photos / "blue/0.png", label="cyan").add("white")

    rebuilt = old.rebuild(photos, backbone=backbone, out=tmp_path / "new")
    assert labels_by_id(rebuilt) == labels_by_id(old)
    assert old.review.checked == 24
    assert rebuilt.review.checked == 24
    assert rebuilt.review.estimated_accuracy == pytest.approx((3 + 6 / 7) / 4)  # cyan has one blue photo among seven
    assert "does not have the class white" in rebuilt.warnings[-1]  # this backbone cannot read names

    # The new model has the record of corrections too.
    assert Classifier.load(tmp_path / "new").learn(photos).review.images == 0
    with pytest.raises(ModelError, match="holds a model already"):
        old.rebuild(photos, out=tmp_path / "new")


def test_rebuilding_reports_the_photos_that_it_cannot_find(new_model, tmp_path):
    photos = write_folders(tmp_path / "photos", FIRST + SECOND)
    old = new_model().learn(photos)
    shutil.rmtree(photos / "cyan")
    assert "lacks 6 photos" in old.rebuild(photos).warnings[0]
    with pytest.raises(DataError, match="none of the photos"):
        old.rebuild(write_folders(tmp_path / "others", ["white"]))
