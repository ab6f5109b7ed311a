"""From images to features, a batch at a time, whichever engine does the arithmetic."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import CPU_BATCH_SIZE, Images, batches, in_groups
from evergrow.data.images.formats import CachedEmbedding
from evergrow.data.images.sketches import Sketches, is_blank, sketch_images
from evergrow.data.images.transforms import centred
from evergrow.encoders.pretraining import Floats
from evergrow.errors import ImageError
from evergrow.storage.records import Preprocessing
from evergrow.utils.hardware import Ranks
from evergrow.utils.reporting import Progress

Pixels = NDArray[np.uint8]
"""These are (batch, 3, height, width)."""
Recall = Callable[[Images, Sequence[int]], dict[int, CachedEmbedding]]
"""Gives those of these images whose features are known, by their indices."""


class EncodedBatch(NamedTuple):
    indices: list[int]
    """These images could be read, and `features` has a row for each."""
    embeddings: Floats
    errors: dict[int, ImageError]
    sketches: Sketches

    @property
    def blank(self) -> NDArray[np.bool_]:
        return is_blank(self.sketches)

    def joined(self, known: dict[int, CachedEmbedding]) -> "EncodedBatch":
        if not known:
            return self
        rows = dict(zip(self.indices, zip(self.embeddings, self.sketches, strict=True), strict=True))
        rows |= {index: (each.embedding, each.sketch) for index, each in known.items()}
        embeddings, sketches = zip(*(rows[index] for index in sorted(rows)), strict=True)
        return EncodedBatch(sorted(rows), np.array(embeddings, np.float32), self.errors, np.array(sketches))


@dataclass(frozen=True)
class Encoder:
    name: str
    """Two encoders of one backbone and one name give the same features."""
    encode: Callable[[Pixels], Floats]
    preprocessing: Preprocessing
    ranks: Ranks = field(default_factory=Ranks)
    batch_size: int = CPU_BATCH_SIZE
    widens: "tuple[str, Encoder] | None" = None
    """A feature starts with that of the encoder of this name, and goes on with that of this encoder."""
    recall: Recall = lambda *_: {}

    def batches(self, images: Images, progress: Progress, title: str, start: int = 0) -> Iterator[EncodedBatch]:
        """Begin at the image `start`. The ranks share the work, and each gets every batch."""
        view, size = centred(**self.preprocessing.framing()), self.preprocessing.image_size

        def work(groups: Sequence[Sequence[int]]) -> Iterator[EncodedBatch]:
            recalled = deque[dict[int, CachedEmbedding]]()  # decoding is a group ahead

            def unknown(group: Sequence[int]) -> list[int]:
                recalled.append(known := self.recall(images, group))
                return [index for index in group if index not in known]

            for batch in batches(images, view, map(unknown, groups), size):
                embeddings = self.encode(batch.pixels) if batch.indices else np.empty((0, 0), np.float32)
                yield EncodedBatch(batch.indices, embeddings, batch.errors, sketch_images(batch.pixels)).joined(
                    recalled.popleft()
                )

        with progress.stage(title, len(images) - start) as advance:
            for batch in self.ranks.spread(in_groups(range(start, len(images)), self.batch_size), work):
                advance(len(batch.indices) + len(batch.errors))
                yield batch


def normalised_pixels(pixels: Pixels, preprocessing: Preprocessing) -> Floats:
    mean, std = 255 * np.array([preprocessing.mean, preprocessing.std], np.float32)[:, :, None, None]
    return (pixels - mean) / std
