"""What answers questions about images: a model, or its exported file. Nothing here needs PyTorch."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import Batch, Images
from evergrow.model.classes import ClassTable
from evergrow.model.photos import PhotoTable
from evergrow.storage.state import Summary
from evergrow.utils.progress import Progress

Rows = NDArray[np.float32]
"""This has a row, or a number, for each image."""

UNKNOWN_ABOVE = 0.5
"""A photo of more novelty is unknown."""


class HeadFacts(NamedTuple):
    name: str
    tells_unknowns: bool
    is_calibrated: bool


class Answerer(Protocol):
    @property
    def state(self) -> Summary: ...
    @property
    def classes(self) -> ClassTable: ...
    @property
    def photos(self) -> PhotoTable: ...
    @property
    def head(self) -> HeadFacts: ...
    @property
    def batch_size(self) -> int: ...

    @property
    def feature_space(self) -> str:
        """This is the same for two that give an image the same feature."""

    def features(self, images: Images, progress: Progress, title: str, start: int = 0) -> Iterator[tuple[Batch, Rows]]:
        """Give each batch from the image `start` on, with the feature of each readable image."""

    def judged(self, features: Rows) -> tuple[Rows, Rows]:
        """Give a softmax over all classes for each feature, and its novelty."""
