"""The state of a model at one moment: its recipe, classes, examples, head and history.

A `Model` never changes. A change produces a new one, so a change that fails leaves the old model whole, and other
threads can go on predicting from the old one in the meantime. Nothing here needs the backbone.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from evergrow.errors import ModelError, SettingsError
from evergrow.heads.arrays import Indices
from evergrow.heads.base import StatisticsHead, Tensors
from evergrow.heads.scatter import ScatterHead
from evergrow.locate.locators import Locators
from evergrow.model.base_statistics import BaseStatistics
from evergrow.model.calibration import calibrate_on_examples
from evergrow.model.classes import ClassTable
from evergrow.model.correction_log import CorrectionLog
from evergrow.model.examples import Examples, boxes_from_table
from evergrow.model.leave_one_out import LeaveOneOut
from evergrow.model.photos import PhotoRegister
from evergrow.recipes.components import PastTask
from evergrow.recipes.recipe import Recipe
from evergrow.storage.model_state import LoggedTask, State
from evergrow.storage.schema import HEAD_VERSION, damage_error, weights_digest

# The prefixes of the method's and the head's tensors in the weight file.
METHOD = "method."
HEAD = "head."

# The names of the tables in the weight file. Each has two columns of integers.
BASE_PHOTOS = "photos"
CORRECTIONS = "corrected"
SUBCLUSTER_MEMBERS = "members"
MERGED_FROM = "merged"
FOUND_BOXES = "found"


def serialise_weights(other_tensors: Tensors, head: StatisticsHead | None, tables: Mapping[str, Indices]) -> bytes:
    """Return the content of a weight file. An empty table is not stored."""
    tensors = dict(other_tensors)
    if head:
        tensors |= {HEAD + name: tensor for name, tensor in head.tensors().items()}
    tensors |= {name: table for name, table in tables.items() if len(table)}
    return safetensors.numpy.save({name: np.asarray(tensor, order="C") for name, tensor in tensors.items()})


class Model:
    """A stored state, parsed on demand.

    Args:
        recipe: The model's settings.
        state: What has been learned. It is None for a new model.
        place: How error messages refer to the model, usually by its path.
    """

    def __init__(self, recipe: Recipe, state: State | None = None, place: object = "The model") -> None:
        self.recipe = recipe
        self.place = place
        self.classes = ClassTable.of(state.manifest) if state else ClassTable()
        self._state = state

    @classmethod
    def stored(cls, state: State, place: object) -> Self:
        """Make a model from a state that was read from disk, with the recipe that is stored in it."""
        try:
            return cls(Recipe.from_dict(state.manifest.recipe), state, place)
        except SettingsError as error:
            raise SettingsError(f"{place} has a recipe that this evergrow cannot use: {error}") from None

    def require_learned(self) -> State:
        """Return the state. Raises ModelError for a new model."""
        if not self._state:
            raise ModelError("The model has learned nothing yet. Call learn first, or open one with Classifier.load.")
        return self._state

    @property
    def state(self) -> State:
        return self.require_learned()

    @property
    def has_learned(self) -> bool:
        return self._state is not None

    @property
    def stamp(self) -> str | None:
        """A hash that identifies this state and its whole history. It is None for a new model."""
        return self._state.manifest.stamp if self._state else None

    @property
    def tasks(self) -> list[LoggedTask]:
        return self._state.tasks if self._state else []

    def past_tasks(self) -> list[PastTask]:
        """Return the tasks in the form in which a method sees them."""
        return [PastTask(task.classes, task.change.notes) for task in self.tasks]

    def sources(self) -> set[str]:
        """Return the folders, archives and tables that the model has learned from."""
        return {task.change.source for task in self.tasks if task.change.source}

    def tensors(self, prefix: str) -> Tensors:
        """Return the stored tensors whose names start with a prefix."""
        with self.reporting_damage():
            return self._state.tensors(prefix) if self._state else {}

    def trained_tensors(self) -> Tensors:
        """Return the tensors that training has produced: the method's, and the head's if that is a PyTorch module."""
        if self.recipe.has_statistics_head:
            return self.tensors(METHOD)
        return {**self.tensors(METHOD), **self.tensors(HEAD)}

    @cached_property
    def head(self) -> StatisticsHead | None:
        """The head, which must not be modified. It is None for a new model, and for a head in PyTorch."""
        return self._restore_head()

    def head_to_change(self) -> StatisticsHead | None:
        """Return a copy of the head, without the subclusters of examples, because calibration computes those anew."""
        head = self._restore_head()
        if isinstance(head, ScatterHead):
            has_examples = np.isin(np.arange(len(head.subclusters.classes)), self.subcluster_members[:, 1])
            head.subclusters = head.subclusters.where(~has_examples)
        return head

    def with_current_head(self) -> "Model":
        """Calibrate the model again if an earlier version of evergrow has calibrated it. Its stamp stays the same.

        A model that has trained is not calibrated on its examples, so its answers never change.
        """
        if not (self._state and self._state.has_outdated_head) or self.trained_tensors():
            return self
        head = self.head_to_change()
        if not isinstance(head, ScatterHead):
            return self
        classes, calibration = calibrate_on_examples(head, self.examples, self.classes, self._state.manifest.backbone)
        tables = {name: self._table(name) for name in (BASE_PHOTOS, CORRECTIONS, MERGED_FROM, FOUND_BOXES)}
        weights = serialise_weights(self.locators.tensors(), head, tables | {SUBCLUSTER_MEMBERS: calibration.members})
        fields = {"classes": list(classes.rows), "weights": weights_digest(weights), "head_version": HEAD_VERSION}
        return Model(self.recipe, replace(self._state.with_manifest(**fields), weights=weights), self.place)

    def _restore_head(self) -> StatisticsHead | None:
        head_type = self.recipe.head_type
        if not (self._state and issubclass(head_type, StatisticsHead)):
            return None
        tensors = {name.removeprefix(HEAD): tensor for name, tensor in self.tensors(HEAD).items()}
        with self.reporting_damage():
            return head_type.restored(self.recipe.head, tensors, len(self.classes.rows))

    @cached_property
    def examples(self) -> Examples:
        chunks = self._state.chunks if self._state else ()
        return Examples(chunks, self._table(MERGED_FROM), boxes_from_table(self._table(FOUND_BOXES)))

    @cached_property
    def locators(self) -> Locators:
        with self.reporting_damage():
            return Locators.stored(self._state) if self._state else Locators()

    @cached_property
    def base(self) -> BaseStatistics:
        return BaseStatistics.from_stored(self._table(BASE_PHOTOS))

    @cached_property
    def learned_photos(self) -> PhotoRegister:
        """All photos on record: first the examples, and then those in the base statistics."""
        return PhotoRegister(np.vstack([self.examples.keys, self.base.keys]))

    @cached_property
    def corrections(self) -> CorrectionLog:
        return CorrectionLog(self._table(CORRECTIONS))

    @property
    def subcluster_members(self) -> Indices:
        """For each example that is in one of the head's subclusters, its row and that subcluster's index."""
        return self._table(SUBCLUSTER_MEMBERS)

    def leave_one_out(self) -> LeaveOneOut | None:
        """Return the means to validate the examples. It is None without examples, or if the head cannot do that."""
        if not (self.examples.chunks and isinstance(self.head, ScatterHead)):
            return None
        return LeaveOneOut(self.head, self.examples, self.classes, self.subcluster_members)

    def exposed_classes(self) -> list[str]:
        """Return the classes for which even an exported file gives away the embedding of a single photo.

        An export keeps the mean embedding of each class and subcluster, and the mean of one photo is that photo's.
        """
        counts = np.array([row.images for row in self.classes.rows])
        owners = np.arange(len(counts))
        if isinstance(self.head, ScatterHead):
            subclusters = self.head.subclusters
            owners = subclusters.centre_classes(len(counts))
            np.subtract.at(counts, subclusters.classes, subclusters.counts)
            counts = np.concatenate([counts, subclusters.counts])
        is_exposed = (counts > 0) & (counts <= self.recipe.head_type.max_exposed_photos)
        return [self.classes.rows[index].name for index in np.unique(owners[is_exposed])]

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Turn the errors from reading weights that do not fit the manifest into a ModelError."""
        try:
            yield
        except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            raise damage_error(str(self.place), "its weights do not fit its manifest") from error

    def _table(self, name: str) -> Indices:
        """Return a table of the weight file, (rows, 2). An empty table is not stored."""
        with self.reporting_damage():
            return np.array(self.tensors(name).get(name, ()), np.int64).reshape(-1, 2)
