"""The one object that users hold."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from evergrow.data.images.decode import ImageInput
from evergrow.data.labelled import class_name
from evergrow.data.sources.opening import open_task
from evergrow.data.sources.unlabelled import all_of
from evergrow.errors import ImageError, ModelError, SettingsError, counted
from evergrow.model import advice, answers, corrections
from evergrow.model.model import Model
from evergrow.model.photos import Intake, hashes_of
from evergrow.model.recipe import Recipe, RecipeSource
from evergrow.model.review import review
from evergrow.results import Evaluation, Prediction, Review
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
        precision: auto, float32, bfloat16 or float16; or int8, which predicts and learns but cannot train.
        progress: Whether to show progress and time left on standard error.
        **settings: Keys of the recipe to override, such as `backbone` or `epochs`.

    Raises:
        SettingsError: The recipe, a setting or the device is unknown or out of range.
    """

    warnings: list[str]
    """Opening and changing the model through this object has warned of these. Each also went to the logger."""
    review: Review | None
    """The last `learn` did this, and found this of its photos."""

    def __init__(
        self,
        recipe: RecipeSource = "default",
        *,
        device: str | torch.device = "auto",
        precision: str = "auto",
        progress: bool | Progress = False,
        **settings: Any,
    ) -> None:
        self.warnings, self.review = [], None
        with collecting(self.warnings):
            self._hardware = choose_hardware(device, precision)
        self._progress = progress if isinstance(progress, Progress) else Progress(progress)
        asked = Recipe.open_for(recipe, settings).changed(settings)
        self._model = _fair(Model.new(asked, self._hardware, self._progress))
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
        progress: bool | Progress = False,
        **settings: Any,
    ) -> Iterator[Self]:
        """Lock a model's folder, give the model, and save it at the end of the block. After an error, nothing is saved.

        Other writers wait, and readers get the earlier state meanwhile. All that the block does is one step for `undo`.
        The backbone is loaded only if a change needs it. It is shared with any model of this process that has it, and
        stays loaded for the next `edit`. A `learn` that is killed goes on when it is asked for again.

        Args:
            path: The model's folder. If it holds none, the first `learn` or `add` creates it.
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
        """Give what `evergrow info --json` prints: the recipe, backbone, classes, tasks and estimated accuracy.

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
        label: str | int | None = None,
        classes: Sequence[str | int] | None = None,
        per_class: int | None = None,
        columns: Sequence[str] | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """Add one task: new classes, or more images of known ones. After an error or an interrupt, nothing has changed.

        With `default` and `fast`, a photo that is known under its label is left out, and one that is known under
        another label moves. `review` then says what was done, and estimates the accuracy.

        Args:
            data: A folder with a folder for each class; an archive, CSV or Parquet file; (images, labels); a data set
                of (image, label) pairs; or a DataFrame. With `labels` or `label`, it is the images.
            labels: Text or a whole number for each image.
            label: The one class of all the images, which are then given as to `predict`.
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
            if label is not None and not (labels is None and classes is None and columns is None):
                raise SettingsError("--label gives all the images one class, so leave other labels and columns out.")
            given = data if label is None else all_of(data, label)
            task = open_task(given, labels, model.classes.indices, classes, per_class, columns)
            recipe.check_task(task, model.classes.indices)
            intake = model.photos.intake(task, model.classes) if recipe.grows() else Intake(task, hashes_of(task))
            fresh, checked = intake.images, []
            if len(fresh):
                advice.warn_of_labels(fresh, model.classes.indices)
                self._model, outcome = model.with_task(intake, recipe, self._progress, folder)
                advice.warn_of_classes(self._model, fresh.classes, outcome)
                checked = outcome.check.answers(self.classes) if outcome.check else []
            self.review = review(len(fresh), len(task) - len(fresh), len(intake.leaving or ()), checked)
        return self

    def add(self, *classes: str, looks_like: str | None = None) -> Self:
        """Add classes by name alone. Photos can follow at any time.

        Args:
            *classes: Plain words for what the photos will show, such as "glass bottle".
            looks_like: Words that are read in place of one class's name, where that is a code. The class may be known.

        Returns:
            This model.

        Raises:
            DataError: A name means nothing or is too like another, or the recipe or the backbone reads no names.
            LanguageError: The description is too long.
        """
        names = _named(classes)
        if looks_like is not None and (len(names) > 1 or not any(map(str.isalpha, str(looks_like)))):
            raise SettingsError("--looks-like takes a few words for one class, such as 'a green glass bottle'.")
        with collecting(self.warnings):
            self._model = corrections.add(self._model, names, looks_like and class_name(" ".join(looks_like.split())))
        return self

    def forget(self, images: ImageInput | Iterable[ImageInput]) -> Self:
        """Take learned photos out again. A class that is left with none goes too, unless it was added by name.

        Args:
            images: The very files or pixels that were learned, given as to `predict`. Any others bring a warning.

        Returns:
            This model.

        Raises:
            DataError: None of the photos was learned, one cannot be read, or no class would be left.
            SettingsError: The recipe cannot give photos up.
        """
        with collecting(self.warnings):
            self._model = corrections.forget(self._model, all_of(images, "unlabelled"), self._progress)
        return self

    def rename(self, old: str | int, new: str | int) -> Self:
        """Give a class another name. That needs no photos.

        Returns:
            This model.

        Raises:
            DataError: The class is unknown, or the name is taken.
        """
        self._model = corrections.rename(self._model, class_name(old), class_name(new))
        return self

    def merge(self, *classes: str | int, into: str | int) -> Self:
        """Make one class of several, as if their photos had come under one label. That needs no photos.

        Args:
            *classes: The classes to join.
            into: One of them, another class, or a new name.

        Returns:
            This model.

        Raises:
            DataError: A class is unknown.
            SettingsError: There is only one class to merge, or the recipe cannot merge any.
        """
        self._model = corrections.merge(self._model, _named(classes), class_name(into))
        return self

    def remove(self, *classes: str | int) -> Self:
        """Retire classes. Their names are deleted, and their photos keep a small influence on the other classes.

        Returns:
            This model.

        Raises:
            DataError: A class is unknown, or none would be left.
            SettingsError: No class is named, or the recipe cannot remove any.
        """
        self._model = corrections.remove(self._model, _named(classes))
        return self

    def predict(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
    ) -> list[Prediction]:
        """Say which class each image shows.

        Args:
            images: One or many: paths, folders of images, bytes, open files, Pillow images, or uint8 arrays or tensors.
            top_k: How many classes each prediction ranks.
            min_confidence: Below this fraction, a prediction's label is None.
            reject_unknown: Whether the label is also None for a photo that is like nothing learned.

        Returns:
            A prediction for each image, in order.

        Raises:
            ImageError: An image cannot be read.
            DataError: No path leads to an image.
            ModelError: The model has learned nothing yet.
        """
        predictions = []
        results = self.predict_each(images, top_k=top_k, min_confidence=min_confidence, reject_unknown=reject_unknown)
        with closing(results):
            for result in results:
                if isinstance(result, ImageError):
                    raise result
                predictions.append(result)
        return predictions

    def predict_each(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
    ) -> Generator[Prediction | ImageError, None, None]:
        """Do as `predict` does, but give results as they are ready, and an unreadable image's error in its place.

        A generator is read a batch at a time, so it may be endless.
        """
        question = answers.Question(top_k, min_confidence, reject_unknown)
        return answers.predict(self._model.load(), images, question, self._progress)

    def embed(self, images: ImageInput | Iterable[ImageInput]) -> NDArray[np.float32]:
        """Give the features that the model classifies by, (images, width). A task that trains changes them.

        It takes images and raises errors as `predict` does.
        """
        model = self._model.load()
        return answers.embed(model, images, model.feature_width, self._progress)

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        skip_unreadable: bool = False,
        columns: Sequence[str] | None = None,
        report: str | os.PathLike[str] | None = None,
    ) -> Evaluation:
        """Score labelled images. All classes so far compete for each.

        Args:
            data, labels, columns: As for `learn`. Classes that the model has not learned are left out, and named in
                the result.
            skip_unreadable: Whether to leave out an unreadable image and name it in the result, and not raise.
            report: An HTML file to write, which shows the mistakes as pictures.

        Raises:
            DataError: The data is unclear, has an unreadable image, or has no class that the model knows.
            ModelError: The model has learned nothing yet.
        """
        model = self._model.load()
        return answers.evaluate(
            model, data, labels, self._progress, skip_unreadable=skip_unreadable, columns=columns, report=report
        )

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
            asked = Recipe.open_for(recipe or "default", settings).changed(settings)
            self._model = _fair(Model.new(asked, self._hardware, self._progress, shared=True))
            return
        self._open(folder, None, shared=True)
        self._task_settings = (self._model.recipe.asked_by(recipe) if recipe else {}) | dict(settings)
        backbone = self._task_settings.pop("backbone", None)  # it is judged by its weights, since it may have moved
        self._model.recipe.for_later_task(self._task_settings)  # a contradiction is refused before anything is fetched
        if backbone not in (None, self._model.recipe.model.backbone):
            self._open(folder, backbone, shared=True)


def model_of(classifier: Classifier) -> Model:
    """Give the model at this moment, to the rooms above this one. It is no part of the public interface."""
    return classifier._model


def _named(classes: Sequence[str | int]) -> list[str]:
    if not classes:
        raise SettingsError("No class is named. Name at least one.")
    if not all(isinstance(name, str | Integral) for name in classes):
        raise SettingsError("A class is named by text or a whole number. Give each as an argument of its own.")
    return list(dict.fromkeys(map(class_name, classes)))


def _fair(model: Model) -> Model:
    if leaks := model.recipe.leaks():
        raise SettingsError(f"{leaks[0]}. Only `evergrow bench` takes that setting; leave it out.")
    return model
