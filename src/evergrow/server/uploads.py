"""Photos from a request. A file's name is only ever shown: it is never opened as a path."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import File, HTTPException, UploadFile

from evergrow.data.images.formats import Encoded
from evergrow.errors import DataError

MOST_PHOTO_BYTES = 50 * 10**6

Uploads = Annotated[list[UploadFile], File(description="One or more photos.")]


async def read(uploads: Sequence[UploadFile], most: int = 1000) -> list[Encoded]:
    if len(uploads) > most:
        raise HTTPException(413, f"A request takes at most {most} images, and this has {len(uploads)}. Split it.")
    photos = []
    for number, upload in enumerate(uploads):
        name = (upload.filename or f"Image {number}")[-300:]
        if (upload.size or 0) > MOST_PHOTO_BYTES:
            raise HTTPException(413, f"{name} is larger than {MOST_PHOTO_BYTES // 10**6} MB. Send a smaller copy.")
        photos.append(Encoded(name, await upload.read()))
    if not photos:
        raise DataError("The request has no images. Send one or more files as `images`.")
    return photos
