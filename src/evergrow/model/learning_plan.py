"""Deciding which of the given photos are to be learned, and under which class.

Users learn the same folder again after adding photos to it, so most of what they give may be known already:

- A photo that the model knows under the same label is skipped, and so is one that is given twice.
- A photo that the model knows under another label moves to the new class.
- A label that is a class's former name means that class.
- If the source has been learned before, it must not undo the corrections that were made since. So a photo that the
  user has taken out of a class is not put back, unless its file has moved to another class within that source.

With `again`, the labels are taken exactly as given, and the last two rules do not apply.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evergrow.data.images.boxes import Box
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, as_option, first_few
from evergrow.model.correction_log import mark
from evergrow.model.model import Model
from evergrow.model.photos import PhotoHash, hashes_of
from evergrow.storage.example_chunks import SOURCE
from evergrow.storage.schema import name_hash
from evergrow.utils.files import real_path


class LabelledPhoto(NamedTuple):
    photo: PhotoHash
    label: str


@dataclass(frozen=True)
class LearningPlan:
    """What one `learn` is going to do.

    Attributes:
        images: The images to learn, under the current names of their classes.
        hashes: The hash of each of those.
        moving: The photos that must first be taken out of the classes that they have now.
        relearned: Those of the moving photos that come back to the same class.
        found_boxes: The box of each photo that is learned by its most prominent region.
        source: The folder, archive or table that holds the images.
        is_source_known: Whether the model has learned from that source before.
        already_learned: The number of photos that were skipped because they are known under the same label.
        corrected: The number of photos that were skipped because the user has corrected them.
        former_names: Each label that is a former name, with the class that its images join.
    """

    images: LabelledImages
    hashes: Sequence[PhotoHash]
    moving: set[PhotoHash] = field(default_factory=set)
    relearned: set[PhotoHash] = field(default_factory=set)
    found_boxes: Mapping[int, Box] = field(default_factory=dict)
    source: str | None = None
    is_source_known: bool = False
    already_learned: int = 0
    corrected: int = 0
    former_names: Mapping[str, str] = field(default_factory=dict)


def plan_learning(
    images: LabelledImages, model: Model, source: Path | None, again: bool, relearn: Collection[int] = ()
) -> LearningPlan:
    """Apply the rules of this module to the images that the user gave. The photos in `relearn` are never skipped."""
    hashes = hashes_of(images)
    if model.recipe.is_revisable():
        return _Planner(images, hashes, model, source).plan(again, relearn)

    # This model takes only new classes, so no photo can be known or move.
    former_names = {} if again else model.classes.former_among(images.classes)
    if former_names:
        renames = [f"{label} is now called {name}" for label, name in former_names.items()]
        raise DataError(
            f"{first_few(renames)}, and this model takes only new classes. "
            f"To start a separate class under a former name, add {as_option('again', True)}."
        )
    return LearningPlan(images, hashes)


class _Planner:
    def __init__(self, images: LabelledImages, hashes: Sequence[PhotoHash], model: Model, source: Path | None) -> None:
        self._images = images
        self._model = model
        self._source = str(real_path(source)) if source else None
        self._given = [
            LabelledPhoto(photo, images.classes[label]) for photo, label in zip(hashes, images.labels, strict=True)
        ]
        self._current_classes = {
            photo: {model.classes.by_id[class_id].name for class_id in class_ids}
            for photo, class_ids in model.learned_photos.classes_of(hashes).items()
        }

    def plan(self, again: bool, relearn: Collection[int]) -> LearningPlan:
        is_source_known = self._is_source_known()
        repeats_source = not again and self._source is not None and (is_source_known or self._is_copy_of_a_source())
        if repeats_source:
            names = self._names_in_repeated_source()
        else:
            names = {} if again else self._model.classes.former_among(self._images.classes)

        offered = {
            index: LabelledPhoto(photo, names.get(label, label)) for index, (photo, label) in enumerate(self._given)
        }
        if repeats_source:
            offered = self._without_corrected(offered)
        moving = self._moving_photos(offered) | self._frames_of_moving_clips(offered)
        relearned = {photo for photo, _ in offered.values() if photo in relearn} - moving
        moving |= relearned
        new_indices, already_learned = self._new_among(offered, moving)

        images, hashes = self._select(new_indices, names)
        new_labels = {self._given[index].label for index in new_indices}
        return LearningPlan(
            images,
            hashes,
            moving=moving,
            relearned=relearned,
            source=self._source,
            is_source_known=is_source_known,
            already_learned=already_learned,
            corrected=len(self._given) - len(new_indices) - already_learned,
            former_names={label: name for label, name in names.items() if label != name and label in new_labels},
        )

    def _is_source_known(self) -> bool:
        if self._source is None:
            return False
        return any(self._source == str(real_path(Path(source))) for source in self._model.sources())

    def _is_copy_of_a_source(self) -> bool:
        """Return whether a source with a new path repeats one that was learned, as a copied or moved folder does.

        A folder of a single class under its former name does not count. To take `pear` back out of a merge, a user adds
        the class `pear` again and learns such a folder, and its photos must then move.
        """
        has_several_labels = len({label for _, label in self._given}) > 1
        for label, name in self._overlaps():
            if label == name:
                return True
            if has_several_labels and name_hash(label) in self._model.classes[name].former_names:
                return True
        return False

    def _overlaps(self) -> Counter[tuple[str, str]]:
        """Count the known photos by the label that they are given and the class that they have."""
        return Counter((label, name) for photo, label in self._given for name in self._current_classes.get(photo, ()))

    def _names_in_repeated_source(self) -> dict[str, str]:
        """Return the class that each label of a repeated source stands for.

        A label may be one class's former name and another's current name. It then stands for whichever of the two has
        more of the photos with that label.
        """
        classes = self._model.classes
        labels = {name_hash(label): label for label in self._images.filled_classes()}
        candidates = defaultdict(list, {label: [label] for label in labels.values() if label in classes.indices})
        for row in classes.rows:
            for former_hash in labels.keys() & row.former_names:
                candidates[labels[former_hash]].append(row.name)
        overlaps = self._overlaps()
        return {label: max(names, key=lambda name: overlaps[label, name]) for label, names in candidates.items()}

    def _without_corrected(self, offered: Mapping[int, LabelledPhoto]) -> dict[int, LabelledPhoto]:
        """Leave out the photos that the user has taken out of the class that they are offered for."""
        lost_labels = self._model.corrections.label_marks()
        source_marks = set(self._model.learned_photos.keys[:, SOURCE].tolist())

        def was_corrected(photo: PhotoHash, name: str) -> bool:
            if photo is None or name in self._current_classes.get(photo, ()):
                return False
            if mark(photo, self._source) in source_marks:
                return False  # the photo got its class from this very source, so it follows that source
            row = self._model.classes.get(name)
            name_hashes = row.name_hashes if row else [name_hash(name)]
            return any(mark(photo, hashed) in lost_labels for hashed in name_hashes)

        return {index: pair for index, pair in offered.items() if not (lost_labels and was_corrected(*pair))}

    def _moving_photos(self, offered: Mapping[int, LabelledPhoto]) -> set[PhotoHash]:
        """Return the photos that have a class which is not among their new labels."""
        labels_by_photo = defaultdict(set)
        for photo, label in offered.values():
            labels_by_photo[photo].add(label)
        return {photo for photo, labels in labels_by_photo.items() if self._current_classes.get(photo, set()) - labels}

    def _frames_of_moving_clips(self, offered: Mapping[int, LabelledPhoto]) -> set[PhotoHash]:
        """A clip that is given another label moves as a whole, including the frames that were not chosen this time."""
        register = self._model.learned_photos
        indices = [
            index for index, pair in offered.items() if pair.label not in self._current_classes.get(pair.photo, ())
        ]
        hashes = [offered[index].photo for index in indices]
        moving: set[PhotoHash] = set()
        for position, frames in register.frames_of_clips(self._images.subset(indices), hashes).items():
            new_label = offered[indices[position]].label
            for frame, class_ids in register.classes_of(frames).items():
                if any(self._model.classes.by_id[class_id].name != new_label for class_id in class_ids):
                    moving.add(frame)
        return moving

    def _new_among(self, offered: Mapping[int, LabelledPhoto], moving: set[PhotoHash]) -> tuple[list[int], int]:
        """Return the indices of the photos to learn, and the number that are known under the very label given."""
        seen = {
            LabelledPhoto(photo, name)
            for photo, names in self._current_classes.items()
            if photo not in moving
            for name in names
        }
        new_indices = []
        already_learned = 0
        for index, pair in offered.items():
            # An unreadable photo stays in the task, so that encoding it raises the error that names it.
            if pair.photo is None or pair not in seen:
                new_indices.append(index)
                seen.add(pair)
            elif pair.label == self._given[index].label:
                already_learned += 1
        return new_indices, already_learned

    def _select(self, indices: Sequence[int], names: Mapping[str, str]) -> tuple[LabelledImages, list[PhotoHash]]:
        """Return these images under the current names of their classes and sorted by class, with their hashes."""
        given = self._images
        class_names = [names.get(label, label) for label in given.classes]
        renamed = LabelledImages.of(given.origin, class_names, given.labels, given.fetch, known=class_names)
        images = replace(renamed, rows=given.rows).subset(indices)
        hashes = [self._given[indices[position]].photo for position in np.argsort(images.labels, kind="stable")]
        if indices:
            images = images.select(images.filled_classes())
        return images, hashes
