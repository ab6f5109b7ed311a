"""The table of examples: the hash, class, embedding, sketch, file name and capture time of each learned photo.

The table never changes. Each method that edits it returns a new table, which shares the untouched chunks with the old.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.boxes import DECIMALS, Box, split_box
from evergrow.data.images.sketches import Sketches, copies_among
from evergrow.encoders.embeddings import CachedEmbedding
from evergrow.heads.arrays import Indices, Rows, normalised
from evergrow.model.classes import ClassTable
from evergrow.model.photos import as_array, clip_of, example_id, no_keys, with_class_id
from evergrow.results import Example
from evergrow.storage.example_chunks import CHUNK_ROWS, CLASS, PHOTO, Chunk, ExampleRows, split_into_chunks
from evergrow.storage.model_state import State, Summary

EmbeddingCache = Callable[[str, int], CachedEmbedding | None]
"""Looks up an embedding by its embedding space and its photo's hash, so that the photo need not be encoded again."""

DIGITS = re.compile("[0-9]+")


def as_stored(embeddings: Rows) -> NDArray[np.float16]:
    """Round embeddings to the precision of the table."""
    limit = np.finfo(np.float16).max
    return embeddings.clip(-limit, limit).astype(np.float16)


def boxes_to_table(boxes: Mapping[int, Box]) -> Indices:
    """Return two columns for the weight file: each photo's hash, and its box's edges as four 16-bit integers."""
    edges = np.round(np.array(list(boxes.values())).reshape(-1, 4) * 10**DECIMALS).astype("<u2")
    return np.column_stack([np.array(list(boxes), np.int64), edges.view("<i8")])


def boxes_from_table(table: Indices) -> dict[int, Box]:
    edges = table[:, 1:].astype("<i8").view("<u2") / 10**DECIMALS
    return {photo: Box(*box) for photo, box in zip(table[:, 0].tolist(), edges.tolist(), strict=True)}


def examples_in(state: Summary) -> list[Example]:
    """List a stored model's examples in the order of learning. A summary has none."""
    if not isinstance(state, State):
        return []
    class_names = {row.id: row.name for row in state.manifest.classes}
    examples = []
    for chunk in state.chunks:
        for (photo, class_id, _), name in zip(chunk.keys.tolist(), chunk.names, strict=True):
            examples.append(Example(example_id(photo), name, class_names[class_id]))
    return examples


