"""Models of every released format still open. Their files in this folder are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from evergrow import Classifier, DataError
from evergrow.storage.repository import Repository
from evergrow.storage.schema import FORMAT
from locating_support import table
from serving_support import act, files_holding, kept, serving, settled, waiting
from support import (
    CPU_FLOAT32,
    FIRST,
    PAIRS,
    SECOND,
    THIRD,
    confidences_by_label,
    contents,
    internals,
    picture,
    pictures,
    unlabelled_pictures,
)

HERE = Path(__file__).parent
PHOTOS = HERE / "photos"


def manifest_of(folder):
    return Repository(folder).read_summary().manifest


def load(folder):
    """Load a stored model. Its manifest has only the last part of its backbone's path."""
    backbone = "siglip" if manifest_of(folder).recipe.get("details") else "backbone"
    return Classifier.load(folder, backbone=HERE / backbone, **CPU_FLOAT32)


def load_format_2(name, tmp_path):
    """Load a copy of a model from before there were examples."""
    return load(shutil.copytree(HERE / "format-2" / name, tmp_path / name))


def test_the_current_format_has_a_model_for_every_method_and_head():
    stored = {folder.name for folder in HERE.glob(f"format-{FORMAT}/*")}
    assert stored >= {f"{method}-{head}" for method, head in PAIRS}


@pytest.mark.parametrize("stored", sorted(HERE.glob("format-*/*")), ids=lambda folder: "/".join(folder.parts[-2:]))
def test_a_stored_model_predicts_as_it_did_and_can_learn_more(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)  # a stored locator names its backbone relative to this folder
    folder = shutil.copytree(stored, tmp_path / "model")
    model = load(folder)
    answers = [confidences_by_label(prediction) for prediction in model.predict(PHOTOS, top_k=9)]
    recorded = json.loads((folder / "predictions.json").read_text())
    assert answers == [pytest.approx(row, rel=2e-3) for row in recorded]

    known = model.classes
    model.learn(pictures(THIRD), epochs=1).save(folder)
    assert load(folder).classes == known + THIRD


@pytest.mark.parametrize("stored_format", [3, 4])
@pytest.mark.parametrize(("name", "is_calibrated"), [("none-language", True), ("norms-language", False)])
def test_only_a_model_that_has_not_trained_is_calibrated_again(stored_format, name, is_calibrated):
    model = load(HERE / f"format-{stored_format}" / name)
    assert internals(model).model.head.calibrated_on_examples.item() is is_calibrated
    assert internals(model.remove("blue")).model.head.calibrated_on_examples.item() is is_calibrated


@pytest.mark.parametrize("name", ["locators", "taught-regions"])
def test_stored_locators_find_what_they_did(monkeypatch, name):
    monkeypatch.chdir(HERE)
    folder = HERE / "format-4" / name
    found = [[*one.box, one.score] for one in load(folder).predict(table(6, ["red"])[0], find=True)]
    assert found == [pytest.approx(row, abs=2e-3) for row in json.loads((folder / "found.json").read_text())]


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    """A model of each format whose last change removed the class yellow. It keeps the state before that for undo."""
    return shutil.copytree(HERE / f"format-{request.param}/norms-ridge", tmp_path / "model")


def test_reading_reports_the_stored_format_and_rewrites_nothing(folder):
    before = contents(folder)
    stored_format = json.loads((folder / "manifest.json").read_text())["format"]
    assert load(folder).info()["format"] == stored_format
    assert Repository(folder).read_summary().info()["format"] == stored_format
    assert contents(folder) == before


def test_a_stored_change_can_be_undone(folder):
    Repository(folder).undo()
    model = load(folder)
    assert model.classes == FIRST + SECOND
    assert [task["images"] for task in model.info()["tasks"]] == [12, 18]


