import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors import safe_open

from evergrow import Classifier, ModelError
from evergrow.storage.folder import ModelFolder
from support import FIRST, SECOND, THIRD, contents, pictures


@pytest.fixture
def saved(tiny, tmp_path):
    tiny().learn(pictures(FIRST)).save(tmp_path / "model")
    return tmp_path / "model"


def names(folder):
    return sorted(file.name.split("-")[0] for file in contents(folder))


def test_a_model_is_a_manifest_and_what_was_learned_and_can_be_moved(saved):
    Classifier.load(saved).learn(pictures(SECOND)).save(saved)
    assert names(saved) == ["log", "log", "manifest.json", "state", "weights", "weights"]
    with safe_open(next(saved.glob("weights-*")), "pt") as weights:
        assert {name.split(".")[0] for name in weights.keys()} == {"method", "head", "photos"}  # noqa: SIM118
    assert Classifier.load(saved.rename(saved.with_name("moved"))).classes == FIRST + SECOND


@pytest.mark.parametrize("failing_sync", range(0, 8, 2))
def test_a_write_that_stops_anywhere_leaves_one_whole_model(saved, monkeypatch, failing_sync):
    grown, syncs = Classifier.load(saved).learn(pictures(SECOND)), iter(range(8))

    def sync(_):
        if next(syncs) == failing_sync:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(ModelError, match="no space left"):
            grown.save(saved)
    assert Classifier.load(saved).classes == FIRST
    grown.save(saved)
    assert names(saved) == ["log", "log", "manifest.json", "state", "weights", "weights"]


def test_a_stale_copy_does_not_replace_a_newer_task(saved):
    stale = Classifier.load(saved)
    Classifier.load(saved).learn(pictures(SECOND)).save(saved)
    before = contents(saved)
    with pytest.raises(ModelError, match="saving would lose them"):
        stale.save(saved)
    with pytest.raises(ModelError, match="saving would lose them"):
        stale.learn(pictures(THIRD)).save(saved)
    assert contents(saved) == before


def test_another_model_is_replaced_only_when_asked(saved, tiny):
    other = tiny(seed=1).learn(pictures(FIRST))
    with pytest.raises(ModelError, match="overwrite=True"):
        other.save(saved)
    other.save(saved, overwrite=True)
    assert Classifier.load(saved).info() == other.info()


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_is_no_model_is_never_touched(saved, tmp_path, name):
    (folder := tmp_path / "mine").mkdir()
    (folder / name).write_text('{"name": "mine"}')
    for path in (folder, folder / name, folder / name / "below"):
        with pytest.raises(ModelError, match="mine"):
            Classifier.load(saved).save(path, overwrite=True)
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [(name, '{"name": "mine"}')]


def test_a_writer_waits_for_the_lock_and_a_reader_does_not(saved):
    writer = threading.Thread(target=Classifier.load(saved).learn(pictures(SECOND)).save, args=[saved])
    with ModelFolder(saved).locked():
        writer.start()
        writer.join(0.5)
        assert Classifier.load(saved).classes == FIRST
    writer.join()
    assert Classifier.load(saved).classes == FIRST + SECOND


def test_a_reader_overtaken_by_a_writer_gets_the_new_model(saved, monkeypatch):
    folder = ModelFolder(saved)
    stale, current = [folder.manifest()], folder.manifest
    Classifier.load(saved).learn(pictures(SECOND)).save(saved, keep_undo=False)
    monkeypatch.setattr(folder, "manifest", lambda: stale.pop() if stale else current())
    assert folder.read().manifest.class_names == FIRST + SECOND


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "format 4.*Upgrade"),
        ({"weights": "../other"}, "damaged .weights"),
        ({"classes": []}, "damaged"),
        ({"parameters": 1}, "changed since it was written"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(saved, change, message):
    file = saved / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        Classifier.load(saved)


@pytest.mark.parametrize("pattern", ["manifest.json", "weights-*", "log-*"])
def test_a_cut_or_missing_file_is_refused(saved, pattern):
    file = next(saved.glob(pattern))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ModelError, match=f"{file.name} is damaged"):
        Classifier.load(saved)
    file.unlink()
    with pytest.raises(ModelError, match=file.name):
        Classifier.load(saved)


def test_a_reader_among_many_writes_always_gets_a_whole_model(saved):
    folder, states = ModelFolder(saved), []
    for model in (Classifier.load(saved), Classifier.load(saved).learn(pictures(SECOND))):
        states.append(model._loaded.state)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [folder.write(state, overwrite=True, keep_undo=False) for state in states * 50])
        while not writing.done():
            assert folder.read() in states
    assert len(writing.result()) == 100


def test_links_in_a_strangers_model_lead_no_write_outside_it(saved, tmp_path):
    grown = Classifier.load(saved).learn(pictures(SECOND))
    (outside := tmp_path / "mine.txt").write_text("mine")
    (saved / f"weights-{grown._loaded.state.manifest.weights[:16]}.safetensors").symlink_to(outside)
    grown.save(saved)
    (saved / ".lock").unlink(missing_ok=True)
    (saved / ".lock").symlink_to(outside)
    with pytest.raises(ModelError, match="cannot be written"):
        grown.save(saved)
    assert (outside.read_text(), Classifier.load(saved).classes) == ("mine", FIRST + SECOND)
