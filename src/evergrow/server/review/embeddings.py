"""The server's one cache of embeddings. A photo is encoded once, for the guess in the inbox and for learning alike."""

from collections.abc import Iterable

import numpy as np

from evergrow.server.review.index import Index
from evergrow.view import CachedEmbedding, ModelView


class EmbeddingCache:
    """Keeps one embedding per photo of the index, and deletes it with the photo's row."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._of_inbox: dict[int, CachedEmbedding] = {}

    def get(self, photo: int, model: ModelView) -> CachedEmbedding | None:
        """Return a photo's embedding for this state of the model, from the model's own examples if it has one."""
        if not model.can_embed:
            return None
        return model.example_embedding(photo) or self._stored(photo, model.embedding_space)

    def put(self, embeddings: Iterable[CachedEmbedding]) -> None:
        """Store embeddings, in a transaction. Those of photos that have been deleted meanwhile are skipped."""
        statement = "INSERT OR REPLACE INTO features SELECT photo, ?, ?, ? FROM photos WHERE photo = ?"
        for photo, space, embedding, sketch in embeddings:
            self._index.execute(statement, space, embedding.tobytes(), sketch.tobytes(), photo)

    def of_inbox(self, model: ModelView) -> dict[int, CachedEmbedding]:
        """Return the embeddings that the inbox's photos have so far. These stay in memory for the next call."""
        photos = [row.photo for row in self._index.all_photos() if row.is_in_inbox and not row.error]
        embeddings = {}
        if photos and model.can_embed:
            space = model.embedding_space
            for photo in photos:
                if cached := self._stored(photo, space):
                    embeddings[photo] = cached
        self._of_inbox = embeddings
        return embeddings

    def _stored(self, photo: int, space: str) -> CachedEmbedding | None:
        in_memory = self._of_inbox.get(photo)
        if in_memory and in_memory.embedding_space == space:
            return in_memory
        rows = self._index.execute("SELECT feature, sketch FROM features WHERE photo = ? AND space = ?", photo, space)
        if not rows:
            return None
        embedding, sketch = rows[0]
        return CachedEmbedding(photo, space, np.frombuffer(embedding, np.float16), np.frombuffer(sketch, np.float16))
