"""A read-only view of one state of a model, which `Classifier.view` returns.

`Classifier` works with whole folders and class names. The server also needs to ask about single photos, and to reuse
their embeddings. It does that through this module, so that it knows nothing of how a model is built or stored.

A photo is identified by its hash, which `short_hash` computes and `example_id` turns into the id that users see.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evergrow.data.class_names import look_alike_key
from evergrow.data.images.boxes import Box
from evergrow.data.images.inputs import ImageSource
from evergrow.data.images.sketches import is_blank
from evergrow.encoders.embeddings import CachedEmbedding
from evergrow.errors import ImageError
from evergrow.export.files import exposure_warning
from evergrow.heads.arrays import Rows, batch_slices, evenly_spaced
from evergrow.locate.anomalies import MAX_PHOTOS as MAX_NORMAL_PHOTOS
from evergrow.model.classes import FEW_IMAGES, ClassTable
from evergrow.model.correction_log import mark
from evergrow.model.earlier_states import EarlierStates
from evergrow.model.examples import as_stored
from evergrow.model.finding import find
from evergrow.model.grouping import group_similar
from evergrow.model.guessing import Guess, guess_from_picture, has_finder, has_mostly_regions
from evergrow.model.loaded import LoadedModel
from evergrow.model.photos import example_id, hashes_of, photo_of, short_hash
from evergrow.model.prediction import conditions_seem_changed
from evergrow.model.predictor import UNKNOWN_ABOVE, Predictor
from evergrow.model.scoring import ImageResult, PredictionOptions, predict_embeddings
from evergrow.model.suggestion import MAX_CANDIDATES, most_representative
from evergrow.results import Prediction
from evergrow.storage.example_chunks import CLASS, PHOTO, SOURCE
from evergrow.storage.repository import Repository
from evergrow.storage.schema import ClassRow, name_hash
from evergrow.storage.snapshot import zip_snapshot
from evergrow.utils.files import real_path
from evergrow.utils.reporting import Progress

__all__ = [
    "FEW_IMAGES",
    "MAX_NORMAL_PHOTOS",
    "BoxPlace",
    "CachedEmbedding",
    "ClassRow",
    "ClassTable",
    "EarlierStates",
    "Guess",
    "ImageResult",
    "ModelView",
    "PredictionOptions",
    "ScoredImage",
    "conditions_seem_changed",
    "example_id",
    "hashes_of",
    "photo_of",
    "short_hash",
]

MAX_AUDITED = 20_000
"""Only this many of the model's photos, the latest, are checked for a wrong label."""

CENTRE_SAMPLE = 1000
"""The centre for grouping is the mean of at most this many unlabelled photos, and as many examples."""


class ScoredImage(NamedTuple):
    """A prediction, with the embedding and the sketch that it was made from."""

    prediction: Prediction
    embedding: NDArray[np.float16]
    sketch: NDArray[np.float16]

    @property
    def predictions(self) -> list[Prediction]:
        return [self.prediction]


class BoxPlace(NamedTuple):
    """A box, and the hash of the photo that it is in."""

    photo: int
    box: Box


