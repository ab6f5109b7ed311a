"""Models of every released format keep opening. Their files are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from evergrow import Classifier, DataError
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import FORMAT
from evergrow.storage.repository import Repository
from serving_support import act, files_holding, kept, serving, settled, waiting
from support import FIRST, PAIRS, SECOND, THIRD, contents, picture, pictures

HERE = Path(__file__).parent


def load(folder):
    backbone = "siglip" if ModelFolder(folder).manifest().recipe.get("details") else "backbone"
    return Classifier.load(folder, backbone=HERE / backbone, device="cpu", precision="float32")


def test_the_current_format_has_a_model_for_every_method_and_head():
    stored = {folder.name for folder in HERE.glob(f"format-{FORMAT}/*")}
    assert stored >= {f"{method}-{head}" for method, head in PAIRS}


@pytest.mark.parametrize("folder", sorted(HERE.glob("format-*/*")), ids=lambda folder: "/".join(folder.parts[-2:]))
def test_it_predicts_as_it_did_and_goes_on(folder, tmp_path):
    model = load(folder := shutil.copytree(folder, tmp_path / "model"))
    answers = [{top.label: top.confidence for top in best.top} for best in model.predict(HERE / "photos", top_k=9)]
    assert answers == [pytest.approx(row, rel=2e-3) for row in json.loads((folder / "predictions.json").read_text())]
    known = model.classes
    model.learn(pictures(THIRD), epochs=1).save(folder)
    assert load(folder).classes == known + THIRD


@pytest.fixture(params=range(1, FORMAT + 1))
def changed(request, tmp_path):
    """A model that has had a class removed, and keeps the state before that for undo."""
    return shutil.copytree(HERE / f"format-{request.param}/norms-ridge", tmp_path / "model")


def test_reading_rewrites_nothing(changed):
    before, stored = contents(changed), json.loads((changed / "manifest.json").read_text())
    assert load(changed).info()["format"] == ModelFolder(changed).summary().info()["format"] == stored["format"]
    assert contents(changed) == before


def test_a_stored_change_can_be_undone(changed):
    Repository(changed).undo()
    model = load(changed)
    assert (model.classes, [task["images"] for task in model.info()["tasks"]]) == (FIRST + SECOND, [12, 18])


def test_a_new_change_keeps_the_stored_state_for_undo(changed):
    expected = load(changed).predict(HERE / "photos", top_k=9)
    with Classifier.edit(changed) as model:  # its backbone is not where the recipe says, and is not needed
        model.remove("blue")
    manifest = ModelFolder(changed).manifest()
    assert (manifest.format, manifest.class_names) == (FORMAT, [*FIRST, "cyan"])
    tensors = load(changed)._loaded.model.tensors("")
    assert manifest.parameters == sum(tensors[name].size for name in ("method.norms", "head.means", "head.scatter"))
    Repository(changed).undo()
    assert load(changed).predict(HERE / "photos", top_k=9) == expected


def test_it_has_its_class_table_and_comes_to_know_its_backbone_by_the_tensors(changed):
    rows = [(row.id, row.name, row.images) for row in ModelFolder(changed).manifest().classes]
    assert rows == [(0, "green", 6), (1, "red", 12), (2, "blue", 6), (3, "cyan", 6)]
    load(changed).save(changed)
    stored = ModelFolder(HERE / "format-2/none-ridge").manifest()
    assert ModelFolder(changed).manifest().backbone.fingerprint == stored.backbone.fingerprint


def earlier(name, tmp_path):
    return load(shutil.copytree(HERE / "format-2" / name, tmp_path / name))


def test_examples_add_on_to_a_model_that_has_none_and_come_off_exactly(tmp_path):
    model = earlier("default", tmp_path)
    expected = model.predict_proba(HERE / "photos")
    model.learn(pictures(["red", "black"], 3, start=50), least_share=1)
    assert (model.info()["examples"], model.info()["images"]["red"]) == (6, 9)
    model.remove("black").forget(example=[each.example for each in model.examples()])
    assert model.predict_proba(HERE / "photos") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["default", "none-ridge", "ranpac-ridge"])
def test_a_photo_without_an_example_is_forgotten_while_the_features_are_as_they_were(name, tmp_path):
    model = earlier(name, tmp_path).forget(pictures(["green"], 5)[0])
    assert model._loaded.model.head.means[0] == pytest.approx(model.embed(picture("green", 5))[0], abs=1e-3)


def test_after_training_a_photo_without_an_example_is_not_taken_out(tmp_path):
    model, photo = earlier("norms-ridge", tmp_path), picture("green")
    for correct in (lambda: model.forget(photo), lambda: model.learn(photo, label="red")):
        with pytest.raises(DataError, match=r"would harm its class\. Use rebuild"):
            correct()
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
