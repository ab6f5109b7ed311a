"""The working state of one change to a model.

Every change starts a `Draft`, edits it, and calls `finish` to get the new model. The draft's job is to keep the class
table, the head and the examples consistent with each other.

The *base statistics* are the photos that the head has learned, but that have no example. `base_statistics.py` explains
them. A photo's *keys* are three numbers: its hash, its class's id, and a hash of its source.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

from evergrow.data.images.sketches import is_blank
from evergrow.heads.arrays import Indices, Rows
from evergrow.heads.base import Sample, StatisticsHead
from evergrow.heads.calibration import Calibration
from evergrow.heads.drift import Drift
from evergrow.heads.scatter import ScatterHead
from evergrow.model.calibration import calibrate_on_examples
from evergrow.model.classes import ClassTable
from evergrow.model.examples import boxes_to_table
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import (
    BASE_PHOTOS,
    CORRECTIONS,
    FOUND_BOXES,
    MERGED_FROM,
    SUBCLUSTER_MEMBERS,
    serialise_weights,
)
from evergrow.model.photos import PhotoHash
from evergrow.storage.example_chunks import CLASS, PHOTO, ExampleRows
from evergrow.storage.model_state import State
from evergrow.storage.schema import HEAD_VERSION, BackboneRecord, Change, Log, Manifest, digest, weights_digest
from evergrow.utils.reporting import warn

EmbedAgain = Callable[[Sequence[int]], Rows]
"""Takes the hashes of photos in the base statistics, and returns their embeddings."""


class Draft:
    """A mutable copy of a model.

    Attributes:
        classes, examples, base, corrections, locators: As in `Model`. Each is immutable, and is replaced by an edit.
        trained_tensors: The weights from training. They are empty for a model that has never trained.
        trained_parameters: The number of parameters among those weights.
        calibration: What `finish` has found while calibrating the head.
    """

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        model = loaded.model
        self.classes = model.classes
        self.examples = model.examples
        self.base = model.base
        self.corrections = model.corrections
        self.locators = model.locators
        self.trained_tensors = model.trained_tensors()
        self.trained_parameters = 0
        self._head = model.head_to_change()
        self.calibration = Calibration()

        head_type = loaded.recipe.head_type
        if model.has_learned:
            self.trained_parameters = model.state.manifest.parameters - self._head_parameters()
        elif issubclass(head_type, StatisticsHead):
            self._head = head_type(loaded.recipe.head, loaded.embedding_width)

    @property
    def head(self) -> StatisticsHead:
        """The NumPy head. A model with a PyTorch head has none, and keeps that head in `trained_tensors`."""
        assert self._head
        return self._head

    @property
    def lda_head(self) -> ScatterHead | None:
        """The head, if it is of the kind that has subclusters, calibration and leave-one-out validation."""
        return self._head if isinstance(self._head, ScatterHead) else None

    @property
    def can_validate_examples(self) -> bool:
        """Whether the examples show how new photos will fare. Training on them would make the estimate too high."""
        return bool(self.examples.chunks) and not self.trained_tensors

    def normal_examples(self) -> set[int]:
        """Return the hashes of the examples of normal classes."""
        keys = self.examples.keys
        return set(keys[np.isin(keys[:, CLASS], self.classes.normal_ids), PHOTO].tolist())

    def add_classes(self, names: Sequence[str], counts: Sequence[int]) -> None:
        """Add to the photo counts of these classes, and make room in the head for those that are new."""
        self.classes = self.classes.with_images(names, counts)
        if self._head:
            self._head.grow(len(self.classes.rows))

    def remove_photos(
        self, photos: Iterable[PhotoHash], embed_again: EmbedAgain, keep_classes: Collection[str] = ()
    ) -> Indices:
        """Take photos out, and return the keys of those that had been learned.

        A class that is left without photos is dropped, unless it was added by name or is listed in `keep_classes`.
        """
        photos = list(photos)
        self.base, base_keys = self.base.without(PHOTO, photos)
        if len(base_keys):
            self.head.forget(self._sample(base_keys, embed_again(base_keys[:, PHOTO].tolist())))
        keys = np.vstack([self._remove_examples(PHOTO, photos), base_keys])
        self._drop_classes_not_in(self.classes.without_images(Counter(keys[:, CLASS].tolist()), keep_classes))
        return keys

    def remove_classes(self, names: Collection[str]) -> Indices:
        """Drop classes, and return the keys of their photos."""
        remaining = self.classes.without(names)
        class_ids = [self.classes[name].id for name in names]
        self.base, base_keys = self.base.without(CLASS, class_ids)
        keys = np.vstack([self._remove_examples(CLASS, class_ids), base_keys])
        self._drop_classes_not_in(remaining)
        return keys

    def merge_classes(self, names: Sequence[str], new_name: str) -> None:
        """Make one class of these, in the place of the first. With an LDA head, `finish` finds their subclusters."""
        target, *others = self.classes.indices_of(names)
        target_id, *other_ids = [self.classes[name].id for name in names]
        recorded_ids = np.concatenate([self.examples.keys[:, CLASS], self.base.keys[:, CLASS]])
        is_on_record = np.isin(recorded_ids, [target_id, *other_ids]).any()
        head = self.lda_head
        for index in others:
            if head and not is_on_record and head.counts[[index, target]].all():
                # `finish` has no examples to find this subcluster from. It is safe to fix it now, because none of its
                # photos is on record, so none can be forgotten later.
                head.keep_as_subcluster(index)
            self.head.merge(index, target)
        self._drop_classes_not_in(self.classes.joined(names, new_name))
        self.examples = self.examples.merged(other_ids, target_id)
        self.base = self.base.merged(other_ids, target_id)

    def follow(self, drift: Drift) -> None:
        """Move the head and the examples in the way that training has moved the embeddings.

        The examples are taken out of the head and added again, so that each can still be forgotten exactly.
        """
        if self.examples.chunks:
            self.head.forget(self._sample_of(self.examples.all_rows()))
        self.head.follow(drift)
        if self.examples.chunks:
            self.examples = self.examples.with_embeddings_mapped(drift.of_points)
            self.head.add(self._sample_of(self.examples.all_rows()))

    def finish(self, change: Change | None) -> LoadedModel:
        """Calibrate the head, and return the new model. `change` is added to its history, unless it is None."""
        loaded = self._loaded
        loaded.recipe.check_unknowns(self.classes.indices)
        self._update_never_blank()
        self._update_locators()
        backbone = loaded.loader.known
        assert backbone
        self._calibrate(backbone.record)
        weights = self._serialise_weights()
        stamp = self._next_stamp(weights, change)
        log = self._extended_log(change, stamp)
        manifest = Manifest(
            recipe=loaded.recipe.to_dict(),
            backbone=backbone.record,
            preprocessing=backbone.preprocessing,
            parameters=self.trained_parameters + self._head_parameters(),
            head_version=HEAD_VERSION,
            classes=list(self.classes.rows),
            next_class_id=self.classes.next_id,
            weights=weights_digest(weights),
            log=digest(log),
            examples=[chunk.record for chunk in self.examples.chunks],
            locators=self.locators.record(),
            stamp=stamp,
        )
        return loaded.at(State(manifest, log, weights, self.examples.chunks, self.locators.scenes))

    def _remove_examples(self, column: int, values: Sequence[int | None]) -> Indices:
        """Take examples out of the table and the head, and return their keys."""
        self.examples, removed = self.examples.without(column, values)
        if not removed:
            return self.examples.keys[:0]
        self.head.forget(self._sample_of(removed))
        return removed.keys

    def _drop_classes_not_in(self, classes: ClassTable) -> None:
        self.head.keep(classes.indices_in(self.classes))
        self.classes = classes

    def _sample_of(self, rows: ExampleRows) -> Sample:
        return self._sample(rows.keys, rows.embeddings)

    def _sample(self, keys: Indices, embeddings: Rows) -> Sample:
        return Sample(embeddings.astype(np.float32), self.classes.indices_of_ids(keys[:, CLASS]))

    def _update_never_blank(self) -> None:
        """Record which classes are known to have no blank photo.

        The base statistics cannot be inspected, so a class with photos there can lose that status but not gain it.
        """
        classes = self.classes
        with_blank = set()
        if self.examples.chunks:
            with_blank = set(self.examples.class_indices(classes)[is_blank(self.examples.sketches)].tolist())
        base_counts = self.base.counts(classes, self.examples).tolist()
        changes = {}
        for index, row in enumerate(classes.rows):
            never_blank = index not in with_blank and (row.never_blank or base_counts[index] == 0)
            if never_blank != row.never_blank:
                changes[row.name] = {"never_blank": never_blank}
        self.classes = classes.with_changes(changes)

    def _update_locators(self) -> None:
        """Make the locators agree with the examples, and validate them. A class is normal only while it has scenes."""
        if not self.locators.backbone:
            return
        examples = self.examples

        def capture_order(photos: Sequence[int]) -> Indices:
            rows = [examples.rows_by_photo[photo] for photo in photos]
            position_by_row = {row: position for position, row in enumerate(rows)}
            return np.array([position_by_row[row] for row in examples.in_capture_order(np.array(rows)).tolist()])

        locators = self.locators.limited_to(examples.rows_by_photo, self.normal_examples(), examples.found_boxes)
        before = self._loaded.model.locators
        self.locators = locators.validated(before, capture_order)
        if before.normal and not self.locators.normal:
            warn("The model has no normal photos left, so it no longer looks for anomalies.")
        if before.sums and not self.locators.sums:
            warn("The model has no photos with boxes left, so it no longer finds objects.")
        has_scene = np.isin(examples.keys[:, PHOTO], [scene.photo for scene in self.locators.normal])
        lapsed_ids = set(self.classes.normal_ids) - set(examples.keys[has_scene, CLASS].tolist())
        lapsed = {self.classes.by_id[class_id].name: {"is_normal": False} for class_id in lapsed_ids}
        self.classes = self.classes.with_changes(lapsed)

    def _calibrate(self, backbone: BackboneRecord) -> None:
        """Fit the subclusters, the confidences and the novelty threshold."""
        head = self.lda_head
        if not head:
            return
        if self.trained_tensors or not self.classes.images:
            head.reset_calibration()
        if self.can_validate_examples:
            self.classes, self.calibration = calibrate_on_examples(head, self.examples, self.classes, backbone)

    def _serialise_weights(self) -> bytes:
        tables = {
            BASE_PHOTOS: self.base.to_stored(),
            CORRECTIONS: self.corrections.rows,
            SUBCLUSTER_MEMBERS: self.calibration.members,
            MERGED_FROM: self.examples.merged_from,
            FOUND_BOXES: boxes_to_table(self.examples.found_boxes),
        }
        return serialise_weights({**self.trained_tensors, **self.locators.tensors()}, self._head, tables)

    def _next_stamp(self, weights: bytes, change: Change | None) -> str:
        """Hash the new state with its history. Dates and paths are left out, so the same seed gives the same stamp."""
        description = change.model_dump_json(exclude={"source"}) if change else None
        facts = [self._loaded.model.stamp, weights_digest(weights), self.classes.names, description]
        facts += [scene.record.whole for scene in self.locators.scenes]
        return digest(repr(facts).encode())

    def _extended_log(self, change: Change | None, stamp: str) -> bytes:
        model = self._loaded.model
        earlier = model.state.log if model.has_learned else Log(changes=[], stamps=[])
        changes = list(earlier.changes)
        if change:
            changes.append(change.model_copy(update={"date": datetime.now(UTC).replace(microsecond=0)}))
        return Log(changes=changes, stamps=[*earlier.stamps, stamp]).to_bytes()

    def _head_parameters(self) -> int:
        return self._head.parameters() if self._head else 0
