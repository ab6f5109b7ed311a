"""evergrow as a scikit-learn classifier. `X` contains images, as paths, bytes, Pillow images or uint8 arrays."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.classifier import Classifier
from evergrow.data.class_names import class_name
from evergrow.errors import DataError

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import unique_labels
    from sklearn.utils.validation import check_is_fitted, column_or_1d
except ImportError as error:
    raise ImportError("evergrow.sklearn needs scikit-learn. Run: pip install scikit-learn") from error

__all__ = ["EvergrowClassifier"]


class EvergrowClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator around `evergrow.Classifier`.

    A `Classifier` names its classes by text. This class converts the labels, so that predictions have the same type as
    the labels that were given.

    Args:
        recipe, device, precision: As for `evergrow.Classifier`.
        backbone, image_size: Values that override the recipe's.
        settings: Any other settings that override the recipe's.

    Attributes:
        model_: The `evergrow.Classifier`, after `fit` or `partial_fit`.
        classes_: All labels so far, sorted.
    """

    model_: Classifier
    classes_: NDArray[Any]

    def __init__(
        self,
        recipe: str = "default",
        *,
        backbone: str | None = None,
        image_size: int | None = None,
        settings: Mapping[str, Any] | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.recipe = recipe
        self.backbone = backbone
        self.image_size = image_size
        self.settings = settings
        self.device = device
        self.precision = precision

    def fit(self, X: Any, y: Any) -> Self:
        """Start a new model, and learn these images as its first task."""
        return self._learn(self._new_model(), X, y, other_labels=[])

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn one more task.

        New classes may appear at any time, so `classes` is optional. Any labels in it are added to `classes_`.
        """
        announced = [] if classes is None else [classes]
        if hasattr(self, "model_"):
            return self._learn(self.model_, X, y, other_labels=[self.classes_, *announced])
        return self._learn(self._new_model(), X, y, other_labels=announced)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable label of each image, (images,)."""
        best_columns = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best_columns]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return probabilities in the order of `classes_`, (images, classes). A class without photos gets zeros."""
        check_is_fitted(self)
        confidences = self.model_.predict_proba(_as_image_list(X))
        column_by_name = {name: column for column, name in enumerate(_class_names(self.classes_))}
        model_columns = [column_by_name[name] for name in self.model_.classes]
        probabilities = np.zeros((len(confidences), len(self.classes_)))
        probabilities[:, model_columns] = confidences
        # scikit-learn expects each row to sum to 1. The confidence of a model with one class does not.
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _new_model(self) -> Classifier:
        overrides: dict[str, Any] = {}
        if self.backbone is not None:
            overrides["backbone"] = self.backbone
        if self.image_size is not None:
            overrides["image_size"] = self.image_size
        settings = self.settings or {}
        return Classifier(self.recipe, device=self.device, precision=self.precision, **overrides, **settings)

    def _learn(self, model: Classifier, images: Any, labels: Any, other_labels: list[Any]) -> Self:
        """Teach `model` one task. `other_labels` has arrays of labels that also belong in `classes_`."""
        labels = column_or_1d(labels, warn=True)
        classes = unique_labels(labels, *other_labels)
        # `unique_labels` may change the type, for example from int8 to int64.
        dtype = object if labels.dtype == object else np.result_type(labels, *map(np.asarray, other_labels))
        classes = classes.astype(dtype)

        name_by_label = dict(zip(classes.tolist(), _class_names(classes), strict=True))
        names = [name_by_label[label] for label in labels.tolist()]
        self.model_ = model.learn(_as_image_list(images), names)
        self.classes_ = classes
        return self


def _class_names(labels: NDArray[Any]) -> list[str]:
    """Return the name that each of these distinct labels has in the model."""
    names = [class_name(label) for label in labels.tolist()]
    if len(set(names)) < len(names):
        raise DataError("Two labels differ only in spaces or invisible characters. Give their images one label.")
    return names


def _as_image_list(X: Any) -> list[Any]:
    """Convert `X` to a list of images. A pipeline may pass a table whose only column contains them."""
    if hasattr(X, "to_numpy"):
        X = X.to_numpy()
    has_objects_or_text = isinstance(X, np.ndarray) and X.dtype.kind in "OU"
    if has_objects_or_text and X.shape[1:] == (1,):
        X = X[:, 0]
    return list(X)
