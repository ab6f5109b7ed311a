"""Nothing deletes what is left of a model, or brings back what was undone."""

import json
from pathlib import Path

import pytest

from evergrow import Classifier, ModelError
from evergrow.storage.repository import Repository
from support import FIRST, SECOND, THIRD, contents, pictures


@pytest.fixture
def model(tiny):
    return tiny("fast").learn(pictures(FIRST))


@pytest.fixture
def other(tiny):
    return tiny("fast").learn(pictures(THIRD))


def test_weights_without_a_manifest_stay_unless_they_are_to_be_replaced(model, other, tmp_path):
    model.save(tmp_path)
    (tmp_path / "manifest.json").unlink()
    before = contents(tmp_path)
    for each in (other, model):
        with pytest.raises(ModelError, match=r"has a model's weights, .* and no manifest\.json"):
            each.save(tmp_path)
    assert contents(tmp_path) == before
    other.save(tmp_path, overwrite=True)
    assert (Classifier.load(tmp_path).classes, len(contents(tmp_path))) == (THIRD, 4)


@pytest.mark.parametrize("renames", range(5))
def test_what_a_killed_first_commit_left_is_no_hindrance(model, other, tmp_path, monkeypatch, renames):
    done, real = [], Path.replace

    def replace(file, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(real(file, target))

    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        killed.setattr(Path, "replace", replace)
        killed.setattr(Path, "unlink", lambda *_, **__: None)  # a process that is killed tidies nothing
        model.save(tmp_path)
    assert bool(list(tmp_path.glob("weights-*"))) == (renames >= 2)
    other.save(tmp_path)
    assert (Classifier.load(tmp_path).classes, len(contents(tmp_path))) == (THIRD, 4)


@pytest.mark.parametrize("loaded", [False, True])
def test_a_save_does_not_bring_back_what_was_undone(model, tmp_path, loaded):
    model.save(folder := tmp_path / "shop")
    model.save(tmp_path / "backup")
    model.learn(pictures(SECOND)).save(folder)
    model = Classifier.load(folder) if loaded else model
    Repository(folder).undo()
    for each in (model, model.learn(pictures(THIRD))):
        with pytest.raises(ModelError, match="was undone"):
            each.save(folder)
    assert Classifier.load(folder).classes == FIRST
    model.save(tmp_path / "backup")
    model.save(folder, overwrite=True)
    model.save(folder)


@pytest.mark.parametrize("damage", [b"", b"{}", b'{"format": 1}'])
def test_overwrite_replaces_a_damaged_model(model, other, tmp_path, damage):
    model.save(tmp_path)
    (tmp_path / "manifest.json").write_bytes(damage)
    with pytest.raises(ModelError, match=r"manifest\.json is"):
        other.save(tmp_path)
    other.save(tmp_path, overwrite=True)
    assert (Classifier.load(tmp_path).classes, len(contents(tmp_path))) == (THIRD, 4)


def test_overwrite_spares_a_newer_model_and_another_programs_manifest(model, tmp_path):
    model.save(tmp_path / "newer")
    (tmp_path / "app").mkdir()
    for name, content in (("newer", {"format": 99}), ("app", {"name": "app"})):
        (tmp_path / name / "manifest.json").write_text(json.dumps(content))
        before = contents(tmp_path)
        with pytest.raises(ModelError):
            model.save(tmp_path / name, overwrite=True)
        assert contents(tmp_path) == before
