"""What the command does, Python does too."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from evergrow import Classifier, DataError, ModelError
from evergrow.sklearn import EvergrowClassifier
from evergrow.storage.folder import ModelFolder
from support import FIRST, SECOND, THIRD, picture, pictures, write_folders


def test_undo_goes_back_through_this_objects_changes_and_then_its_folders(tiny, tmp_path):
    (model := tiny("default").learn(pictures(FIRST))).save(tmp_path)
    model.learn(pictures(SECOND)).save(tmp_path)
    model = Classifier.load(tmp_path).remove("red").rename("blue", "navy")
    assert [(each.steps, each.description.split()[0]) for each in model.history()] == [
        (1, "Renamed"),
        (2, "Removed"),
        (3, "Learned"),
        (None, "Learned"),
    ]
    assert model.undo().classes == ["green", *SECOND]
    with pytest.raises(ModelError, match="can go back 2 steps, and not 3"):
        model.undo(3)
    assert (model.undo(2).classes, Classifier.load(tmp_path).classes) == (FIRST, FIRST + SECOND)
    model.learn(pictures(THIRD)).save(tmp_path)
    assert [state.manifest.class_names for state in ModelFolder(tmp_path).summaries()] == [FIRST + THIRD, FIRST]


def test_undo_never_loses_what_another_writer_has_saved_meanwhile(tiny, tmp_path):
    (model := tiny("default").learn(pictures(FIRST)).learn(pictures(SECOND))).save(tmp_path)
    with Classifier.edit(tmp_path) as other:
        other.learn(pictures(THIRD))
    with pytest.raises(ModelError, match="would lose"):
        model.undo().save(tmp_path)


def test_predict_proba_has_a_column_for_each_class(tiny):
    model, images = tiny("default").learn(pictures(FIRST + SECOND)), pictures(SECOND, 1, start=50)[0]
    ranked = [{top.label: top.confidence for top in best.top} for best in model.predict(images, top_k=5)]
    assert model.predict_proba(images).tolist() == [[row[name] for name in model.classes] for row in ranked]
    assert model.predict_proba([]).shape == (0, 5)


def test_sort_copies_and_counts(tiny, tmp_path):
    (write_folders(tmp_path / "inbox", ["red"], 2, start=50) / "bad.png").touch()
    counts = tiny("default").learn(pictures(FIRST, 12)).sort(tmp_path / "inbox", tmp_path / "sorted")
    assert (sum(counts.values()), counts["unreadable"], len(list(tmp_path.glob("sorted/**/*.png")))) == (3, 1, 2)


def test_an_onnx_file_predicts_and_refuses_changes(tiny, tmp_path):
    tiny("default").learn(pictures(FIRST)).export(tmp_path / "shop.onnx")
    model = Classifier.load(tmp_path / "shop.onnx")
    assert (model.predict(picture("red", 9))[0].label, repr(model)) == ("red", "<Classifier default: 2 classes>")
    with pytest.raises(ModelError, match="can only predict"):
        model.learn(pictures(SECOND))


def test_serve_takes_the_saved_model(tiny, tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr("evergrow.server.app.serve", lambda options, *address: served.append((options.path, *address)))
    with pytest.raises(ModelError, match="save the model first"):
        (model := tiny("default").learn(pictures(FIRST))).serve()
    model.save(tmp_path)
    model.serve(port=0)
    assert served == [(tmp_path, "127.0.0.1", 0)]


def test_the_librarys_errors_name_arguments_and_no_flags(tiny, siglip):
    with pytest.raises(DataError, match="with looks_like, or"):
        tiny("default", backbone=siglip).add("sku 7")


@pytest.fixture
def estimator(backbone):
    return EvergrowClassifier(backbone=str(backbone), image_size=32)


@pytest.mark.parametrize("labels", [[10, 2], ["b ", "a"], [True, False], [2.0, 1.0], np.array([7, 3], np.int8)])
def test_the_estimator_gives_labels_back_as_they_came(estimator, labels):
    given = np.repeat(labels, 6)
    predicted = estimator.fit(pictures(FIRST)[0], given).predict(pictures(FIRST, 1, start=50)[0])
    assert (predicted.tolist(), predicted.dtype) == (list(labels), given.dtype)
    assert estimator.classes_.tolist() == sorted(labels)


def test_the_estimator_works_in_a_pipeline_and_in_cross_validation(estimator, tmp_path):
    files = sorted(write_folders(tmp_path, FIRST).glob("*/*"))
    table = pd.DataFrame({"file": list(map(str, files)), "label": [file.parent.name for file in files]})
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows[["file"]]), clone(estimator))
    assert cross_val_score(pipeline, table, table.label, cv=2).tolist() == [1, 1]
    images, labels = pictures(FIRST)
    assert cross_val_score(estimator, np.stack(images), labels, cv=2, scoring="roc_auc").tolist() == [1, 1]
    with pytest.raises(NotFittedError):
        estimator.predict(images)


def test_partial_fit_adds_classes_and_fit_starts_anew(estimator):
    estimator.partial_fit(*pictures(FIRST), classes=[*FIRST, "white"]).partial_fit(*pictures(["blue"]))
    assert estimator.classes_.tolist() == ["blue", *FIRST, "white"]
    assert estimator.predict_proba([picture("blue", 9)]).round().tolist() == [[1, 0, 0, 0]]
    assert estimator.fit(*pictures(THIRD)).classes_.tolist() == THIRD
