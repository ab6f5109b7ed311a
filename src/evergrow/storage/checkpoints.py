"""The state of long work, so that a process that is killed goes on from there."""

import hashlib
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from evergrow.utils.files import write_atomically
from evergrow.utils.hardware import current_ranks
from evergrow.utils.reporting import warn

SECONDS_BETWEEN_SAVES = 60
FILES = "work-*.safetensors"

State = Mapping[str, NDArray[Any]]


class Checkpoint:
    """The parts of some work, such as training and a pass over images, in one file of `folder`.

    The file is named after `facts`, all that decides the result, so no other work takes it for its own. A save holds
    only the parts that this object was asked for. `stage` names the clock that `seconds_kept` reads.
    """

    def __init__(self, folder: Path | None = None, facts: Callable[[], object] = tuple, stage: str = "") -> None:
        """Without a folder, nothing is kept."""
        self._folder, self._facts, self._stage = folder, facts, stage
        self._ranks = current_ranks()
        self._parts: dict[str, Callable[[], State]] = {}
        self._started = self._saved = time.perf_counter()

    def load(self, name: object) -> State:
        """Give what was kept of the part with this name, which may be nothing. Every rank must ask."""
        if (prefix := f"{_hashed(name)}.") in self._parts:
            return self._parts[prefix]()
        state = {key.removeprefix(prefix): tensor for key, tensor in self._found.items() if key.startswith(prefix)}
        self._parts[prefix] = lambda: state
        return state

    def keep(self, name: object, state: Callable[[], State]) -> None:
        """Say where a part stands. `state` is called by every later save, and the next may be now."""
        self._parts[f"{_hashed(name)}."] = state
        if time.perf_counter() - self._saved >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        self._saved = time.perf_counter()
        if not (self._folder and self._ranks.leads):
            return
        tensors = {prefix + key: tensor for prefix, state in self._parts.items() for key, tensor in state().items()}
        tensors[f"seconds.{self._stage}"] = np.array(self._saved - self._started)
        content = safetensors.numpy.save({key: np.asarray(tensor, order="C") for key, tensor in tensors.items()})
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._folder / self._name, content)
        except OSError as error:
            warn("%s cannot be written (%s). The work goes on, but cannot resume.", self._folder, error.strerror)
            self._folder = None

    @cached_property
    def _name(self) -> str:
        """The facts can take a pass over the images, so work that ends before its first save never asks for them."""
        return FILES.replace("*", _hashed(self._facts()))

    @cached_property
    def _found(self) -> State:
        def read() -> State:
            return _read(self._folder / self._name) if self._folder and any(self._folder.glob(FILES)) else {}

        found = self._ranks.from_leader(read)
        self._started -= float(found.get(f"seconds.{self._stage}", 0))
        return found


def seconds_kept(folder: Path | None, stage: str = "") -> float:
    """Give how long the work took that the checkpoints in a folder hold."""
    return sum(float(_read(file).get(f"seconds.{stage}", 0)) for file in (folder.glob(FILES) if folder else ()))


def _hashed(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _read(file: Path) -> State:
    try:
        return safetensors.numpy.load(file.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, SafetensorError):
        warn("%s cannot be read. The work that it held is done again.", file)
        return {}
