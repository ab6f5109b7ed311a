"""Reading and checking what a request sends. A file's name is only ever shown, and never opened as a path."""

from collections.abc import Collection, Iterable, Sequence
from typing import Annotated

from fastapi import File, HTTPException, Query, Request, UploadFile
from fastapi.params import Form
from pydantic import BaseModel

from evergrow.data.class_names import class_name
from evergrow.data.images.formats import ImageBytes
from evergrow.errors import DataError, first_few

UPLOAD_SOURCE = "an upload"
"""How messages refer to the source of uploaded photos."""

MAX_PHOTOS_PER_REQUEST = 1000
MAX_PHOTO_BYTES = 50 * 10**6
MAX_CLASS_NAME_LENGTH = 200
MAX_FILE_NAME_LENGTH = 300
MAX_PAGE_SIZE = 1000

ID_PATTERN = "^[0-9a-f]{16}$"

Uploads = Annotated[list[UploadFile], File(description="One or more photos.")]
Offset = Annotated[int, Query(ge=0, description="The number of photos to skip.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The greatest number of photos to return.")]


async def read_photos(
    uploads: Sequence[UploadFile], max_photos: int = MAX_PHOTOS_PER_REQUEST, skip_large: bool = False
) -> list[ImageBytes]:
    """Read the uploaded files.

    Args:
        skip_large: Whether a file that is too large becomes an unreadable photo. Otherwise the request is refused.
    """
    if not uploads:
        raise DataError("The request has no images. Send one or more files as `images`.")
    if len(uploads) > max_photos:
        raise HTTPException(413, f"A request takes at most {max_photos} images, and this has {len(uploads)}. Split it.")
    limit = f"{MAX_PHOTO_BYTES // 10**6} MB"
    photos = []
    for number, upload in enumerate(uploads):
        name = (upload.filename or f"Image {number}")[-MAX_FILE_NAME_LENGTH:]
        if (upload.size or 0) <= MAX_PHOTO_BYTES:
            photos.append(ImageBytes(name, await upload.read()))
        elif skip_large:
            photos.append(ImageBytes(name, b"", fault=f"it is larger than {limit}"))
        else:
            raise HTTPException(413, f"{name} is larger than {limit}. Send a smaller copy.")
    return photos


def label_per_photo(photo_count: int, labels: Sequence[str]) -> list[str]:
    """Check that there is one valid label for all photos or one for each, and return one for each."""
    if len(labels) not in (1, photo_count):
        raise DataError(f"There are {photo_count} images and {len(labels)} labels. Give one label, or one for each.")
    for label in labels:
        checked_class_name(label)
    return list(labels) * photo_count if len(labels) == 1 else list(labels)


def checked_class_name(name: str) -> str:
    """Return a name as a class would have it. Raises DataError if it cannot be one."""
    if len(name) > MAX_CLASS_NAME_LENGTH:
        raise DataError(f"A class's name has at most {MAX_CLASS_NAME_LENGTH} characters. Shorten it.")
    return class_name(name)


def paging(offset: int, count: int, total: int) -> dict[str, int | None]:
    """Return the keys of a response that say where its page is in the whole list."""
    end = offset + count
    return {"total": total, "next": end if end < total else None}


# FastAPI ignores the parameters that a route does not take, so a typo would go unnoticed without the next two checks.


async def refuse_unknown_query(request: Request) -> None:
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    _refuse_unknown("query parameter", request.query_params, known)


async def refuse_unknown_fields(request: Request) -> None:
    """Check a form or a JSON body. FastAPI has parsed it already, and the request has kept the result."""
    fields = request.scope["route"].dependant.body_params
    if not fields:
        return
    known = [field.alias for field in fields]
    if isinstance(fields[0].field_info, Form):
        _refuse_unknown("form field", await request.form(), known)
        return

    body_type = fields[0].field_info.annotation
    if isinstance(body_type, type) and issubclass(body_type, BaseModel):
        known = list(body_type.model_fields)
    if not await request.body():
        return
    try:
        body = await request.json()
    except ValueError:
        body = None
    if not isinstance(body, dict) or "json" not in request.headers.get("content-type", ""):
        raise HTTPException(422, "The body must be a JSON object, sent as application/json.")
    _refuse_unknown("field", body, known)


def _refuse_unknown(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name[:100] for name in given if name not in known]:
        accepted = first_few(list(known), 20) if known else "none"
        raise HTTPException(422, f"This route has no {kind} {first_few(unknown)}. It takes {accepted}.")
