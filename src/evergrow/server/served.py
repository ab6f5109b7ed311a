"""What a server answers from. It follows its folder or its file, whoever changes that."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from evergrow.errors import ModelError
from evergrow.model.predictor import Predictor
from evergrow.server.refusals import BusyError
from evergrow.utils.files import signature_of
from evergrow.utils.reporting import Progress

Held = TypeVar("Held", bound=Predictor)


@dataclass(frozen=True)
class Options:
    """What `evergrow serve` was started with."""

    path: Path
    photos: Path | None = None
    read_only: bool = False
    recipe: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    device: str = "auto"
    precision: str = "auto"
    keeps_photos: bool = True
    collect: bool = False
    origins: Sequence[str] = ()
    label_studio: str | None = None


class Download(NamedTuple):
    suffix: str
    media_type: str
    content: bytes | Path


class Served(ABC, Generic[Held]):
    def __init__(self, name: str, watched: Path, read_only: bool) -> None:
        """Every change replaces the `watched` file."""
        self.name, self._watched, self.read_only = name, watched, read_only
        self._lock = threading.Lock()
        self._model: Held | None = None
        self._signature: object = None

    def current(self, progress: Progress | None = None) -> Held | None:
        """Return the model that is on disk now, ready to predict. That costs one `stat` unless it has changed.

        While the model is missing from its place, this is the one that was there last.
        """
        with self._lock:
            if (signature := signature_of(self._watched)) != self._signature:
                if signature:
                    self._model = self._read(progress or Progress())
                self._signature = signature
            return self._model

    def is_missing(self) -> bool:
        """Say whether the model has been moved or deleted while it was served."""
        return self._model is not None and not self._watched.exists()

    def require_present(self) -> None:
        if self.is_missing():
            raise BusyError(
                f"The model {self.name} has been moved or deleted. The server still predicts, but it cannot learn "
                "until the model is back in its place. New labels wait in the inbox until then."
            )

    def required(self) -> Held:
        if not (model := self.current()):
            raise ModelError("The model has learned nothing yet. Add a class by name, or teach it photos.")
        return model

    def for_embeddings(self) -> Held | None:
        """Give the model, or before it has learned anything one that can encode photos all the same, if any can."""
        return self.current()

    @abstractmethod
    def overview(self, model: Held) -> dict[str, Any]:
        """Give what the page shows of the model."""

    @abstractmethod
    def download(self) -> Download: ...

    @abstractmethod
    def _read(self, progress: Progress) -> Held: ...
