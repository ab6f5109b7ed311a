"""Saving into a folder that a crash or a user has damaged. What remains of a model is deleted only with `overwrite`."""

import json
from pathlib import Path

import pytest

from evergrow import Classifier, ModelError
from support import FIRST, THIRD, contents, pictures


@pytest.fixture
def model(tiny):
    return tiny("fast").learn(pictures(FIRST))


@pytest.fixture
def other(tiny):
    return tiny("fast").learn(pictures(THIRD))


def assert_has_only_the_other_model(folder):
    assert Classifier.load(folder).classes == THIRD
    assert len(contents(folder)) == 4  # the manifest, the weights, the examples and the log


def test_weights_without_a_manifest_are_replaced_only_with_overwrite(model, other, tmp_path):
    model.save(tmp_path)
    (tmp_path / "manifest.json").unlink()
    before = contents(tmp_path)
    for writer in (other, model):
        with pytest.raises(ModelError, match=r"has a model's weights, .* and no manifest\.json"):
            writer.save(tmp_path)
    assert contents(tmp_path) == before

    other.save(tmp_path, overwrite=True)
    assert_has_only_the_other_model(tmp_path)


@pytest.mark.parametrize("renames_before_kill", range(5))
def test_the_files_of_a_killed_first_commit_do_not_block_the_next(
    model, other, tmp_path, monkeypatch, renames_before_kill
):
    renamed = []
    real_replace = Path.replace

    def replace(file, target):
        if len(renamed) == renames_before_kill:
            raise KeyboardInterrupt
        renamed.append(real_replace(file, target))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # a process that is killed cleans nothing up
        with pytest.raises(KeyboardInterrupt):
            model.save(tmp_path)
    has_weights = any(tmp_path.glob("weights-*"))
    assert has_weights == (renames_before_kill >= 2)  # the pending manifest comes first, and then the weights

    other.save(tmp_path)
    assert_has_only_the_other_model(tmp_path)


@pytest.mark.parametrize("manifest", [b"", b"{}", b'{"format": 1}'])
def test_a_model_with_a_damaged_manifest_is_replaced_only_with_overwrite(model, other, tmp_path, manifest):
    model.save(tmp_path)
    (tmp_path / "manifest.json").write_bytes(manifest)
    with pytest.raises(ModelError, match=r"manifest\.json is"):
        other.save(tmp_path)

    other.save(tmp_path, overwrite=True)
    assert_has_only_the_other_model(tmp_path)


def test_overwrite_spares_a_model_of_a_newer_format_and_another_programs_manifest(model, tmp_path):
    model.save(tmp_path / "newer")
    (tmp_path / "app").mkdir()
    for name, manifest in (("newer", {"format": 99}), ("app", {"name": "app"})):
        (tmp_path / name / "manifest.json").write_text(json.dumps(manifest))
        before = contents(tmp_path)
        with pytest.raises(ModelError):
            model.save(tmp_path / name, overwrite=True)
        assert contents(tmp_path) == before
