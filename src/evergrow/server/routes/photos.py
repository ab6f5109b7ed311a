"""The routes for single photos: the inbox, the page's actions on photos, the taught examples, and the pictures."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, File, Form, HTTPException, Path, Query, Response, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from evergrow.data.images.formats import ImageBytes
from evergrow.errors import ImageError
from evergrow.server.chosen_folder import read_chosen_folder
from evergrow.server.requests import Uploads, checked_class_name, label_per_photo, read_photos
from evergrow.server.review.actions import Actions
from evergrow.server.review.queue import ReviewQueue
from evergrow.server.review.ranking import unlabelled_photos, with_suggested_first
from evergrow.view import ModelView, conditions_seem_changed, example_id, photo_of

PHOTOS_PER_GROUP = 60
SUGGESTED_COUNT = 30
NEAREST_COUNT = 6
MAX_PAGE_SIZE = 1000
ID_PATTERN = "^[0-9a-f]{16}$"

ActionId = Annotated[str, Field(min_length=1, max_length=64)]
PhotoId = Annotated[str, Field(pattern=ID_PATTERN)]
PhotoInPath = Annotated[str, Path(pattern=ID_PATTERN)]
Offset = Annotated[int, Query(ge=0, description="The number of photos to skip.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The greatest number of photos to return.")]


class Action(BaseModel):
    """What the user has done in the page. `Actions` describes the fields."""

    id: ActionId
    kind: Literal["teach", "forget", "aside", "back", "delete", "undo"]
    photos: list[PhotoId] = []
    labels: list[str] = []
    may_be_new: bool = False
    only_waiting: bool = False
    undone: list[ActionId] = []


def inbox_routes(queue: ReviewQueue) -> APIRouter:
    router = APIRouter()
    store = queue.store

    def describe(photo: int) -> dict[str, Any]:
        """Return a photo of the inbox as JSON. `answered` is a label that it was given and the model does not have."""
        row = store.index.photos.get(photo)
        pending = store.pending.of_photo(photo)
        guess = queue.ranking.guesses.get(photo)
        refused_label = row.refused_label if row else None
        return {
            "id": example_id(photo),
            "name": row.name if row else None,
            "taught": None if pending else queue.model.labels.get(photo),
            "error": row.error if row else None,
            "label": guess.label if guess else None,
            "confidence": guess.confidence if guess else None,
            "unknown": guess.unknown if guess else False,
            "answered": pending.label if pending else refused_label,
        }

    def add_and_label(
        pictures: Sequence[ImageBytes], labels: Sequence[str], action: str, more_follow: bool
    ) -> list[dict[str, Any]]:
        results = queue.add(pictures, has_label=bool(labels))
        lines: list[dict[str, Any]] = [
            {"name": result.source, "error": result.reason} if isinstance(result, ImageError) else describe(result)
            for result in results
        ]
        if not labels:
            return lines
        labels_by_photo = {photo: label for photo, label in zip(results, labels, strict=True) if isinstance(photo, int)}
        if labels_by_photo:
            with queue.actions() as actions:
                queue.hold_learning(more_follow)
                actions.teach(action or secrets.token_hex(8), labels_by_photo, may_be_new=True)
                for line, photo in zip(lines, results, strict=True):
                    if isinstance(photo, int):
                        line["answered"] = actions.label_of(photo)
        return lines

    @router.post("/inbox")
    async def add(
        images: Uploads,
        label: Annotated[list[str] | None, Form(description="One class to teach all photos as, or one each.")] = None,
        action: Annotated[str, Form(max_length=64, include_in_schema=False)] = "",
        more_follow: Annotated[bool, Form(description="Wait for the next request, and learn all as one task.")] = False,
    ) -> dict[str, Any]:
        """Put photos in the inbox. An unreadable photo has an `error` instead, and does not stop the others.

        With labels, each photo's `answered` is the class that it joins. For a former name, that is the present one.
        """
        pictures = await read_photos(images, skip_large=True)
        labels = []
        if label:
            queue.served.require_writable()
            labels = label_per_photo(len(pictures), label)
        return {"photos": await run_in_threadpool(add_and_label, pictures, labels, action, more_follow)}

    @router.get("/inbox")
    def list_inbox(offset: Offset = 0, limit: Limit = 100) -> dict[str, Any]:
        """List the photos that wait, in the page's order. `next` is the offset of the next page, or null."""
        groups = [group for group in queue.groups() if group.kind != "aside"]
        photos = [(photo, group.kind) for group in groups for photo in group.photos]
        lines = [{**describe(photo), "group": kind} for photo, kind in photos[offset : offset + limit]]
        return {"photos": lines, **_paging(offset, len(lines), len(photos))}

    @router.get("/page/status", include_in_schema=False)
    def status() -> dict[str, Any]:
        return queue.status()

    @router.get("/page/groups", include_in_schema=False)
    def list_groups(
        photos: Annotated[int, Query(ge=1, le=5000)] = 200,
        suggested: Annotated[tuple[PhotoId, ...], Query(max_length=SUGGESTED_COUNT)] = (),
    ) -> JSONResponse:
        """Return the first groups, until they show this many photos. The group that was put aside always comes last.

        `suggested` are the photos that the page has got from `/page/suggestions`.
        """
        state = queue.status()
        groups = queue.groups()
        unlabelled = unlabelled_photos(groups)
        groups = with_suggested_first(groups, [photo_of(example) for example in suggested])
        shown = []
        photo_count = 0
        for group in groups:
            if photo_count < photos or group.kind == "aside":
                lines = [describe(photo) for photo in group.photos[:PHOTOS_PER_GROUP]]
                shown.append({"kind": group.kind, "label": group.label, "total": len(group.photos), "photos": lines})
                photo_count += len(lines)
        more = len(groups) - len(shown)
        guesses = [guess for guess in map(queue.ranking.guesses.get, unlabelled) if guess]
        unknown_count = sum(guess.unknown for guess in guesses)
        return JSONResponse(
            {
                "version": state["version"],
                "is_settled": state["is_settled"],
                "groups": shown,
                "more": more,
                "can_suggest": len(guesses) > SUGGESTED_COUNT,
                "many_unknown": conditions_seem_changed(unknown_count, len(guesses)),
            }
        )

    @router.get("/page/suggestions", include_in_schema=False)
    def list_suggestions() -> list[str]:
        return [example_id(photo) for photo in queue.suggest(SUGGESTED_COUNT)]

    @router.post("/page/act", include_in_schema=False)
    def act(action: Action) -> dict[str, Any]:
        with queue.actions() as actions:
            if action.kind in ("teach", "forget"):
                queue.served.require_writable()
                queue.hold_learning(more_follow=False)  # a label must not wait for a folder that may never be complete
            return {"said": _perform(action, actions)}

    @router.post("/page/drafts", include_in_schema=False)
    def set_draft(name: Annotated[str, Body()], keep: Annotated[bool, Body()]) -> None:
        queue.served.require_writable()
        if keep:
            store.add_draft(checked_class_name(name))
        else:
            store.remove_draft(checked_class_name(name))

    @router.post("/page/folder", include_in_schema=False)
    async def read_folder(
        names: UploadFile, files: Annotated[list[UploadFile] | None, File()] = None
    ) -> dict[str, Any]:
        """`names` has a line for each file of a folder. `files` are those of them that may hold labels."""
        paths = (await names.read()).decode(errors="replace").split("\n")
        contents = {str(file.filename): await file.read() for file in files or ()}
        return await run_in_threadpool(read_chosen_folder, paths, contents, queue.model.classes.indices)

    return router


