"""The routes that show photos: the taught examples, the pictures, and all that is known of one photo."""

import base64
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Response
from starlette.concurrency import run_in_threadpool

from evergrow.errors import first_few
from evergrow.server.requests import ID_PATTERN, UPLOAD_SOURCE, Limit, Offset, Uploads, paging, read_photos
from evergrow.server.review.queue import ReviewQueue
from evergrow.view import Guess, ModelView, example_id, photo_of

NEAREST_COUNT = 6

PhotoInPath = Annotated[str, Path(pattern=ID_PATTERN)]


def photo_routes(queue: ReviewQueue) -> APIRouter:
    router = APIRouter()
    store = queue.store

    def staying(photos: Sequence[int], model: ModelView) -> list[int]:
        """Leave out the photos that are about to be moved or forgotten."""
        pending = store.pending.by_photo()
        return [photo for photo in photos if photo not in pending or pending[photo].label == model.labels[photo]]

    def photos_of_class(name: str, model: ModelView) -> list[int]:
        return sorted(staying(model.photos_of_class(name), model), key=lambda photo: photo not in model.suspects)

    @router.get("/examples")
    def list_examples(
        name: Annotated[str, Query(alias="class")], offset: Offset = 0, limit: Limit = 100
    ) -> dict[str, Any]:
        """List a class's photos. Those that likely belong to the class `predicted` come first, and then the latest."""
        model = queue.served.current()
        photos = photos_of_class(name, model)
        lines = [
            {
                "example": example_id(photo),
                "name": model.file_name(photo),
                "label": name,
                "has_picture": store.picture(photo, model) is not None,
                "predicted": model.suspects.get(photo),
            }
            for photo in photos[offset : offset + limit]
        ]
        return {"examples": lines, **paging(offset, len(lines), len(photos))}

    @router.get("/photos/{photo}", response_class=Response)
    def picture(photo: PhotoInPath, large: bool = False) -> Response:
        """Return a JPEG of a photo, by its `id` or `example`."""
        model = queue.served.current()
        jpeg = store.jpeg(photo_of(photo), model, large)
        if not jpeg:
            raise HTTPException(404, _why_no_picture(photo_of(photo), model))
        return Response(jpeg, media_type="image/jpeg")

    @router.get("/page/examples", include_in_schema=False)
    def list_examples_for_page(
        limit: Annotated[int, Query(ge=1)], name: Annotated[str | None, Query(alias="class")] = None
    ) -> dict[str, Any]:
        """List the first photos of a class. Without a class, list the suspects of all classes."""
        model = queue.served.current()
        photos = staying(list(model.suspects), model) if name is None else photos_of_class(name, model)
        lines = [_describe_example(photo, model) | {"likely": model.suspects.get(photo)} for photo in photos[:limit]]
        return {"photos": lines, "total": len(photos)}

    @router.get("/page/suspects", include_in_schema=False)
    def count_suspects() -> dict[str, Any]:
        """Return the number of suspects per class. The check takes a while, so it is not part of the overview."""
        model = queue.served.current()
        return {"stamp": model.stamp, "counts": Counter(model.labels[photo] for photo in model.suspects).most_common()}

    @router.get("/page/photos/{photo}", include_in_schema=False)
    def describe_photo(photo: PhotoInPath) -> dict[str, Any]:
        """Return what has been taught of a photo. For a box, `id` is the photo that it is in, if that is kept."""
        model = queue.model
        asked = photo_of(photo)
        place = store.boxes.place_of(asked, model)
        shown = place.photo if place and place.photo in store.pictures else asked
        embedding = store.embeddings.get(asked, model)
        nearest = model.nearest_photos(embedding, NEAREST_COUNT) if embedding else []
        return {
            "id": example_id(shown),
            "taught": store.label_of(asked, model),
            "likely": model.suspects.get(asked) if asked in model.labels else None,
            "taught_region": model.found_box(shown),
            "boxes": [{"box": box, "label": label} for box, label in store.labelled_boxes(shown, model).items()],
            "takes_boxes": model.can_locate and shown in store.pictures and not queue.served.read_only,
            "nearest": [_describe_example(other, model) for other in nearest],
        }

    @router.get("/page/photos/{photo}/guess", include_in_schema=False)
    def guess_photo(photo: PhotoInPath) -> dict[str, Any] | None:
        model = queue.model
        found = store.picture(photo_of(photo), model)
        if not (found and model.has_learned):
            return None
        return _guess_to_json(queue.guesser.guess(photo_of(photo), found, model))

    @router.post("/page/guess", include_in_schema=False)
    async def guess_frame(images: Uploads) -> dict[str, Any]:
        """Classify a frame of the camera. Unlike `/predict`, this neither counts nor collects it."""
        (frame,) = await read_photos(images, max_photos=1)
        model = await run_in_threadpool(queue.served.require_learned)
        return _guess_to_json(await run_in_threadpool(model.guess_from_picture, frame))

    return router


def _describe_example(photo: int, model: ModelView) -> dict[str, Any]:
    return {"id": example_id(photo), "name": model.file_name(photo), "taught": model.labels[photo]}


def _guess_to_json(guess: Guess) -> dict[str, Any]:
    regions = [
        {"box": region.box, "label": region.best_guess, "confidence": region.confidence, "unknown": region.unknown}
        for region in guess.regions
    ]
    heat_map = f"data:image/png;base64,{base64.b64encode(guess.heat_map).decode()}" if guess.heat_map else None
    return {**guess._asdict(), "regions": regions, "heat_map": heat_map}


def _why_no_picture(photo: int, model: ModelView) -> str:
    sources = list(model.sources_of(photo)) if photo in model.labels else []
    if sources in ([], [UPLOAD_SOURCE]):
        return "The server has no picture of that photo."
    if len(sources) == 1:
        return f"No picture. It came from {sources[0]}."
    return f"No picture. It came from one of these: {first_few(sources, 2)}."
