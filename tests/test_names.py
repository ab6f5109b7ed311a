"""Classes that are added by name alone, and photos that belong to no class."""

import shutil

import pytest

from evergrow import BackboneError, Classifier, DataError, LanguageError, SettingsError
from evergrow.encoders.text_tower import SiglipText
from support import FIRST, SECOND, assert_alike, internals, picture, pictures


@pytest.fixture
def new(tiny, siglip):
    """Makes a model whose backbone has a text tower."""
    return lambda: tiny("default", backbone=siglip)


def test_a_model_can_start_from_names_and_opens_without_its_text_tower(tiny, siglip, tmp_path):
    backbone = shutil.copytree(siglip, tmp_path / "backbone")
    model = tiny("fast", backbone=backbone).add(*FIRST)
    model.save(tmp_path / "shop")
    (backbone / "tokenizer.json").unlink()
    opened = Classifier.load(tmp_path / "shop", device="cpu", precision="float32")
    assert_alike(opened, model)
    assert opened.info()["images"] == {"green": 0, "red": 0}
    assert opened.learn(pictures(FIRST)).evaluate(pictures(FIRST, start=50)).accuracy == 1
    with pytest.raises(BackboneError, match=r"has no tokenizer\.json"):
        opened.add("blue")


def test_adding_a_name_before_its_photos_gives_the_same_model(new):
    assert_alike(new().add(*FIRST).learn(pictures(FIRST + SECOND)), new().learn(pictures(FIRST + SECOND)))


def test_a_description_replaces_the_name_and_survives_renaming(new):
    described = new().add("red").add("class_07", looks_like="green").rename("class_07", "blue")
    expected = [top.confidence for top in new().add("red", "green").predict(picture("red"), top_k=2)[0].top]
    assert [top.confidence for top in described.predict(picture("red"), top_k=2)[0].top] == pytest.approx(expected)


def test_only_new_names_that_mean_something_reach_the_text_tower(new, monkeypatch):
    embedded = []
    embed = SiglipText.embed

    def record_and_embed(tower, texts, cut):
        embedded.extend(texts)
        return embed(tower, texts, cut)

    monkeypatch.setattr(SiglipText, "embed", record_and_embed)
    images, _ = pictures(FIRST + SECOND, 1)
    model = new().learn(images[:3], ["001.Long_red", "class_07", "long " * 50])
    model.learn(images[3], label="001.Long_red")

    assert len(embedded) == 4  # two templates each, for the first and the third name
    assert sorted(embedded, key=len)[:2] == ["Long red", "this is a photo of a Long red"]
    assert len(model.classes) == 3


@pytest.mark.parametrize(
    ("names", "looks_like", "kind", "message"),
    [
        (["class_07"], None, DataError, "with looks_like"),
        (["Red"], None, DataError, "differ only in letter case"),
        (["a", "b"], "red", SettingsError, "one class"),
        (["a"], " ", SettingsError, "a few words"),
        (["a"], "long " * 50, LanguageError, "longer than the 14 tokens"),
        ([], None, SettingsError, "No class is named"),
        ([["blue"]], None, SettingsError, "an argument of its own"),
    ],
)
def test_a_name_that_cannot_work_is_refused(new, names, looks_like, kind, message):
    model = new().add("red")
    with pytest.raises(kind, match=message):
        model.add(*names, looks_like=looks_like)
    assert model.classes == ["red"]


def test_adding_a_known_class_changes_nothing(new):
    model = new().learn(pictures(FIRST))
    stamp = internals(model).model.stamp

    model.add("red")

    assert internals(model).model.stamp == stamp
    assert model.warnings == ["The model knows red already."]


def test_the_error_names_a_backbone_without_a_text_tower(tiny, backbone):
    for recipe in "default", "classic":
        with pytest.raises(DataError, match=f"{backbone.name}.* by name alone"):
            tiny(recipe).add("red")


@pytest.mark.parametrize("recipe", ["default", "classic-fast"])
@pytest.mark.parametrize("known", [["red"], FIRST])
def test_a_photo_of_another_class_is_unknown_and_its_label_is_withheld_on_request(tiny, recipe, known):
    model = tiny(recipe).learn(pictures(known, 20))
    images = [picture("red", 99), picture("blue")]
    predictions = model.predict(images)
    assert [best.unknown for best in predictions] == [False, True]
    assert all(best.label for best in predictions)
    assert [best.label for best in model.predict(images, reject_unknown=True)] == ["red", None]


def test_a_head_without_novelty_detection_refuses_to_reject_unknown_photos(tiny):
    model = tiny("fast", head="prototype").learn(pictures(FIRST))
    (best,) = model.predict(picture("blue"))
    assert best.novelty == pytest.approx(1 - best.confidence, abs=1e-6)
    assert not best.unknown
    with pytest.raises(SettingsError, match="cannot tell an unknown photo"):
        model.predict(picture("blue"), reject_unknown=True)


def test_the_real_backbone_matches_a_description_and_calls_a_blank_frame_unknown():
    model = Classifier(precision="float32").add("banana", "bicycle").add("sku-17", looks_like="a red square")
    square = picture("white")
    square[8:28, 12:32] = picture("red")[8:28, 12:32]
    best, blank = model.predict([square, 0 * square])
    assert best.label == "sku-17"
    assert not best.unknown
    assert blank.unknown
