"""Photos from a request. A file's name is only ever shown: it is never opened as a path."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import File, HTTPException, UploadFile

from evergrow.data.class_names import class_name
from evergrow.data.images.formats import ImageBytes
from evergrow.errors import DataError

ORIGIN = "an upload"
MOST_PHOTO_BYTES, MOST_NAME_LENGTH = 50 * 10**6, 200

Uploads = Annotated[list[UploadFile], File(description="One or more photos.")]


async def read(uploads: Sequence[UploadFile], most: int = 1000, each_alone: bool = False) -> list[ImageBytes]:
    """With `each_alone`, a photo that is too large refuses no other, and has its fault in place of content."""
    if len(uploads) > most:
        raise HTTPException(413, f"A request takes at most {most} images, and this has {len(uploads)}. Split it.")
    photos = []
    for number, upload in enumerate(uploads):
        name = (upload.filename or f"Image {number}")[-300:]
        if (upload.size or 0) <= MOST_PHOTO_BYTES:
            photos.append(ImageBytes(name, await upload.read()))
        elif each_alone:
            photos.append(ImageBytes(name, b"", f"it is larger than {MOST_PHOTO_BYTES // 10**6} MB"))
        else:
            raise HTTPException(413, f"{name} is larger than {MOST_PHOTO_BYTES // 10**6} MB. Send a smaller copy.")
    if not photos:
        raise DataError("The request has no images. Send one or more files as `images`.")
    return photos


def labels_for(photos: Sequence[object], labels: Sequence[str]) -> list[str]:
    """Give a label for each photo, from one for all or one for each."""
    if len(labels) not in (1, len(photos)):
        raise DataError(f"There are {len(photos)} images and {len(labels)} labels. Give one label, or one for each.")
    class_names(labels)
    return list(labels) * (len(photos) // len(labels)) if labels else []


def class_names(names: Sequence[str]) -> list[str]:
    if any(len(name) > MOST_NAME_LENGTH for name in names):
        raise DataError(f"A class's name has at most {MOST_NAME_LENGTH} characters. Shorten it.")
    return list(map(class_name, names))
