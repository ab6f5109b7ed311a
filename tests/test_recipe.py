from itertools import product

import pytest

from evergrow import SettingsError
from evergrow.recipes.recipe import PACKAGED, PARTS, ModelSettings, Recipe
from evergrow.research.training.loop import TrainingSettings


@pytest.mark.parametrize("name", PACKAGED)
def test_a_packaged_recipe_survives_storage(name):
    recipe = Recipe.open(name)
    assert Recipe.from_dict(recipe.to_dict()) == recipe


def test_no_two_groups_share_a_key():
    for parts in product(*(registry.values() for registry in PARTS.values())):
        groups = [ModelSettings, TrainingSettings, *(part.settings_type for part in parts)]
        keys = ["name", *(key for group in groups for key in group.model_fields)]
        assert len(keys) == len(set(keys))


def test_settings_override_the_recipe_however_they_are_typed():
    recipe = Recipe.open("ConvPrompt").changed({"Learning-Rate": "1e-3", "head": "Prototype", "similarity": "NONE"})
    assert (recipe.training.learning_rate, recipe.model.head, recipe.method.similarity) == (0.001, "prototype", "none")
    assert "length" not in recipe.changed({"method": "none"}).to_dict()
    assert recipe.changed({"method": "l2p"}).method.length == 5  # its own, not ConvPrompt's 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, r"epoch is unknown. Did you mean epochs\?"),
        ({"training.seed": 3}, r"Did you mean seed\?"),
        ({"zzz": 3}, "The settings are: backbone"),
        ({"epochs": 0}, "epochs cannot be 0"),
        ({"epochs": True}, "epochs cannot be True"),
        ({"learning_rate": "nan"}, "learning_rate cannot be 'nan'"),
        ({"method": "forest"}, "method forest is unknown. Use one of: none"),
        ({"head": "forest"}, "head forest is unknown. Use one of: language"),
        ({"length": 4}, "length is a setting of the method convprompt or l2p or coda, not of none"),
        ({"task_weight": 1}, "setting of the guidance lgcl, not of none"),
        ({"guidance": "lgcl"}, "guidance lgcl acts in training, and the method none trains nothing"),
        ({"epochs": 1, "Epochs": 2}, "given twice"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        Recipe.open("fast").changed(settings)


@pytest.mark.parametrize(
    "content", [b'head = "prototype"\nepochs = 7', b'\xef\xbb\xbfHEAD="Prototype"\r\n\r\nEpochs=7']
)
def test_a_file_is_read_as_editors_save_it(tmp_path, content):
    (file := tmp_path / "mine.toml").write_bytes(content)
    recipe = Recipe.open(file)
    assert (recipe.name, recipe.model.head, recipe.training.epochs) == ("mine.toml", "prototype", 7)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epochs = 7".encode("utf-16"), "not UTF-8"),
        (b"epochs: 7", "line 1"),
        (b"[training]\nepochs = 7", r"table \[training\]"),
        (b"", "no settings"),
        (b"epohcs = 7", "In the recipe mine.toml: .* epochs"),
    ],
)
def test_a_file_that_is_no_recipe_is_named(tmp_path, content, message):
    (file := tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        Recipe.open(file)


def test_an_unknown_recipe_lists_the_packaged_ones():
    with pytest.raises(SettingsError, match="default, dualprompt, dualprompt-lgcl, dualprompt-lgcl-code, ease"):
        Recipe.open("quick")


def test_a_later_task_may_change_only_training():
    recipe = Recipe.open("convprompt")
    later = recipe.for_later_task({"epochs": 1, "drift_penalty": 0.5, "head": "linear"})
    assert (later.training.epochs, later.method.drift_penalty) == (1, 0.5)
    for change in ({"head": "prototype"}, {"method": "none"}, {"length": 3}, {"backbone": "a/b"}):
        with pytest.raises(SettingsError, match=f"cannot change to {next(iter(change))}"):
            recipe.for_later_task(change)


def test_what_the_backbone_computes_stays_between_the_plain_methods():
    default = Recipe.open("default")
    assert default.changed({"method": "norms"}).embedding_settings == {"details": True, "merged_share": 0.16}
    assert (
        Recipe.open("tuned").changed({"method": "none", "merged_share": 0.16}).embedding_settings
        == default.embedding_settings
    )
    assert default.changed({"method": "l2p"}).embedding_settings == {}
