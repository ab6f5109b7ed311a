"""Two models become one with no photos, and one becomes another from its photos."""

import shutil

import pytest

from evergrow import Classifier, DataError, ModelError, SettingsError
from support import FIRST, SECOND, assert_alike, picture, pictures, write_folders


@pytest.fixture
def new(tiny, siglip):
    return lambda recipe="default", **given: tiny(recipe, **{"backbone": siglip} | given)


def test_two_models_combined_answer_as_one_that_learned_both(new, tmp_path):
    own, theirs = pictures(FIRST), pictures(["red", *SECOND], start=4)  # two red photos are in both
    new().learn(theirs).add("white").save(tmp_path)
    model, expected = new().learn(own).combine(tmp_path), new().learn(own).learn(theirs).add("white")
    assert (model.info()["images"], model.warnings) == (expected.info()["images"], [])
    assert_alike(model.remove("white"), expected.remove("white"), within=1e-3)
    assert_alike(model.forget(picture("cyan", 5)), expected.forget(picture("cyan", 5)), within=1e-3)


def test_combining_again_changes_nothing(new):
    other = new().learn(pictures(SECOND))
    stamp = (model := new().learn(pictures(FIRST)).combine(other))._loaded.model.stamp
    assert (model.combine(other, model)._loaded.model.stamp, other.classes) == (stamp, SECOND)


def test_a_disagreement_is_named_and_the_photo_keeps_its_class(new):
    other = new().learn(pictures(["red"], 2)[0] + pictures(["blue"])[0], ["blue"] * 8)
    model = new().learn(pictures(FIRST)).combine(other)
    assert "2 photos (2 red here and blue there)" in model.warnings[0]
    assert model.info()["images"] == {"green": 6, "red": 6, "blue": 6}


def test_a_snapshot_can_be_combined_but_not_checked_for_shared_photos(new, tmp_path):
    new().learn(pictures(SECOND)).export(tmp_path / "other.zip")
    model = new().learn(pictures(FIRST)).combine(tmp_path / "other.zip")
    assert "18 photos are not on record" in model.warnings[0]
    assert_alike(model, new().learn(pictures(FIRST + SECOND)), within=1e-3)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"image_size": 16}, "image sizes"),
        ({"margin": True}, "ways of scaling"),
        ({"details": False}, "values of details"),
        ({"merged_share": 0}, "values of merged_share"),
        ({"recipe": "tuned", "least_error": 0, "resample": "bicubic"}, "trained weights"),
        ({"head": "ridge"}, "heads"),
    ],
)
def test_other_features_are_refused_with_the_cause(new, given, cause):
    with pytest.raises(ModelError, match=f"have different {cause}"):
        new(resample="bicubic").learn(pictures(FIRST)).combine(
            new(**{"resample": "bicubic"} | given).learn(pictures(SECOND))
        )


def test_another_backbone_and_a_papers_recipe_are_refused(new, tiny):
    with pytest.raises(ModelError, match="different backbones"):
        new().learn(pictures(FIRST)).combine(tiny("default").learn(pictures(SECOND)))
    with pytest.raises(SettingsError, match="default and fast can"):
        tiny().learn(pictures(FIRST)).combine(tiny().learn(pictures(SECOND)))


def test_rebuilding_learns_the_corrected_labels_on_another_backbone(new, tiny, backbone, tmp_path):
    photos = write_folders(tmp_path / "photos", FIRST + SECOND)
    old = new().learn(photos).rename("red", "rose").remove("yellow").learn(photos / "blue/0.png", label="cyan")
    rebuilt = old.add("white").rebuild(photos, backbone=backbone, out=tmp_path / "new")
    assert {(each.example, each.label) for each in rebuilt.examples()} == {(e.example, e.label) for e in old.examples()}
    assert (old.review.checked, rebuilt.review.checked, rebuilt.review.estimated_accuracy) == (
        24,
        24,
        pytest.approx(27 / 28),
    )
    assert "goes without white" in rebuilt.warnings[-1]
    assert Classifier.load(tmp_path / "new").learn(photos).review.images == 0
    with pytest.raises(ModelError, match="holds a model already"):
        old.rebuild(photos, out=tmp_path / "new")


def test_rebuilding_says_which_photos_it_cannot_find(new, tmp_path):
    old = new().learn(photos := write_folders(tmp_path / "photos", FIRST + SECOND))
    shutil.rmtree(photos / "cyan")
    assert "lacks 6 photos" in old.rebuild(photos).warnings[0]
    with pytest.raises(DataError, match="none of the photos"):
        old.rebuild(write_folders(tmp_path / "others", ["white"]))
