"""The table of examples on disk."""

import pickle
import shutil

import pytest

from evergrow import Classifier, DataError, ModelError, SettingsError
from evergrow.storage import example_chunks
from evergrow.storage.repository import Repository
from support import FIRST, SECOND, picture, pictures, write_folders


@pytest.fixture
def shop(tiny, tmp_path, monkeypatch):
    """It has three chunks."""
    monkeypatch.setattr(example_chunks, "CHUNK_ROWS", 10)
    monkeypatch.setattr("evergrow.model.examples.CHUNK_ROWS", 10)
    tiny("default").learn(write_folders(tmp_path / "photos", FIRST + SECOND)).save(tmp_path / "shop")
    return tmp_path / "shop"


def chunks(folder):
    return {(file.name, file.stat().st_ino) for file in folder.glob("examples-*")}


def test_it_says_which_photos_it_was_taught_and_forgets_one_by_its_id(shop, tmp_path):
    model = Classifier.load(shop)
    first = model.examples()[0]
    assert (len(model.examples()), first.name, first.label) == (30, "0.png", "blue")
    by_photo = Classifier.load(shop).forget(tmp_path / "photos/blue/0.png")
    assert model.forget(example=first.example.upper()).examples() == by_photo.examples()
    assert model._loaded.state.weights == by_photo._loaded.state.weights
    for given, kind in (first.example, DataError), ("0.png", DataError), ([], SettingsError):
        with pytest.raises(kind, match=r"no record|no example's id|Nothing is named"):
            model.forget(example=given)


@pytest.mark.parametrize(
    ("change", "written"),
    [
        (lambda model: model.rename("red", "rose"), 0),
        (lambda model: model.forget(example=model.examples()[0].example), 1),
        (lambda model: model.merge("yellow", into="red"), 1),
        (lambda model: model.learn(picture("red", 50), label="red"), 1),
    ],
)
def test_a_change_writes_only_the_chunks_that_it_touches_and_undo_drops_them(shop, change, written):
    before, listed = chunks(shop), Classifier.load(shop).examples()
    with Classifier.edit(shop) as model:
        change(model)
    assert (len(before), len(chunks(shop) - before), before - chunks(shop)) == (3, written, set())
    Repository(shop).undo()
    assert (chunks(shop), Classifier.load(shop).examples()) == (before, listed)


def test_predicting_reads_no_example(shop, monkeypatch):
    monkeypatch.delattr(example_chunks.Chunk, "_read_verified")
    assert Classifier.load(shop).predict(picture("red", 50))[0].label == "red"


def test_a_loaded_model_outlives_its_folder_and_can_be_pickled(shop, tmp_path):
    model = Classifier.load(shop)
    shutil.rmtree(shop)
    pickle.loads(pickle.dumps(model)).remove("red").save(tmp_path / "copy")
    assert len(Classifier.load(tmp_path / "copy").examples()) == 24


@pytest.mark.parametrize("damage", ["missing", "cut", "changed"])
def test_a_damaged_chunk_is_refused_by_name(shop, damage):
    content = (file := next(shop.glob("examples-*"))).read_bytes()
    file.unlink()
    if damage != "missing":
        file.write_bytes(content[:-200] if damage == "cut" else content[:-200] + bytes(8) + content[-192:])
    with pytest.raises(ModelError, match=file.name):
        Classifier.load(shop).remove("red", "green", "blue")


def test_saving_the_same_state_with_other_file_names_keeps_the_earlier_ones_whole(tiny, tmp_path):
    first = tiny("default").learn(pictures(FIRST))
    first.save(tmp_path / "shop")
    twin = Classifier.load(tmp_path / "shop", device="cpu", precision="float32")
    for model, name in (first, "a"), (twin, "b"):
        model.learn(
            write_folders(tmp_path / name, ["blue"], 1).joinpath("blue/0.png").rename(tmp_path / f"{name}.png"),
            label="blue",
        )
        model.save(tmp_path / "shop")
    assert len(Classifier.load(tmp_path / "shop").undo().examples()) == 12
