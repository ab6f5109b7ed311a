"""Warnings about a task that is learned all the same."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from evergrow.data.images.decode import ImageSource, content_of, name_of, path_of
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ImageError, counted, some
from evergrow.model.answers import warn_of_confidences
from evergrow.model.classes import FEW_IMAGES
from evergrow.model.learner import Outcome
from evergrow.model.model import Model
from evergrow.model.recipe import MOST_CLASSES
from evergrow.utils.notices import warn

log = logging.getLogger(__name__)


def warn_of_labels(task: LabelledImages, known: Collection[str]) -> None:
    """Warn of labels that may merge two classes, or give one photo to both."""
    if numbers := [name for name in task.classes if name in known and name.isdecimal() and int(name) < MOST_CLASSES]:
        warn(
            "The labels %s are bare numbers that an earlier task had too, so their photos join those classes. "
            "If they are other classes, give them names.",
            some(numbers),
        )
    if twins := _twins(task):
        warn("Two classes share %s: %s. Keep each under its right class.", counted(len(twins), "photo"), some(twins, 3))


def warn_of_classes(model: Model, task_classes: Sequence[str], outcome: Outcome) -> None:
    """Warn of classes in the task just learned that have few photos or look like an old class."""
    rows, names = [model.classes[name] for name in task_classes], model.classes.names
    if few := [f"{row.name} ({row.images})" for row in rows if row.images < FEW_IMAGES]:
        warn("Too few photos to be reliable: %s. A class needs %d, and gains from more.", some(few), FEW_IMAGES)
    if pairs := [f"{names[new]} looks like {names[known]}" for new, known in (outcome.lookalikes or {}).items()]:
        warn("%s. Check that they are different classes, and expect mix-ups.", some(pairs))
    elif outcome.lookalikes is None and len(names) > len(rows):
        log.info("This model cannot tell whether a new class looks like an old one. One of the recipe default can.")
    warn_of_confidences(model, relied_on=False)


def _twins(task: LabelledImages) -> list[str]:
    """Give the photos that are in two classes. A file is read only if one of another class has its size."""
    if len(task.classes) == 1:
        return []
    alike: dict[object, list[int]] = defaultdict(list)
    for index in range(len(task)):
        with suppress(OSError, ImageError):  # it is reported with the other unreadable images
            source = task[index]
            path = path_of(source)
            alike[Path(path).stat().st_size if path else _digest(source, index)].append(index)
    firsts: dict[object, int] = {}
    twins = []
    for key, indices in alike.items():
        for index in indices if len(set(task.labels[indices])) > 1 else ():
            with suppress(ImageError):
                first = firsts.setdefault(key if isinstance(key, bytes) else _digest(task[index], index), index)
                if task.labels[first] != task.labels[index]:
                    sides = (
                        f"{name_of(task[each], each)} ({task.classes[task.labels[each]]})" for each in (first, index)
                    )
                    twins.append(" is ".join(sides))
    return twins


def _digest(source: ImageSource, index: int) -> bytes:
    return hashlib.sha256(content_of(source, index)).digest()
