"""How a model identifies photos, and its register of those that it has learned.

A photo is identified by a 64-bit hash of its file's bytes, or of its pixels if it was given in memory. Users see that
hash as an example's id of 16 hexadecimal digits. The frames of a video share the upper bits of their hashes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from evergrow.data.images.batches import Images
from evergrow.data.images.boxes import MARGIN, Box, regions_of
from evergrow.data.images.decoding import content_of, content_of_boxes
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import FRAME_BITS, ImageSource, frame_of
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ImageError
from evergrow.heads.arrays import Indices
from evergrow.storage.example_chunks import CLASS, PHOTO

PhotoHash = int | None
"""The hash of a photo, or None for one that could not be read."""


def short_hash(content: bytes) -> int:
    """Return the first eight bytes of the SHA-256, as a signed integer."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def example_id(photo: int) -> str:
    """Return the id that users see for a photo's hash."""
    return photo.to_bytes(8, signed=True).hex()


def photo_of(example: str) -> int:
    """Return the hash that an example's id stands for."""
    return int.from_bytes(bytes.fromhex(example), signed=True)


def clip_of(photos: Indices) -> Indices:
    """Return the part of each hash that all frames of one video share."""
    return photos >> FRAME_BITS


def hashes_of(images: Images, errors: list[ImageError] | None = None) -> list[PhotoHash]:
    """Return each image's hash. An unreadable image gets None, and its error is appended to `errors`."""
    hashes: list[PhotoHash] = []
    for index in range(len(images)):
        try:
            hashes.append(_hash_of(images[index], index))
        except ImageError as error:
            hashes.append(None)
            if errors is not None:
                errors.append(error)
    return hashes


def _hash_of(source: ImageSource, index: int) -> int:
    if isinstance(source, ImageBytes) and source.photo is not None:
        return source.photo
    content_hash = short_hash(content_of(source, index))
    if frame := frame_of(source):
        return content_hash >> FRAME_BITS << FRAME_BITS | frame.number
    return content_hash


def with_found_boxes(images: LabelledImages, boxes: Mapping[int, Box]) -> LabelledImages:
    """Replace the photos with these indices by regions that stand for them."""
    box_by_row = {int(images.rows[index]): box.rounded() for index, box in boxes.items()}

    def fetch(row: int) -> ImageSource:
        photo = images.fetch(row)
        if row not in box_by_row:
            return photo
        (region,) = regions_of(photo, [box_by_row[row]], MARGIN)
        return replace(region, stands_for_photo=True)

    return replace(images, fetch=fetch)


def as_array(values: Iterable[int | None]) -> Indices:
    """Return hashes or class ids as an array, without any None."""
    return np.array([value for value in values if value is not None], np.int64)


def no_keys() -> Indices:
    return np.empty((0, 3), np.int64)


def with_class_id(keys: Indices, old_ids: Sequence[int], new_id: int) -> Indices:
    """Return a copy of the keys in which the photos of some classes have moved to another."""
    keys = keys.copy()
    keys[np.isin(keys[:, CLASS], old_ids), CLASS] = new_id
    return keys


@dataclass(frozen=True)
class PhotoRegister:
    """Every photo that a model knows it has learned, whether or not it keeps an example of it.

    Attributes:
        keys: One row per photo and class, (photos, 3). The columns are `PHOTO`, `CLASS` and `SOURCE`. A photo that one
            task gave to two classes has two rows.
    """

    keys: Indices = field(default_factory=no_keys)

    def __len__(self) -> int:
        return len(self.keys)

    def classes_of(self, photos: Iterable[PhotoHash]) -> dict[PhotoHash, list[int]]:
        """Return the class ids of each of these photos that has been learned."""
        matches = self.keys[np.isin(self.keys[:, PHOTO], as_array(photos))]
        class_ids: dict[PhotoHash, list[int]] = defaultdict(list)
        for photo, class_id, _ in matches.tolist():
            class_ids[photo].append(class_id)
        return dict(class_ids)

    def frames_of_clips(self, images: Images, hashes: Sequence[PhotoHash]) -> dict[int, list[int]]:
        """Return, for the index of each video frame among `images`, the hashes of all learned frames of its clip.

        Which frames are chosen from a clip depends on the decoder's version, so they may not be the given ones.
        """
        photos = self.keys[:, PHOTO]
        is_from_clip = np.isin(clip_of(photos), clip_of(as_array(hashes)))
        frames_by_clip = defaultdict(list)
        for photo in photos[is_from_clip].tolist():
            frames_by_clip[photo >> FRAME_BITS].append(photo)

        frames_by_index = {}
        for index, photo in enumerate(hashes):
            if photo is not None and photo >> FRAME_BITS in frames_by_clip and frame_of(images[index]):
                frames_by_index[index] = frames_by_clip[photo >> FRAME_BITS]
        return frames_by_index

    def boxes_in(self, images: Images, boxes: Collection[str]) -> dict[int, list[int]]:
        """Return, for the index of each image, the hashes of the regions that were learned from it.

        A region's hash does not reveal its photo, so each of `boxes` is tried on each image. A video frame stands for
        all the frames of its clip.
        """
        if not boxes:
            return {}
        learned = self.keys[:, PHOTO]
        regions_by_index = {}
        for index in range(len(images)):
            image = images[index]
            with suppress(ImageError):  # a server knows some photos only by their hashes
                candidates = as_array(map(short_hash, content_of_boxes(image, boxes, index)))
                if frame_of(image):
                    is_match = np.isin(clip_of(learned), clip_of(candidates))
                else:
                    is_match = np.isin(learned, candidates)
                if is_match.any():
                    regions_by_index[index] = learned[is_match].tolist()
        return regions_by_index
