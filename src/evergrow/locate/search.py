"""Running a model's locators on photos."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evergrow.data.images.batches import Images
from evergrow.data.images.inputs import ImageSource
from evergrow.errors import ImageError
from evergrow.heads.arrays import Rows
from evergrow.locate import anomalies, objects
from evergrow.locate.anomaly_map import AnomalyMap
from evergrow.locate.locators import Locators
from evergrow.locate.overlap import Detections, iou
from evergrow.locate.patches import PatchEncoder, PatchGrid
from evergrow.utils.reporting import Progress

DEFAULT_MIN_SCORE = 0.5
"""Both locators scale their scores so that this is the validated threshold."""

MAX_IOU_WITH_OBJECT = 0.25
"""An unusual region that overlaps an object by more than this is that object, and is not reported a second time."""


class Located(NamedTuple):
    """What the locators say about one image.

    Attributes:
        source: The image.
        objects: All of the object finder's candidates, if the model has one.
        anomaly_map: The anomaly detector's result, if the model has normal photos.
    """

    source: ImageSource
    objects: Detections | None
    anomaly_map: AnomalyMap | None

    def candidates(self, min_score: float = DEFAULT_MIN_SCORE) -> Detections:
        """Return the regions of both locators, whatever their scores, the best first. There is always at least one.

        An unusual region is left out if it overlaps an object that has at least `min_score`.
        """
        if not self.anomaly_map:
            assert self.objects
            return self.objects
        unusual = self.anomaly_map.regions()
        if not self.objects:
            return unusual
        overlaps = iou(unusual.boxes, self.objects.at_least(min_score).boxes)
        is_new = overlaps.max(1, initial=0) <= MAX_IOU_WITH_OBJECT
        boxes = np.vstack([self.objects.boxes, unusual.boxes[is_new]])
        scores = np.concatenate([self.objects.scores, unusual.scores[is_new]])
        return Detections(boxes, scores).best_first()

    def peak_of_best_region(self) -> Rows | None:
        """Return the anomaly map's peak embedding, unless the best region is an object or the whole photo."""
        anomaly_map = self.anomaly_map
        if not anomaly_map or anomaly_map.local_excess < 0:
            return None
        is_best = np.array_equal(self.candidates().boxes[0], anomaly_map.regions().boxes[0])
        return anomaly_map.peak_embedding if is_best else None


@dataclass(frozen=True)
class Search:
    """A model's locators together with their backbone.

    Attributes:
        is_blank_normal: Whether any normal photo may be one flat colour.
    """

    locators: Locators
    patches: PatchEncoder
    is_blank_normal: bool

    def locate(self, images: Images, progress: Progress, start: int = 0) -> Iterator[list[Located | ImageError]]:
        """Run all locators that the model has. Yield one batch of results at a time, in the order of the images."""
        finder = self.locators.finder
        if finder:
            batches = self.patches.batches(images, objects.BLOCKS, finder.side, progress, "Finding", start)
        else:
            batches = self.patches.batches(images, anomalies.BLOCKS, anomalies.SIDE, progress, "Finding", start)
        for batch in batches:
            grids = {index: grid for index, grid in batch.items() if isinstance(grid, PatchGrid)}
            located = self._locate_in([images[index] for index in grids], list(grids.values()))
            errors = {index: error for index, error in batch.items() if isinstance(error, ImageError)}
            results = dict(zip(grids, located, strict=True)) | errors
            yield [results[index] for index in batch]

    def without_normal(self, photos: Collection[object]) -> "Search":
        """Return a search that ignores the normal photos with these hashes. If none would be left, all are kept."""
        others = tuple(scene for scene in self.locators.normal if scene.photo not in photos)
        if len(others) in (0, len(self.locators.normal)):
            return self
        return replace(self, locators=replace(self.locators, normal=others))

    def inspect(self, images: Sequence[ImageSource]) -> list[AnomalyMap]:
        """Run only the detector, on images that have been decoded before. Raises ImageError if that now fails."""
        grids = self.patches.grids(images, anomalies.BLOCKS, anomalies.SIDE, Progress(), "Inspecting")
        return [self._anomaly_map(grid) for grid in grids]

    def _locate_in(self, sources: Sequence[ImageSource], grids: Sequence[PatchGrid]) -> list[Located]:
        """`grids` are the finder's if there is one, and otherwise the detector's."""
        finder = self.locators.finder
        if not finder:
            return [Located(source, None, self._anomaly_map(grid)) for source, grid in zip(sources, grids, strict=True)]
        found = [finder.find(grid.embeddings) for grid in grids]
        maps = self.inspect(sources) if self.locators.detector else [None] * len(sources)
        return list(map(Located, sources, found, maps))

    def _anomaly_map(self, grid: PatchGrid) -> AnomalyMap:
        assert self.locators.detector
        anomaly_map = self.locators.detector.inspect(grid.embeddings)
        # A dead camera's frame can be close to the plain parts of normal photos, but it must not pass as normal.
        if grid.is_blank and not self.is_blank_normal:
            return anomaly_map.as_wholly_anomalous()
        return anomaly_map
