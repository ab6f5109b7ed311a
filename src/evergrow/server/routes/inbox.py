"""The routes of the inbox, and the page's actions on photos."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Form, HTTPException, Query, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool

from evergrow.data.images.boxes import Box
from evergrow.data.images.formats import ImageBytes
from evergrow.errors import ImageError
from evergrow.server.chosen_folder import read_chosen_folder
from evergrow.server.requests import (
    ID_PATTERN,
    Limit,
    Offset,
    Uploads,
    checked_class_name,
    label_per_photo,
    paging,
    read_photos,
)
from evergrow.server.review.actions import Actions
from evergrow.server.review.queue import ReviewQueue
from evergrow.view import example_id, photo_of

PHOTOS_PER_GROUP = 60
MORE_PHOTOS_PER_GROUP = 240
MAX_BOXES_PER_PHOTO = 1000

FILE_LIST = TypeAdapter(list[tuple[str, NonNegativeInt]])

ActionId = Annotated[str, Field(min_length=1, max_length=64)]
PhotoId = Annotated[str, Field(pattern=ID_PATTERN)]


class Action(BaseModel):
    """What the user has done in the page. `Actions` describes the fields. `labels` has one for each of `boxes`."""

    id: ActionId
    kind: Literal["teach", "boxes", "take back", "forget", "aside", "back", "delete", "undo"]
    photos: list[PhotoId] = []
    labels: list[str] = []
    boxes: list[list[float]] = Field(default=[], max_length=MAX_BOXES_PER_PHOTO)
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
        guess = queue.guesser.ranking.guesses.get(photo)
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
        return {"photos": lines, **paging(offset, len(lines), len(photos))}

    @router.get("/page/status", include_in_schema=False)
    def status() -> dict[str, Any]:
        return queue.status()

    def describe_with_boxes(photo: int) -> dict[str, Any]:
        guess = queue.guesser.ranking.guesses.get(photo)
        taught_boxes = list(store.labelled_boxes(photo, queue.model))
        found_boxes = [region.box for region in guess.regions] if guess else []
        has_objects = bool(taught_boxes) or bool(guess and guess.has_objects)
        boxes = {
            "boxes": taught_boxes or found_boxes,
            "has_objects": has_objects,
            "has_taught_boxes": bool(taught_boxes),
        }
        return describe(photo) | boxes

    @router.get("/page/groups", include_in_schema=False)
    def list_groups(
        photos: Annotated[int, Query(ge=1)] = 200, more: Annotated[tuple[str, ...], Query()] = ()
    ) -> JSONResponse:
        """Return the first groups, until they show this many photos. The group that was put aside always comes last.

        Each time that `more` has a group's `key`, more of that group's photos are returned.
        """
        state = queue.status()
        ranking = queue.guesser.ranking
        groups = ranking.with_suggested_first(queue.groups())
        shown = []
        photo_count = 0
        for group in groups:
            if photo_count < photos or group.kind == "aside":
                key = f"{group.kind} {group.label or ''}"
                limit = PHOTOS_PER_GROUP + MORE_PHOTOS_PER_GROUP * more.count(key)
                lines = [describe_with_boxes(photo) for photo in group.photos[:limit]]
                total = len(group.photos)
                shown.append({"key": key, "kind": group.kind, "label": group.label, "total": total, "photos": lines})
                photo_count += min(total, PHOTOS_PER_GROUP)
        return JSONResponse(
            {
                "version": state["version"],
                "is_settled": state["is_settled"],
                "groups": shown,
                "more": len(groups) - len(shown),
                "many_unknown": ranking.has_many_unknown,
            }
        )

    @router.post("/page/act", include_in_schema=False)
    def act(action: Action) -> dict[str, Any]:
        with queue.actions() as actions:
            if action.kind in ("teach", "boxes", "take back", "forget"):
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
    async def read_folder(files: UploadFile, contents: UploadFile) -> dict[str, Any]:
        """`files` is a JSON list of each file's path, and of the number of its bytes that `contents` has."""
        try:
            sizes = dict(FILE_LIST.validate_json(await files.read()))
        except ValidationError:
            raise HTTPException(422, "The list of the folder's files is malformed.") from None
        joined = await contents.read()
        spans = pairwise(accumulate(sizes.values(), initial=0))
        by_path = {path: joined[start:end] for path, (start, end) in zip(sizes, spans, strict=True)}
        return asdict(await run_in_threadpool(read_chosen_folder, by_path, queue.model.classes.indices))

    return router


def _perform(action: Action, actions: Actions) -> str | None:
    """Carry out an action from the page, and return its message."""
    photos = [photo_of(photo) for photo in action.photos]
    match action.kind:
        case "teach":
            labels = dict(zip(photos, label_per_photo(len(photos), action.labels), strict=True))
            return actions.teach(action.id, labels, action.may_be_new, action.only_waiting)
        case "boxes":
            if len(photos) != 1 or len(action.boxes) != len(action.labels):
                raise HTTPException(422, "Boxes are for one photo, and each needs a label.")
            # The second check refuses a box that rounding has left without an area.
            boxes = [Box.parse(Box.parse(edges).rounded()) for edges in action.boxes]
            return actions.teach_boxes(action.id, photos[0], dict(zip(boxes, action.labels, strict=True)))
        case "take back":
            return actions.take_back(action.id, photos)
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
