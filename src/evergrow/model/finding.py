"""Finding a model's photos again by their hashes, since it keeps no picture and no path of them."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from evergrow.data.images.decode import path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.files import Files
from evergrow.data.sources.folders import images_under
from evergrow.data.sources.opening import open_labelled
from evergrow.data.sources.unlabelled import all_of, is_video
from evergrow.errors import DataError
from evergrow.model.corrections import NO_RECORD
from evergrow.model.examples import hashes_of
from evergrow.model.model import Model


class Found(NamedTuple):
    images: LabelledImages
    """Their own labels play no part."""
    places: dict[int | None, int]
    """Each photo, by its hash, has this index there."""


def photos_in(model: Model, data: Any, columns: Sequence[str] | None) -> Found:
    """`data` is any folder, or labelled data. Raises DataError if it holds none of the model's photos."""
    found, is_folder = None, (path := path_of(data)) and Path(path).is_dir()
    if is_folder or is_video(data):
        files = Files().under(Path(str(path))) if is_folder else [Path(str(path))]
        has_frames = any(name and "#t=" in name for chunk in model.examples.chunks for name in chunk.names)
        clips = list(filter(is_video, files)) if has_frames else []
        given = [data] * bool(is_folder and any(images_under(Path(str(path))))) + clips
        found = _hashed(all_of(given, "any")) if given else None
    if not found or len(known := model.examples.classes_of(found.places)) < len(model.examples.keys):
        with suppress(DataError) if found else nullcontext():  # a folder's files of labels may give boxes
            other = _hashed(open_labelled(data, expected=model.classes.indices, columns=columns))
            found = other if not found or len(model.examples.classes_of(other.places)) > len(known) else found
    assert found
    images, places = found
    if not model.examples.classes_of(places):
        hint = (
            " Give the very files, and for boxes the export that has them." if len(model.examples.keys) else NO_RECORD
        )
        raise DataError(f"{images.origin} holds none of the photos that the model has on record.{hint}")
    return found


def _hashed(images: LabelledImages) -> Found:
    return Found(images, {photo: index for index, photo in enumerate(hashes_of(images))})
