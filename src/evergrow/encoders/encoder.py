"""The one contract of encoders: pixels go in, and an `Encoding` with named outputs comes out.

ONNX Runtime, PyTorch and an opened export each supply only the function `Encoder.encode`. Decoding, batching, the
cache and sharing the work among processes are done here, in the same way for all of them.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import CPU_BATCH_SIZE, Images, in_groups
from evergrow.data.images.sketches import Sketches, is_blank
from evergrow.encoders.embeddings import CachedEmbedding, Encoding, Floats
from evergrow.encoders.views import ViewSource, make_views
from evergrow.errors import ImageError
from evergrow.storage.schema import Preprocessing
from evergrow.utils.hardware import Ranks
from evergrow.utils.reporting import Progress

Pixels = NDArray[np.uint8]
"""RGB images, (images, 3, height, width)."""

CacheLookup = Callable[[Images, Sequence[int]], dict[int, CachedEmbedding]]
"""Takes images and some indices into them, and returns the cached embeddings among those, by index."""


class EncodedBatch(NamedTuple):
    """The result for one batch of images.

    Attributes:
        indices: The images that could be read. `encoding` and `sketches` have one row for each.
        errors: The error of each image that could not be read, by its index.
    """

    indices: list[int]
    encoding: Encoding
    errors: dict[int, ImageError]
    sketches: Sketches

    @property
    def embeddings(self) -> Floats:
        return self.encoding.embeddings

    @property
    def blank(self) -> NDArray[np.bool_]:
        """Whether each image is one flat colour."""
        return is_blank(self.sketches)


@dataclass(frozen=True)
class Encoder:
    """Turns images into embeddings.

    Attributes:
        name: Two encoders of one backbone that have the same name return the same outputs.
        encode: Runs the network on pixels that have been scaled to `preprocessing.image_size`, but not normalised.
        ranks: The processes that share the work.
        text_width: The width of the text-aligned part of an embedding.
        widens: Set for a method that appends columns to its embeddings with each task. It is the name of the previous
            task's encoder, and an encoder for only the new columns. `Passes` then reuses the earlier columns.
        recall: Finds the images that need no encoding. A cache has only embeddings, so an encoder with a cache must
            have no other outputs.
    """

    name: str
    encode: Callable[[Pixels], Encoding]
    preprocessing: Preprocessing
    ranks: Ranks = field(default_factory=Ranks)
    batch_size: int = CPU_BATCH_SIZE
    text_width: int = 0
    widens: "tuple[str, Encoder] | None" = None
    recall: CacheLookup | None = None

    def batches(
        self, images: Images, progress: Progress, title: str, start: int = 0, views: ViewSource = make_views
    ) -> Iterator[EncodedBatch]:
        """Decode and encode the images from the index `start` on. Each rank does a share, and receives every batch."""
        groups = in_groups(range(start, len(images)), self.batch_size)
        with progress.stage(title, len(images) - start) as advance:
            for batch in self.ranks.spread(groups, lambda own_groups: self._encode_groups(images, own_groups, views)):
                advance(len(batch.indices) + len(batch.errors))
                yield batch

    def _encode_groups(
        self, images: Images, groups: Sequence[Sequence[int]], views: ViewSource
    ) -> Iterator[EncodedBatch]:
        # Decoding runs ahead of encoding, so each group's cache hits wait in a queue.
        waiting_hits: deque[dict[int, CachedEmbedding]] = deque()

        def uncached(group: Sequence[int]) -> list[int]:
            hits = self.recall(images, group) if self.recall else {}
            waiting_hits.append(hits)
            return [index for index in group if index not in hits]

        for decoded, sketches in views(images, map(uncached, groups), self.preprocessing):
            if decoded.indices:
                encoding = self.encode(decoded.pixels)
            else:
                encoding = Encoding(np.empty((0, 0), np.float32), self.text_width)
            batch = EncodedBatch(decoded.indices, encoding, decoded.errors, sketches)
            yield _with_cache_hits(batch, waiting_hits.popleft())


def _with_cache_hits(batch: EncodedBatch, hits: dict[int, CachedEmbedding]) -> EncodedBatch:
    """Insert cached images into a batch, in the order of their indices."""
    if not hits:
        return batch
    embedding_of = dict(zip(batch.indices, batch.embeddings, strict=True))
    sketch_of = dict(zip(batch.indices, batch.sketches, strict=True))
    for index, cached in hits.items():
        embedding_of[index] = cached.embedding
        sketch_of[index] = cached.sketch
    indices = sorted(embedding_of)
    embeddings = np.array([embedding_of[index] for index in indices], np.float32)
    sketches = np.array([sketch_of[index] for index in indices])
    return EncodedBatch(indices, Encoding(embeddings, batch.encoding.text_width), batch.errors, sketches)


def normalise_pixels(pixels: Pixels, preprocessing: Preprocessing) -> Floats:
    """Subtract the backbone's mean from each channel, and divide by its standard deviation."""
    mean = 255 * np.array(preprocessing.mean, np.float32)[:, None, None]
    std = 255 * np.array(preprocessing.std, np.float32)[:, None, None]
    return (pixels - mean) / std
