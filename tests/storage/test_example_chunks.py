"""The files of the example table."""

import pickle
import shutil

import pytest

from evergrow import Classifier, DataError, ModelError, SettingsError
from evergrow.storage import example_chunks
from evergrow.storage.column_file import ColumnFile
from evergrow.storage.repository import Repository
from support import CPU_FLOAT32, FIRST, SECOND, picture, pictures, weights, write_folders


@pytest.fixture
def shop(tiny, tmp_path, monkeypatch):
    """The folder of a model with 30 examples in three chunks."""
    monkeypatch.setattr(example_chunks, "CHUNK_ROWS", 10)
    monkeypatch.setattr("evergrow.model.examples.CHUNK_ROWS", 10)
    photos = write_folders(tmp_path / "photos", FIRST + SECOND)
    tiny("default").learn(photos).save(tmp_path / "shop")
    return tmp_path / "shop"


def chunk_files(folder):
    """Return each chunk's name with its inode, which changes if the file is written again."""
    return {(file.name, file.stat().st_ino) for file in folder.glob("examples-*")}


def test_a_stored_model_lists_its_examples(shop):
    examples = Classifier.load(shop).examples()
    assert len(examples) == 30
    assert examples[0].name == "0.png"
    assert examples[0].label == "blue"


def test_forgetting_by_id_equals_forgetting_the_photo(shop, tmp_path):
    by_photo = Classifier.load(shop).forget(tmp_path / "photos/blue/0.png")
    by_id = Classifier.load(shop)
    example_id = by_id.examples()[0].example
    by_id.forget(example=example_id.upper())
    assert by_id.examples() == by_photo.examples()
    assert weights(by_id) == weights(by_photo)

    with pytest.raises(DataError, match="no record"):
        by_id.forget(example=example_id)
    with pytest.raises(DataError, match="not the id of an example"):
        by_id.forget(example="0.png")
    with pytest.raises(SettingsError, match="Nothing is named"):
        by_id.forget(example=[])


@pytest.mark.parametrize(
    ("change", "chunks_written"),
    [
        pytest.param(lambda model: model.rename("red", "rose"), 0, id="rename"),
        pytest.param(lambda model: model.forget(example=model.examples()[0].example), 1, id="forget"),
        pytest.param(lambda model: model.merge("yellow", into="red"), 1, id="merge"),
        pytest.param(lambda model: model.learn(picture("red", 50), label="red"), 1, id="learn"),
    ],
)
def test_a_change_writes_only_the_chunks_that_it_touches_and_erasing_an_undo_deletes_them(shop, change, chunks_written):
    files_before = chunk_files(shop)
    examples_before = Classifier.load(shop).examples()
    assert len(files_before) == 3

    with Classifier.edit(shop) as model:
        change(model)
    assert chunk_files(shop) >= files_before
    assert len(chunk_files(shop) - files_before) == chunks_written

    Repository(shop).undo()
    Classifier.load(shop).save(shop, keep_undo=False)
    assert chunk_files(shop) == files_before
    assert Classifier.load(shop).examples() == examples_before


def test_predicting_reads_no_example(shop, monkeypatch):
    monkeypatch.delattr(ColumnFile, "_read_verified")  # every read of a chunk goes through this method
    assert Classifier.load(shop).predict(picture("red", 50))[0].label == "red"


def test_a_loaded_model_can_be_pickled_and_changed_after_its_folder_is_deleted(shop, tmp_path):
    model = Classifier.load(shop)
    shutil.rmtree(shop)
    unpickled = pickle.loads(pickle.dumps(model))
    unpickled.remove("red").save(tmp_path / "copy")
    assert len(Classifier.load(tmp_path / "copy").examples()) == 24


@pytest.mark.parametrize("damage", ["missing", "truncated", "overwritten"])
def test_the_error_for_a_damaged_chunk_names_its_file(shop, damage):
    file = next(shop.glob("examples-*"))
    content = file.read_bytes()
    file.unlink()
    if damage == "truncated":
        file.write_bytes(content[:-200])
    elif damage == "overwritten":
        file.write_bytes(content[:-200] + bytes(8) + content[-192:])
    with pytest.raises(ModelError, match=file.name):
        Classifier.load(shop).remove("red", "green", "blue")


def test_undo_works_after_two_writers_saved_the_same_photo_under_different_file_names(tiny, tmp_path):
    """The two states have the same stamp, but different chunks."""
    folder = tmp_path / "shop"
    first = tiny("default").learn(pictures(FIRST))
    first.save(folder)
    second = Classifier.load(folder, **CPU_FLOAT32)
    photo = write_folders(tmp_path, ["blue"], 1) / "blue/0.png"

    first.learn(shutil.copy(photo, tmp_path / "a.png"), label="blue").save(folder)
    second.learn(shutil.copy(photo, tmp_path / "b.png"), label="blue").save(folder)
    assert len(Classifier.load(folder).undo().examples()) == 12
