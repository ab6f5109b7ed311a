"""evergrow as a scikit-learn classifier. `X` holds images: paths, bytes, Pillow images or uint8 arrays."""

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
    """Labels come back in the type that they were given in. After `fit`, `model_` is the `evergrow.Classifier`.

    Args:
        recipe, device, precision: As for `evergrow.Classifier`.
        backbone, image_size: These override the recipe's.
        settings: Any other keys of the recipe to override.
    """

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
        self.recipe, self.backbone, self.image_size, self.settings = recipe, backbone, image_size, settings
        self.device, self.precision = device, precision

    def fit(self, X: Any, y: Any) -> Self:
        """Start a new model, and learn these images as its first task."""
        return self._learned(self._new_model(), X, y, [])

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn one more task. New classes may come at any time, so `classes` is never needed."""
        known = [] if classes is None else [classes]
        if not hasattr(self, "model_"):
            return self._learned(self._new_model(), X, y, known)
        return self._learned(self.model_, X, y, [self.classes_, *known])

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Give a column for each of `classes_`. One that has no photos yet has zeros."""
        check_is_fitted(self)
        confidences, columns = self.model_.predict_proba(_images(X)), _columns(self.classes_)
        ordered = np.zeros((len(confidences), len(columns)))
        ordered[:, [columns[name] for name in self.model_.classes]] = confidences
        return ordered / ordered.sum(1, keepdims=True)

    def _new_model(self) -> Classifier:
        chosen = {"backbone": self.backbone, "image_size": self.image_size}
        settings: dict[str, Any] = {key: value for key, value in chosen.items() if value is not None}
        return Classifier(self.recipe, device=self.device, precision=self.precision, **settings, **self.settings or {})

    def _learned(self, model: Classifier, images: Any, labels: Any, known: list[Any]) -> Self:
        labels = column_or_1d(labels, warn=True)
        classes = unique_labels(labels, *known).astype(
            object if labels.dtype == object else np.result_type(labels, *map(np.asarray, known))
        )
        names = dict(zip(classes.tolist(), _columns(classes), strict=True))
        self.model_: Classifier = model.learn(_images(images), [names[label] for label in labels.tolist()])
        self.classes_: NDArray[Any] = classes
        return self


def _columns(classes: NDArray[Any]) -> dict[str, int]:
    """Give each label's place, by the name that its class has in the model."""
    if len(columns := {class_name(label): index for index, label in enumerate(classes.tolist())}) < len(classes):
        raise DataError("Two labels differ only in spaces or unseen characters. Give their images one label.")
    return columns


def _images(given: Any) -> list[Any]:
    """A pipeline may hand on a table whose one column holds the images."""
    given = given.to_numpy() if hasattr(given, "to_numpy") else given
    is_column = isinstance(given, np.ndarray) and given.dtype.kind in "OU" and given.shape[1:] == (1,)
    return list(given[:, 0] if is_column else given)
