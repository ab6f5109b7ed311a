"""What the rest of evergrow asks of a head."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.errors import SettingsError
from evergrow.heads.arrays import Indices, Rows, softmax
from evergrow.heads.drift import Drift
from evergrow.utils.settings import Settings

Tensors = Mapping[str, NDArray[Any]]
Scorer = Callable[[Rows], tuple[Rows, Rows]]
"""Takes features, (batch, width), and gives the logits of all classes and each feature's novelty, from 0 to 1."""


class Sample(NamedTuple):
    """Some photos' features, and the index of each one's class."""

    embeddings: Rows
    classes: Indices

    def by_class(self) -> tuple[Indices, Indices, Indices, NDArray[np.float64]]:
        """Give the distinct classes, each photo's place among those, their numbers of photos, and their means."""
        classes, places, counts = np.unique(self.classes, return_inverse=True, return_counts=True)
        groups = np.split(np.argsort(places, kind="stable"), counts.cumsum()[:-1])
        return classes, places, counts, np.stack([self.embeddings[rows].mean(0, np.float64) for rows in groups])


class Texts(NamedTuple):
    """What a backbone's text tower makes of some classes."""

    classes: Rows
    """Each has a unit vector, or zeros where its name means nothing."""
    scale: float
    blank: Rows | None
    """This is the vector of a blank frame. It is given with classes that have no photos."""


class HeadTraits:
    """What a recipe needs to know of any head."""

    settings_type: ClassVar[type[Settings]] = Settings
    revisable: ClassVar[bool] = False
    """It is a `StatisticsHead`. Any other is a PyTorch module, which takes only new classes."""
    measures_spread: ClassVar[bool] = False
    """Its confidences are calibrated, a novelty above a half means unknown, and it is a `ScatterHead`."""
    reads_names: ClassVar[bool] = False
    """It takes `Texts`, and so can have a class without photos."""
    keeps_readouts: ClassVar[bool] = False
    """It keeps each task's readout, which is trained even where the method has nothing to train."""
    photos_given_away: ClassVar[int] = 1
    """What it stores of a class with up to this many photos reveals each photo's embedding."""
    widens: ClassVar[bool] = False
    """It is for a method whose feature gets another `width` numbers with each task."""


class StatisticsHead(HeadTraits):
    """A head that keeps only sums over photos. So photos can come in any order, and can be taken out again."""

    revisable = True
    learned: ClassVar[tuple[str, ...]]
    counters: ClassVar[tuple[str, ...]]
    """These name the arrays that are stored. Only the first kind counts as parameters."""

    def __init__(self, settings: Any, width: int) -> None:
        self.settings, self.width = settings, width

    @classmethod
    def restored(cls, settings: Any, tensors: Tensors, classes: int) -> Self:
        """Raises KeyError or ValueError for tensors that are not those of so many classes."""
        head = cls(settings, cls.width_of(tensors))
        head.grow(classes)
        for name, empty in head.tensors().items():
            if empty.size and empty.shape != tensors[name].shape:
                raise ValueError(f"{name} has the shape {tensors[name].shape}")
            setattr(head, name, tensors[name].astype(empty.dtype))
        return head

    @classmethod
    def width_of(cls, tensors: Tensors) -> int:
        raise NotImplementedError

    def tensors(self) -> Tensors:
        return {name: getattr(self, name) for name in (*self.learned, *self.counters)}

    def parameters(self) -> int:
        return sum(getattr(self, name).size for name in self.learned)

    def grow(self, classes: int) -> None:
        """Add empty classes until there are so many."""
        raise NotImplementedError

    def start_task(self, sample: Sample, rng: np.random.Generator) -> None:
        """Look at a task before its photos are added."""

    def add(self, sample: Sample) -> None:
        raise NotImplementedError

    def forget(self, sample: Sample) -> None:
        """A class that is left empty keeps its place."""
        raise NotImplementedError

    def merge(self, index: int, into: int) -> None:
        """Add one class's photos to another's. The caller then drops the first."""
        raise NotImplementedError

    def keep(self, class_indices: Sequence[int]) -> None:
        """Drop all other classes."""
        raise NotImplementedError

    def follow(self, drift: Drift) -> None:
        """Move the statistics as training has moved the features, where that can be done."""

    def absorb(self, other: Self, class_indices: Sequence[int]) -> None:
        """Add another head's photos. Its classes have these indices here."""
        raise SettingsError("Models with this head cannot be combined. Those of the recipes default and fast can.")

    def scorer(self) -> Scorer:
        """Do the work that depends on no image, once for all the batches that follow."""
        raise NotImplementedError

    def lookalikes(self, sample: Sample) -> dict[int, int] | None:
        """Before `add`, give the index of each new class that looks like a known one, with that one's.

        A head that cannot tell gives None.
        """
        return None

    def set_texts(self, class_indices: Sequence[int], texts: Texts) -> None:
        raise NotImplementedError

    def has_texts(self) -> bool:
        """Say whether it has been given any, which one that reads names is wherever the backbone has a text tower."""
        return False


def with_doubt(logits: Rows) -> tuple[Rows, Rows]:
    """Add a novelty that is only a lack of confidence."""
    return logits, 1 - softmax(logits).max(axis=1)


def padded(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """Add rows of zeros until there are so many."""
    return np.concatenate([rows, np.zeros((max(0, count - len(rows)), *rows.shape[1:]), rows.dtype)])
