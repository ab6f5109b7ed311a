"""The interface between a head and the rest of evergrow.

A head turns embeddings into class logits and a novelty. To add a kind of head that works in NumPy:

1. Write a subclass of `StatisticsHead` in a new module of this package. If the head needs only class means, subclass
   `means.MeansHead` and implement `scorer`, as `prototype.py` does. If it also needs a covariance, subclass
   `scatter.ScatterHead`, as `ridge.py` does.
2. Add its name to `HEADS` in `evergrow/registry.py`.

Saving, corrections and export then work without further changes. A head that is a PyTorch module subclasses
`evergrow.research.heads.base.Head` instead.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.errors import SettingsError
from evergrow.heads.arrays import Indices, Mask, Rows, softmax
from evergrow.heads.drift import Drift
from evergrow.utils.settings import Settings

Tensors = Mapping[str, NDArray[Any]]
Scorer = Callable[[Rows], tuple[Rows, Rows]]
"""A function from embeddings, (batch, width), to logits, (batch, classes), and a novelty from 0 to 1, (batch,)."""


class ClassMeans(NamedTuple):
    """The photos of a `Sample`, grouped by class.

    Attributes:
        classes: The distinct class indices in rising order, (groups,).
        group_of_photo: Each photo's position in `classes`, (photos,).
        counts: The number of photos per class, (groups,).
        means: The mean embedding per class, (groups, width).
    """

    classes: Indices
    group_of_photo: Indices
    counts: Indices
    means: NDArray[np.float64]


class Sample(NamedTuple):
    """The embeddings of some photos, (photos, width), and the index of each photo's class, (photos,)."""

    embeddings: Rows
    classes: Indices

    def select(self, rows: Indices | Mask | slice) -> "Sample":
        return Sample(self.embeddings[rows], self.classes[rows])

    def by_class(self) -> ClassMeans:
        classes, group_of_photo, counts = np.unique(self.classes, return_inverse=True, return_counts=True)
        rows_per_class = np.split(np.argsort(group_of_photo, kind="stable"), counts.cumsum()[:-1])
        means = np.stack([self.embeddings[rows].mean(0, np.float64) for rows in rows_per_class])
        return ClassMeans(classes, group_of_photo, counts, means)


class Texts(NamedTuple):
    """The text embeddings of some class names, from the backbone's text tower.

    Attributes:
        embeddings: A unit vector per class, or zeros for a name that means nothing, (classes, text_width).
        scale: The factor by which the backbone turns the cosine between an image and a text into a logit.
        blank: The embedding of the text "blank image", (text_width,). Only classes without photos need it.
    """

    embeddings: Rows
    scale: float
    blank: Rows | None


class HeadTraits:
    """What a recipe needs to know about any head, whether it works in NumPy or in PyTorch."""

    settings_type: ClassVar[type[Settings]] = Settings
    """The head's settings. Their fields become recipe keys."""
    reads_names: ClassVar[bool] = False
    """Whether the head uses `Texts`, which lets it have classes without photos."""
    keeps_readouts: ClassVar[bool] = False
    """Whether the head keeps each task's linear layer. That layer is trained even if the method has no weights."""
    max_exposed_photos: ClassVar[int] = 1
    """For a class with at most this number of photos, the head's tensors reveal each photo's embedding."""
    widens: ClassVar[bool] = False
    """Whether the head is meant for a method whose embedding grows by `width` columns with each task."""


