"""Having the model learn or forget the photos in the queue of pending labels, one change at a time."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from evergrow.classifier import Classifier
from evergrow.data.images.formats import ImageBytes
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, LanguageError, SettingsError, TrainingError
from evergrow.server.requests import UPLOAD_SOURCE
from evergrow.server.review.labels import PendingLabel
from evergrow.server.review.store import PhotoStore
from evergrow.server.served import ServedModel
from evergrow.utils.reporting import Progress
from evergrow.view import CachedEmbedding, ModelView, example_id

# One change is kept short, so that later labels do not wait long. A recipe that trains takes all its photos at once.
MAX_PHOTOS_PER_CHANGE = 3000
MAX_ENCODED_PER_CHANGE = 100

REFUSALS = (DataError, SettingsError, LanguageError, TrainingError)
"""Trying again would not help with these errors, unlike with a fault of the disk or the network."""

Entries = Mapping[int, PendingLabel]
"""Pending labels by their photos."""


class Outcome(NamedTuple):
    """The pending labels that one change has dealt with. With an `error`, the model has refused them."""

    entries: Entries
    warnings: Sequence[str] = ()
    error: str | None = None


class Learner:
    """Makes the next change to one state of the model."""

    def __init__(self, served: ServedModel, store: PhotoStore, model: ModelView, progress: Progress) -> None:
        self._served = served
        self._store = store
        self._model = model
        self._progress = progress

    def make_next_change(self, pending: Entries) -> Outcome | None:
        """Have the model learn or forget some photos. Return None if there is nothing that it can do."""
        labels = self._model.labels
        # The model may have a label already, for example after a kill between a change and its `finish`.
        already_done = {photo: entry for photo, entry in pending.items() if labels.get(photo) == entry.label}
        if already_done:
            return Outcome(already_done)
        to_learn = {photo: entry for photo, entry in pending.items() if entry.label}
        if to_learn:
            return self._learn(to_learn)
        if pending and self._can_forget(len(pending)):
            return self._forget(pending)
        return None

    def finish(self, outcome: Outcome) -> None:
        """Take the labels out of the queue. After an error, their photos return to the inbox and show it there."""
        index = self._store.index
        with index.transaction():
            # A photo that has been given another label meanwhile keeps that one in the queue.
            for entry in self._store.pending.remove(outcome.entries.values()):
                assert entry.photo is not None
                row = index.photos[entry.photo]
                if outcome.error:
                    index.put([row._replace(state="waiting", error=outcome.error, refused_label=entry.label)])
                elif entry.label:
                    self._store.mark_learned([row], self._model)
                elif row.is_in_inbox:
                    # The model has forgotten the photo only because its label was taken back in the page.
                    index.put([row._replace(learned_at=None, model=None)])

    def _learn(self, pending: Entries) -> Outcome:
        in_pieces = self._model.learns_in_pieces
        chosen: dict[int, PendingLabel] = {}
        embeddings: dict[int, CachedEmbedding] = {}
        for photo, entry in islice(pending.items(), MAX_PHOTOS_PER_CHANGE if in_pieces else None):
            if cached := self._store.embeddings.get(photo, self._model):
                embeddings[photo] = cached
            elif photo not in self._store.pictures:
                return Outcome({photo: entry}, error="Its picture is gone. Add it again.")
            elif in_pieces and len(chosen) - len(embeddings) >= MAX_ENCODED_PER_CHANGE:
                continue
            chosen[photo] = entry

        photos = list(chosen)
        labels = [str(entry.label) for entry in chosen.values()]
        images = LabelledImages.by_label(UPLOAD_SOURCE, labels, lambda index: self._picture(photos[index]))
        # A class that was added in the page is a new one, even if another class was once called so.
        starts_draft = not set(labels).isdisjoint(self._store.drafts())

        def look_up(space: str, photo: int) -> CachedEmbedding | None:
            cached = embeddings.get(photo)
            return cached if cached and cached.embedding_space == space else None

        def learn(classifier: Classifier) -> None:
            classifier.embedding_cache = look_up
            classifier.learn(images, again=starts_draft)

        return self._apply(learn, chosen)

    def _can_forget(self, count: int) -> bool:
        """A model cannot be without classes, so its last photos stay in it until others come."""
        classes = self._model.classes
        return count < classes.images or any(row.by_name for row in classes.rows)

    def _forget(self, pending: Entries) -> Outcome:
        example_ids = [example_id(photo) for photo in pending if self._model.has_example(photo)]
        pictures = [self._picture(photo) for photo in pending if not self._model.has_example(photo)]
        return self._apply(lambda classifier: classifier.forget(pictures or None, example=example_ids), pending)

    def _picture(self, photo: int) -> ImageBytes:
        """Return a photo's picture. One that is not kept can still be learned from its cached embedding."""
        row = self._store.index.photos.get(photo)
        name = row.name if row else example_id(photo)
        if picture := self._store.pictures.get(photo):
            return ImageBytes(name, picture.content, photo=photo)
        return ImageBytes(name, b"", fault="its picture was not kept", photo=photo)

    def _apply(self, change: Callable[[Classifier], object], entries: Entries) -> Outcome:
        try:
            changed = self._served.change(change, self._progress)
        except REFUSALS as error:
            return Outcome(entries, [str(error)], error=str(error))
        return Outcome(entries, changed.warnings)
