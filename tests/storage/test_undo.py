"""Undo, in a folder and in memory, and how it interacts with saving."""

import pytest

from evergrow import Classifier, ModelError
from evergrow.storage.model_folder import ModelFolder
from evergrow.storage.repository import Repository
from support import FIRST, SECOND, THIRD, contents, pictures


@pytest.fixture
def model(tiny):
    return tiny("default").learn(pictures(FIRST))


def test_a_folder_keeps_twenty_earlier_states(model, tmp_path):
    folder = tmp_path / "shop"
    model.save(folder)
    for number in range(22):
        model.rename(model.classes[0], f"name {number}").save(folder)

    repository = Repository(folder)
    entries = repository.history()
    assert [entry.steps for entry in entries] == list(range(1, 21))
    assert entries[0].description == "Renamed name 20 to name 21."
    assert len(list(folder.glob("state-*"))) == 20
    with pytest.raises(ModelError, match="can go back 20 steps, and not 21"):
        repository.undo(21)

    repository.undo(19)
    repository.undo()
    assert Classifier.load(folder).classes[0] == "name 1"
    assert [entry.steps for entry in repository.history()] == [None, None, None]

    repository.redo()
    repository.redo()
    assert repository.history() == entries
    repository.undo(20)
    Classifier.load(folder).rename("name 1", "last").save(folder)
    assert len(list(folder.glob("state-*"))) == 1
    with pytest.raises(ModelError, match="nothing to redo"):
        repository.redo()


def test_redo_takes_back_each_undo_in_memory_and_in_the_folder(model, tmp_path):
    model.save(tmp_path)
    model.learn(pictures(SECOND)).save(tmp_path)
    model.remove("red").save(tmp_path)
    last_classes = model.classes
    assert model.undo(2).redo().classes == last_classes
    model.undo().save(tmp_path)
    Repository(tmp_path).undo()
    assert Repository(tmp_path).last_undone().description.startswith("Learned")

    reloaded = Classifier.load(tmp_path)
    assert reloaded.redo().classes == FIRST + SECOND
    reloaded.redo().save(tmp_path)
    assert Classifier.load(tmp_path).classes == last_classes
    assert [entry.steps for entry in Repository(tmp_path).history()] == [1, 2, None]
    with pytest.raises(ModelError, match="nothing to redo"):
        reloaded.undo().rename("red", "rose").redo()


def test_erasing_also_deletes_what_redo_could_bring_back(model, tmp_path):
    model.save(tmp_path)
    model.learn(pictures(SECOND)).save(tmp_path)
    Repository(tmp_path).undo()
    Classifier.load(tmp_path).save(tmp_path, keep_undo=False)
    assert len(contents(tmp_path)) == 4  # the manifest, the weights, the examples and the log


def test_a_description_is_still_called_one_when_it_can_no_longer_be_undone(tiny, siglip, tmp_path):
    model = tiny("default", backbone=siglip).learn(pictures(FIRST)).add("blue").add("red", looks_like="a rose")
    model.save(tmp_path)
    descriptions = [entry.description for entry in Repository(tmp_path).history()]
    assert descriptions[:2] == ["Changed the description of red.", "Added blue by name."]


def test_undo_goes_back_through_the_changes_in_memory_and_then_those_in_the_folder(model, tmp_path):
    model.save(tmp_path)
    model.learn(pictures(SECOND)).save(tmp_path)
    model = Classifier.load(tmp_path).remove("red").rename("blue", "navy")
    history = model.history()
    assert [entry.steps for entry in history] == [1, 2, 3, None]
    assert [entry.description.split()[0] for entry in history] == ["Renamed", "Removed", "Learned", "Learned"]

    assert model.undo().classes == ["green", *SECOND]
    with pytest.raises(ModelError, match="can go back 2 steps, and not 3"):
        model.undo(3)
    assert model.undo(2).classes == FIRST
    assert Classifier.load(tmp_path).classes == FIRST + SECOND  # nothing has been saved yet

    model.learn(pictures(THIRD)).save(tmp_path)
    stored_states = ModelFolder(tmp_path).summaries()
    assert [state.manifest.class_names for state in stored_states] == [FIRST + THIRD, FIRST]


def test_saving_an_undo_never_loses_what_another_writer_has_saved_meanwhile(model, tmp_path):
    model.learn(pictures(SECOND)).save(tmp_path)
    with Classifier.edit(tmp_path) as other:
        other.learn(pictures(THIRD))
    model.undo()
    with pytest.raises(ModelError, match="would lose"):
        model.save(tmp_path)


@pytest.mark.parametrize("reload", [False, True])
def test_saving_brings_back_an_undone_change_only_with_overwrite(model, tmp_path, reload):
    folder = tmp_path / "shop"
    backup = tmp_path / "backup"
    model.save(folder)
    model.save(backup)
    model.learn(pictures(SECOND)).save(folder)
    if reload:
        model = Classifier.load(folder)
    Repository(folder).undo()

    with pytest.raises(ModelError, match="was undone"):
        model.save(folder)
    model.learn(pictures(THIRD))
    with pytest.raises(ModelError, match="was undone"):
        model.save(folder)
    assert Classifier.load(folder).classes == FIRST

    model.save(backup)  # nothing was undone there
    model.save(folder, overwrite=True)
    model.save(folder)  # the conflict is now settled
