"""Saving unfinished work, so that a process that is killed can resume it."""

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
FILE_PATTERN = "work-*.safetensors"

Arrays = Mapping[str, NDArray[Any]]


class Checkpoint:
    """One file with the progress of a job, such as learning a task.

    A job has named parts, such as the training loop and each pass over the images. A part calls `load` when it starts,
    and `keep` whenever it has made progress. A save contains only the parts that have done either, so any others that
    the file had are dropped.

    Args:
        folder: Where the file goes. With None, nothing is saved.
        identity: Returns everything that determines the job's result. The file is named after its hash, so that no
            other job resumes from it.
        stage: The name under which the elapsed time is saved, for `seconds_kept`.
    """

    def __init__(self, folder: Path | None = None, identity: Callable[[], object] = tuple, stage: str = "") -> None:
        self._folder = folder
        self._identity = identity
        self._seconds_key = _seconds_key(stage)
        self._ranks = current_ranks()
        self._getters_by_prefix: dict[str, Callable[[], Arrays]] = {}
        self._started_at = time.perf_counter()
        self._saved_at = self._started_at

    def load(self, name: object) -> Arrays:
        """Return the latest arrays of a part, which are empty if it has not started. Every rank must call this."""
        prefix = _key_prefix(name)
        if prefix in self._getters_by_prefix:
            return self._getters_by_prefix[prefix]()
        arrays = {key.removeprefix(prefix): array for key, array in self._resumed.items() if key.startswith(prefix)}
        self._getters_by_prefix[prefix] = lambda: arrays
        return arrays

    def keep(self, name: object, get_arrays: Callable[[], Arrays]) -> None:
        """Report a part's progress, and save if that is due. `get_arrays` is called by every save from now on."""
        self._getters_by_prefix[_key_prefix(name)] = get_arrays
        if time.perf_counter() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the file now. If that fails, warn once and go on without checkpoints."""
        self._saved_at = time.perf_counter()
        if not (self._folder and self._ranks.is_leader):
            return
        arrays = {self._seconds_key: np.array(self._saved_at - self._started_at)}
        for prefix, get_arrays in self._getters_by_prefix.items():
            for key, array in get_arrays().items():
                arrays[prefix + key] = np.asarray(array, order="C")
        content = safetensors.numpy.save(arrays)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._folder / self._file_name, content)
        except OSError as error:
            warn("%s cannot be written (%s). The work goes on, but cannot resume.", self._folder, error.strerror)
            self._folder = None

    @cached_property
    def _file_name(self) -> str:
        """Computing the identity can take a pass over the images, so a short job avoids asking for this name."""
        return FILE_PATTERN.replace("*", _hash_of(self._identity()))

    @cached_property
    def _resumed(self) -> Arrays:
        """All arrays that an earlier run of this job has saved. Reading them also adds that run's time to the clock."""
        arrays = self._ranks.from_leader(self._read_own_file)
        self._started_at -= float(arrays.get(self._seconds_key, 0))
        return arrays

    def _read_own_file(self) -> Arrays:
        if not self._folder or not any(self._folder.glob(FILE_PATTERN)):
            return {}
        return _read_arrays(self._folder / self._file_name)


def seconds_kept(folder: Path | None, stage: str = "") -> float:
    """Return the time that has already been spent on this stage of the work that is saved in a folder."""
    if not folder:
        return 0
    return sum(float(_read_arrays(file).get(_seconds_key(stage), 0)) for file in folder.glob(FILE_PATTERN))


def _read_arrays(file: Path) -> Arrays:
    try:
        return safetensors.numpy.load(file.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, SafetensorError):
        warn("%s cannot be read, so the work that it contained is done again.", file)
        return {}


def _key_prefix(part_name: object) -> str:
    return f"{_hash_of(part_name)}."


def _seconds_key(stage: str) -> str:
    return f"seconds.{stage}"


def _hash_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
