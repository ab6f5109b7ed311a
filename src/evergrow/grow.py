"""Changing a model on disk, so that no other process's change is lost."""

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from evergrow.classifier import Classifier
from evergrow.data.sources import open_task
from evergrow.errors import ModelError
from evergrow.files import cache_folder, path_from, real_path
from evergrow.recipe import Recipe
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import digest
from evergrow.training.ranks import current_ranks

log = logging.getLogger(__name__)


def grow(
    path: Path,
    data: Path,
    *,
    recipe: str | None,
    settings: Mapping[str, Any],
    classes: Sequence[str] | None,
    per_class: int | None,
    columns: Sequence[str] | None,
    **runtime: Any,
) -> Classifier:
    """Create the model at `path`, or add to it. `runtime` is the device, precision and progress."""
    folder, ranks = ModelFolder(path), current_ranks()
    # Outside the model's folder, which stays as it is until the task is whole.
    checkpoints = cache_folder() / "unfinished" / digest(os.fsencode(folder.real_path))[:32]

    def locked() -> AbstractContextManager[None]:
        return folder.locked() if ranks.leads else nullcontext()

    def exists() -> bool:
        """As rank 0 sees it. The others wait for that, so they too are under its lock."""
        return ranks.from_leader(folder.holds_model)

    def save(model: Classifier) -> Classifier:
        ranks.wait()  # a rank that has failed never gets here
        if ranks.leads:
            model.save(path)
            shutil.rmtree(checkpoints, ignore_errors=True)
        return model

    if ranks.leads:
        folder.check_destination()
    known = ranks.from_leader(lambda: folder.manifest().classes if folder.holds_model() else [])
    task = open_task(data, None, known, classes, per_class, columns)
    if folder.real_path.is_relative_to(real_path(path_from("DATA", data))):
        raise ModelError(f"{path} is inside {data}, where it would be taken for a class. Keep the model elsewhere.")

    if not exists():
        # The folder appears only with its first task, so there is nothing to lock until then.
        Recipe.open(recipe or "default").changed(settings)  # refuse a key such as `device`, which is no setting
        model = Classifier(recipe or "default", **runtime, **settings).learn(task, checkpoints=checkpoints)
        ranks.wait()
        with locked():
            if not exists():
                return save(model)
        log.warning("Another process has created %s meanwhile. Learning these classes again, as its next task.", path)

    with locked():
        ranks.wait()
        manifest = folder.manifest()
        own = Recipe.from_dict(manifest.recipe)
        own.check_task(task, manifest.classes)
        asked = (own.asked_by(recipe) if recipe else {}) | dict(settings)
        backbone = asked.pop("backbone", None)  # judged by its weights, not its name: it may have moved
        own.for_later_task(asked)  # before the backbone is fetched
        model = Classifier.load(path, backbone=backbone, **runtime)
        return save(model.learn(task, checkpoints=checkpoints, **asked))


def shrink(path: Path, classes: Sequence[str], backbone: str | None, keep_undo: bool) -> Classifier:
    """Remove classes from the model at `path`."""
    folder = ModelFolder(path)
    folder.manifest()  # the lock would make a folder that is missing
    with folder.locked():
        Recipe.from_dict(folder.manifest().recipe).check_removal()  # before the backbone is fetched
        model = Classifier.load(path, backbone=backbone, device="cpu", progress=True).remove(*classes)
        model.save(path, keep_undo=keep_undo)
        return model