def example_routes(queue: ReviewQueue) -> APIRouter:
    router = APIRouter()
    store = queue.store

    def describe(photo: int, label: str, model: ModelView) -> dict[str, Any]:
        name = model.file_name(photo)
        return {"example": example_id(photo), "name": name, "label": label, "has_picture": photo in store.pictures}

    @router.get("/examples")
    def list_examples(
        name: Annotated[str, Query(alias="class")], offset: Offset = 0, limit: Limit = 100
    ) -> dict[str, Any]:
        """List a class's photos. Those that likely belong to the class `predicted` come first, and then the latest."""
        leaving = {photo for photo, entry in store.pending.by_photo().items() if entry.label != name}
        model = queue.served.current()
        staying = [taught for taught in model.photos_of_class(name) if taught.photo not in leaving]
        lines = [
            {**describe(taught.photo, name, model), "predicted": taught.likely_class}
            for taught in staying[offset : offset + limit]
        ]
        return {"examples": lines, **_paging(offset, len(lines), len(staying))}

    @router.get("/photos/{photo}", response_class=Response)
    def picture(photo: PhotoInPath, large: bool = False) -> Response:
        """Return a JPEG of a photo that the server keeps, by its `id` or `example`."""
        jpeg = store.jpeg(photo_of(photo), large)
        if not jpeg:
            raise HTTPException(404, "The server has no picture of that photo.")
        return Response(jpeg, media_type="image/jpeg")

    @router.get("/page/nearest/{photo}", include_in_schema=False)
    def nearest(photo: PhotoInPath) -> dict[str, Any]:
        model = queue.model
        embedding = store.embeddings.get(photo_of(photo), model)
        similar = model.nearest_photos(embedding, NEAREST_COUNT) if embedding else []
        return {"examples": [describe(other, model.labels[other], model) for other in similar]}

    return router


def _perform(action: Action, actions: Actions) -> str | None:
    """Carry out an action from the page, and return its message."""
    photos = [photo_of(photo) for photo in action.photos]
    match action.kind:
        case "teach":
            labels = dict(zip(photos, label_per_photo(len(photos), action.labels), strict=True))
            return actions.teach(action.id, labels, action.may_be_new, action.only_waiting)
        case "forget":
            return actions.forget(action.id, photos)
        case "aside":
            return actions.put_aside(action.id, photos)
        case "back":
            return actions.bring_back(action.id, photos)
        case "delete":
            return actions.delete(photos)
        case "undo":
            return actions.undo(action.id, action.undone)


def _paging(offset: int, count: int, total: int) -> dict[str, int | None]:
    end = offset + count
    return {"total": total, "next": end if end < total else None}
