"""Finding a model's photos in the user's data by their hashes. A model keeps neither their pictures nor their paths."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from evergrow.data.formats.document import NO_CHOICES, Choices
from evergrow.data.images.boxes import MARGIN, Region, regions_of, split_box
from evergrow.data.images.inputs import ImageSource, path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.files import Files
from evergrow.data.sources.opening import SERVER_BOXES, SERVER_INDEX, open_labelled
from evergrow.data.sources.trees import images_under
from evergrow.data.sources.unlabelled import open_with_label
from evergrow.data.sources.videos import frames_in_folder, is_video
from evergrow.errors import DataError
from evergrow.model.base_statistics import NO_RECORD_HINT
from evergrow.model.model import Model
from evergrow.model.photos import PhotoHash, hashes_of


class HashedImages(NamedTuple):
    """Images that can be looked up by hash. Their own labels are ignored."""

    images: LabelledImages
    index_by_photo: dict[PhotoHash, int]


def find_photos(model: Model, data: Any, choices: Choices) -> HashedImages:
    """Hash the images in a folder, a video or labelled data. Raises DataError if the model has learned none of them."""

    def count_learned(candidate: HashedImages) -> int:
        return len(model.learned_photos.classes_of(candidate.index_by_photo))

    def as_labelled_data() -> HashedImages:
        return _hashed(open_labelled(data, expected=model.classes.indices, choices=choices))

    found = _plain_files(model, data)
    if not found:
        found = as_labelled_data()
    elif choices != NO_CHOICES:
        found = max(found, as_labelled_data(), key=count_learned)
    elif count_learned(found) < len(model.learned_photos):
        # The missing examples may be regions of these photos, which an annotation file in the folder defines.
        with suppress(DataError):
            found = max(found, as_labelled_data(), key=count_learned)

    if not count_learned(found):
        hint = " Pass the same files that it learned. For boxes, pass the annotation file that defines them."
        if not model.learned_photos:
            hint = NO_RECORD_HINT
        raise DataError(f"{found.images.origin} holds none of the photos that the model has on record.{hint}")
    return found


def _plain_files(model: Model, data: Any) -> HashedImages | None:
    """Hash the whole photos and the video frames at a path. Return None if `data` is not a folder or a video."""
    path = path_of(data)
    if not path:
        return None
    is_folder = Path(path).is_dir()
    photos = list(images_under(Path(path))) if is_folder else []
    sources: list[ImageSource] = list(photos)
    if (Path(path) / SERVER_INDEX).is_file():
        sources += _drawn_boxes(model, [*photos, *sorted((Path(path) / SERVER_BOXES).glob("*"))])
    # Decoding videos is slow, so they are skipped unless the model has learned some frames.
    if any(name and "#t=" in name for chunk in model.examples.chunks for name in chunk.names):
        files = Files().under(Path(path)) if is_folder else [Path(path)]
        for video in filter(is_video, files):
            sources += frames_in_folder(video, every=None)
    return _hashed(replace(open_with_label(sources, "any"), origin=path)) if sources else None


def _drawn_boxes(model: Model, files: list[Path]) -> list[Region]:
    """Return the boxes that may have been drawn on these files of a server's folder, going by the examples' names."""
    boxes_by_name = defaultdict(list)
    for chunk in model.examples.chunks:
        for name, box in (split_box(name or "") for name in chunk.names):
            if box:
                boxes_by_name[name].append(box)
    # The server puts a photo's hash and a hyphen before its name.
    return [region for file in files for region in regions_of(file, boxes_by_name[file.name.partition("-")[2]], MARGIN)]


def _hashed(images: LabelledImages) -> HashedImages:
    return HashedImages(images, {photo: index for index, photo in enumerate(hashes_of(images))})