def test_a_new_change_upgrades_the_format_and_can_be_undone(folder):
    expected = load(folder).predict(PHOTOS, top_k=9)
    with Classifier.edit(folder) as model:  # the backbone is not where the recipe says, but removing does not need it
        model.remove("blue")

    state = Repository(folder).read()
    assert state.manifest.format == FORMAT
    assert state.manifest.class_names == [*FIRST, "cyan"]
    tensors = state.tensors("")
    learned = ["method.norms", "head.means", "head.scatter"]
    assert state.manifest.parameters == sum(tensors[name].size for name in learned)
    assert load(folder).classes == [*FIRST, "cyan"]

    Repository(folder).undo()
    assert load(folder).predict(PHOTOS, top_k=9) == expected


def test_every_format_gives_the_same_class_table(folder):
    rows = [(row.id, row.name, row.images) for row in manifest_of(folder).classes]
    assert rows == [(0, "green", 6), (1, "red", 12), (2, "blue", 6), (3, "cyan", 6)]


def test_saving_records_the_fingerprint_of_the_backbones_tensors(folder):
    load(folder).save(folder)
    expected = manifest_of(HERE / "format-2/none-ridge").backbone.fingerprint
    assert manifest_of(folder).backbone.fingerprint == expected


def test_a_model_without_examples_can_gain_some_and_forget_them_exactly(tmp_path):
    model = load_format_2("default", tmp_path)
    expected = model.predict_proba(PHOTOS)
    model.learn(pictures(["red", "black"], 3, start=50), least_share=1)
    assert model.info()["examples"] == 6
    assert model.info()["images"]["red"] == 9

    model.remove("black")
    model.forget(example=[example.example for example in model.examples()])
    assert model.predict_proba(PHOTOS) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["default", "none-ridge", "ranpac-ridge"])
def test_a_photo_without_an_example_can_be_forgotten_if_the_embeddings_have_not_changed(name, tmp_path):
    model = load_format_2(name, tmp_path)
    model.forget(unlabelled_pictures(["green"], 5))
    remaining_embedding = model.embed(picture("green", 5))[0]
    assert internals(model).model.head.means[0] == pytest.approx(remaining_embedding, abs=1e-3)


def test_after_training_a_photo_without_an_example_can_be_corrected_only_by_rebuilding(tmp_path):
    model = load_format_2("norms-ridge", tmp_path)
    photo = picture("green")
    refusal = r"would harm its class\. Use rebuild"
    with pytest.raises(DataError, match=refusal):
        model.forget(photo)
    with pytest.raises(DataError, match=refusal):
        model.learn(photo, label="red")

    rebuilt = model.rebuild(pictures(FIRST + SECOND)).forget(photo)
    assert rebuilt.info()["images"] == {"green": 5, "red": 6, "blue": 6, "cyan": 6}


@pytest.fixture
def served_shop(tmp_path):
    """A model with the folder of photos that a server of index version 1 has left, with work in every state."""
    return shutil.copytree(HERE / "photo-index-1", tmp_path / "stored") / "shop"


def test_a_stored_folder_of_photos_opens_with_all_its_work(served_shop):
    with serving(served_shop, HERE / "siglip") as client:
        assert [line["name"] for line in waiting(client)] == ["white-52.png"]
        assert client.get("/api/model").json()["images"]["white"] == 1  # its answer had not been learned yet
        assert kept(served_shop) == {"cyan": 2, "white": 1, ".inbox": 2, ".forgotten": 1}
        assert client.get("/api/page/groups").json()["groups"][-1]["photos"][0]["name"] == "white-50.png"
        assert client.get("/api/page/status").json()["drafts"] == ["class 9"]
        assert client.get("/api/page/usage").json()["hours"][0]["photos"] == 1
        act(client, "undo", undone=["stored"])
        assert {line["name"] for line in waiting(client)} == {"white-51.png", "white-52.png"}
        client.post("/api/undo", json={"steps": 3})
        assert kept(served_shop)["yellow"] == 1


def test_a_stored_folder_of_photos_follows_an_erasure_from_before_its_upgrade(served_shop):
    with Classifier.edit(served_shop, keep_undo=False) as model:
        model.remove("cyan")
    with serving(served_shop, HERE / "siglip") as client:
        settled(client)
    assert kept(served_shop) == {"white": 1, ".inbox": 2}
    assert files_holding(served_shop, b"yellow") == []