class StatisticsHead(HeadTraits):
    """A head that keeps only sums over photos, so that photos can be added in any order and removed again.

    A subclass lists its arrays in `parameter_names` and `buffer_names`, and implements the methods that raise
    NotImplementedError. It needs `set_texts` only if it reads names.
    """

    parameter_names: ClassVar[tuple[str, ...]]
    """The attributes that are stored, and that count towards the model's number of parameters."""
    buffer_names: ClassVar[tuple[str, ...]]
    """The other attributes that are stored."""
    stored_names: ClassVar[Mapping[str, str]] = {}
    """The name in the weights file of each attribute that is not stored under its own name."""

    def __init__(self, settings: Any, width: int) -> None:
        self.settings = settings
        self.width = width

    # Storing and restoring

    def tensors(self) -> Tensors:
        """Return the arrays to store, by their names in the weights file."""
        return {stored_name: getattr(self, attribute) for attribute, stored_name in self._stored_attributes()}

    @classmethod
    def restored(cls, settings: Any, tensors: Tensors, class_count: int) -> Self:
        """Build a head from stored tensors.

        Raises:
            KeyError: If a tensor is missing.
            ValueError: If a tensor's shape does not fit `class_count` classes.
        """
        head = cls(settings, cls.width_of(tensors))
        head.grow(class_count)
        for attribute, stored_name in head._stored_attributes():
            initial = getattr(head, attribute)
            stored = tensors[stored_name]
            if initial.size and initial.shape != stored.shape:
                raise ValueError(f"{stored_name} has the shape {stored.shape}")
            setattr(head, attribute, stored.astype(initial.dtype))
        return head

    @classmethod
    def width_of(cls, tensors: Tensors) -> int:
        """Return the embedding width that stored tensors were made for."""
        raise NotImplementedError

    def parameters(self) -> int:
        """Return the number of parameters."""
        return sum(getattr(self, name).size for name in self.parameter_names)

    def _stored_attributes(self) -> list[tuple[str, str]]:
        return [(name, self.stored_names.get(name, name)) for name in (*self.parameter_names, *self.buffer_names)]

    # Learning and correcting

    def grow(self, class_count: int) -> None:
        """Append empty classes until the head has `class_count` classes."""
        raise NotImplementedError

    def start_task(self, sample: Sample, rng: np.random.Generator) -> None:
        """Prepare for a task before `add` receives its photos. Most heads have nothing to do here."""

    def add(self, sample: Sample) -> None:
        """Add photos to classes that `grow` has created."""
        raise NotImplementedError

    def forget(self, sample: Sample) -> None:
        """Remove photos that were added earlier. A class that becomes empty keeps its index."""
        raise NotImplementedError

    def merge(self, index: int, into: int) -> None:
        """Add the photos of class `index` to class `into`. The caller then drops class `index` with `keep`."""
        raise NotImplementedError

    def keep(self, class_indices: Sequence[int]) -> None:
        """Keep only these classes, in this order."""
        raise NotImplementedError

    def follow(self, drift: Drift) -> None:
        """Move the statistics in the way that training has moved the embeddings, if the head is able to."""

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        """Add all photos of another head. `class_indices` holds the index in this head of each of its classes."""
        raise SettingsError("Models with this head cannot be combined. Those of the recipes default and fast can.")

    def lookalikes(self, sample: Sample) -> dict[int, int] | None:
        """Map each new class of `sample` that resembles a known class to that class. Call this before `add`.

        A head that cannot compare classes returns None.
        """
        return None

    def set_texts(self, class_indices: Sequence[int], texts: Texts) -> None:
        """Store the text embeddings of these classes."""
        raise NotImplementedError

    def has_texts(self) -> bool:
        """Return whether the head holds text embeddings: it reads names, and its backbone has a text tower."""
        return False

    # Predicting

    def scorer(self) -> Scorer:
        """Return the function that scores embeddings. Work that does not depend on the photos is done once, here.

        An ONNX export calls the function with a symbolic value in place of an array. The function may therefore use
        only the operations of `evergrow.encoders.graph.Value`, and must not branch on the embeddings.
        """
        raise NotImplementedError


def with_softmax_novelty(logits: Rows) -> tuple[Rows, Rows]:
    """Return the logits, and one minus the top probability as the novelty, for heads that have no better measure."""
    return logits, 1 - softmax(logits).max(axis=1)
