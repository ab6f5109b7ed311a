"""Models of every released format keep opening. Their files are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from evergrow import Classifier
from evergrow.heads import HEADS
from evergrow.methods import METHODS
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import FORMAT
from support import FIRST, SECOND, THIRD, pictures

HERE = Path(__file__).parent


def load(folder):
    return Classifier.load(folder, backbone=HERE / "backbone", device="cpu", precision="float32")


def test_the_current_format_has_a_model_for_every_method_and_head():
    stored = {folder.name for folder in HERE.glob(f"format-{FORMAT}/*")}
    assert stored >= {f"{method}-{head}" for method in METHODS for head in HEADS}


@pytest.mark.parametrize("folder", sorted(HERE.glob("format-*/*")), ids=lambda folder: "/".join(folder.parts[-2:]))
def test_it_predicts_as_it_did_and_goes_on(folder, tmp_path):
    model = load(folder := shutil.copytree(folder, tmp_path / "model"))
    answers = [{top.label: top.confidence for top in best.top} for best in model.predict(HERE / "photos", top_k=9)]
    assert answers == [pytest.approx(row, rel=2e-3) for row in json.loads((folder / "predictions.json").read_text())]
    known = model.classes
    model.learn(pictures(THIRD), epochs=1).save(folder)
    assert load(folder).classes == known + THIRD


def test_a_stored_change_can_be_undone(tmp_path):
    ModelFolder(folder := shutil.copytree(HERE / "format-1/norms-ridge", tmp_path / "model")).undo()
    assert load(folder).classes == FIRST + SECOND
