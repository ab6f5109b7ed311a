"""The one object that users hold."""

import logging
import os
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import torch

from evergrow.data.batches import refuse_unreadable
from evergrow.data.decode import ImageInput, path_of
from evergrow.data.labelled import class_name
from evergrow.data.sources import open_labelled, open_unlabelled
from evergrow.errors import DataError, ImageError, ModelError, SettingsError, counted, some
from evergrow.model import Model
from evergrow.progress import Progress
from evergrow.recipe import Recipe, RecipeSource
from evergrow.results import Answer, Candidate, Evaluation, Prediction, evaluation
from evergrow.storage.folder import ModelFolder
from evergrow.training.hardware import choose_hardware

log = logging.getLogger(__name__)

FEW_IMAGES = 5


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
        self._model = Model.open(ModelFolder(path), backbone, self._hardware, self._progress)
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
        checkpoints: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """Add one task: new classes, or more images of known ones. After an error or an interrupt, nothing has changed.

        `data` is a folder with a folder for each class, a zip, CSV or Parquet file, (images, labels), or a data set.
        `classes` keeps only those, and `per_class` only the first images of each. `settings` change training
        settings, such as `epochs`, for this task alone. With a folder as `checkpoints`, the work's state is kept there
        every minute and after each epoch, and the same call goes on from it.
        """
        recipe = self._recipe.for_later_task(settings)
        task = open_labelled(data, labels).select(classes, per_class)
        recipe.check_task(task, self.classes)
        model = self._model or Model.start(self._recipe, self._hardware, self._progress)
        folder = None if checkpoints is None else Path(checkpoints).expanduser()
        self._model = model.with_task(task, recipe, self._progress, folder)
        _advise(self._model)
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
        """One prediction an image, in order. Images are paths, folders of them, Pillow images or uint8 arrays."""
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
        """As `predict`, but results come as they are ready, and an unreadable image gives its error in its place."""
        if top_k < 1:
            raise SettingsError(f"top_k cannot be {top_k}. Use 1 or more.")
        if not 0 <= min_confidence <= 1:
            raise SettingsError(f"min_confidence cannot be {min_confidence}. Use a fraction from 0 to 1, such as 0.8.")
        if min_confidence and not self._learned().learner.head.calibrated:
            log.warning(
                "The head %s gives confidences that are not calibrated. Those of the recipes default and fast are.",
                self._recipe.model.head,
            )
        return self._predictions(self._learned(), open_unlabelled(images), top_k, min_confidence)

    def evaluate(self, data: Any, labels: Any = None, *, skip_unreadable: bool = False) -> Evaluation:
        """Score labelled images, in any form that `learn` takes. All classes so far compete for each image.

        Classes that the model has not learned are left out, and named in the result.
        """
        model, found = self._learned(), open_labelled(data, labels)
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

        The folder may be new, empty, or hold an earlier state of this model. Any other model there is replaced only
        with `overwrite=True`. With `keep_undo`, what the folder held stays in it for `evergrow undo`.
        """
        self._learned().save(path, overwrite, keep_undo)

    def __repr__(self) -> str:
        return f"<Classifier {self._recipe.name}: {counted(len(self.classes), 'class')}>"

    def _learned(self) -> Model:
        if not self._model:
            raise ModelError("The model has learned nothing yet. Call learn first, or open one with Classifier.load.")
        return self._model

    def _predictions(
        self, model: Model, images: list[ImageInput], top_k: int, min_confidence: float
    ) -> Generator[Prediction | ImageError, None, None]:
        classes = model.classes
        for batch, confidences in model.confidences(images, self._progress, "Predicting"):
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


def _advise(model: Model) -> None:
    """On the latest task."""
    images = Counter[str]()
    for task in model.tasks:
        images.update(dict(zip(task.classes, task.images, strict=True)))
    if few := [f"{name} ({images[name]})" for name in model.tasks[-1].classes if images[name] < FEW_IMAGES]:
        log.warning("Too few photos to be reliable: %s. A class needs %d, and gains from more.", some(few), FEW_IMAGES)
    if pairs := [f"{new} looks like {known}" for new, known in model.lookalikes.items()]:
        log.warning("%s. Check that they are different classes, and expect mix-ups.", some(pairs))
    elif len(model.tasks) > 1 and not model.learner.head.keeps_means:
        log.info("This model's head cannot tell whether a new class looks like an old one. The recipe default can.")
