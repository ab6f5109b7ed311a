"""The scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from evergrow.sklearn import EvergrowClassifier
from support import FIRST, THIRD, picture, pictures, unlabelled_pictures, write_folders


@pytest.fixture
def estimator(backbone):
    return EvergrowClassifier(backbone=str(backbone), image_size=32)


@pytest.mark.parametrize("labels", [[10, 2], ["b ", "a"], [True, False], [2.0, 1.0], np.array([7, 3], np.int8)])
def test_predicted_labels_have_the_values_and_the_type_of_the_given_ones(estimator, labels):
    given = np.repeat(labels, 6)
    estimator.fit(unlabelled_pictures(FIRST), given)
    predicted = estimator.predict(unlabelled_pictures(FIRST, 1, start=50))
    assert predicted.tolist() == list(labels)
    assert predicted.dtype == given.dtype
    assert estimator.classes_.tolist() == sorted(labels)


def test_it_works_in_a_pipeline_on_a_table_of_paths(estimator, tmp_path):
    files = sorted(write_folders(tmp_path, FIRST).glob("*/*"))
    table = pd.DataFrame({"file": [str(file) for file in files], "label": [file.parent.name for file in files]})
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows[["file"]]), clone(estimator))
    assert cross_val_score(pipeline, table, table.label, cv=2).tolist() == [1, 1]


def test_cross_validation_scores_its_probabilities_and_leaves_it_unfitted(estimator):
    images, labels = pictures(FIRST)
    assert cross_val_score(estimator, np.stack(images), labels, cv=2, scoring="roc_auc").tolist() == [1, 1]
    with pytest.raises(NotFittedError):
        estimator.predict(images)


def test_partial_fit_adds_classes_and_fit_starts_a_new_model(estimator):
    estimator.partial_fit(*pictures(FIRST), classes=[*FIRST, "white"])
    estimator.partial_fit(*pictures(["blue"]))
    assert estimator.classes_.tolist() == ["blue", *FIRST, "white"]
    assert estimator.predict_proba([picture("blue", 9)]).round().tolist() == [[1, 0, 0, 0]]

    estimator.fit(*pictures(THIRD))
    assert estimator.classes_.tolist() == THIRD


def test_a_fitted_estimator_can_be_pickled(estimator):
    estimator.fit(*pictures(FIRST))
    probes = unlabelled_pictures(FIRST, 1, start=50)
    unpickled = pickle.loads(pickle.dumps(estimator))
    assert unpickled.predict_proba(probes).tolist() == estimator.predict_proba(probes).tolist()
    assert unpickled.predict(probes).tolist() == FIRST
