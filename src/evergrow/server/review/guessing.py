"""Keeping the guesses for the inbox's photos up to date.

Most models guess from a photo's cached embedding, which takes no time. A model with a locator has to look at every
picture again after each change, so a photo keeps its last guess until its turn comes.
"""

import time
from collections.abc import Callable, Iterable, Sequence

from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageSource
from evergrow.errors import ImageError
from evergrow.server.review.index import Photo
from evergrow.server.review.ranking import Ranking
from evergrow.server.review.store import PhotoStore
from evergrow.view import Guess, ModelView

# A new label waits for at most this many photos to be encoded. The guesses are renewed after this many seconds.
ENCODING_BATCH = 4
WORK_SECONDS = 2


class Guesser:
    """One thread calls `work` and `rank`, while others may read `ranking` and call `guess`.

    Attributes:
        ranking: The guesses and groups that were last made.
        is_busy: Whether some photos still need to be encoded or searched.
    """

    def __init__(self, store: PhotoStore) -> None:
        self.ranking = Ranking()
        self.is_busy = False
        self._store = store
        self._located: dict[int, tuple[str | None, Guess]] = {}  # each with the stamp of the model that made it

    def guess(self, photo: int, picture: ImageSource, model: ModelView) -> Guess:
        """Return this model's guess for one photo, without waiting for its turn. Raises ImageError."""
        if not model.locates:
            cached = self._store.embeddings.get(photo, model)
            return model.guess([cached])[photo] if cached else model.guess_from_picture(picture)
        stamp, guess = self._located.get(photo, (None, None))
        if not guess or stamp != model.stamp:
            guess = model.guess_from_picture(picture)
            self._located[photo] = (model.stamp, guess)
        return guess

    def work(self, model: ModelView, is_interrupted: Callable[[], bool]) -> None:
        """Encode and search waiting photos for a moment, or until something else is asked for."""
        waiting = [row for row in self._store.index.all_photos() if row.state == "waiting" and not row.error]
        encoded = self._store.embeddings.of_inbox(model)
        to_encode = [row for row in waiting if row.photo not in encoded] if model.can_embed else []
        to_search = self._without_current_guess(waiting, model) if model.locates else []
        self.is_busy = bool(to_encode or to_search)

        def for_a_moment(step: Callable[[Sequence[Photo], ModelView], None], rows: list[Photo], size: int) -> None:
            deadline = time.monotonic() + WORK_SECONDS
            for start in range(0, len(rows), size):
                step(rows[start : start + size], model)
                if is_interrupted() or time.monotonic() > deadline:
                    break

        for_a_moment(self._encode, to_encode, ENCODING_BATCH)
        for_a_moment(self._search, to_search, 1)

    def rank(self, model: ModelView) -> None:
        waiting = {row.photo for row in self._store.index.all_photos() if row.state == "waiting"}
        embeddings = self._store.embeddings.of_inbox(model)
        embeddings = {photo: cached for photo, cached in embeddings.items() if photo in waiting}
        self._located = {photo: made for photo, made in self._located.copy().items() if photo in waiting}
        located = {photo: guess for photo, (_, guess) in self._located.copy().items() if _is_usable(guess, model)}
        self.ranking = self.ranking.updated(model, embeddings, located, is_complete=not self.is_busy)

    def _without_current_guess(self, rows: Iterable[Photo], model: ModelView) -> list[Photo]:
        """The photos that have no guess at all come first."""
        stamps = {photo: stamp for photo, (stamp, _) in self._located.copy().items()}
        outdated = [row for row in rows if stamps.get(row.photo) != model.stamp and row.photo not in model.labels]
        return sorted(outdated, key=lambda row: row.photo in stamps)

    def _encode(self, rows: Sequence[Photo], model: ModelView) -> None:
        embeddings, errors = model.embed({row.photo: self._picture(row) for row in rows})
        with self._store.index.transaction():
            self._store.embeddings.put(embeddings)
        for photo, error in errors.items():
            self._record_error(photo, error)

    def _search(self, rows: Sequence[Photo], model: ModelView) -> None:
        for row in rows:
            try:
                self.guess(row.photo, self._picture(row), model)
            except ImageError as error:
                self._record_error(row.photo, error)

    def _picture(self, row: Photo) -> ImageBytes:
        return self._store.pictures.get(row.photo) or ImageBytes(row.name, b"", fault="its picture is gone")

    def _record_error(self, photo: int, error: ImageError) -> None:
        index = self._store.index
        with index.transaction():
            if row := index.photos.get(photo):
                index.put([row._replace(error=str(error))])


def _is_usable(guess: Guess, model: ModelView) -> bool:
    """Return whether a guess, which may be an earlier model's, names only classes that this model has."""
    labels = {guess.label, *(region.best_guess for region in guess.regions)} - {None}
    return labels <= model.classes.indices.keys()
