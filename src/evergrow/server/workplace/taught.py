"""What one state of the model has been taught, by photo."""

from functools import cached_property
from typing import Any

import numpy as np

from evergrow.data.class_names import look_alike_key
from evergrow.data.images.formats import CachedEmbedding
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.loaded import LoadedModel
from evergrow.model.photos import example_id
from evergrow.model.predictor import Predictor
from evergrow.storage.examples import CLASS, PHOTO

MOST_AUDITED = 3000


class Taught:
    def __init__(self, model: Predictor | None) -> None:
        self.model, self.stamp = model, model.state.manifest.stamp if model else None
        self.classes, self.examples = (model.classes, model.examples) if model else (ClassTable(), Examples())
        self.keys = (model.register if model else self.examples).keys
        names = {row.id: row.name for row in self.classes.rows}
        self.labels: dict[int, str] = {photo: names[id_] for photo, id_, _ in self.keys.tolist()}
        """Each photo on record has this class."""
        self._listings: dict[str, list[tuple[int, str | None]]] = {}

    @cached_property
    def by_look(self) -> dict[str, str]:
        """Give each class's name by what all names that look like it share."""
        return {look_alike_key(name): name for name in self.classes.indices}

    def name(self, photo: int) -> str:
        row = self.examples.rows_by_photo.get(photo)
        return (row is not None and self.examples.example(row, self.classes).name) or example_id(photo)

    def measured(self, photo: int) -> CachedEmbedding | None:
        return self.examples.cached_embedding(photo, self.model.embedding_space) if self.model else None

    def of_class(self, name: str) -> list[tuple[int, str | None]]:
        """Give its photos, each with the class that it likely belongs to instead. Those come first, then the latest."""
        if name not in self._listings:
            self.classes.require([name])
            keys, rivals = self.keys, {}
            rows = np.flatnonzero(keys[:, CLASS] == self.classes[name].id)[::-1]
            checker = self.model.model.leave_one_out() if isinstance(self.model, LoadedModel) else None
            own = np.sort(rows[rows < len(self.examples)][:MOST_AUDITED])
            if (
                checker
                and len(own)
                and (check := checker.audited(own))
                and (check := check.without_unknowns(self.classes.names))
            ):
                wrong, names = check.where(check.is_suspect), self.classes.names
                rivals = {row: names[index] for row, index in zip(wrong.rows.tolist(), wrong.predicted, strict=True)}
            ordered = sorted(rows.tolist(), key=lambda row: row not in rivals)
            self._listings[name] = [(int(keys[row, PHOTO]), rivals.get(row)) for row in ordered]
        return self._listings[name]

    def nearest(self, measured: CachedEmbedding, count: int) -> list[int]:
        if not len(self.examples):
            return []
        rows: Any = self.examples.nearest(measured.embedding[None].astype(np.float32), count + 1)[0]
        return [photo for photo in self.examples.keys[rows, PHOTO].tolist() if photo != measured.photo][:count]
