"""Which photos a model has learned: for each a short hash and a class, and its feature if the model keeps examples."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from evergrow.data.images.batches import Images
from evergrow.data.images.decode import ImageSource, content_of, frame_of
from evergrow.data.images.formats import CachedEmbedding, ImageBytes
from evergrow.data.images.frames import FRAME_BITS
from evergrow.data.images.sketches import Sketches, copies_among
from evergrow.errors import ImageError
from evergrow.heads.arrays import Indices, Rows, normalised
from evergrow.model.classes import ClassTable
from evergrow.results import Example
from evergrow.storage.examples import CHUNK_ROWS, CLASS, PHOTO, Chunk, ExampleRows, chunked
from evergrow.storage.state import State, Summary


def short_hash(content: bytes) -> int:
    """Give the first eight bytes of the SHA-256."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def example_id(photo: int) -> str:
    return photo.to_bytes(8, signed=True).hex()


def photo_of(example: str) -> int:
    return int.from_bytes(bytes.fromhex(example), signed=True)


def examples_in(state: Summary) -> list[Example]:
    names = {row.id: row.name for row in state.manifest.classes}
    return [
        Example(example_id(photo), name, names[id_])
        for rows in (chunk.rows() for chunk in (state.chunks if isinstance(state, State) else ()))
        for (photo, id_, _), name in zip(rows.keys.tolist(), rows.names, strict=True)
    ]


def _hash_of(source: ImageSource, index: int) -> int:
    whole = short_hash(content_of(source, index))
    return whole >> FRAME_BITS << FRAME_BITS | frame.number if (frame := frame_of(source)) else whole


def hashes_of(
    images: Images, errors: list[ImageError] | None = None, measured: dict[int, CachedEmbedding] | None = None
) -> list[int | None]:
    """Give each image's short hash. One that cannot be read has None, and joins `errors`.

    One that comes with its feature joins `measured`, by its index.
    """
    hashes: list[int | None] = []
    for index in range(len(images)):
        try:
            known = source.measured if isinstance(source := images[index], ImageBytes) else None
            hashes.append(known.photo if known else _hash_of(source, index))
            if known and measured is not None:
                measured[index] = known
        except ImageError as error:
            hashes.append(None)
            if errors is not None:
                errors.append(error)
    return hashes


