"""The one object that users hold."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.data.filing import check_sorting, sort_into
from evergrow.data.images.decode import ImageInput
from evergrow.data.labelled import class_name, known_name
from evergrow.data.regions import RegionSpec
from evergrow.data.sources.unlabelled import all_of, is_video, listed
from evergrow.encoders.hardware import choose_hardware
from evergrow.errors import ImageError, ModelError, SettingsError, counted, option
from evergrow.export.files import export, open_predictor
from evergrow.export.following import following
from evergrow.model import answers, corrections, rebuilding, watching
from evergrow.model.audit import audit
from evergrow.model.combining import combine
from evergrow.model.examples import examples_in
from evergrow.model.learning import learn, opened_task
from evergrow.model.loaded import LoadedModel
from evergrow.model.predictor import Predictor
from evergrow.model.review import review
from evergrow.model.timeline import Timeline
from evergrow.recipes.recipe import Recipe, RecipeSource
from evergrow.results import NONE_OF_THESE, Audit, Evaluation, Example, Export, HistoryEntry, Prediction, Review
from evergrow.storage.folder import ConflictError, ModelFolder
from evergrow.storage.history import history
from evergrow.storage.transaction import checkpoints_of, forget_checkpoints, turn_at
from evergrow.utils.files import is_exported, path_from
from evergrow.utils.hardware import Hardware
from evergrow.utils.notices import collecting, warn
from evergrow.utils.progress import Progress
from evergrow.utils.ranks import current_ranks
from evergrow.utils.settings import normalised_keys

AnyPath = str | os.PathLike[str]
Images = ImageInput | Iterable[ImageInput]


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
    _predictor: Predictor
    _timeline: Timeline
    _progress: Progress
    _file: Path | None = None
    """The model was loaded from this exported file."""

    def __init__(
        self,
        recipe: RecipeSource = "default",
        *,
        device: object = "auto",
        precision: str = "auto",
        progress: bool | Progress = False,
        **settings: Any,
    ) -> None:
        self._start(progress)
        with collecting(self.warnings):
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
        """Open a saved model, with its backbone. Nothing is written until `save`.

        Args:
            path: The model's folder, a snapshot, or an ONNX file, which can only predict.
            backbone: Where its backbone is now, if that has moved: a folder, a name on the Hub, or name@revision.
            device, precision, progress: As for a new `Classifier`.

        Raises:
            ModelError: The folder holds no model, a damaged one, or one of a later format.
            BackboneError: No backbone with the weights that it was trained on can be had.
        """
        (self := cls.__new__(cls))._start(progress)
        folder = ModelFolder(path)
        with collecting(self.warnings):
            self._predictor = open_predictor(folder.path, backbone, device, precision, self._progress)
        if is_exported(folder.path):
            self._file = folder.path
        else:
            self._timeline = self._timeline.with_folder(folder, self._loaded.state)
        if isinstance(self._predictor, LoadedModel):
            _without_leaks(self._predictor.recipe)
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
        (self := cls.__new__(cls))._start(progress)
        with collecting(self.warnings):
            hardware, folder, ranks = choose_hardware(device, precision), ModelFolder(path), current_ranks()
        # Under torchrun only rank 0 locks and writes. The others wait for its word, so they too are under its lock.
        with turn_at(folder) if ranks.leads else nullcontext():
            with collecting(self.warnings):
                if ranks.from_leader(folder.holds_model):
                    self._open_to_edit(folder, recipe, normalised_keys(settings.items()), hardware)
                else:
                    self._create(recipe or "default", settings, hardware, shared=True)
            start, self._checkpoints = self._loaded.model.stamp, checkpoints_of(folder)
            yield self
            ranks.wait()  # a rank that has failed never gets here
            if ranks.leads and self._loaded.model.stamp != start:
                if start and not folder.holds_model():
                    raise ModelError(f"{path} was moved or deleted meanwhile, so nothing was saved.")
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
        return self._predictor.classes.answers

    def info(self) -> dict[str, Any]:
        """Give what `evergrow info --json` prints: the recipe, backbone, classes, tasks and estimated accuracy.

        Raises:
            ModelError: The model has learned nothing yet.
        """
        return self._predictor.state.info()

    def examples(self) -> list[Example]:
        """List the photos that the model keeps an example of, in the order of learning."""
        return examples_in(self._predictor.state)

    def history(self) -> list[HistoryEntry]:
        """Give the last twenty changes, the latest first. Each call that changed this object is one."""
        return history(self._timeline.summaries(self._predictor.state))

    def learn(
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
        again: bool = False,
        checkpoints: AnyPath | None = None,
        **settings: Any,
    ) -> Self:
        """Add one task: new classes, or more images of known ones. After an error or an interrupt, nothing has changed.

        With `default` and `fast`, a photo that is known under its label is left out, and one that is known under
        another label moves. `review` then says what was done, and estimates the accuracy.

        Args:
            data: A folder or archive with a folder for each class, or with a labelling tool's export; a file of labels;
                Parquet; (images, labels); a data set of (image, label) pairs; or a DataFrame.
                With `labels` or `label`, it is the images.
            labels: Text or a whole number for each image.
            label: The one class of all the images, which are then given as to `predict`. A video gives its most
                varied frames.
            unknown: Whether the images, given as to `predict`, are of no class. Photos like them are then unknown.
            box: With `label` or `unknown`, the part of each image to learn, as for `predict`.
            classes: Learn only these.
            per_class: Use only the first so many images of each class.
            columns: The headings of a table's column of images and of its column of labels, where they are unclear.
            again: Whether to take the labels just as they are given. A folder, archive or table then also relearns
                what has been corrected since it was learned, and a class's former name starts a separate class.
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
        if unknown and any(each is not None for each in (label, labels, classes, columns)):
            raise SettingsError(f"{option('unknown')} gives the images no class, so leave labels and columns out.")
        loaded, label = self._loaded, NONE_OF_THESE if unknown else label
        recipe = loaded.recipe.for_later_task(self._task_settings | normalised_keys(settings.items()))
        folder = self._checkpoints if checkpoints is None else path_from("checkpoints", checkpoints)
        with self._changing():
            task, source = opened_task(loaded.model, data, labels, label, classes, per_class, columns, box)
            self._predictor, self.review = learn(loaded, task, source, again, recipe, self._progress, folder)
        return self

    def add(self, *classes: str, looks_like: str | None = None) -> Self:
        """Add classes by name alone. Photos can follow at any time.

        Args:
            *classes: Plain words for what the photos will show, such as "glass bottle".
            looks_like: Words that are read in place of one class's name, where that is a code. The class may be known,
                and then an empty text takes its description away.

        Returns:
            This model.

        Raises:
            DataError: A name means nothing or is too like another, or the recipe or the backbone reads no names.
            LanguageError: The description is too long.
        """
        names = self._named(classes)
        if looks_like is not None and (
            len(names) > 1 or (looks_like != "" and not any(map(str.isalpha, str(looks_like))))
        ):
            raise SettingsError(f"{option('looks_like')} takes a few words for one class, such as 'a green bottle'.")
        with self._changing():
            words = looks_like and class_name(" ".join(looks_like.split()))
            self._predictor = corrections.add(self._loaded, names, words)
        return self

    def forget(
        self,
        images: Images | None = None,
        *,
        example: str | Sequence[str] = (),
        box: Sequence[float] | str | None = None,
    ) -> Self:
        """Take learned photos out again. A class that is left with none goes too, unless it was added by name.

        Args:
            images: The very files or pixels that were learned, given as to `predict`. A video stands for all its
                frames. Any other photo brings a warning, which names the examples that it resembles.
            example: One or more ids from `examples`, which need no photo.
            box: The part of each photo that was learned.

        Returns:
            This model.

        Raises:
            DataError: None of the photos was learned, one cannot be read or taken out, or no class would be left.
            SettingsError: The recipe cannot give photos up.
        """
        ids = list(map(str, example if isinstance(example, Iterable) and not isinstance(example, str) else [example]))
        if images is None and not ids:
            raise SettingsError(f"Nothing is named to forget. Give photos, or {option('example')}.")
        with self._changing():
            photos = None if images is None else RegionSpec.asked(box).of(all_of(images, "unlabelled"))
            self._predictor = corrections.forget(self._loaded, photos, ids, self._progress)
        return self

    def rename(self, old: str | int, new: str | int) -> Self:
        """Give a class another name. That needs no photos.

        Returns:
            This model.

        Raises:
            DataError: The class is unknown, or the name is taken.
        """
        with self._changing():
            self._predictor = corrections.rename(self._loaded, self._named([old])[0], class_name(new))
        return self

    def merge(self, *classes: str | int, into: str | int) -> Self:
        """Make one class of several, which keeps a centre for each of them. That needs no photos.

        Args:
            *classes: The classes to join.
            into: One of them, another class, or a new name.

        Returns:
            This model.

        Raises:
            DataError: A class is unknown.
            SettingsError: There is only one class to merge, or the recipe cannot merge any.
        """
        with self._changing():
            self._predictor = corrections.merge(self._loaded, self._named(classes), *self._named([into]))
        return self

    def remove(self, *classes: str | int) -> Self:
        """Retire classes, with their names and their examples.

        Returns:
            This model.

        Raises:
            DataError: A class is unknown, or none would be left.
            SettingsError: No class is named, or the recipe cannot remove any.
        """
        with self._changing():
            self._predictor = corrections.remove(self._loaded, self._named(classes))
        return self

    def combine(self, *others: "Classifier | AnyPath") -> Self:
        """Add what other models on the same features know. A photo that both have counts once, as it is labelled here.

        Args:
            *others: Models, or their folders or snapshots. They are not changed.

        Returns:
            This model.

        Raises:
            ModelError: One has other features, or another head.
            SettingsError: None is named, or the recipe cannot take more photos of a class.
        """
        if not others:
            raise SettingsError("No other model is named. Name at least one.")
        with self._changing():
            loaded = self._loaded
            for other in others:
                if isinstance(other, Classifier):
                    loaded = combine(loaded, other._loaded)
                else:
                    path, hardware = ModelFolder(other).path, loaded.loader.hardware
                    loaded = combine(loaded, LoadedModel.open(path, None, hardware, self._progress, shared=True))
            self._predictor = loaded
        return self

    def rebuild(
        self,
        data: Any,
        recipe: RecipeSource | None = None,
        *,
        out: AnyPath | None = None,
        columns: Sequence[str] | None = None,
        **settings: Any,
    ) -> "Classifier":
        """Learn this model's photos anew, under the labels that they have now. This model stays as it is.

        Afterwards, the `review` of each of the two models estimates its accuracy on those same photos.

        Args:
            data, columns: Where the photos are: any folder, or data as for `learn`. Its own labels play no part.
            recipe, **settings: As for a new `Classifier`. Without a recipe, the settings go on top of this model's.
            out: A new folder to save the new model in.

        Returns:
            The new model.

        Raises:
            DataError: The data holds none of the photos, or the new recipe cannot learn them.
        """
        old, new = self._loaded, Classifier.__new__(Classifier)
        if out is not None:
            ModelFolder(out).check_unused()
        new._start(self._progress)
        with collecting(new.warnings):
            asked = Recipe.open_for(recipe, settings) if recipe else old.recipe.changed(settings)
            images, photos = rebuilding.photos_of(old.model, data, columns)
            new._predictor, new.review = rebuilding.rebuilt(old, images, _without_leaks(asked), self._progress)
        self.review = review(rebuilding.checked(old.model, photos), images, old.classes.names, images=len(images))
        if out is not None:
            new.save(out)
        return new

    def undo(self, steps: int = 1) -> Self:
        """Take back the last changes of this object, and then those that its folder keeps. `save` commits that.

        Returns:
            This model.

        Raises:
            ModelError: There are not so many earlier states.
        """
        loaded = self._loaded
        self._timeline, state = self._timeline.back(loaded.state, steps)
        self._predictor = loaded.at(state)
        return self

    def predict(
        self,
        images: Images,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
        similar: int = 0,
        box: Sequence[float] | str | None = None,
        grid: Sequence[int] | str | None = None,
        boxes: AnyPath | None = None,
        every: float = 1,
    ) -> list[Prediction]:
        """Say which class each image shows.

        Args:
            images: One or many: paths, folders, archives, videos, bytes, open files, Pillow images, or uint8 arrays
                or tensors.
            top_k: How many classes each prediction ranks.
            min_confidence: Below this fraction, a prediction's label is None.
            reject_unknown: Whether the label is also None for a photo that is like nothing learned.
            similar: How many of the most similar taught photos each prediction names.
            box: The part of each image to look at: its left, top, right and bottom, as fractions of the sides.
            grid: Numbers of rows and columns. Each cell of the image, or of `box`, gets a prediction, row by row.
            boxes: A file or folder with a detector's boxes. Each box of each image gets a prediction.
            every: A video gets a prediction for a frame every so many seconds, or with 0 for each.

        Returns:
            A prediction for each image or part, in order.

        Raises:
            ImageError: An image cannot be read.
            DataError: No path leads to an image.
            ModelError: The model has learned nothing yet.
        """
        predictions = []
        results = self.predict_each(
            images,
            top_k=top_k,
            min_confidence=min_confidence,
            reject_unknown=reject_unknown,
            similar=similar,
            box=box,
            grid=grid,
            boxes=boxes,
            every=every,
        )
        with closing(results):
            for result in results:
                if isinstance(result, ImageError):
                    raise result
                predictions.append(result)
        return predictions

    def predict_each(
        self,
        images: Images,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
        similar: int = 0,
        box: Sequence[float] | str | None = None,
        grid: Sequence[int] | str | None = None,
        boxes: AnyPath | None = None,
        every: float = 1,
    ) -> Generator[Prediction | ImageError, None, None]:
        """Do as `predict` does, but give results as they are ready, and an unreadable image's error in its place.

        A generator is read a batch at a time, so it may be endless.
        """
        question = answers.Question(top_k, min_confidence, reject_unknown, similar)
        return answers.predict(
            self._predictor.load(), images, question, RegionSpec.asked(box, grid, boxes), self._progress, every
        )

    def watch(
        self,
        source: AnyPath | int,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        reject_unknown: bool = False,
        box: Sequence[float] | str | None = None,
        grid: Sequence[int] | str | None = None,
        every: float = 0.2,
    ) -> Generator[Prediction | ImageError, None, None]:
        """Give a prediction whenever the answer changes. It takes up changes to this model, and to its stored copy.

        Args:
            source: A video; a stream's address; a camera's number or device; or a folder, for the photos that arrive.
            top_k, min_confidence, reject_unknown, box, grid: As for `predict`.
            every: It looks at a frame at most every so many seconds. An answer must hold for three frames.

        Raises:
            DataError: The video or the camera cannot be read. A stream is tried again and again.
        """
        question, regions = answers.Question(top_k, min_confidence, reject_unknown), RegionSpec.asked(box, grid)
        is_address = isinstance(source, int) or "://" in str(source)
        place = str(source if is_address else path_from("The source", source))
        stored = self._timeline.folder.path if self._timeline.folder else self._file
        return watching.watch(following(lambda: self._predictor.load(), stored), place, question, regions, every)

    def predict_proba(self, images: Images) -> NDArray[np.float32]:
        """Give every class's confidence, (images, classes), in the order of `classes`. It is otherwise as `predict`."""
        model = self._predictor.load()
        batches = answers.embedded(model.encoder, images, self._progress, "Predicting")
        return np.concatenate([model.scored(embeddings)[0] for embeddings in batches])

    def embed(self, images: Images) -> NDArray[np.float32]:
        """Give the features that the model classifies by, (images, width). A task that trains changes them.

        It takes images and raises errors as `predict` does. With `default` and `fast`, nothing need be learned first.
        """
        loaded = self._loaded if self._loaded.recipe.method_type.is_plain else self._loaded.load()
        return np.concatenate(list(answers.embedded(loaded.encoder, images, self._progress, "Embedding")))

    def sort(
        self,
        paths: AnyPath | Sequence[AnyPath],
        out: AnyPath,
        *,
        min_confidence: float = 0.8,
        box: Sequence[float] | str | None = None,
    ) -> dict[str, int]:
        """Copy photos to `sure/CLASS`, `unsure/CLASS` and `unknown` in the folder `out`, judging each by any `box`.

        Returns:
            How many were `sure`, `unsure`, `unknown`, `sorted` already, and `unreadable`. Those bring a warning each.
        """
        given = [
            str(path_from("A photo", each)) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)
        ]
        if videos := list(filter(is_video, given)):
            raise SettingsError(f"{videos[0]} is a video, and only photos can be sorted. Leave it out.")
        check_sorting(given, folder := path_from("out", out))
        photos, question = listed(given), answers.Question(min_confidence=min_confidence)
        with closing(
            answers.predict(
                self._predictor.load(), photos, question, RegionSpec.asked(box), self._progress, recall=True
            )
        ) as results:
            counts, unreadable = sort_into(folder, photos, results)
        for error in unreadable:
            warn("%s", error)
        return {kind: counts[kind] for kind in ("sure", "unsure", "unknown", "sorted")} | {
            "unreadable": len(unreadable)
        }

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        skip_unreadable: bool = False,
        columns: Sequence[str] | None = None,
        report: AnyPath | None = None,
    ) -> Evaluation:
        """Score labelled images. All classes so far compete for each.

        Args:
            data, labels, columns: As for `learn`. Classes that the model has not learned are named in the result,
                and count only as strangers.
            skip_unreadable: Whether to leave out an unreadable image and name it in the result, and not raise.
            report: An HTML file to write, which shows the mistakes as pictures.

        Raises:
            DataError: The data is unclear, has an unreadable image, or has no class that the model knows.
            ModelError: The model has learned nothing yet.
        """
        model = self._predictor.load()
        return answers.evaluate(
            model, data, labels, self._progress, skip_unreadable=skip_unreadable, columns=columns, report=report
        )

    def audit(self, data: Any = None, *, report: AnyPath | None = None, columns: Sequence[str] | None = None) -> Audit:
        """Find the taught photos that are likely mislabelled or are near-duplicates, and the classes that are confused.

        Args:
            data, columns: Where the photos are, as for `rebuild`. Only the report's pictures need them.
            report: An HTML file to write, which shows what was found.

        Raises:
            ModelError: The model keeps no examples.
            DataError: The data holds none of the photos.
        """
        return audit(self._loaded.model, data, columns, report)

    def save(self, path: AnyPath, *, overwrite: bool = False, keep_undo: bool = True) -> None:
        """Write the model to a folder, whole or not at all.

        Args:
            path: A folder that is new or empty, or holds an earlier state of this model.
            overwrite: Whether to replace another or a damaged model there, or bring back a change that was undone.
            keep_undo: Whether what the folder held stays in it, for `undo`. If not, the paths in the history go too, up
                to the last `forget` or `remove`, so that nothing of those photos is left.

        Raises:
            ModelError: The folder holds something that saving would lose, or cannot be written.
        """
        loaded = self._loaded
        state = loaded.state_to_save() if keep_undo else loaded.state_to_save().erased()
        self._timeline = self._timeline.save(state, ModelFolder(path), overwrite, keep_undo)
        if state.manifest.log != loaded.state.manifest.log:  # a later save must not write those paths again
            self._predictor = loaded.at(state)

    def export(self, path: AnyPath, *, int8: bool = False, web: bool = False) -> Export:
        """Write a file to hand on, without the photos' names, paths or history. It replaces an earlier export.

        The file holds each class's mean embedding. For a class of one photo, that is the photo's own embedding, so a
        warning and the result's `exposed_classes` name such classes.

        Args:
            path: FILE.onnx holds the backbone too, and only predicts. FILE.zip is a snapshot, which can learn on.
            int8: Whether an ONNX file is to be smaller and often faster. A few labels may change.
            web: Whether `path` is to be a folder that runs the model in a browser, in int8. That needs npm once.

        Raises:
            ModelError: The ONNX file does not give the model's answers, so nothing was written.
            SettingsError: The file cannot be written.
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
        """Serve the folder that the model was loaded from or saved to, as `evergrow serve` does, until interrupted.

        Args:
            photos: Where the photos that it is given are kept: by default beside the model, and with False nowhere.
            collect: Whether doubtful and unknown predictions are put up for review.
            allow_origin: The sites whose pages may call the API.
            label_studio: The address of a Label Studio, to which the server is then an ML back end.
        """
        from evergrow.server.app import serve
        from evergrow.server.served import Options

        loaded, folder = self._loaded, self._timeline.folder
        if not folder or folder.manifest().stamp != loaded.model.stamp:
            raise ModelError("A server works on the model's folder, so save the model first.")
        hardware, settings = loaded.loader.hardware, {"backbone": loaded.recipe.model.backbone}
        kept = None if photos in (None, False) else path_from("photos", photos)
        origins = [allow_origin] if isinstance(allow_origin, str) else allow_origin
        options = Options(
            folder.path,
            kept,
            settings=settings,
            device=hardware.device,
            precision=hardware.precision,
            keeps_photos=photos is not False,
            collect=collect,
            origins=origins,
            label_studio=label_studio,
        )
        serve(options, host, port)

    def __repr__(self) -> str:
        predictor = self._predictor
        name = predictor.recipe.name if isinstance(predictor, LoadedModel) else predictor.state.manifest.recipe["name"]
        return f"<Classifier {name}: {counted(len(self.classes), 'class')}>"

    @property
    def _loaded(self) -> LoadedModel:
        if not isinstance(self._predictor, LoadedModel):
            raise ModelError("An ONNX file can only predict. Open the model's folder, or a snapshot of it.")
        return self._predictor

    def _start(self, progress: bool | Progress) -> None:
        self.warnings, self.review, self._timeline = [], None, Timeline()
        self._progress = progress if isinstance(progress, Progress) else Progress(progress)
        self._task_settings: dict[str, Any] = {}
        self._checkpoints: Path | None = None
        """A transaction gives these two to every `learn` in it."""

    def _create(
        self, recipe: RecipeSource, settings: Mapping[str, Any], hardware: Hardware, shared: bool = False
    ) -> None:
        asked = _without_leaks(Recipe.open_for(recipe, settings))
        self._predictor = LoadedModel.new(asked, hardware, self._progress, shared)

    def _open_to_edit(
        self, folder: ModelFolder, recipe: RecipeSource | None, settings: Mapping[str, Any], hardware: Hardware
    ) -> None:
        loaded = LoadedModel.open(folder.path, None, hardware, self._progress, shared=True)
        self._task_settings = (loaded.recipe.asked_by(recipe) if recipe else {}) | dict(settings)
        backbone = self._task_settings.pop("backbone", None)  # it is judged by its weights, since it may have moved
        _without_leaks(loaded.recipe).for_later_task(self._task_settings)  # that is refused before anything is fetched
        if backbone not in (None, loaded.recipe.model.backbone):
            loaded = LoadedModel.open(folder.path, backbone, hardware, self._progress, shared=True)
        self._predictor, self._timeline = loaded, self._timeline.with_folder(folder, loaded.state)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Collect a change's warnings, and keep the state before it for `undo`."""
        before = self._loaded.model
        with collecting(self.warnings):
            yield
        if before.stamp not in (None, self._loaded.model.stamp):
            self._timeline = self._timeline.after(before.state)

    def _named(self, classes: Sequence[str | int]) -> list[str]:
        if not classes:
            raise SettingsError("No class is named. Name at least one.")
        if not all(isinstance(name, str | Integral) for name in classes):
            raise SettingsError("A class is named by text or a whole number. Give each as an argument of its own.")
        return list(dict.fromkeys(known_name(name, self._predictor.classes.indices) for name in classes))


def _without_leaks(recipe: Recipe) -> Recipe:
    if leaks := recipe.leaks():
        raise SettingsError(f"{leaks[0]}. Only `evergrow bench` takes that setting; leave it out.")
    return recipe
