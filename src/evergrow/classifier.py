"""The one object that users hold."""

import logging
import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import torch

from evergrow.advice import warn_if_one_class, warn_of_classes, warn_of_labels
from evergrow.data.batches import refuse_unreadable
from evergrow.data.decode import ImageInput, path_of
from evergrow.data.labelled import class_name
from evergrow.data.sources import open_labelled, open_task
from evergrow.data.unlabelled import Window, open_unlabelled
from evergrow.errors import DataError, ImageError, ModelError, SettingsError, counted, some
from evergrow.files import path_from
from evergrow.model import Model
from evergrow.progress import Progress
from evergrow.recipe import Recipe, RecipeSource
from evergrow.results import Answer, Candidate, Evaluation, Prediction, evaluation
from evergrow.storage.folder import ModelFolder
from evergrow.training.hardware import choose_hardware

log = logging.getLogger(__name__)


class Classifier:
    """An image classifier that learns new classes task by task, and needs no image of an earlier task.

    `recipe` is a packaged recipe's name or a TOML file, and `settings` override its keys. `progress=True` shows
    progress and time left on standard error. The backbone is fetched by the first `learn`.
    """

    def __init__(
        self,
        recipe: RecipeSource = "default",
        *,
        device: str | torch.device = "auto",
        precision: str = "auto",
        progress: bool = False,
        **settings: Any,
    ) -> None:
        self._recipe = _fair(Recipe.open(recipe).changed(settings))
        self._hardware = choose_hardware(device, precision)
        self._progress = Progress(progress)
        self._model: Model | None = None
        self._seen: dict[Path, str] = {}
        """For each folder, the stamp of the state that was last read from it or written to it."""

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        backbone: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        progress: bool = False,
    ) -> Self:
        """Open a saved model. `backbone` says where its backbone is now, if that has moved."""
        self = cls(device=device, precision=precision, progress=progress)
        self._model = Model.open(folder := ModelFolder(path), backbone, self._hardware, self._progress)
        self._seen = {folder.real_path: self._model.history[-1]}
        self._recipe = _fair(self._model.recipe)
        return self

    @property
    def classes(self) -> list[str]:
        """All classes so far, in the order of learning."""
        return list(self._model.classes) if self._model else []

    def info(self) -> dict[str, Any]:
        """What `evergrow info --json` prints: the recipe, classes, tasks and number of parameters."""
        return self._learned().manifest().info()

    def learn(
        self,
        data: Any,
        labels: Any = None,
        *,
        classes: Sequence[str | int] | None = None,
        per_class: int | None = None,
        columns: Sequence[str] | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """Add one task: new classes, or more images of known ones. After an error or an interrupt, nothing has changed.

        `data` is a folder with a folder for each class, a zip, CSV or Parquet file, (images, labels), a data set or
        a DataFrame. `classes` keeps only those, and `per_class` only the first images of each. `columns` name a table's
        column of images and that of labels. `settings` change training settings, such as `epochs`, for this task alone.
        With a folder as `checkpoints`, the work's state is kept there every minute, and the same call goes on from it.
        """
        recipe = self._recipe.for_later_task(settings)
        folder = None if checkpoints is None else path_from("checkpoints", checkpoints)
        task = open_task(data, labels, self.classes, classes, per_class, columns)
        recipe.check_task(task, self.classes)
        warn_of_labels(task, self.classes)
        model = self._model or Model.start(self._recipe, self._hardware, self._progress)
        self._model = model.with_task(task, recipe, self._progress, folder)
        warn_of_classes(self._model)
        warn_if_one_class(self._model)
        return self

    def remove(self, *classes: str | int) -> Self:
        """Retire classes. Their names and means are deleted; what they added to shared weights stays."""
        if not classes:
            raise SettingsError("No class is named. Name at least one.")
        self._model = self._learned().without(list(map(class_name, classes)))
        return self

    def predict(
        self, images: ImageInput | Iterable[ImageInput], *, top_k: int = 1, min_confidence: float = 0
    ) -> list[Prediction]:
        """One prediction an image, in order. Images are paths, folders, bytes, open files, Pillow images or arrays."""
        predictions = []
        with closing(self.predict_each(images, top_k=top_k, min_confidence=min_confidence)) as results:
            for result in results:
                if isinstance(result, ImageError):
                    raise result
                predictions.append(result)
        return predictions

    def predict_each(
        self, images: ImageInput | Iterable[ImageInput], *, top_k: int = 1, min_confidence: float = 0
    ) -> Generator[Prediction | ImageError, None, None]:
        """As `predict`, but results come as they are ready, and an unreadable image gives its error in its place.

        A generator is read a batch at a time, so it may be endless.
        """
        if not (isinstance(top_k, Integral) and top_k >= 1):
            raise SettingsError(f"top_k cannot be {top_k!r}. Use a whole number from 1.")
        if not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
            raise SettingsError(
                f"min_confidence cannot be {min_confidence!r}. Use a fraction from 0 to 1, such as 0.8."
            )
        warn_if_one_class(model := self._learned())
        if min_confidence and not model.learner.head.calibrated:
            log.warning(
                "The head %s gives confidences that are not calibrated. Those of the recipes default and fast are.",
                self._recipe.model.head,
            )
        return self._predictions(model, open_unlabelled(images, model.vision.batch_size), top_k, min_confidence)

    def evaluate(
        self, data: Any, labels: Any = None, *, skip_unreadable: bool = False, columns: Sequence[str] | None = None
    ) -> Evaluation:
        """Score labelled images, in any form that `learn` takes. All classes so far compete for each image.

        Classes that the model has not learned are left out, and named in the result.
        """
        warn_if_one_class(model := self._learned())
        found = open_labelled(data, labels, expected=model.classes, columns=columns)
        classes, filled = model.classes, found.filled_classes()
        unknown = [name for name in filled if name not in classes]
        if len(unknown) == len(filled):
            raise DataError(
                f"{found.origin} holds no image of a class that the model knows. "
                f"Its classes are {some(found.classes)}, and the model's are {some(classes)}."
            )
        scored = found.select([name for name in filled if name not in unknown]).in_source_order()
        answers: list[Answer] = []
        errors: list[ImageError] = []
        for batch, confidences in model.confidences(scored, self._progress, "Evaluating"):
            errors += batch.errors.values()
            shares, places = (part.tolist() for part in confidences.max(1))
            for label, place, share in zip(scored.labels[batch.indices], places, shares, strict=True):
                answers.append(Answer(scored.classes[label], classes[place], share))
        if not (skip_unreadable and answers):
            refuse_unreadable(errors)
        return evaluation([task.classes for task in model.tasks], answers, unknown, errors)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False, keep_undo: bool = True) -> None:
        """Write the model to a folder, whole or not at all.

        The folder may be new, empty, or hold an earlier state of this model. Only `overwrite=True` replaces another
        or a damaged model, or brings back a change that was undone there. With `keep_undo`, what the folder held stays
        in it for `evergrow undo`.
        """
        model, folder = self._learned(), ModelFolder(path)
        model.save(folder.path, overwrite, keep_undo, self._seen.get(folder.real_path))
        self._seen = self._seen | {folder.real_path: model.history[-1]}

    def __repr__(self) -> str:
        return f"<Classifier {self._recipe.name}: {counted(len(self.classes), 'class')}>"

    def _learned(self) -> Model:
        if not self._model:
            raise ModelError("The model has learned nothing yet. Call learn first, or open one with Classifier.load.")
        return self._model

    def _predictions(
        self, model: Model, windows: Iterable[Window], top_k: int, min_confidence: float
    ) -> Generator[Prediction | ImageError, None, None]:
        classes = model.classes
        batches = (
            (each, part)
            for each in windows
            for part in model.confidences(each, self._progress, "Predicting", each.start)
        )
        for images, (batch, confidences) in batches:
            results: dict[int, Prediction | ImageError] = dict(batch.errors)
            # A stable sort gives a tie to the earlier class, as `evaluate` does.
            shares, places = (part[:, :top_k].tolist() for part in confidences.sort(descending=True, stable=True))
            for row, index in enumerate(batch.indices):
                top = [Candidate(classes[place], share) for place, share in zip(places[row], shares[row], strict=True)]
                label = top[0].label if top[0].confidence >= min_confidence else None
                results[index] = Prediction(path_of(images[index]), label, top[0].confidence, top)
            yield from (results[index] for index in sorted(results))


def _fair(recipe: Recipe) -> Recipe:
    if leaks := recipe.leaks():
        raise SettingsError(f"{leaks[0]}. Only `evergrow bench` takes that setting; leave it out.")
    return recipe