class ModelView:
    """One state of a model, which may be a new model or an exported file. Any number of threads may use it.

    Attributes:
        has_learned: Whether the model has any classes yet.
        stamp: The hash of this state, or None if the model has learned nothing yet.
        classes: The model's classes.
    """

    def __init__(self, predictor: Predictor, repository: Repository | None) -> None:
        self._predictor = predictor
        self._loaded = predictor if isinstance(predictor, LoadedModel) else None
        self._repository = repository
        self.classes = predictor.classes
        self.has_learned = bool(self.classes.rows)
        self.stamp = predictor.state.manifest.stamp if self.has_learned else None

    # The model as a whole.

    @property
    def learns_in_pieces(self) -> bool:
        """Whether learning photos in several tasks gives the same model as learning them in one."""
        recipe = self._require_loaded().recipe
        return recipe.is_revisable() and not recipe.method_type.trains

    @property
    def reads_names(self) -> bool:
        """Whether the model uses the meaning of its classes' names."""
        head = self._loaded.model.head if self._loaded else None
        return bool(head and head.has_texts())

    @property
    def can_locate(self) -> bool:
        """Whether the model could be taught boxes and normal photos."""
        return bool(self._loaded and self._loaded.can_locate)

    @property
    def locates(self) -> bool:
        """Whether the model has a locator. A guess then needs the picture, and not just its embedding."""
        return self.has_learned and self._predictor.search is not None

    @property
    def judges_by_region(self) -> bool:
        """Whether a photo's label describes its most unusual region, and not the whole photo."""
        return bool(self.classes.normal_ids) and self._has_mostly_regions

    @property
    def boxes_teach_finder(self) -> bool:
        """Whether a new box is an object to find. In a model that finds only anomalies, it just shows its class."""
        return not self.classes.normal_ids or has_finder(self._predictor)

    @property
    def estimated_accuracy(self) -> float | None:
        return self._predictor.state.estimated_accuracy if self.has_learned else None

    @property
    def estimated_accuracy_on_similar(self) -> float | None:
        return self._predictor.state.estimated_accuracy_on_similar if self.has_learned else None

    def info(self) -> dict[str, Any]:
        """Return what `Classifier.info` does."""
        return self._predictor.state.info()

    def snapshot(self, name: str) -> bytes:
        """Return the content of a snapshot that unpacks to a folder with this name."""
        return zip_snapshot(self._require_loaded().state_to_save(), name)

    def snapshot_warning(self) -> str | None:
        """Return a warning if a snapshot would give away the embedding of a single photo."""
        exposed = self._loaded.model.exposed_classes() if self._loaded and self.has_learned else []
        return exposure_warning(exposed) if exposed else None

    def class_looking_like(self, name: str) -> str | None:
        """Return the class whose name looks like this one, as in another letter case."""
        return self._names_by_look.get(look_alike_key(name))

    # Its past.

    @property
    def stamps(self) -> Sequence[str]:
        """The stamps of all states that led to this one, from the first. The first one identifies the model."""
        return self._predictor.state.log.stamps if self.has_learned else []

    def earlier_states(self, previous: EarlierStates | None = None) -> EarlierStates | None:
        """Return the states that `undo` can restore, or None if the model's folder no longer holds this state."""
        assert self._repository
        folder = self._repository.folder
        manifest = folder.manifest()
        if manifest.stamp != self.stamp:
            return None
        return EarlierStates(folder, manifest, self._predictor.state.log, previous)

    def was_taken_out(self, photo: int, label: str) -> bool:
        """Return whether a correction has taken this photo out of the class with this name."""
        return mark(photo, name_hash(label)) in self._correction_marks

    # The photos that it has learned.

    @cached_property
    def labels(self) -> Mapping[int, str]:
        """The class of each learned photo."""
        names = {row.id: row.name for row in self.classes.rows}
        return {photo: names[class_id] for photo, class_id, _ in self._predictor.learned_photos.keys.tolist()}

    def has_example(self, photo: int) -> bool:
        """Return whether the model keeps this photo's embedding, so that it can move or forget it without its file."""
        return photo in self._predictor.examples.rows_by_photo

    def file_name(self, photo: int) -> str:
        """Return the name of a learned photo's file, or its id if the model has no name for it."""
        examples = self._predictor.examples
        row = examples.rows_by_photo.get(photo)
        name = None if row is None else examples.example(row, self.classes).name
        return name or example_id(photo)

    def example_embedding(self, photo: int) -> CachedEmbedding | None:
        if not self.has_example(photo):
            return None
        return self._predictor.examples.cached_embedding(photo, self.embedding_space)

    def photos_of_class(self, name: str) -> list[int]:
        """List a class's photos, the latest first. Raises DataError if the model has no such class."""
        self.classes.require([name])
        keys = self._predictor.learned_photos.keys
        return list(keys[keys[:, CLASS] == self.classes[name].id, PHOTO][::-1].tolist())

    @cached_property
    def suspects(self) -> Mapping[int, str]:
        """The photos whose label is probably wrong, each with the class that it fits better. The surest come first."""
        leave_one_out = self._loaded.model.leave_one_out() if self._loaded and self.has_learned else None
        if not leave_one_out:
            return {}
        keys = self._predictor.examples.keys
        names = self.classes.names
        result = leave_one_out.audited(np.arange(len(keys))[-MAX_AUDITED:])
        result = result.without_unknowns(names) if result else None
        if not result:
            return {}
        suspects = result.where(result.is_suspect)
        order = np.argsort(-suspects.confidences, kind="stable")
        return {int(keys[suspects.rows[index], PHOTO]): names[suspects.predicted[index]] for index in order}

    def sources_of(self, photo: int) -> Mapping[str, Sequence[Path]]:
        """Return the folder, archive or table that a learned photo came from, or else all that it may have come from.

        Each is given as it was typed, with the paths that this may mean now.
        """
        examples = self._predictor.examples
        row = examples.rows_by_photo.get(photo)
        if row is not None:
            for source, paths in self._source_paths.items():
                if any(mark(photo, str(path)) == examples.keys[row, SOURCE] for path in paths):
                    return {source: paths}
        # The sources of its class come first. The others may have taught it too, under a class that it has since left.
        tasks = sorted(self._predictor.state.tasks, key=lambda task: self.labels[photo] not in task.classes)
        return {task.change.source: self._source_paths[task.change.source] for task in tasks if task.change.source}

    def found_box(self, photo: int) -> Box | None:
        """Return the region by which a photo was learned, unless it was learned whole."""
        return self._predictor.examples.found_boxes.get(photo)

    @cached_property
    def boxes_by_photo(self) -> Mapping[int, Mapping[int, Box]]:
        """The photos that the object finder has learned from, each with its boxes by their hashes."""
        boxes = {}
        for scene in self._loaded.model.locators.boxed if self._loaded else ():
            edges = [Box(*box).rounded() for box in scene.boxes.tolist()]
            boxes[scene.photo] = dict(zip(scene.examples.tolist(), edges, strict=True))
        return boxes

    @cached_property
    def box_places(self) -> Mapping[int, BoxPlace]:
        """The place of each box in `boxes_by_photo`, by the box's hash."""
        photos = self.boxes_by_photo.items()
        return {example: BoxPlace(photo, box) for photo, boxes in photos for example, box in boxes.items()}

    def nearest_photos(self, query: CachedEmbedding, count: int) -> list[int]:
        """Return the learned photos that are most similar to a photo, without that photo itself."""
        examples = self._predictor.examples
        if not len(examples):
            return []
        rows = examples.nearest(_stacked([query]), count + 1)[0]
        photos = examples.keys[rows, PHOTO].tolist()
        return [photo for photo in photos if photo != query.photo][:count]

    # New photos.

    @property
    def can_embed(self) -> bool:
        """Whether `embed` works. A recipe that trains has no embeddings before its first task."""
        return self.has_learned or self._require_loaded().can_embed

    @property
    def embedding_space(self) -> str:
        """A hash that is equal for two states if they compute the same embeddings."""
        return self._predictor.embedding_space

    @property
    def batch_size(self) -> int:
        return self._predictor.encoder.batch_size

    def check_options(self, options: PredictionOptions) -> None:
        """Raise SettingsError if this model cannot provide what the options ask for."""
        options.check(self._predictor)

    def predict(
        self, images: Sequence[ImageSource], options: Sequence[PredictionOptions]
    ) -> list[ScoredImage | ImageResult | ImageError]:
        """Predict each image with its own options. With `find`, its result is an `ImageResult`."""
        indices_by_options = defaultdict(list)
        for index, own_options in enumerate(options):
            indices_by_options[own_options].append(index)
        results: dict[int, ScoredImage | ImageResult | ImageError] = {}
        for shared_options, indices in indices_by_options.items():
            sources = [images[index] for index in indices]
            if shared_options.find:
                results.update(zip(indices, find(self._predictor, sources, shared_options, Progress()), strict=True))
            else:
                results.update(zip(indices, self._classify(sources, shared_options), strict=True))
        return [results[index] for index in range(len(images))]

    def _classify(self, images: Sequence[ImageSource], options: PredictionOptions) -> list[ScoredImage | ImageError]:
        results: dict[int, ScoredImage | ImageError] = {}
        for batch in self._predictor.encoder.batches(images, Progress(), "Predicting"):
            results.update(batch.errors)
            sources = [images[index] for index in batch.indices]
            predicted = predict_embeddings(self._predictor, batch.embeddings, batch.blank, sources, options)
            for row, (index, result) in enumerate(zip(batch.indices, predicted, strict=True)):
                embedding = as_stored(batch.embeddings[row])
                results[index] = ScoredImage(result.predictions[0], embedding, batch.sketches[row])
        return [results[index] for index in range(len(images))]

    def embed(self, images: Mapping[int, ImageSource]) -> tuple[list[CachedEmbedding], dict[int, ImageError]]:
        """Encode photos, which are given by their hashes. Return the embeddings, and the errors of unreadable ones."""
        photos = list(images)
        embeddings = []
        errors = {}
        for batch in self._predictor.encoder.batches(list(images.values()), Progress(), "Embedding"):
            for index, embedding, sketch in zip(batch.indices, batch.embeddings, batch.sketches, strict=True):
                embeddings.append(CachedEmbedding(photos[index], self.embedding_space, as_stored(embedding), sketch))
            for index, error in batch.errors.items():
                errors[photos[index]] = error
        return embeddings, errors

    def guess(self, photos: Sequence[CachedEmbedding]) -> dict[int, Guess]:
        """Classify photos from their embeddings. A model that has learned nothing has no guesses."""
        if not self.has_learned:
            return {}
        names = self.classes.predictable_names
        tells_unknowns = self._predictor.head_facts.tells_unknowns
        guesses = {}
        for rows in batch_slices(len(photos)):
            batch = photos[rows]
            blank = is_blank(np.array([photo.sketch for photo in batch]))
            confidences, novelties = self._predictor.score(_stacked(batch), blank)
            for photo, own_confidences, novelty in zip(batch, confidences, novelties.tolist(), strict=True):
                best = own_confidences.argmax()
                is_unknown = tells_unknowns and novelty > UNKNOWN_ABOVE
                guesses[photo.photo] = Guess(names[best], own_confidences[best].item(), is_unknown)
        return guesses

    def guess_from_picture(self, picture: ImageSource) -> Guess:
        """Guess with the locators too, if the model has any. Raises ImageError."""
        return guess_from_picture(self._predictor, picture, self.locates and self._has_mostly_regions)

    def group(self, photos: Sequence[CachedEmbedding], context: Sequence[CachedEmbedding]) -> list[list[int]]:
        """Return groups of photos that look alike. An ONNX file has no embeddings to compare, and returns none.

        Args:
            photos: The photos to group.
            context: All unlabelled photos. The photos of one new class look alike only next to others, so they are
                compared from the centre of these and of the model's examples.
        """
        if not (self._loaded and photos):
            return []
        sample = [_stacked(context[:: 1 + len(context) // CENTRE_SAMPLE])]
        examples = self._predictor.examples
        if len(examples):
            sample.append(examples.embeddings(np.arange(0, len(examples), 1 + len(examples) // CENTRE_SAMPLE)))
        centre = np.vstack(sample).mean(axis=0)
        return [[photos[row].photo for row in rows] for rows in group_similar(_stacked(photos), centre)]

    def suggest(self, photos: Sequence[CachedEmbedding], count: int) -> list[int]:
        """Return the photos that are most worth labelling. An ONNX file has no embeddings, and returns none."""
        candidates = evenly_spaced(photos, MAX_CANDIDATES)
        if not (self._loaded and candidates):
            return []
        return [candidates[row].photo for row in most_representative(_stacked(candidates), count)]

    def _require_loaded(self) -> LoadedModel:
        assert self._loaded, "an ONNX file can only predict"
        return self._loaded

    @cached_property
    def _has_mostly_regions(self) -> bool:
        return has_mostly_regions(self._predictor)

    @cached_property
    def _names_by_look(self) -> dict[str, str]:
        return {look_alike_key(name): name for name in self.classes.names}

    @cached_property
    def _correction_marks(self) -> set[int]:
        return self._loaded.model.corrections.label_marks() if self._loaded else set()

    @cached_property
    def _source_paths(self) -> dict[str, list[Path]]:
        """A relative path is looked for both in the working directory and beside the model."""
        bases = [Path(), self._repository.path.parent] if self._repository else [Path()]
        sources = self._require_loaded().model.sources()
        return {source: list(dict.fromkeys(real_path(base / source) for base in bases)) for source in sources}


def _stacked(photos: Sequence[CachedEmbedding]) -> Rows:
    return np.array([photo.embedding for photo in photos], np.float32)
