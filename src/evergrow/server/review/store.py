"""Everything that the server keeps of its photos, apart from what the model knows."""

import time
from collections.abc import Iterable, Sequence

from evergrow.data.images.boxes import MARGIN, Box, regions_of
from evergrow.data.images.decoding import thumbnail
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageSource
from evergrow.errors import ImageError
from evergrow.server.review.boxes import Boxes
from evergrow.server.review.embeddings import EmbeddingCache
from evergrow.server.review.index import STAMP_UNKNOWN, Index, Photo
from evergrow.server.review.labels import PendingLabels
from evergrow.server.review.originals import Originals
from evergrow.server.review.pictures import INBOX, Pictures
from evergrow.view import CachedEmbedding, ModelView, short_hash

THUMBNAIL_SIDE = 320
LARGE_SIDE = 1400
PHOTOS_PER_CHANGE = 6
"""The history in the page shows at most this many photos of each change."""


class PhotoStore:
    """The pictures, their index, their boxes, their pending labels and their embeddings.

    Args:
        originals: Finds the pictures that the server was never given. With None, those are not shown.
    """

    def __init__(self, pictures: Pictures, originals: Originals | None) -> None:
        self._originals = originals
        self.pictures = pictures
        self.index = Index(pictures.root)
        self.boxes = Boxes(self.index)
        self.pending = PendingLabels(self.index)
        self.embeddings = EmbeddingCache(self.index)

    def add(
        self,
        pictures: Sequence[ImageBytes],
        model: ModelView,
        *,
        has_label: bool = False,
        collected: Sequence[CachedEmbedding] = (),
    ) -> list[int | ImageError]:
        """Put photos in the inbox. Return each one's hash, or the reason why it is not an image.

        Args:
            has_label: Whether a label for the photos follows. One that has a label already then stays out of the inbox.
            collected: The embedding of each photo, if they were collected from predictions.
        """
        results: list[int | ImageError] = []
        for position, picture in enumerate(pictures):
            try:
                jpeg = thumbnail(picture, position, THUMBNAIL_SIDE)
            except ImageError as error:
                results.append(error)
                continue
            photo = short_hash(picture.content)
            with self.index.transaction():
                self.pictures.put(photo, picture, INBOX)
                row = self.row_of(photo, picture.name)
                if not self.is_taught(photo, model):
                    # The photo starts afresh, even if the model has once had it and forgotten it.
                    self.pictures.move(photo, INBOX)
                    row = row._replace(state="waiting", learned_at=None, model=None)
                elif not has_label:
                    row = row._replace(state="waiting")
                self.index.put([row._replace(collected_bytes=len(picture.content) if collected else 0)])
                self._keep_thumbnail(photo, jpeg)
                if collected:
                    self.embeddings.put([collected[position]])
            results.append(photo)
        return results

    def row_of(self, photo: int, name: str) -> Photo:
        """Return a photo's row. One that has none gets a new row outside the inbox, which the caller must `put`."""
        return self.index.photos.get(photo) or Photo(photo, name, "done", time.time())

    def row_in_inbox(self, example: int, model: ModelView) -> Photo:
        """Return the row that stands for a photo or a box in the inbox. For a box, that is the row of its photo."""
        place = self.boxes.place_of(example, model)
        photo = place.photo if place and place.photo in self.index.photos else example
        return self.index.photos[photo]

    def label_of(self, example: int, model: ModelView) -> str | None:
        """Return the class that a photo or a box has, or will have once the model has caught up."""
        entry = self.pending.of_photo(example)
        return entry.label if entry else model.labels.get(example)

    def labelled_boxes(self, photo: int, model: ModelView) -> dict[Box, str]:
        """Return the boxes that a photo has, or will have once the model has caught up."""
        boxes = self.boxes.of_photo(photo, model)
        return {box: label for example, box in boxes.items() if (label := self.label_of(example, model))}

    def is_taught(self, photo: int, model: ModelView) -> bool:
        """Return whether the model or the queue has a photo or any of its boxes."""
        examples = [photo, *self.boxes.of_photo(photo, model)]
        return any(example in model.labels or self.pending.of_photo(example) for example in examples)

    def delete(self, photo: int) -> None:
        """Delete a photo's picture and all its rows, in a transaction."""
        self.pictures.delete(photo)
        self.index.drop([photo])

    def mark_learned(self, rows: Iterable[Photo], model_before: ModelView) -> None:
        """Record, in a transaction, that a change has taught these photos. If it is undone, they go to the inbox."""
        new_rows = [row for row in rows if row.photo not in model_before.labels or not row.learned_at]
        self.index.put([row._replace(learned_at=STAMP_UNKNOWN, model=None) for row in new_rows])

    def count_waiting(self) -> int:
        return sum(row.state == "waiting" for row in self.index.all_photos())

    def picture(self, example: int, model: ModelView) -> ImageSource | None:
        """Return the picture of a photo or a box. If the server does not keep it, its original file is looked for."""
        place = self.boxes.place_of(example, model)
        if kept := self.pictures.get(place.photo if place else example):
            return regions_of(kept, [place.box], MARGIN)[0] if place else kept
        return self._originals.find(example, model) if self._originals else None

    def jpeg(self, photo: int, model: ModelView, large: bool) -> bytes | None:
        """Return a photo or a box as the page shows it, or None if its picture cannot be found."""
        if not large and (stored := self.index.column("SELECT jpeg FROM thumbnails WHERE photo = ?", photo)):
            return stored[0]
        picture = self.picture(photo, model)
        if not picture:
            return None
        if large:
            return thumbnail(picture, 0, LARGE_SIDE)
        jpeg = thumbnail(picture, 0, THUMBNAIL_SIDE)
        if photo in self.pictures:
            with self.index.transaction():
                self._keep_thumbnail(photo, jpeg)
        return jpeg

    def drafts(self) -> list[str]:
        """Return the classes that have been named in the page, and that the model can only have with photos."""
        return self.index.column("SELECT name FROM drafts ORDER BY rowid")

    def add_draft(self, name: str) -> None:
        with self.index.transaction():
            self.index.execute("INSERT OR IGNORE INTO drafts VALUES (?)", name)

    def remove_draft(self, name: str) -> None:
        with self.index.transaction():
            self.index.execute("DELETE FROM drafts WHERE name = ?", name)

    def record_change(self, before: ModelView, after: ModelView) -> None:
        """Remember a few of the photos whose class has changed, if `after` comes from `before` by a change or two."""
        if before.stamp not in (None, *after.stamps[-3:-1]):
            return
        with self.index.transaction():
            changed = {photo for photo, _ in before.labels.items() ^ after.labels.items()}
            for photo in sorted(changed & self.index.photos.keys())[:PHOTOS_PER_CHANGE]:
                self.index.execute("INSERT OR IGNORE INTO changes VALUES (?, ?)", photo, after.stamp)

    def photos_of_change(self, stamp: str, model: ModelView) -> list[int]:
        """Return some photos or boxes of the change that led to a stamp, among those whose pictures are kept."""
        with self.index.lock:
            examples = self.index.column("SELECT photo FROM changes WHERE stamp = ?", stamp)
            return [example for example in examples if self.row_in_inbox(example, model).photo in self.pictures]

    def close(self) -> None:
        self.index.close()
        self.pictures.close()

    def _keep_thumbnail(self, photo: int, jpeg: bytes) -> None:
        self.index.execute("INSERT OR REPLACE INTO thumbnails SELECT photo, ? FROM photos WHERE photo = ?", jpeg, photo)
