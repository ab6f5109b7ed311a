"""Reading recipes, and overriding their settings."""

from itertools import product

import pytest

from evergrow import SettingsError
from evergrow.recipes.components import PARTS
from evergrow.recipes.recipe import PACKAGED, Recipe
from evergrow.recipes.settings import ModelSettings, TrainingSettings


@pytest.mark.parametrize("name", PACKAGED)
def test_a_packaged_recipe_is_the_same_after_being_stored(name):
    recipe = Recipe.open(name)
    assert Recipe.from_dict(recipe.to_dict()) == recipe


def test_no_combination_of_parts_has_the_same_key_twice():
    for parts in product(*(registry.values() for registry in PARTS.values())):
        groups = [ModelSettings, TrainingSettings, *(part.settings_type for part in parts)]
        keys = ["name"]
        for group in groups:
            keys += group.model_fields
        assert len(keys) == len(set(keys))


def test_letter_case_and_dashes_do_not_matter_and_numbers_may_be_text():
    settings = {"Learning-Rate": "1e-3", "head": "Prototype", "similarity": "NONE"}
    recipe = Recipe.open("ConvPrompt").with_settings(settings)
    assert recipe.training.learning_rate == 0.001
    assert recipe.model.head == "prototype"
    assert recipe.method.similarity == "none"


def test_another_method_starts_from_its_own_defaults():
    recipe = Recipe.open("convprompt")
    assert recipe.method.length == 20
    assert recipe.with_settings({"method": "l2p"}).method.length == 5
    assert "length" not in recipe.with_settings({"method": "none"}).to_dict()


def test_the_embedding_settings_carry_over_only_between_the_plain_methods():
    default = Recipe.open("default")
    assert default.with_settings({"method": "norms"}).embedding_settings == {"details": True, "merged_share": 0.16}
    assert default.with_settings({"method": "l2p"}).embedding_settings == {}
    frozen = Recipe.open("tuned").with_settings({"method": "none", "merged_share": 0.16})
    assert frozen.embedding_settings == default.embedding_settings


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
def test_the_error_for_a_wrong_setting_explains_it(settings, message):
    with pytest.raises(SettingsError, match=message):
        Recipe.for_new_model("fast", settings)


def test_a_later_task_may_change_training_settings_and_repeat_others():
    later = Recipe.open("convprompt").for_later_task({"epochs": 1, "drift_penalty": 0.5, "head": "linear"})
    assert later.training.epochs == 1
    assert later.method.drift_penalty == 0.5


@pytest.mark.parametrize(
    ("key", "value"), [("head", "prototype"), ("method", "none"), ("length", 3), ("backbone", "a/b")]
)
def test_a_later_task_may_not_change_the_models_own_settings(key, value):
    with pytest.raises(SettingsError, match=f"cannot change to {key}"):
        Recipe.open("convprompt").for_later_task({key: value})


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b'head = "prototype"\nepochs = 7', id="plain"),
        pytest.param(b'\xef\xbb\xbfHEAD="Prototype"\r\n\r\nEpochs=7', id="byte-order mark, CRLF and capitals"),
    ],
)
def test_a_recipe_can_be_read_from_a_file(tmp_path, content):
    file = tmp_path / "mine.toml"
    file.write_bytes(content)
    recipe = Recipe.open(file)
    assert recipe.name == "mine.toml"
    assert recipe.model.head == "prototype"
    assert recipe.training.epochs == 7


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
def test_the_error_for_an_invalid_file_explains_it(tmp_path, content, message):
    file = tmp_path / "mine.toml"
    file.write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        Recipe.open(file)


def test_the_error_for_an_unknown_recipe_lists_the_packaged_ones():
    with pytest.raises(SettingsError, match="default, dualprompt, dualprompt-lgcl, dualprompt-lgcl-code, ease"):
        Recipe.open("quick")
