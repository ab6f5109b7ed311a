"""What a task has to teach, once the photos that are known or were corrected have been left out."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from evergrow.data.images.formats import CachedEmbedding
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, option, some
from evergrow.model.corrected import mark
from evergrow.model.examples import hashes_of
from evergrow.model.model import Model
from evergrow.storage.examples import SOURCE
from evergrow.storage.records import name_hash
from evergrow.utils.files import real_path

Known = Mapping[int | None, set[str]]
"""These are the names of the classes that each known photo has."""


@dataclass(frozen=True)
class Intake:
    images: LabelledImages
    hashes: Sequence[int | None] | None = None
    """A benchmark gives none. Its images are not checked, and its model keeps no record of them."""
    moving: set[int | None] = field(default_factory=set)
    """These photos are known under other labels."""
    source: str | None = None
    """The images are in this folder, archive or table."""
    is_source_known: bool = False
    already_learned: int = 0
    corrected: int = 0
    measured: Mapping[int, CachedEmbedding] = field(default_factory=dict)
    """The images in these rows of their source came with their features."""
    former_names: Mapping[str, str] = field(default_factory=dict)
    """Each label that is a former name of a class, with the class that its images join."""


def intake(task: LabelledImages, model: Model, path: Path | None, again: bool) -> Intake:
    """Leave out each photo that is known under its label, or comes twice. Under another label, it moves.

    A source that is learned once more says only what it said before, unless its files have moved. So what has been
    corrected since then is left so, and a former name means its class, unless the task is to be learned `again`.
    """
    measured: dict[int, CachedEmbedding] = {}
    hashes, given = hashes_of(task, measured=measured), [task.classes[label] for label in task.labels]
    if not model.recipe.grows():
        if not again and (former := model.classes.former_among(task.classes)):
            pairs_in_words = [f"{label} is now called {name}" for label, name in former.items()]
            raise DataError(
                f"{some(pairs_in_words)}, and this model takes only new classes. "
                f"To start a separate class under a former name, add {option('again', True)}."
            )
        return Intake(task, hashes)
    found = model.examples.classes_of(hashes)
    known: Known = {photo: {model.classes.by_id[id_].name for id_ in ids} for photo, ids in found.items()}
    pairs, source = list(zip(hashes, given, strict=True)), path and real_path(path)
    is_source_known = bool(source) and any(source == real_path(Path(each)) for each in model.sources())
    renamed = {} if again else model.classes.former_among(task.classes)
    lost, own_marks = set[int](), set[int]()
    if source and not again and (is_source_known or _is_copy(pairs, known, model)):
        renamed, lost = _renamed(pairs, known, model), model.corrected.label_marks()
        own_marks = set(model.examples.keys[:, SOURCE].tolist())

    def has_lost(photo: int | None, label: str) -> bool:
        """A photo that has its class from this very source follows that source."""
        row = model.classes.get(name := renamed.get(label, label))
        if photo is None or name in known.get(photo, ()) or mark(photo, str(source)) in own_marks:
            return False
        return any(mark(photo, each) in lost for each in (row.labels if row else [name_hash(label)]))

    offered = {
        index: (photo, renamed.get(label, label))
        for index, (photo, label) in enumerate(pairs)
        if not (lost and has_lost(photo, label))
    }
    moving = _moving(list(offered.values()), known) | _frames_of_moving_clips(task, offered, known, model)
    taken = {(photo, name) for photo, names in known.items() if photo not in moving for name in names}
    fresh, already_learned = [], 0
    for index, pair in offered.items():
        if pair[0] is None or pair not in taken:
            fresh.append(index)
            taken.add(pair)
        else:
            already_learned += pair[1] == given[index]
    names = [renamed.get(label, label) for label in task.classes]
    relabelled = LabelledImages.of(task.origin, names, task.labels, task.fetch, known=names)
    images = replace(relabelled, rows=task.rows).subset(fresh)
    own = [hashes[fresh[index]] for index in np.argsort(images.labels, kind="stable")]
    images = images.select(images.filled_classes()) if fresh else images
    corrected = len(task) - len(fresh) - already_learned
    by_row = {int(task.rows[index]): each for index, each in measured.items()}
    place = str(source) if source else None
    fresh_labels = {given[index] for index in fresh}
    former = {label: name for label, name in renamed.items() if label != name and label in fresh_labels}
    return Intake(images, own, moving, place, is_source_known, already_learned, corrected, by_row, former)


def _is_copy(pairs: Sequence[tuple[int | None, str]], known: Known, model: Model) -> bool:
    """Say whether a new source repeats an earlier one. One of a single class under its former name is a correction."""
    held = {(label, name) for photo, label in pairs for name in known.get(photo, ())}
    has_several = len({label for _, label in pairs}) > 1
    return any(
        label == name or (has_several and name_hash(label) in model.classes[name].former_names) for label, name in held
    )


def _moving(pairs: Sequence[tuple[int | None, str]], known: Known) -> set[int | None]:
    given: dict[int | None, set[str]] = defaultdict(set)
    for photo, label in pairs:
        given[photo].add(label)
    return {photo for photo, labels in given.items() if known.get(photo, set()) - labels}


def _frames_of_moving_clips(
    task: LabelledImages, offered: Mapping[int, tuple[int | None, str]], known: Known, model: Model
) -> set[int | None]:
    """A clip that is given another label moves as a whole, also with the frames that were not chosen this time."""
    changed = {index: (photo, name) for index, (photo, name) in offered.items() if name not in known.get(photo, ())}
    hashes = [photo for photo, _ in changed.values()]
    names = [name for _, name in changed.values()]
    moving: set[int | None] = set()
    for position, frames in model.examples.frames_of_clips(task.subset(list(changed)), hashes).items():
        for frame, ids in model.examples.classes_of(frames).items():
            if any(model.classes.by_id[id_].name != names[position] for id_ in ids):
                moving.add(frame)
    return moving


def _renamed(pairs: Sequence[tuple[int | None, str]], known: Known, model: Model) -> dict[str, str]:
    """Give the class that each former name among the labels now stands for.

    Where a class has that name by now, the label stands for whichever has more of its photos.
    """
    held = Counter((label, name) for photo, label in pairs for name in known.get(photo, ()))
    heirs: dict[str, list[str]] = {label: [label] * (label in model.classes.indices) for _, label in pairs}
    by_hash = {name_hash(label): label for label in heirs}
    for row in model.classes.rows:
        for former in by_hash.keys() & row.former_names:
            heirs[by_hash[former]].append(row.name)
    return {label: max(names, key=lambda name: held[label, name]) for label, names in heirs.items() if names}
