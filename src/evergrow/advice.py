"""Warnings about a task that is learned all the same."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from evergrow.data.decode import ImageSource, content_of, name_of, path_of
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ImageError, counted, some
from evergrow.model import Model
from evergrow.recipe import MOST_CLASSES

log = logging.getLogger(__name__)

FEW_IMAGES = 5


def warn_of_labels(task: LabelledImages, known: Collection[str]) -> None:
    """Before a task is learned: of labels that may merge two classes, or give one photo to both."""
    if numbers := [name for name in task.classes if name in known and name.isdecimal() and int(name) < MOST_CLASSES]:
        log.warning(
            "The labels %s are bare numbers that an earlier task had too, so their photos join those classes. "
            "If they are other classes, give them names.",
            some(numbers),
        )
    if twins := _twins(task):
        log.warning(
            "Two classes share %s: %s. Keep each under its right class.", counted(len(twins), "photo"), some(twins, 3)
        )


def warn_of_classes(model: Model) -> None:
    """After a task is learned: of its classes that have few photos, or look like an old one."""
    images = Counter[str]()
    for task in model.tasks:
        images.update(dict(zip(task.classes, task.images, strict=True)))
    if few := [f"{name} ({images[name]})" for name in model.tasks[-1].classes if images[name] < FEW_IMAGES]:
        log.warning("Too few photos to be reliable: %s. A class needs %d, and gains from more.", some(few), FEW_IMAGES)
    if pairs := [f"{new} looks like {known}" for new, known in model.lookalikes.items()]:
        log.warning("%s. Check that they are different classes, and expect mix-ups.", some(pairs))
    elif len(model.tasks) > 1 and not model.learner.head.keeps_means:
        log.info("This model's head cannot tell whether a new class looks like an old one. The recipe default can.")


def warn_if_one_class(model: Model) -> None:
    if len(model.classes) == 1:
        log.warning(
            "The model knows only %s, so it calls every photo that, with a confidence of 100 %%. "
            "Teach it a second class.",
            model.classes[0],
        )


def _twins(task: LabelledImages) -> list[str]:
    """The photos that are in two classes. A file is read only if one of another class has its size."""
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
