"""What a backbone's publisher says of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Statistics = tuple[float, float, float]
"""These are three numbers, for red, green and blue."""


@dataclass(frozen=True)
class TextTower(ABC):
    """A text encoder that shares the backbone's space. Nothing of it is read before `embed`."""

    scale: float
    """A text's logit is this times its cosine to an image, but for a constant."""

    @abstractmethod
    def embed(self, texts: Sequence[str], cut: bool = False) -> Floats:
        """Give unit vectors, (texts, width). A text that is too long is `cut`, or raises LanguageError."""

    @abstractmethod
    def fetch(self) -> None:
        """Download what `embed` needs, so that it works offline later. A failure is only a warning."""


@dataclass(frozen=True)
class Pretraining:
    name: str
    mean: Statistics
    std: Statistics
    resize: Literal["crop", "squash"] = "crop"
    """It was shown the centre squares of images, or whole images squashed into squares."""
    text_tower: TextTower | None = None
