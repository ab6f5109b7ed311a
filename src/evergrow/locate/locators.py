"""A model's two locators as one immutable value: their scenes, and what has been computed from those.

A *scene* is the sample of patch embeddings that is kept of one photo. It lists the hashes of that photo's examples, and
is kept only while the model has them. So forgetting, moving or removing examples corrects the locators too.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evergrow.heads.arrays import Indices, Rows, evenly_spaced
from evergrow.heads.base import Tensors
from evergrow.locate import anomalies, objects
from evergrow.locate.anomalies import AnomalyDetector, DistanceScale, NormalPatches
from evergrow.locate.objects import ObjectFinder, RidgeSums
from evergrow.locate.overlap import edge_distances, sample_centres
from evergrow.storage.model_state import State
from evergrow.storage.scenes import PatchSample, Scene
from evergrow.storage.schema import BackboneRecord, LocatorRecord

GRAMS = "locator.grams"
"""The name in the weight file of the upper triangles of `RidgeSums.grams`."""
PEAK_PHOTOS = "locator.peak_photos"
PEAK_EMBEDDINGS = "locator.peak_embeddings"
DISCRIMINANT = "locator.discriminant"

MAX_VALIDATED_SCENES = 100
MIN_SCENES_AFTER_SNAPSHOT = 10
"""A finder that came from a snapshot keeps its threshold until it has this many scenes to validate a new one on."""

CaptureOrder = Callable[[Sequence[int]], Indices]
"""Takes the hashes of examples, and returns their positions in the order in which the photos were taken."""


@dataclass(frozen=True, eq=False)
class Locators:
    """The object finder and the anomaly detector. A model may have both, one or neither.

    Attributes:
        backbone: The backbone of both. It is None if there is neither.
        boxed: The finder's scenes.
        sums: The finder's sums. They also count the photos of a snapshot, which has no scenes.
        threshold: The finder's validated threshold.
        normal: The detector's scenes.
        scale: The result of the detector's validation.
        peaks: For each photo that was taught by its unusual region, `AnomalyMap.peak_embedding` in float16.
        discriminant: What the detector has fitted to `peaks`.
    """

    backbone: BackboneRecord | None = None
    boxed: tuple[Scene, ...] = ()
    sums: RidgeSums | None = field(default=None, repr=False)
    threshold: float = objects.DEFAULT_THRESHOLD
    normal: tuple[Scene, ...] = ()
    scale: DistanceScale | None = None
    peaks: Mapping[int, Rows] = field(default_factory=dict, repr=False)
    discriminant: Rows | None = field(default=None, repr=False)

    @classmethod
    def stored(cls, state: State) -> Self:
        record = state.manifest.locators
        if not record:
            return cls()
        tensors = state.tensors("locator.")
        sums = None
        if record.boxed_photos:
            sums = RidgeSums.from_triangles(tensors[GRAMS], np.array(record.photos_per_side))
        peaks = {}
        if DISCRIMINANT in tensors:
            peaks = dict(zip(tensors[PEAK_PHOTOS].tolist(), tensors[PEAK_EMBEDDINGS], strict=True))
        scale = DistanceScale(*np.array(record.anomaly_scale, np.float32)) if record.normal else None
        boxed = state.scenes[: len(record.boxed)]
        normal = state.scenes[len(record.boxed) :]
        return cls(
            record.backbone, boxed, sums, record.object_threshold, normal, scale, peaks, tensors.get(DISCRIMINANT)
        )

    @property
    def scenes(self) -> tuple[Scene, ...]:
        return *self.boxed, *self.normal

    def record(self) -> LocatorRecord | None:
        """Return the entry for the manifest."""
        if not self.backbone:
            return None
        return LocatorRecord(
            backbone=self.backbone,
            boxed=[scene.record for scene in self.boxed],
            photos_per_side=self.sums.photos_per_side.tolist() if self.sums else [],
            object_threshold=self.threshold,
            normal=[scene.record for scene in self.normal],
            anomaly_scale=np.array(self.scale).tolist() if self.scale else [],
        )

    def tensors(self) -> Tensors:
        """Return the entries for the weight file."""
        tensors: dict[str, NDArray[Any]] = {GRAMS: self.sums.triangles()} if self.sums else {}
        if self.discriminant is not None:
            tensors[PEAK_PHOTOS] = np.array(list(self.peaks), np.int64)
            tensors[PEAK_EMBEDDINGS] = np.array(list(self.peaks.values()))
            tensors[DISCRIMINANT] = self.discriminant
        return tensors

    @cached_property
    def finder(self) -> ObjectFinder | None:
        if not self.sums:
            return None
        return ObjectFinder(self.sums.solve(), self.sums.median_side, self.threshold)

    @cached_property
    def detector(self) -> AnomalyDetector | None:
        if not self.scale:
            return None
        normal = NormalPatches.of([scene.sample().embeddings for scene in self.normal])
        return AnomalyDetector(normal, self.scale, self.discriminant)

    def with_boxed(self, scenes: Sequence[Scene]) -> Self:
        """Add scenes to the finder. Each replaces any earlier scene of its photo."""
        photos = {scene.photo for scene in scenes}
        return self._with_boxed_swapped([scene for scene in self.boxed if scene.photo in photos], scenes)

    def with_normal(self, scenes: Sequence[Scene]) -> Self:
        """Add scenes of new photos to the detector. Past its limit, the scenes that were learned first are dropped."""
        return replace(self, normal=(*self.normal, *scenes)[-anomalies.MAX_PHOTOS :])

    def with_peaks(self, peaks: Mapping[int, Rows]) -> Self:
        """Add the taught regions of some photos. Past the limit, those that were learned first are dropped."""
        added = {photo: embedding.astype(np.float16) for photo, embedding in peaks.items()}
        latest = list({**self.peaks, **added}.items())[-anomalies.MAX_PHOTOS :]
        return replace(self, peaks=dict(latest))

    def joined(self, other: "Locators") -> Self:
        """Add what another model's locators have learned. A photo that both have keeps its scene from this model."""
        own_normal = {scene.photo for scene in self.normal}
        joined = self.with_normal([scene for scene in other.normal if scene.photo not in own_normal])
        joined = joined.with_peaks({photo: peak for photo, peak in other.peaks.items() if photo not in self.peaks})
        own_boxed = {scene.photo for scene in self.boxed}
        other = other._with_boxed_swapped([scene for scene in other.boxed if scene.photo in own_boxed], [])
        if other.sums and self.sums:
            joined = replace(joined, boxed=(*self.boxed, *other.boxed), sums=self.sums + other.sums)
        elif other.sums:
            joined = replace(joined, boxed=other.boxed, sums=other.sums, threshold=other.threshold)
        return replace(joined, backbone=self.backbone or other.backbone)

    def limited_to(
        self, examples: Collection[int], normal_examples: Collection[int], found_examples: Collection[int]
    ) -> Self:
        """Keep only what belongs to these examples. The patches inside a dropped box are dropped too.

        `normal_examples` are those of the normal classes, and `found_examples` were learned by a found region.
        """
        outdated = [scene for scene in self.boxed if not all(one in examples for one in scene.examples.tolist())]
        remainders = [remainder for scene in outdated if (remainder := _without_lost_boxes(scene, examples))]
        normal = tuple(scene for scene in self.normal if scene.photo in normal_examples)
        peaks = {
            photo: peak
            for photo, peak in self.peaks.items()
            if normal and photo in found_examples and photo not in normal_examples
        }
        return replace(self._with_boxed_swapped(outdated, remainders), normal=normal, peaks=peaks)

    def validated(self, before: "Locators", capture_order: CaptureOrder) -> "Locators":
        """Choose the thresholds anew for each locator that has changed since `before`."""
        if not (self.sums or self.normal):
            return Locators()

        def in_capture_order(scenes: Sequence[Scene]) -> list[Scene]:
            return [scenes[index] for index in capture_order([int(scene.examples[0]) for scene in scenes])]

        threshold = self.threshold
        sums = self.sums
        is_from_snapshot = bool(sums and sums.photos > len(self.boxed))
        has_enough_scenes = not is_from_snapshot or len(self.boxed) >= MIN_SCENES_AFTER_SNAPSHOT
        if not sums:
            threshold = objects.DEFAULT_THRESHOLD
        elif self.boxed != before.boxed and has_enough_scenes:
            samples = [scene.sample() for scene in evenly_spaced(in_capture_order(self.boxed), MAX_VALIDATED_SCENES)]
            threshold = objects.validate_threshold(sums, samples)

        scale = self.scale if self.normal else None
        discriminant = self.discriminant if self.peaks else None
        has_other_photos = self.normal != before.normal
        if self.normal and (has_other_photos or self.peaks.keys() != before.peaks.keys()):
            samples = [scene.sample() for scene in in_capture_order(self.normal)]
            if has_other_photos:
                scale = anomalies.validate_scale(samples)
            if self.peaks:
                discriminant = anomalies.fit_discriminant(samples, np.array(list(self.peaks.values())))
        return replace(self, threshold=threshold, scale=scale, discriminant=discriminant)

    def _with_boxed_swapped(self, removed: Sequence[Scene], added: Sequence[Scene]) -> Self:
        """Take some of the finder's scenes out, and put others in."""
        if not (removed or added):
            return self
        sums = self.sums
        if removed:
            assert sums
            sums -= _sums_of(removed)
        if added:
            sums = sums + _sums_of(added) if sums else _sums_of(added)
        kept = [scene for scene in self.boxed if scene not in removed]
        return replace(self, boxed=(*kept, *added), sums=sums if sums and sums.photos else None)


def _sums_of(scenes: Iterable[Scene]) -> RidgeSums:
    return RidgeSums.of(scene.sample() for scene in scenes)


def _without_lost_boxes(scene: Scene, examples: Collection[int]) -> Scene | None:
    """Return a scene without the boxes of other examples and the patches in those, or None if nothing is left."""
    is_box_kept = np.array([example in examples for example in scene.examples.tolist()])
    sample = scene.sample()
    distances = edge_distances(sample_centres(sample), sample.boxes[~is_box_kept])
    # The distances are from each patch's centre, so a patch touches a box from half a patch outside its edges.
    touches_box = distances.min(2) > -0.5 / sample.side
    is_kept = ~touches_box.any(1)
    if not (is_box_kept.any() and is_kept.any()):
        return None
    remainder = PatchSample(
        sample.embeddings[is_kept],
        sample.positions[is_kept],
        sample.weights[is_kept],
        sample.side,
        sample.boxes[is_box_kept],
    )
    return Scene.of(scene.photo, scene.examples[is_box_kept], remainder)
