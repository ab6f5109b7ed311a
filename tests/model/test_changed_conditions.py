"""Unknown photos: the threshold, the warning about many of them, suggestions, and what notebooks show."""

import sys
from pathlib import Path

import numpy as np
import pytest

from evergrow import Classifier, DataError, ModelError, SettingsError
from support import FIRST, SECOND, picture, pictures, unlabelled_pictures, write_folders


@pytest.fixture
def model(tiny, tmp_path):
    return tiny("default", details=False).learn(write_folders(tmp_path / "taught", FIRST, 10))


@pytest.fixture
def inbox(tmp_path):
    return write_folders(tmp_path / "inbox", SECOND, 8)


def test_max_novelty_moves_the_threshold(model):
    novelty = model.predict(picture("red", 30))[0].novelty
    assert model.predict(picture("red", 30), max_novelty=novelty / 2)[0].unknown
    assert not model.predict(picture("blue"), max_novelty=1)[0].unknown
    assert model.evaluate(*pictures(FIRST, start=30), max_novelty=0).false_alarms == 1


@pytest.mark.parametrize("value", [-0.1, 50, "high", float("nan")])
def test_max_novelty_must_be_a_fraction(model, value):
    with pytest.raises(SettingsError, match="max_novelty cannot be"):
        model.predict(picture("red"), max_novelty=value)


@pytest.mark.parametrize(("known", "unknown", "warns"), [(10, 10, True), (0, 9, False), (50, 10, False)])
def test_a_large_share_of_unknown_photos_points_to_suggest(model, caplog, known, unknown, warns):
    model.predict(unlabelled_pictures(["red"], known) + unlabelled_pictures(["blue"], unknown))
    assert ("suggest" in caplog.text) == warns


def test_suggest_picks_one_photo_of_each_kind(model, inbox):
    assert {Path(prediction.path).parent.name for prediction in model.suggest(inbox, 3)} == set(SECOND)


def test_suggest_skips_learned_photos_and_identical_files(model, inbox, tmp_path):
    paths = [prediction.path for prediction in model.suggest([tmp_path / "taught", inbox, inbox], 100)]
    assert sorted(paths) == sorted(map(str, inbox.glob("*/*")))
    with pytest.raises(DataError, match="has learned all of these"):
        model.suggest(tmp_path / "taught")


def test_suggest_skips_an_unreadable_photo_with_a_warning(model, inbox, caplog):
    (inbox / "damaged.png").write_text("junk")
    assert len(model.suggest(inbox, 5)) == 5
    assert "damaged.png" in caplog.text


def test_suggest_copies_by_guess_and_keeps_corrections(model, inbox, tmp_path):
    out = tmp_path / "out"
    predictions = model.suggest(inbox, 3, out=out)
    copies = sorted(out.glob("*/*"))
    assert sorted(file.parent.name for file in copies) == sorted(prediction.label for prediction in predictions)

    (out / "blue").mkdir()
    copies[0].rename(out / "blue/moved.png")
    model.suggest(inbox, 3, out=out)
    assert len(list(out.glob("*/*"))) == 3


@pytest.mark.parametrize("count", [0, 1001, 2.5, "many"])
def test_suggest_refuses_a_bad_count(model, inbox, count):
    with pytest.raises(SettingsError, match="count cannot be"):
        model.suggest(inbox, count)


def test_an_onnx_file_cannot_suggest(model, inbox, tmp_path):
    model.export(tmp_path / "model.onnx")
    with pytest.raises(ModelError, match="can only predict"):
        Classifier.load(tmp_path / "model.onnx").suggest(inbox)


def test_two_kinds_of_unknown_photos_do_not_share_a_centre(model):
    """Averaged, the two kinds would look just like the class red."""
    kinds = [
        [np.clip(photo + change, 0, 255).astype(np.uint8) for photo in unlabelled_pictures(["red"], 10, start=30)]
        for change in np.array([[0, 40, -40], [0, -40, 40]])
    ]
    model.learn(kinds[0][:4] + kinds[1][:4], unknown=True)
    assert all(prediction.novelty > 0.8 for prediction in model.predict(kinds[0][4:] + kinds[1][4:]))
    assert all(prediction.novelty < 0.2 for prediction in model.predict(unlabelled_pictures(["red"], start=60)))


def test_unknown_photos_that_look_like_a_class_cause_a_warning(model, caplog):
    model.learn(unlabelled_pictures(["blue"]), unknown=True)
    assert "look like" not in caplog.text
    model.learn(unlabelled_pictures(["red"], start=30), unknown=True)
    assert "Some of the unknown photos look like red" in caplog.text


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)


def test_a_notebook_shows_predictions_with_pictures_and_names_as_text(model, notebook):
    predictions = model.rename("red", "<b>red").predict([picture("red"), picture("blue")])
    html = predictions._repr_html_()
    assert html.count("data:image/jpeg") == 2
    assert "&lt;b&gt;red" in html
    assert "<i>unknown</i>" in html
    assert predictions == list(predictions)


def test_a_notebook_shows_an_evaluation_with_its_confusion_matrix_and_mistakes(model, notebook):
    html = model.evaluate(
        [picture("red"), picture("green"), picture("green", 1)], ["red", "green", "red"]
    )._repr_html_()
    assert "66.7" in html
    assert "True class" in html
    assert html.count("data:image/jpeg") == 1


def test_outside_a_notebook_no_pictures_are_made(model):
    assert type(model.predict(picture("red"))) is list
    assert model.evaluate(*pictures(FIRST))._repr_html_() is None
