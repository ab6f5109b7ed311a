"""A model at one moment: its recipe, its classes, what it has learned, and its history.

It is state alone, and never changes. A change gives a new one, so one that fails leaves the old one whole, and other
threads go on predicting from the old one meanwhile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Self, cast

import numpy as np
from safetensors import SafetensorError

from evergrow.errors import ModelError, SettingsError
from evergrow.heads.arrays import Indices
from evergrow.heads.base import StatisticsHead, Tensors
from evergrow.heads.scatter import ScatterHead
from evergrow.model.classes import ClassTable
from evergrow.model.corrected import Corrected
from evergrow.model.examples import Examples
from evergrow.model.leave_one_out import LeaveOneOut
from evergrow.recipes.recipe import Recipe
from evergrow.recipes.registry import PastTask
from evergrow.storage.records import damaged
from evergrow.storage.state import LoggedTask, State

METHOD, HEAD, PHOTOS, CORRECTED, MEMBERS, MERGED = "method.", "head.", "photos", "corrected", "members", "merged"
"""The names of the stored tensors start so."""


class Model:
    def __init__(self, recipe: Recipe, state: State | None = None, place: object = "The model") -> None:
        """`place` names it in an error."""
        self.recipe, self._state, self.place = recipe, state, place
        self.classes = ClassTable.of(state.manifest) if state else ClassTable()

    @classmethod
    def stored(cls, state: State, place: object) -> Self:
        try:
            return cls(Recipe.from_dict(state.manifest.recipe), state, place)
        except SettingsError as error:
            raise SettingsError(f"{place} has a recipe that this evergrow cannot use: {error}") from None

    @property
    def state(self) -> State:
        """Raises ModelError before the first task."""
        if not self._state:
            raise ModelError("The model has learned nothing yet. Call learn first, or open one with Classifier.load.")
        return self._state

    @property
    def stamp(self) -> str | None:
        """This is None before the first task."""
        return self._state.manifest.stamp if self._state else None

    @property
    def tasks(self) -> list[LoggedTask]:
        return self._state.tasks if self._state else []

    def past_tasks(self) -> list[PastTask]:
        """Give the tasks as a method sees them."""
        return [PastTask(task.classes, task.change.notes) for task in self.tasks]

    def sources(self) -> set[str]:
        return {task.change.source for task in self.tasks if task.change.source}

    def tensors(self, prefix: str) -> Tensors:
        with self.fitting():
            return self._state.tensors(prefix) if self._state else {}

    def network(self) -> Tensors:
        """Give the tensors of the method, and those of a head that is a PyTorch module."""
        return {**self.tensors(METHOD), **({} if self.recipe.head_type.revisable else self.tensors(HEAD))}

    def copy_of_head(self) -> StatisticsHead | None:
        """Give None before the first task, and for a head that is a PyTorch module."""
        if not (self._state and issubclass(kind := self.recipe.head_type, StatisticsHead)):
            return None
        own = {name.removeprefix(HEAD): tensor for name, tensor in self.tensors(HEAD).items()}
        with self.fitting():
            return kind.restored(self.recipe.head, own, len(self.classes.rows))

    head = cached_property(copy_of_head)

    @cached_property
    def examples(self) -> Examples:
        return Examples(self._state.chunks if self._state else (), self._pairs(PHOTOS), self._pairs(MERGED))

    @cached_property
    def corrected(self) -> Corrected:
        return Corrected(self._pairs(CORRECTED))

    @property
    def members(self) -> Indices:
        """Each is the row of an example that is in one of the head's parts, and that part's index."""
        return self._pairs(MEMBERS)

    def exposed_classes(self) -> list[str]:
        """Return the classes for which even an exported file gives away the embedding of a single photo.

        An export keeps the mean embedding of each class and subcluster, and the mean of one photo is that photo's.
        """
        counts = np.array([row.images for row in self.classes.rows])
        owners = np.arange(len(counts))
        if isinstance(head := self.head, ScatterHead):
            np.subtract.at(counts, head.parts.classes, head.parts.counts)
            counts, owners = np.concatenate([counts, head.parts.counts]), head.parts.owners(len(counts))
        is_exposed = (counts > 0) & (counts <= self.recipe.head_type.photos_given_away)
        return [self.classes.rows[index].name for index in np.unique(owners[is_exposed])]

    def checker(self) -> LeaveOneOut | None:
        """Give None for a model without examples, and for a head that cannot leave a photo out."""
        if not (self.examples.chunks and self.head and self.head.measures_spread):
            return None
        return LeaveOneOut.of(cast(ScatterHead, self.head), self.examples, self.classes, self.members)

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Explain the errors of restoring from weights that do not fit the manifest."""
        try:
            yield
        except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            raise damaged(str(self.place), "its weights do not fit its manifest") from error

    def _pairs(self, name: str) -> Indices:
        with self.fitting():
            return np.array(self.tensors(name).get(name, ()), np.int64).reshape(-1, 2)
