"""Having the model do what has been answered: learn some photos, and forget others."""

from collections.abc import Callable, Sequence
from typing import Any

from evergrow.classifier import Classifier
from evergrow.data.images.formats import CachedEmbedding, ImageBytes
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, LanguageError, SettingsError, TrainingError
from evergrow.server.jobs import JobProgress
from evergrow.server.served_folder import ServedFolder
from evergrow.server.uploads import ORIGIN
from evergrow.server.workplace.index import Index, Photo
from evergrow.server.workplace.pictures import Pictures
from evergrow.server.workplace.taught import Taught

MOST_TO_ENCODE, MOST_TO_LEARN = 100, 3000
"""One change takes so many photos, so that later answers do not wait long. A recipe that trains gets all at once."""
REFUSALS = DataError, SettingsError, LanguageError, TrainingError
"""Trying again would not help with these, unlike with a fault of the disk or the network."""


class Learner:
    def __init__(self, served: ServedFolder, index: Index, pictures: Pictures, progress: JobProgress) -> None:
        self._served, self._index, self._pictures, self._progress = served, index, pictures, progress

    def step(self, taught: Taught) -> tuple[list[Photo], list[str]]:
        """Make one change. Give the photos that it has settled, as they are to be stored, and its warnings."""
        self._follow_renames(taught)
        rows = [row for row in self._index.all() if row.wish]
        if fulfilled := [row for row in rows if taught.labels.get(row.photo) == row.label]:
            return fulfilled, []
        if gone := [row for row in rows if row.was_class and row.label not in taught.classes.indices]:
            error = "Their class was removed before they were learned."
            return [row._replace(state="waiting", label=None, error=error) for row in gone], [error]
        if learning := [row for row in rows if row.wish == "learn"]:
            return self._learn(learning, taught)
        # A model cannot be without classes, so its last photos stay until others come.
        if rows and (len(rows) < taught.classes.images or any(row.by_name for row in taught.classes.rows)):
            photos: Any = (self._source(row, taught) for row in rows)
            return self._changed(rows, lambda classifier: classifier.forget(photos))
        return [], []

    def _follow_renames(self, taught: Taught) -> None:
        """A command may have renamed or merged a class since a photo was labelled with it."""
        with self._index.writing():
            drafts, renamed = self._index.drafts(), []
            for row in self._index.all():
                heir = row.wish and row.label and row.label not in drafts and taught.classes.current_name(row.label)
                if heir and (heir, True) != (row.label, row.was_class):
                    renamed.append(row._replace(label=heir, was_class=True))
            self._index.put(renamed)

    def _learn(self, rows: Sequence[Photo], taught: Taught) -> tuple[list[Photo], list[str]]:
        model, chosen, unseen = self._served.for_embeddings(), [], 0
        in_parts = model and model.recipe.grows() and not model.recipe.method_type.trains
        for row in rows[:MOST_TO_LEARN] if in_parts else rows:
            if not (measured := self._measured(row.photo, taught)) and row.photo not in self._pictures:
                return [row._replace(state="waiting", error="Its picture is gone. Add it again.")], []
            if not (in_parts and not measured and (unseen := unseen + 1) > MOST_TO_ENCODE):
                chosen.append(row)
        labels = [str(row.label) for row in chosen]
        task = LabelledImages.by_label(ORIGIN, labels, lambda at: self._source(chosen[at], taught))
        is_asked_for = not set(labels).isdisjoint(self._index.drafts())  # a new class may take a former name

        def learn(classifier: Classifier) -> None:
            def cached(space: str, photo: int) -> CachedEmbedding | None:
                found = self._measured(photo, taught)
                return found if found and found.embedding_space == space else None

            classifier.embedding_cache = cached
            classifier.learn(task, again=is_asked_for)

        return self._changed(chosen, learn)

    def _changed(self, rows: Sequence[Photo], make: Callable[[Classifier], object]) -> tuple[list[Photo], list[str]]:
        try:
            return list(rows), self._served.change(make, self._progress)["warnings"]
        except REFUSALS as error:
            return [row._replace(state="waiting", error=str(error)) for row in rows], [str(error)]

    def _measured(self, photo: int, taught: Taught) -> CachedEmbedding | None:
        model = self._served.for_embeddings()
        return taught.measured(photo) or (self._index.measured(photo, model.embedding_space) if model else None)

    def _source(self, row: Photo, taught: Taught) -> ImageBytes:
        picture = self._pictures.get(row.photo) or ImageBytes(row.name, b"", "its picture was not kept")
        return picture._replace(name=row.name, measured=self._measured(row.photo, taught))
