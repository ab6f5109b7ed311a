"""A model's folder always contains one whole model, whatever fails and whoever else is using it."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors import safe_open

from evergrow import Classifier, ModelError
from evergrow.storage.model_folder import ModelFolder
from evergrow.storage.repository import Repository
from support import FIRST, SECOND, THIRD, contents, internals, pictures

FILES_OF_TWO_STATES = ["log", "log", "manifest.json", "state", "weights", "weights"]


@pytest.fixture
def saved(tiny, tmp_path):
    """The folder of a model that has learned the first task."""
    tiny().learn(pictures(FIRST)).save(tmp_path / "model")
    return tmp_path / "model"


def with_second_task(folder):
    """Load a model and teach it the second task, without saving it."""
    return Classifier.load(folder).learn(pictures(SECOND))


def file_kinds(folder):
    return sorted(file.name.split("-")[0] for file in contents(folder))


def test_a_folder_has_only_what_was_learned_and_can_be_moved(saved):
    with_second_task(saved).save(saved)
    assert file_kinds(saved) == FILES_OF_TWO_STATES
    with safe_open(next(saved.glob("weights-*")), "pt") as weights:
        tensor_names = weights.keys()
    assert {name.split(".")[0] for name in tensor_names} == {"method", "head", "photos"}

    moved = saved.rename(saved.with_name("moved"))
    assert Classifier.load(moved).classes == FIRST + SECOND


@pytest.mark.parametrize("failing_file", range(4))
def test_a_full_disk_at_any_file_leaves_the_old_model(saved, monkeypatch, failing_file):
    model = with_second_task(saved)
    sync_numbers = iter(range(8))

    def sync(_descriptor):
        # Writing a file syncs first the file, and then its folder.
        if next(sync_numbers) == 2 * failing_file:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(ModelError, match="no space left"):
            model.save(saved)
    assert Classifier.load(saved).classes == FIRST

    model.save(saved)
    assert file_kinds(saved) == FILES_OF_TWO_STATES


def test_a_stale_copy_cannot_replace_a_newer_task(saved):
    stale = Classifier.load(saved)
    with_second_task(saved).save(saved)
    before = contents(saved)
    with pytest.raises(ModelError, match="saving would lose them"):
        stale.save(saved)
    stale.learn(pictures(THIRD))
    with pytest.raises(ModelError, match="saving would lose them"):
        stale.save(saved)
    assert contents(saved) == before


def test_another_model_is_replaced_only_with_overwrite(saved, tiny):
    other = tiny(seed=1).learn(pictures(FIRST))
    with pytest.raises(ModelError, match="overwrite=True"):
        other.save(saved)
    other.save(saved, overwrite=True)
    assert Classifier.load(saved).info() == other.info()


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_is_not_a_model_is_never_changed(saved, tmp_path, name):
    folder = tmp_path / "mine"
    folder.mkdir()
    file = folder / name
    file.write_text('{"name": "mine"}')
    for path in (folder, file, file / "below"):
        with pytest.raises(ModelError, match="mine"):
            Classifier.load(saved).save(path, overwrite=True)
    assert list(folder.iterdir()) == [file]
    assert file.read_text() == '{"name": "mine"}'


def test_a_writer_waits_for_the_lock_and_a_reader_does_not(saved):
    writer = threading.Thread(target=with_second_task(saved).save, args=[saved])
    with Repository(saved).transaction():
        writer.start()
        writer.join(0.5)
        assert Classifier.load(saved).classes == FIRST
    writer.join()
    assert Classifier.load(saved).classes == FIRST + SECOND


def test_a_reader_whose_files_are_deleted_by_a_commit_gets_the_new_model(saved, monkeypatch):
    folder = ModelFolder(saved)
    stale_manifests = [folder.manifest()]
    read_manifest = folder.manifest
    with_second_task(saved).save(saved, keep_undo=False)

    # The reader's first look at the manifest is from before that commit.
    monkeypatch.setattr(folder, "manifest", lambda: stale_manifests.pop() if stale_manifests else read_manifest())
    assert folder.read().manifest.class_names == FIRST + SECOND


def test_a_reader_always_gets_a_whole_model_during_many_commits(saved):
    repository = Repository(saved)
    states = [repository.read(), internals(with_second_task(saved)).state]

    def commit_alternately():
        for state in states * 50:
            repository.save(state, overwrite=True, keep_undo=False)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(commit_alternately)
        while not writer.done():
            assert repository.read() in states
    assert writer.exception() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "format 99.*Upgrade"),
        ({"weights": "../other"}, "damaged .weights"),
        ({"classes": []}, "damaged"),
        ({"parameters": 1}, "changed since it was written"),
    ],
)
def test_an_edited_manifest_is_refused(saved, change, message):
    file = saved / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        Classifier.load(saved)


def test_a_valid_manifest_that_does_not_fit_the_weights_is_refused(saved):
    manifest = ModelFolder(saved).manifest()
    with_one_class_fewer = manifest.model_copy(update={"classes": manifest.classes[:-1]})
    (saved / "manifest.json").write_bytes(with_one_class_fewer.to_bytes())
    with pytest.raises(ModelError, match="do not fit"):
        Classifier.load(saved)


@pytest.mark.parametrize("pattern", ["manifest.json", "weights-*", "log-*"])
def test_the_error_for_a_truncated_or_missing_file_names_it(saved, pattern):
    file = next(saved.glob(pattern))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ModelError, match=f"{file.name} is damaged"):
        Classifier.load(saved)
    file.unlink()
    with pytest.raises(ModelError, match=file.name):
        Classifier.load(saved)


def test_saving_never_writes_through_a_link_in_the_folder(saved, tmp_path):
    model = with_second_task(saved)
    outside = tmp_path / "mine.txt"
    outside.write_text("mine")

    weights_hash = internals(model).state.manifest.weights
    (saved / f"weights-{weights_hash[:16]}.safetensors").symlink_to(outside)
    model.save(saved)

    (saved / ".lock").unlink(missing_ok=True)
    (saved / ".lock").symlink_to(outside)
    with pytest.raises(ModelError, match="cannot be written"):
        model.save(saved)

    assert outside.read_text() == "mine"
    assert Classifier.load(saved).classes == FIRST + SECOND
