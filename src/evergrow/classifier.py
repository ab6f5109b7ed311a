"""`Classifier`, the public interface. Its methods check their arguments and call into `evergrow.model`."""

import copy
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.data.class_names import class_name, known_name
from evergrow.data.filing import check_sorting, copy_by_guess, sort_into
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageInput, path_of
from evergrow.data.regions import RegionSpec
from evergrow.data.sources.opening import parse_choices
from evergrow.data.sources.unlabelled import list_photos, open_with_label
from evergrow.encoders.hardware import choose_hardware
from evergrow.errors import EvergrowError, ImageError, ModelError, SettingsError, as_option, counted
from evergrow.export.exported_model import ExportedModel, is_onnx, refuse_options
from evergrow.export.files import export
from evergrow.model import edits, notebook, prediction, reports
from evergrow.model.audit import audit
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.combination import combine
from evergrow.model.evaluation import evaluate
from evergrow.model.examples import EmbeddingCache, examples_in
from evergrow.model.forgetting import forget
from evergrow.model.learning import learn, open_training_data
from evergrow.model.loaded import LoadedModel
from evergrow.model.locator_learning import LocatorOptions
from evergrow.model.opening import new_model, open_model, reopen_model
from evergrow.model.predictor import Predictor
from evergrow.model.preview import preview
from evergrow.model.rebuild import rebuild
from evergrow.model.scoring import PredictionOptions
from evergrow.model.suggestion import check_count, suggest
from evergrow.model.watch import watch
from evergrow.recipes.recipe import Recipe, RecipeSource
from evergrow.registry import load_service
from evergrow.results import (
    Audit,
    Evaluation,
    Example,
    Export,
    HistoryEntry,
    Prediction,
    Preview,
    Review,
)
from evergrow.storage.folder_reader import ConflictError
from evergrow.storage.repository import Repository, WorkingCopy
from evergrow.utils.files import path_from
from evergrow.utils.hardware import Hardware, current_ranks
from evergrow.utils.reporting import Progress, collect_warnings, warn
from evergrow.utils.settings import normalised_keys
from evergrow.view import ModelView

AnyPath = str | os.PathLike[str]
Images = ImageInput | Iterable[ImageInput | ImageBytes]


