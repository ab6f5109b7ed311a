"""The one object that users hold."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import torch

from evergrow.data.images.decode import ImageInput
from evergrow.data.labelled import class_name
from evergrow.data.sources.opening import open_labelled, open_task
from evergrow.data.sources.unlabelled import open_unlabelled
from evergrow.errors import ImageError, ModelError, SettingsError, counted
from evergrow.model import advice, answers
from evergrow.model.model import Model
from evergrow.model.recipe import Recipe, RecipeSource
from evergrow.results import Evaluation, Prediction
from evergrow.storage.folder import ConflictError, ModelFolder
from evergrow.storage.transaction import checkpoints_of, forget_checkpoints, turn_at
from evergrow.training.hardware import choose_hardware
from evergrow.training.ranks import current_ranks
from evergrow.utils.files import path_from
from evergrow.utils.notices import collecting
from evergrow.utils.progress import Progress
from evergrow.utils.settings import normalised_keys


class Classifier:
    """An image classifier that learns new classes task by task, and needs no image of an earlier task.

    Any number of threads may predict and evaluate, also while one changes the model. They get its state before that
    change, or after it.

    Args:
        recipe: A packaged recipe's name, or a TOML file. Its backbone is fetched by the first `learn`.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto, float32, bfloat16 or float16.
        progress: Whether to show progress and time left on standard error.
        **settings: Keys of the recipe to override, such as `backbone` or `epochs`.

    Raises:
        SettingsError: The recipe, a setting or the device is unknown or out of range.
    """

    warnings: list[str]
    """Opening and changing the model through this object has warned of these. Each also went to the logger."""

    def __init__(
        self,
        recipe: RecipeSource = "default",
        *,
        device: str | torch.device = "auto",
        precision: str = "auto",
        progress: bool = False,
        **settings: Any,
    ) -> None:
        self.warnings = []
        with collecting(self.warnings):
            self._hardware = choose_hardware(device, precision)
        self._progress = Progress(progress)
        self._model = _fair(Model.new(Recipe.open(recipe).changed(settings), self._hardware, self._progress))
        self._seen: dict[Path, str | None] = {}
        """Each folder had this stamp when this object last read or wrote it."""
        self._task_settings: dict[str, Any] = {}
        self._checkpoints: Path | None = None
        """A transaction gives these two to every `learn` in it."""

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
        """Open a saved model, with its backbone. The folder is only read.

        Args:
            path: The model's folder.
            backbone: Where its backbone is now, if that has moved: a folder, a name on the Hub, or name@revision.
            device, precision, progress: As for a new `Classifier`.

        Raises:
            ModelError: The folder holds no model, a damaged one, or one of a later format.
            BackboneError: No backbone with the weights that it was trained on can be had.
        """
        self = cls(device=device, precision=precision, progress=progress)
        with collecting(self.warnings):
            self._open(ModelFolder(path), backbone, shared=False)
            self._model.load()
        return self

    @classmethod
    @contextmanager
    def edit(
        cls,
        path: str | os.PathLike[str],
        recipe: RecipeSource | None = None,
        *,
        keep_undo: bool = True,
        device: str | torch.device = "auto",
        precision: str = "auto",
        progress: bool = False,
        **settings: Any,
    ) -> Iterator[Self]:
        """Lock a model's folder, give the model, and save it at the end of the block. After an error, nothing is saved.

        Other writers wait, and readers get the earlier state meanwhile. All that the block does is one step for `undo`.
        The backbone is loaded only if a change needs it. It is shared with any model of this process that has it, and
        stays loaded for the next `edit`. A `learn` that is killed goes on when it is asked for again.

        Args:
            path: The model's folder. If it holds none, the first `learn` creates it.
            recipe, **settings: For a new model, as for a new `Classifier`. A model that exists takes training settings
                for the tasks of this block, takes `backbone` as `load` does, and refuses any others that it lacks.
            keep_undo: As for `save`.
            device, precision, progress: As for a new `Classifier`.

        Raises:
            ModelError: The folder holds something other than a whole model, or cannot be written.
            SettingsError: The recipe or a setting is unknown, or contradicts the model.
        """
        self = cls(device=device, precision=precision, progress=progress)
        folder, ranks = ModelFolder(path), current_ranks()
        # Under torchrun only rank 0 locks and writes. The others wait for its word, so they too are under its lock.
        with turn_at(folder) if ranks.leads else nullcontext():
            with collecting(self.warnings):
                self._begin(folder, ranks.from_leader(folder.holds_model), recipe, normalised_keys(settings.items()))
            start = self._model.stamp
            yield self
            ranks.wait()  # a rank that has failed never gets here
            if ranks.leads and self._model.stamp != start:
                try:
                    self.save(path, keep_undo=keep_undo)
                except ConflictError:
                    raise ModelError(
                        f"{path} was changed from elsewhere meanwhile, so nothing was saved. Try again."
                    ) from None
                forget_checkpoints(folder)
        self._task_settings, self._checkpoints = {}, None

    @property
    def classes(self) -> list[str]:
        """The names of all classes so far, in the order of learning."""
        return self._model.classes.names

    def info(self) -> dict[str, Any]:
        """Give what `evergrow info --json` prints: the recipe, backbone, classes, tasks and number of parameters.

        Raises:
            ModelError: The model has learned nothing yet.
        """
        model = self._model
        return model.state.restated(recipe=model.recipe.to_dict()).info()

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

        Args:
            data: A folder with a folder for each class; an archive, CSV or Parquet file; (images, labels); a data set
                of (image, label) pairs; or a DataFrame. With `labels`, it is the images.
            labels: Text or a whole number for each image.
            classes: Learn only these.
            per_class: Use only the first so many images of each class.
            columns: The headings of a table's column of images and of its column of labels, where they are unclear.
            checkpoints: A folder where the work's state is kept every minute. The same call goes on from there.
            **settings: Training settings, such as `epochs`, for this task alone.

        Returns:
            This model.

        Raises:
            DataError: The data is unclear, has an unreadable image, or is a task that the recipe cannot take.
            SettingsError: A setting is unknown, or contradicts the model.
            BackboneError, LanguageError: A pretrained model cannot be had.
            TrainingError: Training diverged.
        """
        model = self._model
        recipe = model.recipe.for_later_task(self._task_settings | normalised_keys(settings.items()))
        folder = self._checkpoints if checkpoints is None else path_from("checkpoints", checkpoints)
        with collecting(self.warnings):
            task = open_task(data, labels, model.classes.indices, classes, per_class, columns)
            recipe.check_task(task, model.classes.indices)
            advice.warn_of_labels(task, model.classes.indices)
            self._model, outcome = model.with_task(task, recipe, self._progress, folder)
            advice.warn_of_classes(self._model, task.classes, outcome)
        return self

    def remove(self, *classes: str | int) -> Self:
        """Retire classes. Their names are deleted, and their photos keep a small influence on the other classes.

        Returns:
            This model.

        Raises:
            DataError: A class is unknown, or none would be left.
            SettingsError: No class is named, or the recipe cannot remove any.
        """
        if not classes:
            raise SettingsError("No class is named. Name at least one.")
        self._model = self._model.without(list(map(class_name, classes)))
        return self

    def predict(
        self, images: ImageInput | Iterable[ImageInput], *, top_k: int = 1, min_confidence: float = 0
    ) -> list[Prediction]:
        """Say which class each image shows.

        Args:
            images: One or many: paths, folders of images, bytes, open files, Pillow images, or uint8 arrays or tensors.
            top_k: How many classes each prediction ranks.
            min_confidence: Below this fraction, a prediction's label is None.

        Returns:
            A prediction for each image, in order.

        Raises:
            ImageError: An image cannot be read.
            DataError: No path leads to an image.
            ModelError: The model has learned nothing yet.
        """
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
        """Do as `predict` does, but give results as they are ready, and an unreadable image's error in its place.

        A generator is read a batch at a time, so it may be endless.
        """
        if not (isinstance(top_k, Integral) and top_k >= 1):
            raise SettingsError(f"top_k cannot be {top_k!r}. Use a whole number from 1.")
        if not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
            raise SettingsError(
                f"min_confidence cannot be {min_confidence!r}. Use a fraction from 0 to 1, such as 0.8."
            )
        model = self._model.load()
        advice.warn_of_confidences(model, relied_on=bool(min_confidence))
        windows = open_unlabelled(images, model.extractor.batch_size)
        return answers.predictions(model, windows, top_k, min_confidence, self._progress)

    def evaluate(
        self, data: Any, labels: Any = None, *, skip_unreadable: bool = False, columns: Sequence[str] | None = None
    ) -> Evaluation:
        """Score labelled images. All classes so far compete for each.

        Args:
            data, labels, columns: As for `learn`. Classes that the model has not learned are left out, and named in
                the result.
            skip_unreadable: Whether to leave out an unreadable image and name it in the result, and not raise.

        Raises:
            DataError: The data is unclear, has an unreadable image, or has no class that the model knows.
            ModelError: The model has learned nothing yet.
        """
        model = self._model.load()
        advice.warn_of_confidences(model, relied_on=False)
        found = open_labelled(data, labels, expected=model.classes.indices, columns=columns)
        return answers.evaluate(model, found, skip_unreadable, self._progress)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False, keep_undo: bool = True) -> None:
        """Write the model to a folder, whole or not at all.

        Args:
            path: A folder that is new or empty, or holds an earlier state of this model.
            overwrite: Whether to replace another or a damaged model there, or bring back a change that was undone.
            keep_undo: Whether what the folder held stays in it, for `evergrow undo`.

        Raises:
            ModelError: The folder holds something that saving would lose, or cannot be written.
        """
        model, folder = self._model, ModelFolder(path)
        model.save(folder.path, overwrite, keep_undo, self._seen.get(folder.real_path))
        self._seen = self._seen | {folder.real_path: model.stamp}

    def __repr__(self) -> str:
        return f"<Classifier {self._model.recipe.name}: {counted(len(self.classes), 'class')}>"

    def _open(self, folder: ModelFolder, backbone: str | os.PathLike[str] | None, shared: bool) -> None:
        self._model = _fair(Model.open(folder, backbone, self._hardware, self._progress, shared))
        self._seen = {folder.real_path: self._model.stamp}

    def _begin(
        self, folder: ModelFolder, exists: bool, recipe: RecipeSource | None, settings: Mapping[str, Any]
    ) -> None:
        """Start a transaction, on the model in the folder or on a new one."""
        self._checkpoints = checkpoints_of(folder)
        if not exists:
            asked = Recipe.open(recipe or "default").changed(settings)
            self._model = _fair(Model.new(asked, self._hardware, self._progress, shared=True))
            return
        self._open(folder, None, shared=True)
        self._task_settings = (self._model.recipe.asked_by(recipe) if recipe else {}) | dict(settings)
        backbone = self._task_settings.pop("backbone", None)  # it is judged by its weights, since it may have moved
        self._model.recipe.for_later_task(self._task_settings)  # a contradiction is refused before anything is fetched
        if backbone not in (None, self._model.recipe.model.backbone):
            self._open(folder, backbone, shared=True)


def _fair(model: Model) -> Model:
    if leaks := model.recipe.leaks():
        raise SettingsError(f"{leaks[0]}. Only `evergrow bench` takes that setting; leave it out.")
    return model
