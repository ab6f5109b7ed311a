"""One writer's turn at a model's folder, from reading it to committing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from evergrow.storage.folder import ModelFolder
from evergrow.storage.records import digest
from evergrow.utils.files import acquired, cache_folder


@contextmanager
def turn_at(folder: ModelFolder) -> Iterator[None]:
    """Wait for all other writers, and keep them waiting. Raises ModelError for a place that cannot hold a model."""
    folder.check_destination()
    with ExitStack() as held:
        if not folder.holds_model():
            # A model's folder appears only with its first task, so its creators queue in the cache. Those who share no
            # cache, or cannot write to it, are kept apart by the commit, which refuses all but the first.
            with suppress(OSError):
                lock = checkpoints_of(folder).with_suffix(".lock")
                lock.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(acquired(FileLock(lock, is_singleton=True), f"creating {folder.path}"))
        if folder.holds_model():
            held.enter_context(folder.locked())
        yield


def checkpoints_of(folder: ModelFolder) -> Path:
    """Unfinished work is kept outside the model's folder, which stays as it is until the commit."""
    return cache_folder() / "unfinished" / digest(os.fsencode(folder.real_path))[:32]


def forget_checkpoints(folder: ModelFolder) -> None:
    shutil.rmtree(checkpoints_of(folder), ignore_errors=True)
