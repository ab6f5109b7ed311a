"""Recognising the segmentation masks and previews that data sets keep beside their photos."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import TypeVar

MASK_FOLDER = re.compile(r"segmentation.*|masks|.*visuali[sz]ations?", re.IGNORECASE)
"""Folders of masks or previews, which have the same names as their photos."""
MASK_NAME = re.compile(r"(?P<photo>.+)[-_. ](mask|seg|segmentation|gt)([-_ ]?\d+)?", re.IGNORECASE)
MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff")
"""Masks are saved without loss, so face_mask.jpg beside face.jpg is a photo."""

AnyPath = TypeVar("AnyPath", bound=PurePath)


def masks_among(images: Sequence[AnyPath]) -> set[AnyPath]:
    """Return the images that are named as the mask of another image, or that lie in a folder of such masks."""
    stems = {image.stem for image in images if not MASK_FOLDER.fullmatch(image.parent.name)}
    masks = set()
    in_mask_folders: dict[PurePath, list[AnyPath]] = {}
    for image in images:
        match = MASK_NAME.fullmatch(image.stem)
        if match and match["photo"] in stems and image.suffix.lower() in MASK_SUFFIXES:
            masks.add(image)
        elif MASK_FOLDER.fullmatch(image.parent.name):
            in_mask_folders.setdefault(image.parent, []).append(image)
    for contents in in_mask_folders.values():
        if all(image.stem in stems for image in contents):
            masks.update(contents)
    return masks
