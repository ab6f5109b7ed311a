"""The routes that show what was taught, and the pictures."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Response

from evergrow.data.images.decoding import thumbnail
from evergrow.model.photos import example_id, photo_of
from evergrow.server.reviewing import Limit, Offset, page_of
from evergrow.server.workplace.workplace import THUMBNAIL_SIDE, Workplace

LARGE_SIDE, NEAREST = 1400, 6

PhotoId = Annotated[str, Path(pattern="^[0-9a-f]{16}$")]


def routes(workplace: Workplace) -> APIRouter:
    router, index = APIRouter(), workplace.index

    def line(photo: int, label: str) -> dict[str, Any]:
        name, has_picture = workplace.taught.name(photo), photo in workplace.pictures
        return {"example": example_id(photo), "name": name, "label": label, "has_picture": has_picture}

    @router.get("/examples")
    def examples(name: Annotated[str, Query(alias="class")], offset: Offset = 0, limit: Limit = 100) -> dict[str, Any]:
        """List a class's photos. Those that likely belong to the class `predicted` come first, and then the latest."""
        listed = workplace.taught_now().of_class(name)
        leaving = {row.photo for row in index.all() if row.wish and row.label != name}
        every = [each for each in listed if each[0] not in leaving]
        lines = [line(photo, name) | {"predicted": rival} for photo, rival in every[offset : offset + limit]]
        return page_of("examples", lines, len(every), offset)

    @router.get("/photos/{photo}", response_class=Response)
    def picture(photo: PhotoId, large: bool = False) -> Response:
        """Give a JPEG of a photo that is kept, by its `id` or `example`."""
        hash_ = photo_of(photo)
        if not large and (kept := index.ask("SELECT jpeg FROM thumbnails WHERE photo = ?", hash_)):
            return Response(kept[0][0], media_type="image/jpeg")
        if not (source := workplace.pictures.get(hash_)):
            raise HTTPException(404, "The server has no picture of that photo.")
        content = thumbnail(source, 0, LARGE_SIDE if large else THUMBNAIL_SIDE)
        if not large:
            with index.writing():
                index.ask(
                    "INSERT OR IGNORE INTO thumbnails SELECT photo, ? FROM photos WHERE photo = ?", content, hash_
                )
        return Response(content, media_type="image/jpeg")

    @router.get("/page/nearest/{photo}", include_in_schema=False)
    def nearest(photo: PhotoId) -> dict[str, Any]:
        taught, hash_ = workplace.taught, photo_of(photo)
        measured = taught.model and (taught.measured(hash_) or index.measured(hash_, taught.model.embedding_space))
        photos = taught.nearest(measured, NEAREST) if measured else []
        return {"examples": [line(each, taught.labels[each]) for each in photos]}

    return router