@dataclass(frozen=True)
class Examples:
    """A photo that one task gave to two classes is here twice."""

    chunks: tuple[Chunk, ...] = ()
    featureless: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Of these photos only the hash and the class's id are known. A paper's method keeps no more."""
    merged_from: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Each row has the hash of an example whose class has been merged, and the id of the class that it had before."""

    @cached_property
    def keys(self) -> Indices:
        """These are the keys of all chunks, and then those of the featureless photos."""
        return np.vstack([*(chunk.keys for chunk in self.chunks), np.pad(self.featureless, ((0, 0), (0, 1)))])

    @cached_property
    def sketches(self) -> Sketches:
        """This and all that is by row leaves the featureless photos out."""
        return np.vstack([chunk.sketches for chunk in self.chunks])

    @cached_property
    def former_classes(self) -> Indices:
        """Give for each example the id of its class before any merge, or -1 if it has been through none."""
        ids = dict(self.merged_from.tolist())
        photos = self.keys[: len(self), PHOTO]
        return np.array([ids.get(photo, -1) for photo in photos.tolist()]) if ids else np.full(len(photos), -1)

    @cached_property
    def rows_by_photo(self) -> dict[int, int]:
        return {photo: row for row, photo in enumerate(self.keys[: len(self), PHOTO].tolist())}

    def measured(self, photo: int, embedding_space: str) -> CachedEmbedding | None:
        if (row := self.rows_by_photo.get(photo)) is None:
            return None
        return CachedEmbedding(
            photo, embedding_space, self.embeddings(np.array([row]))[0].astype(np.float16), self.sketches[row]
        )

    def __len__(self) -> int:
        return len(self.keys) - len(self.featureless)

    def class_indices(self, classes: ClassTable) -> Indices:
        (indices := np.zeros(classes.next_id, np.int64))[list(classes.by_id)] = range(len(classes.rows))
        return indices[self.keys[: len(self), CLASS]]

    def embeddings(self, rows: Indices) -> Rows:
        order, starts = np.argsort(rows), self._starts
        by_chunk = zip(
            self.chunks, starts, np.split(rows[order], np.searchsorted(rows[order], starts[1:])), strict=False
        )
        found = np.concatenate([chunk.embeddings(own - start) for chunk, start, own in by_chunk if len(own)])
        return found[np.argsort(order)].astype(np.float32)

    def example(self, row: int, classes: ClassTable) -> Example:
        photo, id_, _ = self.keys[row].tolist()
        at = np.searchsorted(self._starts, row, "right") - 1
        return Example(example_id(photo), self.chunks[at].names[row - self._starts[at]], classes.by_id[id_].name)

    def nearest(self, embeddings: Rows, count: int) -> Indices:
        """Give for each feature the rows of so many examples, by falling cosine."""
        return np.argsort(-embeddings @ self._directions.T, kind="stable")[:, :count]

    def near_duplicates(self, sketches: Sketches) -> dict[int, list[int]]:
        """Return the rows of the examples that look almost the same as each of these photos, where there are any.

        A near-duplicate may be a different photo, such as the next frame of a burst, so it never identifies a photo.
        """
        found = defaultdict(list)
        for index, row in copies_among(sketches, self.sketches) if self.chunks else ():
            found[index].append(row)
        return found

    def surplus_copies(self, rows: Indices, groups: Indices) -> Indices:
        """Give the rows that show the same photo or clip as one of `rows` in their group, but for one for each."""
        order, surplus = np.argsort(groups, kind="stable"), set[int]()
        members = np.split(order, np.bincount(groups).cumsum())
        by_hash = rows[np.lexsort((self.keys[rows, PHOTO], groups[rows]))]
        for own in np.split(by_hash, np.flatnonzero(np.diff(groups[by_hash])) + 1):
            all_ = members[groups[own[0]]]
            kept = set[int]()
            clips = self.keys[all_, PHOTO] >> FRAME_BITS
            pairs = set(copies_among(self.sketches[own], self.sketches[all_]))
            if len(np.unique(clips)) < len(clips):
                same = np.argwhere(self.keys[own, PHOTO, None] >> FRAME_BITS == clips).tolist()
                pairs.update((index, other) for index, other in same)
            for index, other in sorted(pairs):
                if (row := int(own[index])) not in surplus:
                    kept.add(row)
                    surplus |= {int(all_[other])} - kept
        return np.array(sorted(surplus), np.int64)

    def classes_of(self, photos: Iterable[int | None]) -> dict[int | None, list[int]]:
        """Give the class ids of those of these photos that were learned."""
        found: dict[int | None, list[int]] = defaultdict(list)
        for photo, id_, _ in self.keys[np.isin(self.keys[:, PHOTO], _array(photos))].tolist():
            found[photo].append(id_)
        return dict(found)

    def frames_of_clips(self, images: Images, hashes: Sequence[int | None]) -> dict[int, list[int]]:
        """Return, for the index of each video frame among `images`, the hashes of all learned frames of its clip.

        Which frames are chosen from a clip depends on the decoder's version, so they may not be the given ones.
        """
        clips = _array(hashes) >> FRAME_BITS
        photos = self.keys[:, PHOTO]
        learned = defaultdict(list)
        for photo in photos[np.isin(photos >> FRAME_BITS, clips)].tolist():
            learned[photo >> FRAME_BITS].append(photo)
        found = {}
        for index, photo in enumerate(hashes):
            frames = learned.get(photo >> FRAME_BITS) if photo is not None else None
            if frames and frame_of(images[index]):
                found[index] = frames
        return found

    def with_rows(self, rows: ExampleRows) -> Self:
        """They fill the last chunk up, so that single photos do not make a file each."""
        if self.chunks and self.chunks[-1].record.rows < CHUNK_ROWS:
            rows = ExampleRows.joined([self.chunks[-1].rows(), rows])
            return replace(self, chunks=(*self.chunks[:-1], *chunked(rows)))
        return replace(self, chunks=(*self.chunks, *chunked(rows)))

    def with_merged_from(self, pairs: Indices) -> Self:
        """Take those of these rows whose photos have an example, and have been through no merge yet."""
        unmerged = self.keys[: len(self), PHOTO][self.former_classes < 0]
        return replace(self, merged_from=np.vstack([self.merged_from, pairs[np.isin(pairs[:, PHOTO], unmerged)]]))

    def with_featureless(self, keys: Indices) -> Self:
        return replace(self, featureless=np.vstack([self.featureless, keys[:, :2]]))

    def without(self, column: int, values: Iterable[int | None]) -> tuple["Examples", list[ExampleRows], Indices]:
        """Take out the photos that have any of these keys. Also give their examples, and the featureless ones' keys."""
        *in_chunks, among_featureless = self._chosen(column, values)
        chunks, taken = [], []
        for chunk, chosen in zip(self.chunks, in_chunks, strict=True):
            if chosen.any():
                taken.append((rows := chunk.rows()).where(chosen))
            chunks += chunked(rows.where(~chosen)) if chosen.any() else [chunk]
        left = Examples(tuple(chunks), self.featureless[~among_featureless])
        left = left.with_merged_from(self.merged_from) if len(self.merged_from) else left
        return left, taken, np.pad(self.featureless[among_featureless], ((0, 0), (0, 1)))

    def merged(self, ids: Collection[int], into: int) -> Self:
        """Photos that came to a class after its merge stay without a former class, as they may be of any part."""

        def relabelled(keys: Indices) -> Indices:
            (keys := keys.copy())[np.isin(keys[:, CLASS], list(ids)), CLASS] = into
            return keys

        chunks = (
            Chunk.of(chunk.rows()._replace(keys=relabelled(chunk.keys))) if chosen.any() else chunk
            for chunk, chosen in zip(self.chunks, self._chosen(CLASS, ids), strict=False)
        )
        keys = self.keys[: len(self), :2]
        whole = np.setdiff1d([*ids, into], keys[self.former_classes >= 0, CLASS])
        merged = replace(self, chunks=tuple(chunks), featureless=relabelled(self.featureless))
        return merged.with_merged_from(keys[np.isin(keys[:, CLASS], whole)])

    def mapped(self, change: Callable[[ExampleRows], ExampleRows]) -> Self:
        return replace(self, chunks=tuple(Chunk.of(change(chunk.rows())) for chunk in self.chunks))

    @cached_property
    def _starts(self) -> Indices:
        """Each chunk starts in this row, and then the featureless photos do."""
        return np.cumsum([0, *(chunk.record.rows for chunk in self.chunks)])

    @cached_property
    def _directions(self) -> Rows:
        return np.vstack([normalised(chunk.rows().embeddings.astype(np.float32)) for chunk in self.chunks])

    def _chosen(self, column: int, values: Iterable[int | None]) -> list[np.typing.NDArray[np.bool_]]:
        return np.split(np.isin(self.keys[:, column], _array(values)), self._starts[1:])


def _array(values: Iterable[int | None]) -> Indices:
    return np.array([value for value in values if value is not None], np.int64)
