"""`serve --collect`: putting the photos of doubtful and unknown predictions in the inbox."""

import threading
from collections.abc import Iterable, Sequence

import numpy as np

from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.sketches import is_blank
from evergrow.server.review.ranking import SURE_FROM
from evergrow.server.review.store import PhotoStore
from evergrow.view import CachedEmbedding, ModelView, ScoredImage, short_hash

# The limits on the collected photos that nobody has touched. Beyond them, the oldest are deleted.
MAX_COLLECTED = 2000
MAX_COLLECTED_BYTES = 10**9

MAX_UNSAVED_BYTES = 10**8
"""While this much waits to be saved, further photos are not collected. So predictions never wait for the disk."""

# A photo repeats one in the inbox if both its sketch and its embedding are this close to that one's. The sketch alone
# could not tell apart two screenshots that differ in a line of text.
REPEAT_SKETCH_DISTANCE = 6
REPEAT_COSINE = 0.99


class Collector:
    """Takes note of photos while they are predicted, and saves them later in the background."""

    def __init__(self, store: PhotoStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._unsaved: list[tuple[ImageBytes, ScoredImage, ModelView]] = []

    def offer(self, results: Iterable[tuple[ImageBytes, ScoredImage]], model: ModelView) -> None:
        """Take note of the photos that are worth a review. A prediction for a region of a photo never is."""
        with self._lock:
            unsaved_bytes = sum(len(picture.content) for picture, _, _ in self._unsaved)
            for picture, scored in results:
                prediction = scored.prediction
                is_uncertain = prediction.unknown or prediction.confidence < SURE_FROM
                if is_uncertain and not prediction.box and unsaved_bytes < MAX_UNSAVED_BYTES:
                    self._unsaved.append((picture, scored, model))
                    unsaved_bytes += len(picture.content)

    def save(self, model: ModelView) -> bool:
        """Put the noted photos in the inbox, unless they are blank, known or repeated. Return whether any was new."""
        with self._lock:
            unsaved = self._unsaved
            self._unsaved = []
        if not unsaved:
            return False

        store = self._store
        present = list(store.embeddings.of_inbox(model).values())
        pictures = []
        embeddings: list[CachedEmbedding] = []
        for picture, scored, predicting_model in unsaved:
            photo = short_hash(picture.content)
            cached = CachedEmbedding(photo, predicting_model.embedding_space, scored.embedding, scored.sketch)
            is_known = photo in store.index.photos or photo in model.labels
            if not (is_known or is_blank(cached.sketch[None])[0] or _repeats(cached, present + embeddings)):
                pictures.append(picture)
                embeddings.append(cached)
        if not pictures:
            return False
        store.add(pictures, model, collected=embeddings)
        self._delete_surplus()
        return True

    def _delete_surplus(self) -> None:
        index = self._store.index
        with index.transaction():
            latest_first = [row for row in reversed(index.all_photos()) if row.collected_bytes]
            total_bytes = 0
            for count, row in enumerate(latest_first, start=1):
                total_bytes += row.collected_bytes
                if count > MAX_COLLECTED or total_bytes > MAX_COLLECTED_BYTES:
                    self._store.delete(row.photo)


def _repeats(photo: CachedEmbedding, others: Sequence[CachedEmbedding]) -> bool:
    comparable = [other for other in others if other.embedding_space == photo.embedding_space]
    if not comparable:
        return False
    # A sketch's first value only says whether the photo is blank.
    sketches = np.array([other.sketch[1:] for other in comparable], np.float32)
    distances = np.linalg.norm(sketches - photo.sketch[1:], axis=1)
    embedding = photo.embedding.astype(np.float32)
    for row in np.flatnonzero(distances < REPEAT_SKETCH_DISTANCE):
        other = comparable[row].embedding.astype(np.float32)
        if embedding @ other > REPEAT_COSINE * np.linalg.norm(embedding) * np.linalg.norm(other):
            return True
    return False