@dataclass(frozen=True)
class Examples:
    """A model's examples. A row is an example's position over all chunks.

    Attributes:
        chunks: The stored pieces of the table.
        merged_from: For each example whose class has been merged, its hash and the id of its class before the merge,
            (examples, 2). That is how a merged class keeps one subcluster per original class.
        found_boxes: The box of each photo that was learned by its most prominent region, by the photo's hash. The
            example's embedding and sketch are then those of the region.
    """

    chunks: tuple[Chunk, ...] = ()
    merged_from: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))
    found_boxes: Mapping[int, Box] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self._chunk_starts[-1])

    @cached_property
    def keys(self) -> Indices:
        """The columns `PHOTO`, `CLASS` and `SOURCE`, (examples, 3)."""
        return np.vstack([no_keys(), *(chunk.keys for chunk in self.chunks)])

    @cached_property
    def sketches(self) -> Sketches:
        return np.vstack([chunk.sketches for chunk in self.chunks])

    @cached_property
    def former_classes(self) -> Indices:
        """The id of each example's class before its first merge, or -1 if it has not been through one."""
        if not len(self.merged_from):
            return np.full(len(self), -1)
        former_ids = dict(self.merged_from.tolist())
        return np.array([former_ids.get(photo, -1) for photo in self.keys[:, PHOTO].tolist()])

    @cached_property
    def rows_by_photo(self) -> dict[int, int]:
        return {photo: row for row, photo in enumerate(self.keys[:, PHOTO].tolist())}

    def class_indices(self, classes: ClassTable) -> Indices:
        """Return the index of each example's class in the class table."""
        return classes.indices_of_ids(self.keys[:, CLASS])

    def embeddings(self, rows: Indices) -> Rows:
        """Read the embeddings in these rows, (rows, width). Chunks that hold none of the rows are not touched."""
        order = np.argsort(rows)
        sorted_rows = rows[order]
        rows_by_chunk = np.split(sorted_rows, np.searchsorted(sorted_rows, self._chunk_starts[1:-1]))
        pieces = [
            chunk.embeddings(chunk_rows - start)
            for chunk, start, chunk_rows in zip(self.chunks, self._chunk_starts[:-1], rows_by_chunk, strict=True)
            if len(chunk_rows)
        ]
        return np.concatenate(pieces)[np.argsort(order)].astype(np.float32)

    def cached_embedding(self, photo: int, embedding_space: str) -> CachedEmbedding | None:
        """Return a photo's embedding and sketch, if it is an example. `embedding_space` must be the model's."""
        row = self.rows_by_photo.get(photo)
        if row is None:
            return None
        embedding = self.embeddings(np.array([row]))[0].astype(np.float16)
        return CachedEmbedding(photo, embedding_space, embedding, self.sketches[row])

    def example(self, row: int, classes: ClassTable) -> Example:
        """Describe the example in a row for the user."""
        photo, class_id, _ = self.keys[row].tolist()
        [(chunk, position)] = self._locate(np.array([row]))
        return Example(example_id(photo), chunk.names[position], classes.by_id[class_id].name)

    def nearest(self, embeddings: Rows, count: int) -> Indices:
        """Return the rows of the `count` examples with the highest cosine to each embedding, (embeddings, count)."""
        return np.argsort(-embeddings @ self._unit_embeddings.T, kind="stable")[:, :count]

    def near_duplicates(self, sketches: Sketches) -> dict[int, list[int]]:
        """Return the rows of the examples that look almost the same as each of these photos, where there are any.

        A near-duplicate may be a different photo, such as the next frame of a burst, so it never identifies a photo.
        """
        rows_by_index: dict[int, list[int]] = defaultdict(list)
        if self.chunks:
            for index, row in copies_among(sketches, self.sketches):
                rows_by_index[index].append(row)
        return rows_by_index

    def surplus_copies(self, rows: Indices, groups: Indices) -> Indices:
        """Return the rows to leave out so that each of `rows` has no copy in its group.

        A copy is a near-duplicate, or another frame of the same video. Of each set of copies, one is kept.

        Args:
            rows: The examples that are to be validated.
            groups: The class or subcluster of every example in the table.
        """
        members_by_group = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum())
        # Sorting by hash makes the result independent of the order of learning.
        sorted_rows = rows[np.lexsort((self.keys[rows, PHOTO], groups[rows]))]
        group_starts = np.flatnonzero(np.diff(groups[sorted_rows])) + 1
        surplus: set[int] = set()
        for group_rows in np.split(sorted_rows, group_starts):
            members = members_by_group[groups[group_rows[0]]]
            kept: set[int] = set()
            for index, member_index in sorted(self._copy_pairs(group_rows, members)):
                row = int(group_rows[index])
                copy = int(members[member_index])
                if row not in surplus:
                    kept.add(row)
                    if copy not in kept:
                        surplus.add(copy)
        return np.array(sorted(surplus), np.int64)

    def in_capture_order(self, rows: Indices) -> Indices:
        """Sort rows by their capture times. Photos without one come first, in the order of their file names.

        Cameras number their files, so the numbers in a name are compared by value.
        """
        names = self._unverified_names(rows)
        padded_names = np.array([DIGITS.sub(lambda number: number[0].zfill(20), name) for name in names])
        return rows[np.lexsort((self.keys[rows, PHOTO], padded_names, self._times[rows]))]

    def whole_photos(self, rows: Indices) -> Indices:
        """Return a number for each row, which the examples from one photo have in common.

        The table does not record which photo a box is from, so that is judged by the file name and the capture time.
        An example that repeats both, and also the box if there is one, must be from another photo.
        """
        occurrences: Counter[tuple[int, str]] = Counter()
        origins = []
        for time, name in zip(self._times[rows].tolist(), self._unverified_names(rows), strict=True):
            occurrences[time, name] += 1
            photo_name, _ = split_box(name)
            origins.append(f"{time} {photo_name} {occurrences[time, name]}")
        _, numbers = np.unique(origins, return_inverse=True)
        return numbers

    def box_texts(self) -> set[str]:
        """Return what follows the last `#` in the examples' names. That includes the box of every named region."""
        names = (name for chunk in self.chunks for name in chunk.unverified_names)
        return {name.rpartition("#")[2] for name in names if "#" in name}

    def with_rows(self, rows: ExampleRows) -> Self:
        """Append examples. They fill up the last chunk first, so that single photos do not get a file each."""
        chunks = self.chunks
        if chunks and chunks[-1].record.rows < CHUNK_ROWS:
            rows = ExampleRows.concatenate([chunks[-1].rows(), rows])
            chunks = chunks[:-1]
        return replace(self, chunks=(*chunks, *split_into_chunks(rows)))

    def with_merged_from(self, pairs: Indices) -> Self:
        """Add rows to `merged_from`. Rows for photos that are not examples, or are listed already, are skipped."""
        unmerged_photos = self.keys[self.former_classes < 0, PHOTO]
        new_pairs = pairs[np.isin(pairs[:, PHOTO], unmerged_photos)]
        return replace(self, merged_from=np.vstack([self.merged_from, new_pairs]))

    def with_found_boxes(self, boxes: Mapping[int, Box]) -> Self:
        """Add to `found_boxes`. The boxes of photos that are not examples are skipped."""
        own_boxes = {photo: box for photo, box in boxes.items() if photo in self.rows_by_photo}
        return replace(self, found_boxes={**self.found_boxes, **own_boxes}) if own_boxes else self

    def without(self, column: int, values: Iterable[int | None]) -> tuple["Examples", ExampleRows | None]:
        """Remove the examples that have one of these values in the key column `PHOTO` or `CLASS`.

        Returns:
            The remaining table, and the removed examples if there are any.
        """
        chunks: list[Chunk] = []
        removed = []
        for chunk, is_removed in self._matches_by_chunk(column, values):
            if is_removed.any():
                rows = chunk.rows()
                removed.append(rows.select(is_removed))
                chunks += split_into_chunks(rows.select(~is_removed))
            else:
                chunks.append(chunk)
        remaining = Examples(tuple(chunks)).with_found_boxes(self.found_boxes)
        if len(self.merged_from):
            remaining = remaining.with_merged_from(self.merged_from)
        return remaining, ExampleRows.concatenate(removed) if removed else None

    def merged(self, class_ids: Sequence[int], into: int) -> Self:
        """Move the examples of some classes to another, and record in `merged_from` where each came from.

        If a class is itself the result of a merge, the photos that it got afterwards are not recorded, because they
        may belong to any of its subclusters.
        """
        chunks = []
        for chunk, is_moved in self._matches_by_chunk(CLASS, class_ids):
            if is_moved.any():
                chunks.append(Chunk.from_rows(chunk.rows()._replace(keys=with_class_id(chunk.keys, class_ids, into))))
            else:
                chunks.append(chunk)
        merged_before = self.keys[self.former_classes >= 0, CLASS]
        never_merged = np.setdiff1d([*class_ids, into], merged_before)
        pairs = self.keys[np.isin(self.keys[:, CLASS], never_merged)][:, [PHOTO, CLASS]]
        return replace(self, chunks=tuple(chunks)).with_merged_from(pairs)

    def all_rows(self) -> ExampleRows:
        """Read the whole table, which must not be empty."""
        return ExampleRows.concatenate([chunk.rows() for chunk in self.chunks])

    def with_embeddings_mapped(self, transform: Callable[[Rows], Rows]) -> Self:
        """Return a table in which every embedding has been put through `transform`."""
        chunks = []
        for chunk in self.chunks:
            rows = chunk.rows()
            embeddings = as_stored(transform(rows.embeddings.astype(np.float32)))
            chunks.append(Chunk.from_rows(rows._replace(embeddings=embeddings)))
        return replace(self, chunks=tuple(chunks))

    @cached_property
    def _chunk_starts(self) -> Indices:
        """The first row of each chunk, followed by the number of examples."""
        return np.cumsum([0, *(chunk.record.rows for chunk in self.chunks)])

    @cached_property
    def _times(self) -> Indices:
        return np.concatenate([np.empty(0, np.int64), *(chunk.times for chunk in self.chunks)])

    @cached_property
    def _unit_embeddings(self) -> Rows:
        return np.vstack([normalised(chunk.rows().embeddings.astype(np.float32)) for chunk in self.chunks])

    def _unverified_names(self, rows: Indices) -> list[str]:
        return [chunk.unverified_names[position] for chunk, position in self._locate(rows)]

    def _locate(self, rows: Indices) -> list[tuple[Chunk, int]]:
        """Return each row's chunk, and its position in that chunk."""
        chunk_indices = np.searchsorted(self._chunk_starts, rows, "right") - 1
        chunks = [self.chunks[index] for index in chunk_indices.tolist()]
        positions = rows - self._chunk_starts[chunk_indices]
        return list(zip(chunks, positions.tolist(), strict=True))

    def _matches_by_chunk(self, column: int, values: Iterable[int | None]) -> list[tuple[Chunk, NDArray[np.bool_]]]:
        """Pair each chunk with a mask of its rows that have one of these values in a key column."""
        matches = np.isin(self.keys[:, column], as_array(values))
        starts = self._chunk_starts
        return [(chunk, matches[starts[index] : starts[index + 1]]) for index, chunk in enumerate(self.chunks)]

    def _copy_pairs(self, rows: Indices, others: Indices) -> set[tuple[int, int]]:
        """Return the pairs of positions in `rows` and `others` that are near-duplicates, or frames of one video."""
        pairs = set(copies_among(self.sketches[rows], self.sketches[others]))
        other_clips = clip_of(self.keys[others, PHOTO])
        if len(np.unique(other_clips)) < len(other_clips):
            is_same_clip = clip_of(self.keys[rows, PHOTO])[:, None] == other_clips
            pairs.update((index, other) for index, other in np.argwhere(is_same_clip).tolist())
        return pairs
