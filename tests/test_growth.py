"""A catalogue as it really grows."""

from dataclasses import replace

import pytest

from evergrow import Classifier, DataError, SettingsError
from support import COLOURS, FIRST, SECOND, THIRD, assert_alike, internals, picture, pictures

PROBES = pictures(FIRST + SECOND, 4, start=100)


@pytest.fixture(params=["default", "tuned", "classic"])
def new(request, tiny):
    return lambda **given: tiny(request.param, **given)


def norms(model):
    return internals(model).learner.method.norms


def test_classes_may_come_one_at_a_time(new):
    model = new().learn(pictures(FIRST[:1]))
    assert model.predict(picture("blue"))[0].label == FIRST[0]
    for name in FIRST[1:] + SECOND:
        model.learn(pictures([name]))
    assert_alike(model, new(method="none").learn(pictures(FIRST + SECOND)), within=1e-3)


def test_more_photos_of_a_class_improve_it_and_do_not_swamp_the_others(new):
    model = new().learn(pictures(FIRST + SECOND))
    assert model.predict(picture("white", 99))[0].label != "red"
    model.learn([*pictures(["white"], 60)[0], *pictures(["black"])[0]], ["red"] * 60 + ["black"] * 6)
    assert model.classes == [*sorted(FIRST + SECOND), "black"]
    assert model.predict(picture("white", 99))[0].label == "red"
    assert model.evaluate(pictures(["green", *SECOND, "black"], start=100)).accuracy == 1


def test_a_class_counts_in_the_task_that_brought_it(new):
    model = new().learn(pictures(FIRST)).learn(pictures(["red"], start=6)).learn(pictures(["red", "blue"], start=12))
    result = model.evaluate([picture("red"), picture("red")], ["red", "blue"])
    assert result.per_task == [1, None, 0]


def test_classes_of_3_photos_hold_their_own_beside_classes_of_300(new):
    model = new(epochs=1, batch_size=64).learn(pictures(FIRST, 3)).learn(pictures(SECOND[:2], 300))
    assert model.learn(pictures(SECOND[2:], 3)).evaluate(PROBES).accuracy == 1


def test_the_default_never_trains(tiny):
    images = pictures(FIRST, 30)[0]
    model = tiny("default")
    before = model.embed(images)
    assert (model.learn(images, FIRST * 30).embed(images) == before).all()


def test_tuned_adapts_to_a_large_task_and_not_to_a_small_one(tiny):
    model = tiny("tuned", least_error=0).learn(pictures(FIRST, 12))
    first = norms(model)
    assert norms(model.learn(pictures(THIRD, 2))).equal(first)
    assert not norms(model.learn(pictures(SECOND))).equal(first)


@pytest.mark.parametrize(
    ("classes", "each", "mixed", "trains"), [(2, 30, False, False), (2, 30, True, True), (7, 9, True, False)]
)
def test_tuned_adapts_only_where_enough_photos_show_that_its_features_fail(tiny, classes, each, mixed, trains):
    images, labels = pictures(list(COLOURS)[:classes], each)
    labels = list(COLOURS)[:classes] * each if mixed else labels
    model = tiny("tuned", epochs=1).learn(images, labels)
    assert norms(model).equal(internals(model).backbone.extractor.backbone.norms) != trains
    frozen = tiny("fast").learn(images, labels).review
    assert model.review.estimated_accuracy <= frozen.estimated_accuracy  # it is from before any training
    assert trains or replace(model.review, suspects=[]) == replace(frozen, suspects=[])


def test_a_prompt_method_on_the_default_recipe_still_gets_a_vit():
    recipe = internals(Classifier(method="l2p")).recipe
    assert recipe.name == "classic"
    assert recipe.model.backbone == "timm/vit_base_patch16_224.augreg_in21k"
    assert internals(Classifier(method="none")).recipe.name == "default"


def test_tuned_bounds_the_images_that_training_sees(tiny, monkeypatch):
    labels = []
    monkeypatch.setattr(
        "evergrow.research.training.loop.Trainer.step", lambda _, batch, __: labels.extend(batch.labels.tolist())
    )
    images, names = pictures(FIRST, 30)
    tiny("tuned", most_views=20, least_error=0).learn(images[:33], names[:33])
    assert labels.count(0) == 17
    assert labels.count(1) == 3


def test_a_removed_class_is_gone_and_may_come_back(new, tmp_path):
    model = new().learn(pictures(FIRST)).learn(pictures(SECOND)).remove("cyan", *FIRST)
    model.save(tmp_path)
    assert b"cyan" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())
    model = Classifier.load(tmp_path)
    assert {best.label for best in model.predict(PROBES[0])} == set(model.classes) == {"blue", "yellow"}
    assert model.learn(pictures(["red"])).evaluate(PROBES).per_class == {"blue": 1, "yellow": 1, "red": 1}


@pytest.mark.parametrize(("names", "message"), [(["red", "pink"], "no class named pink"), (FIRST, "every class")])
def test_a_refused_removal_changes_nothing(new, names, message):
    model = new().learn(pictures(FIRST))
    with pytest.raises(DataError, match=message):
        model.remove(*names)
    assert model.classes == FIRST


def test_learn_warns_of_few_photos_and_of_a_lookalike(new, caplog):
    model = new().learn(pictures(FIRST)).learn(pictures(SECOND))
    assert not caplog.messages
    model.learn(pictures(["black"], 2)).learn(pictures(["yellow"], 12, start=20)[0], ["lemon"] * 12)
    few, alike = caplog.messages
    assert "black (2)" in few
    assert "lemon looks like yellow" in alike
    model.learn(pictures(["black"], 3, start=2))
    assert len(caplog.messages) == 2


@pytest.mark.parametrize("recipe", ["convprompt", "l2p", "dualprompt", "coda"])
def test_a_paper_recipe_refuses_corrections_and_names_the_recipes_that_allow_them(tiny, recipe, caplog):
    model = tiny(recipe).learn(pictures(FIRST))
    for change in (lambda: model.learn(pictures(["blue"])), lambda: model.learn(pictures(["red", "blue"]))):
        with pytest.raises(DataError, match="default and fast"):
            change()
    with pytest.raises(SettingsError, match="default and fast"):
        model.remove("red")
    model.predict(picture("red"), min_confidence=0.5)
    assert "not calibrated. Those of the recipes default and fast are" in caplog.text
