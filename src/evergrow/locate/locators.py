"""A model's two locators as one immutable value: their scenes, and what has been computed from those.

A scene belongs to examples. It is kept only for as long as the model has them, so forgetting, moving or removing
examples corrects the locators too.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from evergrow.heads.arrays import Indices, evenly_spaced
from evergrow.heads.base import Tensors
from evergrow.locate import anomalies, objects
from evergrow.locate.anomalies import AnomalyDetector, NormalPatches, Scale
from evergrow.locate.objects import NormalEquations, ObjectFinder
from evergrow.locate.overlap import edge_distances, patch_centres
from evergrow.storage.model_state import State
from evergrow.storage.scenes import PatchSample, Scene
from evergrow.storage.schema import BackboneRecord, LocatorRecord

GRAMS = "locator.grams"
"""The name in the weight file of the upper triangles of `NormalEquations.grams`."""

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
        equations: The finder's sums. They also count the photos of a snapshot, which has no scenes.
        threshold: The finder's validated threshold.
        normal: The detector's scenes.
        scale: The result of the detector's validation.
    """

    backbone: BackboneRecord | None = None
    boxed: tuple[Scene, ...] = ()
    equations: NormalEquations | None = field(default=None, repr=False)
    threshold: float = objects.DEFAULT_THRESHOLD
    normal: tuple[Scene, ...] = ()
    scale: Scale | None = None

    @classmethod
    def stored(cls, state: State) -> Self:
        record = state.manifest.locators
        if not record:
            return cls()
        equations = None
        if record.boxed_photos:
            triangles = state.tensors(GRAMS)[GRAMS]
            equations = NormalEquations.from_triangles(triangles, np.array(record.photos_per_side))
        scale = Scale(*np.array(record.anomaly_scale, np.float32)) if record.normal else None
        boxed = state.scenes[: len(record.boxed)]
        normal = state.scenes[len(record.boxed) :]
        return cls(record.backbone, boxed, equations, record.object_threshold, normal, scale)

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
            photos_per_side=self.equations.photos_per_side.tolist() if self.equations else [],
            object_threshold=self.threshold,
            normal=[scene.record for scene in self.normal],
            anomaly_scale=np.array(self.scale).tolist() if self.scale else [],
        )

    def tensors(self) -> Tensors:
        """Return the entries for the weight file."""
        return {GRAMS: self.equations.triangles()} if self.equations else {}

    @cached_property
    def finder(self) -> ObjectFinder | None:
        if not self.equations:
            return None
        return ObjectFinder(self.equations.solve(), self.equations.median_side, self.threshold)

    @cached_property
    def detector(self) -> AnomalyDetector | None:
        if not self.scale:
            return None
        return AnomalyDetector(NormalPatches.of([scene.sample().embeddings for scene in self.normal]), self.scale)

    def with_boxed(self, scenes: Sequence[Scene]) -> Self:
        """Add scenes to the finder. Each replaces any earlier scene of its photo."""
        photos = {scene.photo for scene in scenes}
        return self._exchanged([scene for scene in self.boxed if scene.photo in photos], scenes)

    def with_normal(self, scenes: Sequence[Scene]) -> Self:
        """Add scenes of new photos to the detector. Past its limit, the scenes that were learned first are dropped."""
        return replace(self, normal=(*self.normal, *scenes)[-anomalies.MAX_PHOTOS :])

    def joined(self, other: "Locators") -> Self:
        """Add what another model's locators have learned. A photo that both have keeps its scene from this model."""
        own_normal = {scene.photo for scene in self.normal}
        joined = self.with_normal([scene for scene in other.normal if scene.photo not in own_normal])
        own_boxed = {scene.photo for scene in self.boxed}
        other = other._exchanged([scene for scene in other.boxed if scene.photo in own_boxed], [])
        if other.equations and self.equations:
            joined = replace(joined, boxed=(*self.boxed, *other.boxed), equations=self.equations + other.equations)
        elif other.equations:
            joined = replace(joined, boxed=other.boxed, equations=other.equations, threshold=other.threshold)
        return replace(joined, backbone=self.backbone or other.backbone)

    def limited_to(self, examples: Collection[int], normal_examples: Collection[int]) -> Self:
        """Drop whatever belongs to other examples than these. A box takes the patches inside it along."""
        outdated = [scene for scene in self.boxed if not all(box in examples for box in scene.examples.tolist())]
        remainders = [remainder for scene in outdated if (remainder := _with_only(scene, examples))]
        normal = tuple(scene for scene in self.normal if scene.photo in normal_examples)
        return replace(self._exchanged(outdated, remainders), normal=normal)

    def validated(self, before: "Locators", capture_order: CaptureOrder) -> "Locators":
        """Choose the thresholds anew for each locator that has changed since `before`."""
        if not (self.equations or self.normal):
            return Locators()

        def in_capture_order(scenes: Sequence[Scene]) -> list[Scene]:
            return [scenes[index] for index in capture_order([int(scene.examples[0]) for scene in scenes])]

        threshold = self.threshold
        equations = self.equations
        if not equations:
            threshold = objects.DEFAULT_THRESHOLD
        elif self.boxed != before.boxed and len(self.boxed) >= min(equations.photos, MIN_SCENES_AFTER_SNAPSHOT):
            samples = [scene.sample() for scene in evenly_spaced(in_capture_order(self.boxed), MAX_VALIDATED_SCENES)]
            threshold = objects.validate_threshold(equations, samples)

        scale = self.scale if self.normal else None
        if self.normal and self.normal != before.normal:
            scale = anomalies.validate_scale([scene.sample() for scene in in_capture_order(self.normal)])
        return replace(self, threshold=threshold, scale=scale)

    def _exchanged(self, removed: Sequence[Scene], added: Sequence[Scene]) -> Self:
        """Take some of the finder's scenes out, and put others in."""
        if not (removed or added):
            return self
        equations = self.equations
        if removed:
            assert equations
            equations -= _equations_of(removed)
        if added:
            equations = equations + _equations_of(added) if equations else _equations_of(added)
        kept = [scene for scene in self.boxed if scene not in removed]
        return replace(self, boxed=(*kept, *added), equations=equations if equations and equations.photos else None)


def _equations_of(scenes: Iterable[Scene]) -> NormalEquations:
    return NormalEquations.of(scene.sample() for scene in scenes)


def _with_only(scene: Scene, examples: Collection[int]) -> Scene | None:
    """Return a scene without the boxes of other examples and the patches in those, or None if nothing is left."""
    is_box_kept = np.array([example in examples for example in scene.examples.tolist()])
    sample = scene.sample()
    distances = edge_distances(patch_centres(sample.side)[sample.positions], sample.boxes[~is_box_kept])
    half_patch = 0.5 / sample.side
    is_kept = (distances.min(2) <= -half_patch).all(1)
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
