"""The part of `learn` that concerns the locators. There are three cases:

- With `find`, data with boxes also teaches the object finder.
- With `normal`, the photos also teach the anomaly detector. So do later photos of a class that is normal.
- With `find`, a photo without boxes is learned by its most prominent region. Its example still has
  the photo's own hash, so it is skipped, moved and forgotten like any other photo.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.boxes import Box, Region
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageSource, name_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.regions import group_by_photo, has_boxes
from evergrow.errors import BackboneError, DataError, ImageError, SettingsError, as_option, counted, first_few
from evergrow.heads.arrays import Rows, evenly_spaced
from evergrow.locate import anomalies, objects
from evergrow.locate.patches import DEFAULT_BACKBONE, PatchEncoder, identify_backbone
from evergrow.locate.search import DEFAULT_MIN_SCORE, Located
from evergrow.model.draft import Draft
from evergrow.model.learning_plan import LearningPlan, plan_learning
from evergrow.model.loaded import LoadedModel
from evergrow.model.photos import PhotoHash, as_array, hashes_of, with_found_boxes
from evergrow.results import NONE_OF_THESE
from evergrow.storage.example_chunks import CLASS, PHOTO
from evergrow.storage.scenes import Scene
from evergrow.storage.schema import BackboneRecord
from evergrow.utils.reporting import Progress, warn


class LocatorOptions(NamedTuple):
    """The arguments of `Classifier.learn` with the same names."""

    find: bool = False
    normal: bool = False
    locator: str | None = None


class _BoxedPhotos(NamedTuple):
    """Photos with their hashes, and for each its boxes by the hashes of their examples."""

    images: LabelledImages
    hashes: list[int]
    boxes: list[dict[int, Box]]


class LocatorLesson:
    """What one `learn` teaches the locators. Creating it checks the options, and fetches the backbone if necessary."""

    def __init__(self, model: LoadedModel, images: LabelledImages, options: LocatorOptions, progress: Progress) -> None:
        self._model = model
        self._given = images
        self._images = images.in_source_order()
        self._options = options
        self._progress = progress
        self._locators = model.model.locators
        self._peaks: dict[int, Rows] = {}  # `plan` adds the peak embedding of each photo with an anomaly
        self._check()
        self._backbone = self._choose_backbone()

    def plan(self, source: Path | None, again: bool) -> LearningPlan:
        """Work like `plan_learning`, and crop the photos that are to be learned by their most prominent region."""
        model = self._model.model
        relearn = self._photos_to_relearn()
        plan = plan_learning(self._given, model, source, again, relearn)
        boxes, skipped_rows = self._prominent_regions(plan)
        if skipped_rows:
            remaining = self._given.subset(np.flatnonzero(~np.isin(self._given.rows, skipped_rows)))
            plan = plan_learning(remaining, model, source, again, relearn)
        by_index = {index: boxes[photo] for index, photo in enumerate(plan.hashes) if photo in boxes}
        if not by_index:
            return plan
        found_boxes = {photo: boxes[photo] for photo in plan.hashes if photo is not None and photo in boxes}
        return replace(plan, images=with_found_boxes(plan.images, by_index), found_boxes=found_boxes)

    def teach(self, draft: Draft, plan: LearningPlan) -> bool:
        """Add the new scenes to a draft that has the examples already. Return whether its locators have changed."""
        locators = replace(self._locators, backbone=self._backbone)
        if self._boxed_photos:
            locators = locators.with_boxed(self._boxed_scenes(self._boxed_photos, draft))
        normal_scenes = self._normal_scenes(draft, plan)
        draft.locators = locators.with_normal(normal_scenes).with_peaks(self._peaks)
        can_locate = bool(draft.locators.sums or draft.locators.normal)
        return can_locate and draft.locators.record() != self._locators.record()

    def _check(self) -> None:
        find, normal, locator = self._options
        if not (find or normal):
            if locator is not None:
                raise SettingsError(
                    f"{as_option('locator')} goes with {as_option('find')} or {as_option('normal')}. Add one of them."
                )
            return
        if find and normal:
            raise SettingsError(
                f"Normal photos show nothing to find, so use {as_option('normal')} without {as_option('find')}."
            )
        if not self._model.can_locate:
            raise SettingsError(
                f"A model of the recipe {self._model.recipe.name} cannot learn to locate, so leave "
                f"{as_option('find' if find else 'normal')} out. Models of the recipes default and fast can."
            )
        classes = self._images.filled_classes()
        if normal and (len(classes) > 1 or NONE_OF_THESE in classes):
            raise SettingsError(
                f"{as_option('normal')} is for the photos of one class, and these are of {first_few(classes)}. "
                f"Give only the normal photos, and name their class with {as_option('label')}."
            )
        if find and not (self._boxed_photos or self._locators.backbone):
            raise DataError(
                f"{self._images.origin} has no boxes, and the model cannot locate anything yet. First teach it photos "
                f"with boxes and {as_option('find')}, or normal photos with {as_option('normal')}."
            )
        given_photos = self._boxed_photos.hashes if self._boxed_photos else []
        photo_count = len({*given_photos, *(scene.photo for scene in self._locators.boxed)})
        if photo_count > objects.MAX_PHOTOS:
            raise DataError(
                f"A model can learn to find from at most {objects.MAX_PHOTOS:,} photos, and these would make "
                f"{photo_count:,}. Use fewer. With so many boxes, a trained detector is the better choice."
            )

    def _choose_backbone(self) -> BackboneRecord | None:
        current = self._locators.backbone
        source = self._options.locator
        if source is None and (current or not (self._options.find or self._options.normal)):
            return current
        chosen = identify_backbone(source or DEFAULT_BACKBONE, self._progress)
        if current and chosen.fingerprint != current.fingerprint:
            raise BackboneError(
                f"The model has learned to locate with {current.name}, and {source} has other weights. "
                f"Leave {as_option('locator')} out."
            )
        return chosen

    @cached_property
    def _boxed_photos(self) -> _BoxedPhotos | None:
        """With `find`, the given photos if they have boxes. Raises DataError if one cannot be read."""
        if not (self._options.find and has_boxes(self._images)):
            return None
        errors: list[ImageError] = []
        examples = as_array(hashes_of(self._images, errors)).tolist()
        refuse_unreadable(errors)
        photos, indices_by_photo = group_by_photo(self._images)
        # Two files may have the same content, so their boxes are collected by the hash.
        boxes_by_photo: dict[int, dict[int, Box]] = defaultdict(dict)
        positions = {}
        for position, photo in enumerate(as_array(hashes_of(photos)).tolist()):
            positions[photo] = position
            for index in indices_by_photo[position]:
                region = self._images[index]
                if isinstance(region, Region):
                    boxes_by_photo[photo][examples[index]] = region.box
        boxes = [boxes_by_photo[photo] for photo in positions]
        return _BoxedPhotos(photos.subset(list(positions.values())), list(positions), boxes)

    def _photos_to_relearn(self) -> set[int]:
        """Return the learned photos that are learned anew even if they are given under the label that they have."""
        model = self._model.model
        examples = model.examples
        # Only a photo with an example can have a scene. Those in the base statistics get one by being learned again.
        without_example = set(model.base.keys[:, PHOTO].tolist())
        if self._options.normal:
            # A normal photo is learned whole, even if it was learned by a region before.
            return without_example | examples.found_boxes.keys()
        if self._boxed_photos:
            return without_example
        if self._options.find:
            # The photos that were learned whole are replaced by their regions.
            is_normal = np.isin(examples.keys[:, CLASS], model.classes.normal_ids)
            return set(examples.keys[~is_normal, PHOTO].tolist()) - examples.found_boxes.keys()
        return set()

    def _prominent_regions(self, plan: LearningPlan) -> tuple[dict[PhotoHash, Box], list[int]]:
        """Return the box of each photo that is to be learned by one, and the rows of the photos to leave out.

        A photo that was learned by a region keeps its box. A photo in which nothing is found is left out, because its
        crop would teach the background. It is kept if it corrects a label, or if it is all that its class has.
        """
        model = self._model.model
        known_boxes = model.examples.found_boxes
        may_find = self._options.find and not self._boxed_photos
        boxes: dict[PhotoHash, Box] = {}
        if self._options.normal or not (may_find or known_boxes):
            return boxes, []
        images = plan.images
        without_example = set(model.base.keys[:, PHOTO].tolist())
        to_locate = []
        for index, photo in enumerate(plan.hashes):
            class_row = model.classes.get(images.classes[images.labels[index]])
            if photo in without_example or (class_row and class_row.is_normal):
                continue
            if photo is not None and photo in known_boxes:
                boxes[photo] = known_boxes[photo]
            elif may_find:
                to_locate.append(index)
        if not to_locate:
            return boxes, []

        below_threshold = []
        for index, located in zip(to_locate, self._locate(images.subset(to_locate), plan.moving), strict=True):
            photo = plan.hashes[index]
            regions = located.candidates()
            boxes[photo] = Box(*regions.boxes[0].tolist()).rounded()
            if regions.scores[0] < DEFAULT_MIN_SCORE:
                below_threshold.append(index)
            elif photo is not None and (peak := located.peak_of_best_region()) is not None:
                self._peaks[photo] = peak
        labels_with_photos = set(np.delete(images.labels, below_threshold).tolist())
        labels_with_photos.update(label for label, name in enumerate(images.classes) if name in model.classes.indices)
        corrections = plan.moving - plan.relearned
        skipped = [
            index
            for index in below_threshold
            if images.labels[index] in labels_with_photos and plan.hashes[index] not in corrections
        ]
        kept = sorted(set(below_threshold) - set(skipped))
        _warn_of_photos("Left out %s in which nothing was found: %s.", images, skipped)
        _warn_of_photos("In %s, only a region below the threshold was found, and that was learned: %s.", images, kept)
        return boxes, images.rows[skipped].tolist()

    def _locate(self, images: LabelledImages, moving: set[PhotoHash]) -> list[Located]:
        """Search photos. One that is leaving a normal class is not compared with its own patches."""
        assert self._model.search
        found = []
        errors = []
        for batch in self._model.search.without_normal(moving).locate(images, self._progress):
            found += [result for result in batch if isinstance(result, Located)]
            errors += [result for result in batch if isinstance(result, ImageError)]
        refuse_unreadable(errors)
        return found

    def _boxed_scenes(self, given: _BoxedPhotos, draft: Draft) -> list[Scene]:
        """Make a scene of each photo that has a new box. It keeps the photo's earlier boxes too."""
        earlier_scenes = {scene.photo: scene for scene in self._locators.boxed}
        boxes_by_index = {}
        indices_by_side = defaultdict(list)
        for index, (photo, boxes) in enumerate(zip(given.hashes, given.boxes, strict=True)):
            earlier = {}
            if scene := earlier_scenes.get(photo):
                earlier = dict(zip(scene.examples.tolist(), scene.boxes.tolist(), strict=True))
            # A box that the user has forgotten is no example, and does not count as new.
            if any(example in draft.examples.rows_by_photo for example in boxes.keys() - earlier.keys()):
                all_boxes = {**earlier, **boxes}
                edges = np.array(list(all_boxes.values()), np.float32)
                boxes_by_index[index] = list(all_boxes), edges
                indices_by_side[objects.side_for(edges)].append(index)

        scenes = []
        for side, indices in indices_by_side.items():
            grids = self._grids(given.images.subset(indices), objects.BLOCKS, side, "Learning to find")
            for index, grid in zip(indices, grids, strict=True):
                photo = given.hashes[index]
                examples, edges = boxes_by_index[index]
                scenes.append(Scene.of(photo, examples, objects.sample_patches(grid, edges, seed=photo)))
        return scenes

    def _normal_scenes(self, draft: Draft, plan: LearningPlan) -> list[Scene]:
        """Make a scene of each photo of a normal class that has none.

        Without the option `normal`, only the whole photos that this task learns get one. With it, all given images do.
        """
        images = plan.images
        hashes = plan.hashes
        if self._options.normal:
            images = self._images
            hashes = hashes_of(images)
            if name := draft.classes.current_name(images.filled_classes()[0]):
                draft.classes = draft.classes.with_changes({name: {"is_normal": True}})

        wanted = draft.normal_examples() - {scene.photo for scene in self._locators.normal}
        index_by_photo = {}
        for index, photo in enumerate(hashes):
            if photo in wanted and (self._options.normal or _is_whole_picture(images[index])):
                index_by_photo[photo] = index
        photos = evenly_spaced(list(index_by_photo), anomalies.MAX_PHOTOS)
        if not photos:
            return []
        chosen = images.subset([index_by_photo[photo] for photo in photos])
        grids = self._grids(chosen, anomalies.BLOCKS, anomalies.SIDE, "Learning what is normal")
        samples = map(anomalies.sample_patches, grids)
        return [Scene.of(photo, [photo], sample) for photo, sample in zip(photos, samples, strict=True)]

    def _grids(self, images: LabelledImages, blocks: Sequence[int], side: int, title: str) -> Iterator[Rows]:
        """Return each image's patch embeddings. They are computed a batch at a time."""
        assert self._backbone
        encoder = PatchEncoder(self._backbone, self._model.loader.hardware, self._progress.shown)
        return (grid.embeddings for grid in encoder.grids(images, blocks, side, self._progress, title))


def _warn_of_photos(message: str, images: LabelledImages, indices: Sequence[int]) -> None:
    """The message has a field for the number of photos, and one for their names."""
    if indices:
        names = [name_of(images[index], index) for index in indices]
        warn(message, counted(len(names), "photo"), first_few(names, 3))


def _is_whole_picture(source: ImageSource) -> bool:
    """Return False for a region, whose scale differs from a photo's, and for a photo of which only the hash is left."""
    return not isinstance(source, Region) and not (isinstance(source, ImageBytes) and source.fault)
