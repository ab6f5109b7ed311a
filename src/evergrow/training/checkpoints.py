"""Training's state after each epoch, so that a task that is killed goes on from there."""

import hashlib
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from evergrow.files import write_whole
from evergrow.training.ranks import Ranks

log = logging.getLogger(__name__)


class Checkpoint:
    """One file in `folder`. It is named after all that decides the result, so no other work takes it for its own."""

    def __init__(self, folder: Path, facts: Callable[[], object], ranks: Ranks) -> None:
        self._folder, self._facts, self._ranks = folder, facts, ranks
        self._file: Path | None = None
        self._started = time.perf_counter()

    def load(self, shapes: object) -> tuple[int, dict[str, Tensor]]:
        """The number of finished epochs, and the state after them. Call this first."""

        def read() -> dict[str, Tensor]:
            name = hashlib.sha256(repr((self._facts(), shapes)).encode()).hexdigest()[:32]
            self._file = self._folder / f"epoch-{name}.safetensors"
            return _read(self._file)

        state = self._ranks.from_leader(read)
        self._started -= float(state.pop("seconds", 0))
        return int(state.pop("epochs", 0)), state

    def save(self, epochs: int, state: Mapping[str, Tensor]) -> None:
        if not self._file:
            return
        counts = {"epochs": torch.tensor(epochs), "seconds": torch.tensor(time.perf_counter() - self._started)}
        content = safetensors.torch.save({name: tensor.detach().cpu() for name, tensor in state.items()} | counts)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(self._file, content)
        except OSError as error:
            log.warning("%s cannot be written (%s). Training goes on, but cannot resume.", self._folder, error.strerror)
            self._file = None


def seconds_kept(folder: Path) -> float:
    """How long the work took that the checkpoints in a folder hold."""
    return sum(float(_read(file).get("seconds", 0)) for file in folder.glob("epoch-*.safetensors"))


def _read(file: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, SafetensorError):
        log.warning("%s cannot be read. The task starts again from its first epoch.", file)
        return {}
