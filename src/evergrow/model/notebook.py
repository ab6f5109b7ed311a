"""Showing predictions and evaluations in a Jupyter notebook, as tables with pictures.

A result does not keep its images, which may be large. So when the code runs in a notebook, a few thumbnails are made
while the images are still at hand.
"""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from evergrow.data.images.boxes import MARGIN, Box, regions_of, whole_photo
from evergrow.data.images.inputs import ImageSource
from evergrow.data.labelled import LabelledImages
from evergrow.model.reports import render, thumbnail_url
from evergrow.results import Evaluation, Prediction

MAX_PICTURES = 24
THUMBNAIL_SIDE = 96
MAX_MATRIX_CLASSES = 20
"""With more classes, the confusion matrix shows only those that take part in the most mistakes."""


def is_notebook() -> bool:
    return "ipykernel" in sys.modules


class PredictionTable(list[Prediction]):
    """A list of predictions that a notebook shows as a table."""

    def __init__(self, predictions: Iterable[Prediction] = ()) -> None:
        super().__init__(predictions)
        self._pictures: list[tuple[Prediction, str]] = []

    def keep_picture(self, prediction: Prediction, image: ImageSource) -> None:
        """Keep a thumbnail of what a prediction is about. A box that was found in `image` is cut out."""
        if len(self._pictures) < MAX_PICTURES:
            if prediction.box and prediction.score is not None:
                (image,) = regions_of(whole_photo(image), [Box(*prediction.box)], MARGIN)
            self._pictures.append((prediction, thumbnail_url(image, len(self._pictures), THUMBNAIL_SIDE)))

    def _repr_html_(self) -> str:
        # The user may have sorted or filtered the list in place, so each picture is found by its prediction.
        pictures = {id(prediction): url for prediction, url in self._pictures}
        rows = [(prediction, pictures.get(id(prediction))) for prediction in self[:MAX_PICTURES]]
        return render("notebook_predictions.html", rows=rows, total=len(self))


def as_table(pairs: Iterable[tuple[ImageSource, Prediction]]) -> list[Prediction]:
    """Return the predictions for some images, as a table with pictures if the code runs in a notebook."""
    if not is_notebook():
        return [prediction for _, prediction in pairs]
    table = PredictionTable()
    for image, prediction in pairs:
        table.append(prediction)
        table.keep_picture(prediction, image)
    return table


class Cell(NamedTuple):
    images: int
    share_of_row: float


class ConfusionMatrix(NamedTuple):
    """The numbers of images by their true class, in the rows, and their predicted class, in the columns."""

    classes: list[str]
    rows: list[list[Cell]]
    total_classes: int


def show_in_notebook(result: Evaluation, pairs: Counter[tuple[str, str]], wrong_images: LabelledImages) -> None:
    """Give an evaluation the HTML that a notebook shows for it.

    Args:
        pairs: The number of images for each pair of a true class and a predicted class.
        wrong_images: The images of the mistakes, in their order.
    """
    mistakes = []
    for index, mistake in enumerate(result.mistakes[:MAX_PICTURES]):
        mistakes.append((mistake, thumbnail_url(wrong_images[index], index, THUMBNAIL_SIDE)))
    matrix = _confusion_matrix(pairs)
    result._show_as(render("notebook_evaluation.html", result=result, matrix=matrix, mistakes=mistakes))


def _confusion_matrix(pairs: Counter[tuple[str, str]]) -> ConfusionMatrix:
    images_per_class: Counter[str] = Counter()
    mistakes_per_class: Counter[str] = Counter()
    for (label, predicted), count in pairs.items():
        images_per_class[label] += count
        # Adding 0 enters a class without mistakes too, so that the matrix can show it.
        mistake_count = count if label != predicted else 0
        mistakes_per_class[label] += mistake_count
        mistakes_per_class[predicted] += mistake_count
    classes = sorted(name for name, _ in mistakes_per_class.most_common(MAX_MATRIX_CLASSES))

    rows = []
    for label in classes:
        counts = [pairs[label, predicted] for predicted in classes]
        rows.append([Cell(count, count / max(1, images_per_class[label])) for count in counts])
    return ConfusionMatrix(classes, rows, total_classes=len(mistakes_per_class))
