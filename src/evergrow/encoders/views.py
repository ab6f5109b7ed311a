"""Preparing images for an encoder, on the CPU.

An image's view is the image after it has been decoded, scaled and cropped to the encoder's input size. Its sketch, the
fingerprint that `data.images.sketches` describes, is computed from that view.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from evergrow.data.images.batches import Batch, Images, batches
from evergrow.data.images.sketches import Sketches, sketch_images
from evergrow.data.images.transforms import centred
from evergrow.data.labelled import LabelledImages
from evergrow.storage.schema import Preprocessing

MAX_KEPT_BYTES = 2**31
"""The most memory that `KeptViews` uses for pixels. It is enough for 14,000 images at 224 px."""


class Views(NamedTuple):
    """A batch of images as an encoder takes them, and the sketch of each one that could be read."""

    decoded: Batch
    sketches: Sketches


ViewSource = Callable[[Images, Iterable[Sequence[int]], Preprocessing], Iterator[Views]]
"""`make_views`, or a replacement that takes the same arguments and yields the same batches."""


def make_views(images: Images, groups: Iterable[Sequence[int]], preprocessing: Preprocessing) -> Iterator[Views]:
    """Yield the views for each group of image indices."""
    view = centred(**preprocessing.framing())
    for decoded in batches(images, view, groups, preprocessing.image_size):
        yield Views(decoded, sketch_images(decoded.pixels))


class KeptViews:
    """A `ViewSource` that keeps its batches, for a data set that is encoded many times with the same preprocessing.

    Once the kept batches fill `MAX_KEPT_BYTES`, any further batches are made again in each pass.
    """

    def __init__(self) -> None:
        self._views: dict[object, Views] = {}
        self._free_bytes = MAX_KEPT_BYTES

    def __call__(
        self, images: Images, groups: Iterable[Sequence[int]], preprocessing: Preprocessing
    ) -> Iterator[Views]:
        assert isinstance(images, LabelledImages)
        # The origin and the rows identify the images. The key also has their indices, because a `Batch` stores those.
        keyed_groups = [((images.origin, tuple(group), images.rows[list(group)].tobytes()), group) for group in groups]
        missing = [group for key, group in keyed_groups if key not in self._views]
        new_views = make_views(images, missing, preprocessing)
        for key, _ in keyed_groups:
            if key in self._views:
                yield self._views[key]
            else:
                yield self._keep(key, next(new_views))

    def _keep(self, key: object, views: Views) -> Views:
        size = views.decoded.pixels.nbytes
        if size <= self._free_bytes:
            self._views[key] = views
            self._free_bytes -= size
        return views
