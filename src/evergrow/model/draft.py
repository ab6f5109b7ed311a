"""A model while a change is being made to it. The draft keeps its classes, its head and its examples in step."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import cast

import numpy as np
import safetensors.numpy

from evergrow.data.images.sketches import is_blank
from evergrow.heads.arrays import Indices, Rows
from evergrow.heads.base import Sample, StatisticsHead
from evergrow.heads.drift import Drift
from evergrow.heads.scatter import ScatterHead
from evergrow.model.calibration import NO_MEMBERS, measure
from evergrow.model.classes import ClassTable
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import CORRECTED, HEAD, MEMBERS, MERGED, PHOTOS
from evergrow.storage.examples import CLASS, PHOTO, ExampleRows
from evergrow.storage.manifest import Manifest
from evergrow.storage.records import Change, Log, digest, weights_digest
from evergrow.storage.state import State

EmbeddingsOf = Callable[[Sequence[int]], Rows]
"""Gives the features of photos that the model keeps no example of, by their hashes."""


def as_stored(embeddings: Rows) -> np.typing.NDArray[np.float16]:
    most = np.finfo(np.float16).max
    return embeddings.clip(-most, most).astype(np.float16)


class Draft:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, model, recipe = loaded, loaded.model, loaded.recipe
        self.classes, self.examples, self.corrected = model.classes, model.examples, model.corrected
        self.network, self._head = model.network(), model.copy_of_head()
        self.network_parameters = model.state.manifest.parameters - self._head_parameters() if model.stamp else 0
        if not model.stamp and issubclass(recipe.head_type, StatisticsHead):
            self._head = recipe.head_type(recipe.head, loaded.embedding_width)
        if head := self.scatter_head:  # the parts that examples gave are found anew at the end
            head.parts = head.parts.where(~np.isin(np.arange(len(head.parts.classes)), model.members[:, 1]))

    @property
    def head(self) -> StatisticsHead:
        """Only a revisable head is drafted here. Any other is part of `network`."""
        assert self._head
        return self._head

    @property
    def scatter_head(self) -> ScatterHead | None:
        return cast(ScatterHead, self._head) if self._head and self._head.measures_spread else None

    def sample(self, keys: Indices, embeddings: np.typing.NDArray[np.floating]) -> Sample:
        indices = {row.id: index for index, row in enumerate(self.classes.rows)}
        return Sample(
            embeddings.astype(np.float32), np.array([indices[id_] for id_ in keys[:, CLASS].tolist()], np.int64)
        )

    def add_classes(self, names: Sequence[str], counts: Sequence[int]) -> None:
        """Count so many more photos for each, and give a new one its place."""
        self.classes = self.classes.with_images(names, counts)
        if self._head:
            self._head.grow(len(self.classes.rows))

    def keep(self, classes: ClassTable) -> None:
        """Take a table that lacks some of the classes."""
        self.head.keep(classes.kept_from(self.classes))
        self.classes = classes

    def take_out(
        self, photos: Iterable[int | None], embeddings_of: EmbeddingsOf, staying: Collection[str] = ()
    ) -> Indices:
        """Give the keys of those that were learned. A class that is left empty goes, unless it is `staying`."""
        self.examples, taken, featureless = self.examples.without(PHOTO, photos)
        if len(featureless):
            self.head.forget(self.sample(featureless, embeddings_of(featureless[:, PHOTO].tolist())))
        keys = self._forget(taken, featureless)
        self.keep(self.classes.without_images(Counter(keys[:, CLASS].tolist()), staying))
        return keys

    def remove(self, names: Collection[str]) -> Indices:
        """Give the keys of their photos. Those without an example keep their part in what all classes share."""
        left = self.classes.without(names)
        self.examples, taken, featureless = self.examples.without(CLASS, [self.classes[name].id for name in names])
        keys = self._forget(taken, featureless)
        self.keep(left)
        return keys

    def merge(self, names: Sequence[str], into: str) -> None:
        """Make one class of these, in the place of the first. It keeps their centres."""
        (target, *others), ids = self.classes.indices_of(names), [self.classes[name].id for name in names]
        head, is_on_record = self.scatter_head, np.isin(self.examples.keys[:, CLASS], ids).any()
        for index in others:
            if head and not is_on_record and head.counts[[index, target]].all():
                head.set_apart(index)  # as in a snapshot, where no example can show that part again
            self.head.merge(index, target)
        self.keep(self.classes.joined(names, into))
        self.examples = self.examples.merged(ids[1:], ids[0])

    def follow(self, drift: Drift) -> None:
        """Move the examples with the head, so that each can still be taken out exactly."""
        self._forget([chunk.rows() for chunk in self.examples.chunks], self.examples.keys[:0])
        self.head.follow(drift)
        self.examples = self.examples.mapped(
            lambda rows: rows._replace(embeddings=as_stored(drift.of_points(rows.embeddings.astype(np.float32))))
        )
        if self.examples.chunks:
            rows = ExampleRows.joined([chunk.rows() for chunk in self.examples.chunks])
            self.head.add(self.sample(rows.keys, rows.embeddings))

    def finish(self, change: Change | None) -> LoadedModel:
        """Give the model that the change leads to. Its stamp leaves out the date and the source, so a seed fixes it."""
        self._loaded.recipe.check_unknowns(self.classes.indices)
        self._mark_blanks()
        loaded, model, members = self._loaded, self._loaded.model, self._measure()
        tensors = {HEAD + name: tensor for name, tensor in self._head.tensors().items()} if self._head else {}
        tables = {PHOTOS: self.examples.featureless, CORRECTED: self.corrected.rows, MEMBERS: members}
        tables[MERGED] = self.examples.merged_from
        tensors |= {**self.network, **{name: rows for name, rows in tables.items() if len(rows)}}
        weights = safetensors.numpy.save({name: np.asarray(tensor, order="C") for name, tensor in tensors.items()})
        facts = [model.stamp, weights_digest(weights), self.classes.names]
        stamp = digest(repr([*facts, change and change.model_dump_json(exclude={"source"})]).encode())
        earlier = model.state.log if model.stamp else Log(changes=[], stamps=[])
        dated = [change.model_copy(update={"date": datetime.now(UTC).replace(microsecond=0)})] if change else []
        log = Log(changes=[*earlier.changes, *dated], stamps=[*earlier.stamps, stamp]).to_bytes()
        known = loaded.loader.known
        assert known
        manifest = Manifest(
            recipe=loaded.recipe.to_dict(),
            backbone=known.backbone,
            preprocessing=known.preprocessing,
            parameters=self.network_parameters + self._head_parameters(),
            classes=list(self.classes.rows),
            next_class_id=self.classes.next_id,
            weights=weights_digest(weights),
            log=digest(log),
            examples=[chunk.record for chunk in self.examples.chunks],
            stamp=stamp,
        )
        return loaded.at(State(manifest, log, weights, self.examples.chunks))

    def _mark_blanks(self) -> None:
        """Where a class has photos without examples, what was known of those stays."""
        classes, examples = self.classes, self.examples
        own = examples.class_indices(classes)
        blank = set(own[is_blank(examples.sketches)].tolist()) if len(own) else set()
        changes = {}
        for index, (row, count) in enumerate(
            zip(classes.rows, np.bincount(own, minlength=len(classes.rows)), strict=True)
        ):
            if (never := index not in blank and (row.never_blank or bool(count == row.images))) != row.never_blank:
                changes[row.name] = {"never_blank": never}
        self.classes = classes.changed(changes)

    def _measure(self) -> Indices:
        """Give the members of the parts. Training flatters the examples, so after any, nothing is measured."""
        if not (head := self.scatter_head):
            return NO_MEMBERS
        if self.network or not self.classes.images:
            head.drop_measured()
        if self.network or not self.examples.chunks:
            return NO_MEMBERS
        self.classes, members = measure(head, self.examples, self.classes)
        return members

    def _forget(self, examples: Sequence[ExampleRows], other_keys: Indices) -> Indices:
        """Take examples out of the head, and give their keys with the others."""
        if not examples:
            return other_keys
        rows = ExampleRows.joined(examples)
        self.head.forget(self.sample(rows.keys, rows.embeddings))
        return np.vstack([rows.keys, other_keys])

    def _head_parameters(self) -> int:
        return self._head.parameters() if self._head else 0
