"""Having the model learn or forget the photos in the queue of pending labels, one change at a time."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from evergrow.classifier import Classifier
from evergrow.data.images.boxes import MARGIN, Region, regions_of
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageSource
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, LanguageError, SettingsError, TrainingError
from evergrow.server.requests import UPLOAD_SOURCE
from evergrow.server.review.labels import PendingLabel
from evergrow.server.review.store import PhotoStore
from evergrow.server.served import ServedModel
from evergrow.utils.reporting import Progress
from evergrow.view import BoxPlace, CachedEmbedding, ModelView, example_id

# One change is kept short, so that later labels do not wait long. A recipe that trains takes all its photos at once.
MAX_PHOTOS_PER_CHANGE = 3000
MAX_ENCODED_PER_CHANGE = 100
MAX_BOXED_PHOTOS_PER_CHANGE = 10

REFUSALS = (DataError, SettingsError, LanguageError, TrainingError)
"""Trying again would not help with these errors, unlike with a fault of the disk or the network."""

NOTHING_FOUND = "Nothing unusual was found, so the label was not learned. Enlarge the photo, and draw a box instead."

Entries = Mapping[int, PendingLabel]
"""Pending labels by the hashes of their photos or boxes."""


class Outcome(NamedTuple):
    """The pending labels that one change has dealt with. `error` says why the model has `refused` some of them."""

    entries: Entries
    warnings: Sequence[str] = ()
    refused: Collection[int] = ()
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
        places = {example: place for example in pending if (place := self._place_in_kept_photo(example))}
        if any(pending[example].label for example in places):
            return self._learn_boxes(pending, places)
        to_learn = {photo: entry for photo, entry in pending.items() if entry.label}
        by_region = {photo: entry for photo, entry in to_learn.items() if self._is_learned_by_region(photo, entry)}
        if by_region:
            return self._learn_regions(dict(islice(by_region.items(), MAX_ENCODED_PER_CHANGE)))
        if to_learn:
            return self._learn_whole_photos(to_learn)
        if pending and self._can_forget(len(pending)):
            return self._forget(pending)
        return None

    def finish(self, outcome: Outcome) -> None:
        """Take the labels out of the queue. A photo whose label was refused returns to the inbox with the error."""
        index = self._store.index
        with index.transaction():
            # A photo that has been given another label meanwhile keeps that one in the queue.
            for entry in self._store.pending.remove(outcome.entries.values()):
                assert entry.photo is not None
                own_row = index.photos[entry.photo]
                photo_row = self._store.row_in_inbox(entry.photo, self._model)
                if entry.photo in outcome.refused:
                    label = entry.label if photo_row is own_row else None
                    index.put([photo_row._replace(state="waiting", error=outcome.error, refused_label=label)])
                elif entry.label:
                    self._store.mark_learned({own_row, photo_row}, self._model)
                elif photo_row.is_in_inbox:
                    # The model has forgotten the photo only because its label was taken back in the page.
                    index.put([photo_row._replace(learned_at=None, model=None)])

    def _place_in_kept_photo(self, example: int) -> BoxPlace | None:
        place = self._store.boxes.place_of(example, self._model)
        return place if place and place.photo in self._store.pictures else None

    def _is_learned_by_region(self, photo: int, entry: PendingLabel) -> bool:
        if not (self._model.judges_by_region and photo in self._store.pictures):
            return False
        class_row = self._model.classes.get(str(entry.label))
        return not (class_row and class_row.is_normal)

    def _learn_whole_photos(self, pending: Entries) -> Outcome:
        in_pieces = self._model.learns_in_pieces
        chosen: dict[int, PendingLabel] = {}
        embeddings: dict[int, CachedEmbedding] = {}
        for photo, entry in islice(pending.items(), MAX_PHOTOS_PER_CHANGE if in_pieces else None):
            if cached := self._store.embeddings.get(photo, self._model):
                embeddings[photo] = cached
            elif photo not in self._store.pictures:
                return Outcome({photo: entry}, refused=[photo], error="Its picture is gone. Add it again.")
            elif in_pieces and len(chosen) - len(embeddings) >= MAX_ENCODED_PER_CHANGE:
                continue
            chosen[photo] = entry

        def look_up(space: str, photo: int) -> CachedEmbedding | None:
            cached = embeddings.get(photo)
            return cached if cached and cached.embedding_space == space else None

        def learn(classifier: Classifier) -> None:
            classifier.embedding_cache = look_up
            self._learn(classifier, chosen, self._picture)

        return self._apply(learn, chosen)

    def _learn_regions(self, pending: Entries) -> Outcome:
        """Learn the most unusual region of each photo. The model leaves out a photo that has none."""
        outcome = self._apply(lambda classifier: self._learn(classifier, pending, self._picture, find=True), pending)
        if outcome.error:
            return outcome
        return outcome._replace(refused=pending.keys() - self._served.current().labels.keys(), error=NOTHING_FOUND)

    def _learn_boxes(self, pending: Entries, places: Mapping[int, BoxPlace]) -> Outcome:
        """Learn the new boxes of some photos, and forget their deleted boxes in the same change."""
        photos = list(dict.fromkeys(place.photo for example, place in places.items() if pending[example].label))
        del photos[MAX_BOXED_PHOTOS_PER_CHANGE:]
        chosen = {example: pending[example] for photo in photos for example in places if places[example].photo == photo}
        new = {example: entry for example, entry in chosen.items() if entry.label}
        deleted = [example_id(example) for example in chosen if example not in new]

        @cache
        def regions_in(photo: int) -> dict[int, Region]:
            examples = [example for example in new if places[example].photo == photo]
            # The finder tells photos apart by their names, and two uploads can have the same one.
            picture = self._picture(photo)
            picture = picture._replace(name=f"{example_id(photo)}/{picture.name}")
            regions = regions_of(picture, [places[example].box for example in examples], MARGIN)
            return dict(zip(examples, regions, strict=True))

        def region(example: int) -> Region:
            return regions_in(places[example].photo)[example]

        def learn(classifier: Classifier) -> None:
            if deleted:
                # The finder comes last, because forgetting a box also drops its patches from any box that overlaps it.
                # The new boxes come first, because a model cannot be left without a class.
                self._learn(classifier, new, region)
                classifier.forget(example=deleted)
            self._learn(classifier, new, region, find=self._model.boxes_teach_finder)

        return self._apply(learn, chosen)

    def _learn(
        self, classifier: Classifier, entries: Entries, picture_of: Callable[[int], ImageSource], find: bool = False
    ) -> None:
        hashes = list(entries)
        labels = [str(entry.label) for entry in entries.values()]
        images = LabelledImages.by_label(UPLOAD_SOURCE, labels, lambda index: picture_of(hashes[index]))
        # A class that was added in the page is a new one, even if another class was once called so.
        starts_draft = not set(labels).isdisjoint(self._store.drafts())
        classifier.learn(images, again=starts_draft, find=find)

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
            return Outcome(entries, [str(error)], refused=entries, error=str(error))
        return Outcome(entries, changed.warnings)