class Classifier:
    """An image classifier that learns new classes task by task, and needs no image of an earlier task.

    Any number of threads may predict and evaluate, even while one thread changes the model. Each call sees the model
    either before that change or after it.

    Args:
        recipe: The name of a packaged recipe, or a TOML file. The first `learn` downloads the recipe's backbone.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto, float32, bfloat16, float16 or int8. In int8 a model can predict and learn, but cannot train.
        progress: Whether to show the progress and the time left on standard error.
        **settings: Settings that override the recipe's, such as `backbone` or `epochs`.

    Attributes:
        warnings: The warnings from opening and changing the model through this object. They are also logged.
        review: What the last `learn` did, and how accurate the model is likely to be on its photos.

    Raises:
        SettingsError: The recipe, a setting or the device is unknown or out of range.
    """

    warnings: list[str]
    review: Review | None
    _predictor: Predictor
    _working_copy: WorkingCopy

    def __init__(
        self,
        recipe: RecipeSource = "default",
        *,
        device: object = "auto",
        precision: str = "auto",
        progress: bool | Progress = False,
        **settings: Any,
    ) -> None:
        self._initialise(progress)
        with collect_warnings(self.warnings):
            self._create(recipe, settings, choose_hardware(device, precision))

    @classmethod
    def load(
        cls,
        path: AnyPath,
        *,
        backbone: AnyPath | None = None,
        device: object = "auto",
        precision: str = "auto",
        progress: bool = False,
    ) -> Self:
        """Open a saved model and load its backbone. Nothing is written until you call `save`.

        Args:
            path: The model's folder, a snapshot, or an ONNX file. An ONNX file can only predict.
            backbone: Where the backbone is now, if it has moved: a folder, a name on the Hub, or name@revision.
            device, precision, progress: As for a new `Classifier`.

        Raises:
            ModelError: The path holds no model, a damaged one, or one of a later format.
            BackboneError: The backbone that the model was trained on cannot be found.
        """
        self = cls._without_model(progress)
        repository = Repository(path)
        signature = repository.signature()
        with collect_warnings(self.warnings):
            if is_onnx(repository.path):
                refuse_options(repository.path, device=device, precision=precision, backbone=backbone)
                self._take_stored(ExportedModel(repository.path), repository, signature)
            else:
                model = open_model(repository, choose_hardware(device, precision), self._progress, backbone=backbone)
                _refuse_leaks(model.recipe)
                self._take_stored(model.load(), repository, signature)
        return self

    @classmethod
    @contextmanager
    def edit(
        cls,
        path: AnyPath,
        recipe: RecipeSource | None = None,
        *,
        keep_undo: bool = True,
        device: object = "auto",
        precision: str = "auto",
        progress: bool | Progress = False,
        **settings: Any,
    ) -> Iterator[Self]:
        """Lock a model's folder, yield the model, and save it when the block ends. After an error, nothing is saved.

        Other writers wait for the block, and readers see the earlier state until it ends. Everything that the block
        does is one step for `undo`. If the process is killed during `learn`, the same call resumes that work.

        The backbone is loaded only if a change needs it. It is shared with any other model of this process that uses
        it, and it stays loaded for the next `edit`.

        Args:
            path: The model's folder. If there is no model yet, the first `learn` or `add` creates it.
            recipe, **settings: For a new model, these are as for a new `Classifier`. An existing model uses training
                settings for the tasks in this block, and takes `backbone` as `load` does. It refuses any other
                setting that differs from its own.
            keep_undo: As for `save`.
            device, precision, progress: As for a new `Classifier`.

        Raises:
            ModelError: The folder holds something other than a whole model, or cannot be written.
            SettingsError: The recipe or a setting is unknown, or contradicts the model.
        """
        self = cls._without_model(progress)
        with collect_warnings(self.warnings):
            hardware = choose_hardware(device, precision)
        repository = Repository(path)
        ranks = current_ranks()
        # Under torchrun, only rank 0 locks and writes. The other ranks wait for it, so its lock covers them too.
        with repository.transaction() if ranks.is_leader else nullcontext():
            with collect_warnings(self.warnings):
                if ranks.from_leader(repository.holds_model):
                    self._open_to_edit(repository, recipe, settings, hardware)
                else:
                    self._create(recipe or "default", settings, hardware, shared=True)
                    self._working_copy = WorkingCopy(repository)
            stamp_before = self.stamp
            self._checkpoints = repository.checkpoint_folder
            yield self
            ranks.wait()  # a rank that has failed never gets here, so nothing is saved
            if ranks.is_leader and self.stamp != stamp_before:
                self._commit(repository, keep_undo, existed=stamp_before is not None)
        self._task_settings = {}
        self._checkpoints = None

    @property
    def classes(self) -> list[str]:
        """The names of all classes so far, in the order in which they were learned."""
        return self._predictor.classes.predictable_names

    @property
    def stamp(self) -> str | None:
        """A hash that changes with every change to the model. It is None until the model has learned something."""
        return self._predictor.state.manifest.stamp if self._predictor.classes.rows else None

    def info(self) -> dict[str, Any]:
        """Return what `evergrow info --json` prints: the recipe, backbone, classes, tasks and estimated accuracy.

        Raises:
            ModelError: The model has learned nothing yet.
        """
        return self._predictor.state.info()

    def examples(self) -> list[Example]:
        """List the photos that the model keeps an example of, in the order in which they were learned."""
        return examples_in(self._predictor.state)

    def history(self) -> list[HistoryEntry]:
        """Return the last twenty changes, the latest first. Each call that changed this object counts as one."""
        return self._working_copy.history(self._predictor.state)

    def learn(
        self,
        data: Any,
        labels: Any = None,
        *,
        label: str | int | None = None,
        unknown: bool = False,
        find: bool = False,
        normal: bool = False,
        locator: AnyPath | None = None,
        box: Sequence[float] | str | None = None,
        classes: Sequence[str | int] | None = None,
        per_class: int | None = None,
        columns: Sequence[str] | None = None,
        layout: str | None = None,
        again: bool = False,
        checkpoints: AnyPath | None = None,
        **settings: Any,
    ) -> Self:
        """Learn one task: new classes, or more images of known ones. After an error or an interrupt, nothing changes.

        With the recipes `default` and `fast`, a photo that is already known under its label is skipped, and one that is
        known under another label moves. Afterwards, `review` says what was done and estimates the accuracy.

        Args:
            data: Labelled images. That can be a folder or archive with one subfolder per class, the export of a
                labelling tool, a table of labels, a Parquet file, a pair (images, labels), a data set of (image, label)
                pairs, or a DataFrame. With `labels`, `label` or `unknown`, it is just the images.
            labels: A text or a whole number for each image.
            label: One class for all the images, which you then give as for `predict`. From a video, the most varied
                frames are learned.
            unknown: Whether the images belong to no class. Photos that resemble them are then called unknown.
            find: If the images are boxes, whether to also learn to find such objects. If they are whole photos, whether
                to learn the most prominent region of each. The model must then be able to locate already.
            normal: Whether the images, which must be of one class, show what is normal, such as good parts or an empty
                scene. The model then detects and locates anything unusual.
            locator: With `find` or `normal`, the backbone to locate with, instead of facebook/dinov2-small.
            box: With `label` or `unknown`, the region of each image to learn, as for `predict`.
            classes: Learn only these classes of the data.
            per_class: Use at most this many images per class, starting with the first.
            columns: The headings of a table's image column and label column, if they cannot be guessed.
            layout: The name of the data's layout, such as "folders", "coco" or "yolo". It is needed only if an error
                says that the data is ambiguous.
            again: Whether to take the labels exactly as given. By default, learning a folder a second time does not
                undo your corrections, and a class's former name means that class.
            checkpoints: A folder in which the work is saved every minute. Repeat the call to resume from there.
            **settings: Training settings for this task only, such as `epochs`.

        Returns:
            This model.

        Raises:
            DataError: The data is ambiguous, has an unreadable image, or is a task that the recipe cannot take.
            SettingsError: A setting is unknown, or contradicts the model.
            BackboneError, LanguageError: A pretrained model cannot be loaded.
            TrainingError: Training diverged.
        """
        choices = parse_choices(columns, layout)
        if find and per_class is not None:
            raise SettingsError(
                f"With {as_option('per_class')}, a photo would lose some of its boxes, and those objects would be "
                f"learned as background. Leave it out, or leave {as_option('find')} out."
            )
        locating = LocatorOptions(bool(find), bool(normal), None if locator is None else str(locator))
        recipe = self._loaded.recipe.for_later_task(self._task_settings | normalised_keys(settings.items()))
        checkpoint_folder = self._checkpoints if checkpoints is None else path_from("checkpoints", checkpoints)
        with self._changing() as model:
            images, source = open_training_data(
                model.model,
                data,
                labels,
                label=label,
                unknown=unknown,
                box=box,
                classes=classes,
                per_class=per_class,
                choices=choices,
            )
            self._predictor, self.review = learn(
                model,
                images,
                recipe,
                self._progress,
                source=source,
                again=again,
                checkpoints=checkpoint_folder,
                cache=self.embedding_cache,
                locating=locating,
            )
        return self

    def preview(
        self,
        data: Any,
        labels: Any = None,
        *,
        label: str | int | None = None,
        unknown: bool = False,
        box: Sequence[float] | str | None = None,
        classes: Sequence[str | int] | None = None,
        per_class: int | None = None,
        columns: Sequence[str] | None = None,
        layout: str | None = None,
        again: bool = False,
        report: AnyPath | None = None,
    ) -> Preview:
        """Show how `learn` would read the data and what it would learn. This learns nothing and needs no backbone.

        Args:
            data, labels, label, unknown, box, classes, per_class, columns, layout, again: As for `learn`.
            report: An HTML file to write, which shows samples of each class.

        Raises:
            DataError: The data is ambiguous, has an unreadable image, or is a task that the recipe cannot take.
        """
        choices = parse_choices(columns, layout)
        report_file = None if report is None else reports.checked_destination(report)
        model = self._loaded.model
        warnings: list[str] = []
        with collect_warnings(warnings):
            images, source = open_training_data(
                model,
                data,
                labels,
                label=label,
                unknown=unknown,
                box=box,
                classes=classes,
                per_class=per_class,
                choices=choices,
            )
        return preview(model, images, self._progress, source=source, again=again, warnings=warnings, report=report_file)

    def add(self, *classes: str, looks_like: str | None = None) -> Self:
        """Add classes by name alone. You can teach them photos at any time.

        Args:
            *classes: Plain words for what the photos will show, such as "glass bottle".
            looks_like: A description of one class whose name is only a code. The class may already exist. An empty
                text removes its description.

        Returns:
            This model.

        Raises:
            DataError: A name means nothing or is too similar to another, or the model cannot use names.
            LanguageError: The description is too long.
        """
        names = self._class_names(classes)
        if looks_like is not None:
            has_letters = any(character.isalpha() for character in str(looks_like))
            if len(names) > 1 or not (has_letters or looks_like == ""):
                raise SettingsError(
                    f"{as_option('looks_like')} takes a few words for one class, such as 'a green bottle'."
                )
        if looks_like:
            looks_like = class_name(" ".join(looks_like.split()))
        with self._changing() as model:
            self._predictor = edits.add(model, names, looks_like)
        return self

    def forget(
        self,
        images: Images | None = None,
        *,
        example: str | Sequence[str] = (),
        box: Sequence[float] | str | None = None,
    ) -> Self:
        """Take learned photos out again. A class that loses its last photo is removed, unless it was added by name.

        Args:
            images: The same files or pixels that were learned, given as for `predict`. A photo's boxes and a
                video's frames are forgotten too. A photo that was not learned causes a warning, which names the
                examples that it resembles.
            example: One or more ids from `examples`. With an id, you do not need the photo.
            box: Forget only the region of each photo that was learned with this box. A box that was taught from an
                image in memory needs this, or its id.

        Returns:
            This model.

        Raises:
            DataError: None of the photos was learned, one cannot be read or taken out, or no class would be left.
            SettingsError: The recipe cannot forget photos.
        """
        is_several = isinstance(example, Iterable) and not isinstance(example, str)
        example_ids = [str(value) for value in example] if is_several else [str(example)]
        if images is None and not example_ids:
            raise SettingsError(f"Nothing is named to forget. Give photos, or {as_option('example')}.")
        with self._changing() as model:
            photos = None
            if images is not None:
                photos = RegionSpec.parse(box).crop_labelled(open_with_label(images, "unlabelled"))
            self._predictor = forget(model, photos, example_ids, self._progress)
        return self

    def rename(self, old: str | int, new: str | int) -> Self:
        """Change the name of a class. This needs no photos.

        Returns:
            This model.

        Raises:
            DataError: The class is unknown, or the new name is taken.
        """
        with self._changing() as model:
            self._predictor = edits.rename(model, self._class_names([old])[0], class_name(new))
        return self

    def merge(self, *classes: str | int, into: str | int) -> Self:
        """Make one class of several. This needs no photos. With `default` and `fast`, each remains a subcluster.

        Args:
            *classes: The classes to merge.
            into: One of them, another class, or a new name.

        Returns:
            This model.

        Raises:
            DataError: A class is unknown.
            SettingsError: There is only one class to merge, or the recipe cannot merge classes.
        """
        with self._changing() as model:
            self._predictor = edits.merge(model, self._class_names(classes), self._class_names([into])[0])
        return self

    def remove(self, *classes: str | int) -> Self:
        """Remove classes, with their names and their examples.

        Returns:
            This model.

        Raises:
            DataError: A class is unknown, or none would be left.
            SettingsError: No class is named, or the recipe cannot remove classes.
        """
        with self._changing() as model:
            self._predictor = edits.remove(model, self._class_names(classes))
        return self

    def combine(self, *others: "Classifier | AnyPath") -> Self:
        """Add the classes and photos of other models that compute the same embeddings.

        A photo that both models have counts once, and keeps the label that it has in this one.

        Args:
            *others: Models, or their folders or snapshots. They are not changed.

        Returns:
            This model.

        Raises:
            ModelError: One of them has other embeddings, or another head.
            SettingsError: No model is named, or the recipe cannot take more photos of a class.
        """
        if not others:
            raise SettingsError("No other model is named. Name at least one.")
        with self._changing() as model:
            for other in others:
                if isinstance(other, Classifier):
                    other_model = other._loaded
                else:
                    other_model = open_model(Repository(other), model.loader.hardware, self._progress, shared=True)
                model = combine(model, other_model)
            self._predictor = model
        return self

    def rebuild(
        self,
        data: Any,
        recipe: RecipeSource | None = None,
        *,
        out: AnyPath | None = None,
        columns: Sequence[str] | None = None,
        layout: str | None = None,
        **settings: Any,
    ) -> "Classifier":
        """Teach a new model this model's photos, under the labels that they have now. This model is not changed.

        Afterwards, the `review` of each of the two models estimates its accuracy on those same photos.

        Args:
            data, columns, layout: Where the photos are: any folder, or data as for `learn`. Its own labels are ignored.
            recipe, **settings: As for a new `Classifier`. Without a recipe, the settings override this model's.
            out: A new folder to save the new model in.

        Returns:
            The new model.

        Raises:
            DataError: The data holds none of the photos, or the new recipe cannot learn them.
        """
        old = self._loaded
        choices = parse_choices(columns, layout)
        if out is not None:
            Repository(out).require_unused()
        new = Classifier._without_model(self._progress)
        with collect_warnings(new.warnings):
            new_recipe = Recipe.for_new_model(recipe, settings) if recipe else old.recipe.with_settings(settings)
            _refuse_leaks(new_recipe)
            new._predictor, new.review, self.review = rebuild(old, data, choices, new_recipe, self._progress)
        if out is not None:
            new.save(out)
        return new

    def undo(self, steps: int = 1) -> Self:
        """Take back the last changes: first those made through this object, and then those that its folder keeps.

        The folder is not changed until you call `save`.

        Returns:
            This model.

        Raises:
            ModelError: There are fewer earlier states than `steps`.
        """
        model = self._loaded
        self._working_copy, state = self._working_copy.undo(model.state, steps)
        self._predictor = model.at(state)
        return self

    def redo(self) -> Self:
        """Take back the last `undo`, whether it was made through this object or in its folder.

        The folder is not changed until you call `save`.

        Returns:
            This model.

        Raises:
            ModelError: There has been no undo since the last change.
        """
        model = self._loaded
        self._working_copy, state = self._working_copy.redo(model.state)
        self._predictor = model.at(state)
        return self

    def predict(
        self,
        images: Images,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
        max_novelty: float = 0.5,
        similar: int = 0,
        box: Sequence[float] | str | None = None,
        grid: Sequence[int] | str | None = None,
        boxes: AnyPath | None = None,
        layout: str | None = None,
        find: bool = False,
        min_score: float | None = None,
        draw: AnyPath | None = None,
        every: float = 1,
    ) -> list[Prediction]:
        """Predict the class of each image.

        Args:
            images: One image or many. Each can be a path, a folder, an archive, a video, bytes, an open file, a Pillow
                image, or a uint8 array or tensor.
            top_k: The number of classes that each prediction ranks.
            min_confidence: A prediction with a lower confidence gets the label None. It is a fraction from 0 to 1.
            reject_unknown: Whether a photo that resembles nothing learned also gets the label None.
            max_novelty: A photo with a higher novelty is unknown. Lower it to catch more, or raise it for fewer alarms.
            similar: The number of most similar learned photos that each prediction names.
            box: The region of each image to look at: its left, top, right and bottom, as fractions of the sides.
            grid: The numbers of rows and columns. Each cell of the image, or of `box`, gets a prediction, row by row.
            boxes: A file or folder with an object detector's boxes. Each box of each image gets a prediction.
            layout: The name of the layout of `boxes`, as for `learn`.
            find: Whether to locate objects or anomalies first. Each region gets a prediction, the best first. An image
                without any gets one prediction without a box, which has the normal label or None.
            min_score: The score from 0 to 1 that a region needs. It is 0.5 for `find`, and 0.2 for `boxes`.
            draw: A folder in which to write a copy of each image with its boxes, labels and heat map.
            every: The number of seconds between the frames of a video that are predicted. With 0, every frame is.

        Returns:
            One prediction per image or region, in order. A notebook shows the list as a table with pictures.

        Raises:
            ImageError: An image cannot be read.
            DataError: No path leads to an image.
            ModelError: The model has learned nothing yet.
        """
        options = PredictionOptions(top_k, min_confidence, reject_unknown, similar, max_novelty, find, min_score)
        regions = RegionSpec.parse(box, grid, boxes, layout)
        return prediction.collected(self._predict(images, options, regions, draw, every))

    def predict_each(
        self,
        images: Images,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
        max_novelty: float = 0.5,
        similar: int = 0,
        box: Sequence[float] | str | None = None,
        grid: Sequence[int] | str | None = None,
        boxes: AnyPath | None = None,
        layout: str | None = None,
        find: bool = False,
        min_score: float | None = None,
        draw: AnyPath | None = None,
        every: float = 1,
    ) -> Generator[Prediction | ImageError, None, None]:
        """Work like `predict`, but yield each result when it is ready, and an `ImageError` for an unreadable image.

        If `images` is a generator, it is read one batch at a time, so it may be endless.
        """
        options = PredictionOptions(top_k, min_confidence, reject_unknown, similar, max_novelty, find, min_score)
        regions = RegionSpec.parse(box, grid, boxes, layout)
        return prediction.flattened(self._predict(images, options, regions, draw, every))

    def watch(
        self,
        source: AnyPath | int,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
        max_novelty: float = 0.5,
        box: Sequence[float] | str | None = None,
        grid: Sequence[int] | str | None = None,
        find: bool = False,
        min_score: float | None = None,
        every: float = 0.2,
    ) -> Generator[Prediction | ImageError, None, None]:
        """Yield a prediction whenever the answer has changed and then held for three frames.

        Changes to this model, or to its stored copy, take effect while it watches.

        Args:
            source: A video, a stream's address, a camera's number or device, or a folder in which photos arrive.
            top_k, min_confidence, reject_unknown, max_novelty, box, grid, min_score: As for `predict`.
            find: As for `predict`. All regions of a frame are reported whenever their number or labels change.
            every: The minimum number of seconds between the frames that are looked at.

        Raises:
            DataError: The video or the camera cannot be read. A stream that fails is retried without end.
        """
        options = PredictionOptions(top_k, min_confidence, reject_unknown, 0, max_novelty, find, min_score)
        regions = RegionSpec.parse(box, grid)
        is_address = isinstance(source, int) or "://" in str(source)
        location = source if is_address else path_from("The source", source)
        return watch(self._following(), str(location), options, regions, every)

    def predict_proba(self, images: Images) -> NDArray[np.float32]:
        """Return the confidence of every class, (images, classes), in the order of `classes`.

        It takes images and raises errors as `predict` does.
        """
        return prediction.confidences(self._predictor.load(), images, self._progress)

    def embed(self, images: Images) -> NDArray[np.float32]:
        """Return the embeddings that the model classifies by, (images, width). A task that trains changes them.

        It takes images and raises errors as `predict` does. With the recipes `default` and `fast`, it also works
        before anything has been learned.
        """
        model = self._loaded
        if not model.can_embed:
            model.model.require_learned()
        return prediction.embed(model.encoder, images, self._progress)

    def sort(
        self,
        paths: AnyPath | Sequence[AnyPath],
        out: AnyPath,
        *,
        min_confidence: float = 0.8,
        max_novelty: float = 0.5,
        box: Sequence[float] | str | None = None,
        find: bool = False,
        min_score: float | None = None,
    ) -> dict[str, int]:
        """Copy photos into the subfolders `sure/CLASS`, `unsure/CLASS` and `unknown/CLASS` of the folder `out`.

        Args:
            paths: Photos, or folders of them.
            min_confidence: A photo is sure from this confidence up.
            max_novelty: As for `predict`. An unknown photo goes to the subfolder of its nearest class.
            box: The region by which each photo is judged, as for `predict`. The whole photo is copied.
            find, min_score: As for `predict`. A photo is judged by its most prominent region. If nothing is found in
                it, it goes to its normal class, or else to the subfolder `nothing`.

        Returns:
            The numbers of photos that were `sure`, `unsure`, `unknown`, already `sorted`, and `unreadable`. Each
            unreadable photo also causes a warning. With `find`, there is also the number with `nothing`.
        """
        sources = _photo_paths(paths)
        folder = path_from("out", out)
        check_sorting(sources, folder)

        photos = list_photos(sources, "sorted")
        options = PredictionOptions(
            min_confidence=min_confidence, max_novelty=max_novelty, find=find, min_score=min_score
        )
        model = self._predictor.load()
        results = prediction.predict(model, photos, options, RegionSpec.parse(box), self._progress, use_examples=True)
        with closing(results):
            best = (result if isinstance(result, ImageError) else result.predictions[0] for result in results)
            counts, unreadable = sort_into(folder, photos, best)
        for error in unreadable:
            warn("%s", error)
        summary = {kind: counts[kind] for kind in ("sure", "unsure", "unknown", "sorted")}
        if find:
            summary["nothing"] = counts["nothing"]
        summary["unreadable"] = len(unreadable)
        return summary

    def suggest(
        self, paths: AnyPath | Sequence[AnyPath], count: int = 30, *, out: AnyPath | None = None
    ) -> list[Prediction]:
        """Pick the unlabelled photos that are most worth labelling, such as a few from a new camera or season.

        Photos that the model has learned are never picked. An unreadable photo is skipped with a warning.

        Args:
            paths: Photos, or folders of them.
            count: The number of photos to pick.
            out: A folder to copy them to, with a subfolder for each predicted class.

        Returns:
            The prediction for each picked photo. That of the largest group of similar photos comes first.
        """
        check_count(count)
        sources = _photo_paths(paths)
        folder = None if out is None else path_from("out", out)
        if folder:
            check_sorting(sources, folder)
        suggestions = suggest(self._loaded.load(), list_photos(sources, "suggested"), count, self._progress)
        if folder:
            copy_by_guess(folder, suggestions)
        return notebook.as_table(suggestions)

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        skip_unreadable: bool = False,
        max_novelty: float = 0.5,
        find: bool = False,
        min_score: float | None = None,
        columns: Sequence[str] | None = None,
        layout: str | None = None,
        report: AnyPath | None = None,
    ) -> Evaluation:
        """Measure the accuracy on labelled images. All of the model's classes compete for each image.

        Args:
            data, labels, columns, layout: As for `learn`. Images of classes that the model has not learned do not count
                towards the accuracy. They show how many unknown photos are caught.
            skip_unreadable: Whether an unreadable image is skipped and listed in the result, instead of raising.
            max_novelty: As for `predict`. It affects only the shares of photos that are called unknown.
            find, min_score: As for `predict`. If the data has boxes, the result says how well they are found. Otherwise
                each photo is judged by its most prominent region.
            report: An HTML file to write, which shows the mistakes as pictures.

        Raises:
            DataError: The data is ambiguous, has an unreadable image, or has no class that the model knows.
            ModelError: The model has learned nothing yet.
        """
        model = self._predictor.load()
        return evaluate(
            model,
            data,
            labels,
            self._progress,
            skip_unreadable=skip_unreadable,
            options=PredictionOptions(max_novelty=max_novelty, find=find, min_score=min_score),
            choices=parse_choices(columns, layout),
            report=report,
        )

    def audit(
        self,
        data: Any = None,
        *,
        report: AnyPath | None = None,
        columns: Sequence[str] | None = None,
        layout: str | None = None,
    ) -> Audit:
        """Find learned photos that are likely mislabelled or are near-duplicates, and classes that get confused.

        Args:
            data, columns, layout: Where the photos are, as for `rebuild`. Only the report's pictures need them.
            report: An HTML file to write, which shows the findings.

        Raises:
            ModelError: The model keeps no examples.
            DataError: The data holds none of the photos.
        """
        return audit(self._loaded.model, data, parse_choices(columns, layout), report)

    def save(self, path: AnyPath, *, overwrite: bool = False, keep_undo: bool = True) -> None:
        """Write the model to a folder, whole or not at all.

        Args:
            path: A folder that is new or empty, or that holds an earlier state of this model.
            overwrite: Whether to save even though the folder holds another model, a damaged one, or changes that this
                model lacks. It is also needed to bring back a change that was undone in the folder.
            keep_undo: Whether the folder keeps its earlier states for `undo`. With False they are erased, and so are
                the paths in the history up to the last `forget` or `remove`. Nothing of those photos is then left.

        Raises:
            ModelError: The folder holds something that saving would lose, or cannot be written.
        """
        model = self._loaded
        state = model.state_to_save()
        if not keep_undo:
            state = state.without_forgotten_paths()
        self._working_copy = self._working_copy.save(state, Repository(path), overwrite, keep_undo)
        if state.manifest.log != model.state.manifest.log:
            self._predictor = model.at(state)  # or else a later save would write the erased paths again

    def export(self, path: AnyPath, *, int8: bool = False, web: bool = False) -> Export:
        """Write a file that you can hand on. It has no photo's name or path, and no history.

        The file holds each class's mean embedding. For a class of one photo, that is the photo's own embedding, so a
        warning and the result's `exposed_classes` name such classes.

        Args:
            path: FILE.onnx includes the backbone, and can only predict. FILE.zip is a snapshot, which can go on
                learning. An earlier export at this path is replaced.
            int8: Whether to quantise an ONNX file, which makes it smaller and often faster. A few labels may change.
            web: Whether to write a folder that runs the model in a browser, in int8. The first time, this needs npm.

        Raises:
            ModelError: The ONNX file does not give the model's answers, so nothing was written.
            SettingsError: The file cannot be written, or cannot hold what the model has learned to locate.
        """
        return export(self._loaded, path_from("The file", path), int8, web)

    def serve(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        photos: AnyPath | Literal[False] | None = None,
        collect: bool = False,
        allow_origin: str | Sequence[str] = (),
        label_studio: str | None = None,
    ) -> None:
        """Run `evergrow serve` on the folder that the model was loaded from or saved to, until it is interrupted.

        Args:
            photos: The folder for the photos that the server is given. By default it is beside the model. With False,
                no photo is kept.
            collect: Whether doubtful and unknown predictions are put in the inbox for review.
            allow_origin: The sites whose pages may call the API.
            label_studio: The address of a Label Studio, for which the server then acts as an ML back end.
        """
        model = self._loaded
        repository = self.repository
        if not (repository and repository.holds_model() and repository.read_summary().manifest.stamp == self.stamp):
            raise ModelError("A server works on the model's folder, so save the model first.")
        server = load_service("server")
        options = server.ServerOptions(
            repository.path,
            photos=path_from("photos", photos) if photos not in (None, False) else None,
            settings={"backbone": model.recipe.model.backbone},
            device=model.loader.hardware.device,
            precision=model.loader.hardware.precision,
            keeps_photos=photos is not False,
            collect=collect,
            origins=[allow_origin] if isinstance(allow_origin, str) else allow_origin,
            label_studio=label_studio,
        )
        server.serve(options, host, port)

    # The next four members are for programs that keep a model open while others change it, as the server does.

    embedding_cache: EmbeddingCache | None = None
    """Embeddings that have been computed before. `learn` does not encode a photo that it finds there."""

    @property
    def repository(self) -> Repository | None:
        """Where the model was last loaded from or saved to."""
        return self._working_copy.repository

    def latest(self) -> Self:
        """Return the model as it is stored now, ready to predict.

        If nobody has changed the stored copy since this object read or saved it, that is this object, at the cost of
        one `stat`. The same goes for a stored copy that has been moved or deleted. Otherwise it is a new object, which
        shares the backbone with this one.

        Raises:
            ModelError: The stored copy has changed, and cannot be read.
        """
        repository = self.repository
        if not (repository and self._working_copy.is_behind()):
            return self
        signature = repository.signature()
        latest = self._without_model(self._progress)
        if isinstance(self._predictor, LoadedModel):
            latest._take_stored(reopen_model(self._predictor, repository).load(), repository, signature)
        else:
            latest._take_stored(ExportedModel(repository.path), repository, signature)
        return latest

    def view(self) -> ModelView:
        """Return a read-only view of the model as it is now, which answers questions about single photos.

        This loads whatever predicting needs, so that the view's first prediction is as quick as any other.
        """
        if self.stamp and isinstance(self._predictor, LoadedModel):
            self._predictor.load().scorer  # noqa: B018
        return ModelView(self._predictor, self.repository)

    def __repr__(self) -> str:
        predictor = self._predictor
        name = predictor.recipe.name if isinstance(predictor, LoadedModel) else predictor.state.manifest.recipe["name"]
        return f"<Classifier {name}: {counted(len(self.classes), 'class')}>"

    @property
    def _loaded(self) -> LoadedModel:
        if not isinstance(self._predictor, LoadedModel):
            raise ModelError("An ONNX file can only predict. Open the model's folder, or a snapshot of it.")
        return self._predictor

    @classmethod
    def _without_model(cls, progress: bool | Progress) -> Self:
        """Make an object whose `_predictor` the caller is going to set."""
        self = cls.__new__(cls)
        self._initialise(progress)
        return self

    def _initialise(self, progress: bool | Progress) -> None:
        self.warnings = []
        self.review = None
        self._working_copy = WorkingCopy()
        self._progress = progress if isinstance(progress, Progress) else Progress(progress)
        # `edit` sets these two for every `learn` in its block.
        self._task_settings: dict[str, Any] = {}
        self._checkpoints: Path | None = None

    def _predict(
        self, images: Images, options: PredictionOptions, regions: RegionSpec, draw: AnyPath | None, every: float
    ) -> prediction.ImageResults:
        folder = None if draw is None else path_from("draw", draw)
        if folder:
            inputs = images if isinstance(images, list | tuple) else [images]
            check_sorting(filter(None, map(path_of, inputs)), folder, "draw")
        model = self._predictor.load()
        return prediction.predict(model, images, options, regions, self._progress, every=every, draw=folder)

    def _create(
        self, source: RecipeSource, settings: Mapping[str, Any], hardware: Hardware, shared: bool = False
    ) -> None:
        recipe = Recipe.for_new_model(source, settings)
        _refuse_leaks(recipe)
        self._predictor = new_model(recipe, BackboneLoader(recipe, hardware, self._progress, shared=shared))

    def _take_stored(self, predictor: Predictor, repository: Repository, signature: object) -> None:
        """Hold a model that was just read. `signature` is from before the read, so no later change can be missed."""
        self._predictor = predictor
        self._working_copy = self._working_copy.in_step_with(repository, signature, predictor.state.manifest.stamp)

    def _open_to_edit(
        self, repository: Repository, recipe: RecipeSource | None, settings: Mapping[str, Any], hardware: Hardware
    ) -> None:
        model = open_model(repository, hardware, self._progress, shared=True)
        _refuse_leaks(model.recipe)
        self._task_settings = model.recipe.settings_implied_by(recipe) if recipe else {}
        self._task_settings |= normalised_keys(settings.items())
        # A backbone may have moved, so it is compared by its weights and not by its name.
        backbone = self._task_settings.pop("backbone", None)
        model.recipe.for_later_task(self._task_settings)  # this refuses contradictions before anything is downloaded
        if backbone not in (None, model.recipe.model.backbone):
            model = open_model(repository, hardware, self._progress, backbone=backbone, shared=True)
        self._take_stored(model, repository, repository.signature())

    def _commit(self, repository: Repository, keep_undo: bool, existed: bool) -> None:
        """Save the model at the end of an `edit` block."""
        if existed and not repository.holds_model():
            raise ModelError(f"{repository.path} was moved or deleted meanwhile, so nothing was saved.")
        try:
            self.save(repository.path, keep_undo=keep_undo)
        except ConflictError:
            raise ModelError(
                f"{repository.path} was changed from elsewhere meanwhile, so nothing was saved. Try again."
            ) from None
        repository.delete_checkpoints()

    @contextmanager
    def _changing(self) -> Iterator[LoadedModel]:
        """Yield the model before a change. Collect the change's warnings, and keep the earlier state for `undo`."""
        before = self._loaded
        with collect_warnings(self.warnings):
            yield before
        if before.model.stamp not in (None, self.stamp):
            self._working_copy = self._working_copy.with_earlier(before.state)

    def _following(self) -> Callable[[], Predictor]:
        """Return a function that returns whichever changed last: this object's model, or its stored copy."""
        own_predictor = self._predictor.load()
        followed = self._ignoring_past_commits()

        def current() -> Predictor:
            nonlocal own_predictor, followed
            if self._predictor is not own_predictor:
                own_predictor = self._predictor.load()
                followed = self._ignoring_past_commits()
            try:
                followed = followed.latest()
            except EvergrowError as error:
                warn("The changed model cannot be loaded, so the previous one stays in use. %s", error)
                followed = followed._ignoring_past_commits()
            return followed._predictor

        return current

    def _ignoring_past_commits(self) -> Self:
        """Return a copy of this object for which `latest` takes up only the commits from now on."""
        clone = copy.copy(self)
        if self.repository:
            clone._working_copy = replace(self._working_copy, signature=self.repository.signature())
        return clone

    def _class_names(self, classes: Sequence[str | int]) -> list[str]:
        """Return the distinct names of some classes, spelled as the model spells them."""
        if not classes:
            raise SettingsError("No class is named. Name at least one.")
        if not all(isinstance(name, str | Integral) for name in classes):
            raise SettingsError("A class is named by text or a whole number. Give each as an argument of its own.")
        return list(dict.fromkeys(known_name(name, self._predictor.classes.indices) for name in classes))


def _refuse_leaks(recipe: Recipe) -> None:
    """Refuse a setting by which one image's prediction would depend on others, as in some of the papers' code."""
    if leaks := recipe.leaks():
        raise SettingsError(f"{leaks[0]}. Only `evergrow bench` takes that setting; leave it out.")


def _photo_paths(paths: AnyPath | Sequence[AnyPath]) -> list[str]:
    """Return one path or several as a list."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return [str(path_from("A photo", path)) for path in paths]
