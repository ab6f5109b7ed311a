"""The routes of the inbox: putting photos up for review, listing them, and answering."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, File, Form, HTTPException, Query, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from evergrow.errors import DataError
from evergrow.model.photos import example_id, photo_of
from evergrow.server import uploads
from evergrow.server.dropped import labels_of_folder
from evergrow.server.workplace.workplace import Workplace

PHOTOS_A_GROUP = 60
MOST_A_PAGE = 1000

ActionId = Annotated[str, Field(min_length=1, max_length=64)]
PhotoId = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Offset = Annotated[int, Query(ge=0, description="How many to skip.")]
Limit = Annotated[int, Query(ge=1, le=MOST_A_PAGE, description="How many to give.")]


class Action(BaseModel):
    id: ActionId
    kind: Literal["teach", "forget", "aside", "back", "delete", "undo"]
    photos: list[PhotoId] = []
    labels: list[str] = []
    may_be_new: bool = False
    only_waiting: bool = False
    undone: list[ActionId] = []


def page_of(key: str, lines: Sequence[Any], total: int, offset: int) -> dict[str, Any]:
    end = offset + len(lines)
    return {key: lines, "total": total, "next": end if end < total else None}


def routes(workplace: Workplace) -> APIRouter:
    router = APIRouter()

    def require_writable() -> None:
        if workplace.served.read_only:
            raise HTTPException(403, "This server has --read-only or an exported file, so it changes nothing.")

    def line(photo: int) -> dict[str, Any]:
        row, guess = workplace.index.photos.get(photo), workplace.ranking.guesses.get(photo)
        taught = None if row and row.wish else workplace.taught.labels.get(photo)
        facts = {"id": example_id(photo), "name": row and row.name, "taught": taught, "error": row and row.error}
        guessed = guess._asdict() if guess else {"label": None, "confidence": None, "unknown": False}
        return facts | guessed | {"answered": row and row.label}

    @router.post("/inbox")
    async def add(
        images: uploads.Uploads,
        label: Annotated[list[str], Form(description="A class to teach all the photos as, or one for each.")] = [],  # noqa: B006
        action: Annotated[str, Form(max_length=64, include_in_schema=False)] = "",
        more_follow: Annotated[bool, Form(description="Wait for the next request, and learn all as one task.")] = False,
    ) -> dict[str, Any]:
        """Put photos up for review. One that cannot be read has an `error` in its place, and hinders no other.

        With labels, each photo's `answered` is the class that it joins. For a former name, that is the present one.
        """
        pictures = await uploads.read(images, each_alone=True)
        if label:
            require_writable()
        labels = uploads.labels_for(pictures, label) if label else []

        def work() -> list[dict[str, Any]]:
            results = workplace.add(pictures, waits=not labels)
            lines = [
                line(each) if isinstance(each, int) else {"name": each.source, "error": each.reason} for each in results
            ]
            if given := {each: name for each, name in zip(results, labels, strict=False) if isinstance(each, int)}:
                workplace.expect_more(more_follow)
                with workplace.acting() as actions:
                    actions.teach(action or secrets.token_hex(8), given, may_be_new=True)
                for each, photo in zip(lines, results, strict=True):
                    if isinstance(photo, int):
                        each["answered"] = line(photo)["answered"]
            return lines

        return {"photos": await run_in_threadpool(work)}

    @router.get("/inbox")
    def inbox(offset: Offset = 0, limit: Limit = 100) -> dict[str, Any]:
        """List the photos that wait, in the page's order. `next` is the offset of the next page, or null."""
        every = [(group.kind, photo) for group in workplace.groups() if group.kind != "aside" for photo in group.photos]
        lines = [line(photo) | {"group": kind} for kind, photo in every[offset : offset + limit]]
        return page_of("photos", lines, len(every), offset)

    @router.get("/page/status", include_in_schema=False)
    def status() -> dict[str, Any]:
        return workplace.status()

    @router.get("/page/groups", include_in_schema=False)
    def groups(photos: Annotated[int, Query(ge=1, le=5000)] = 200) -> JSONResponse:
        """Give the first groups, until they show so many photos. Those that were put aside always come, and last."""
        now, every, shown, count = workplace.status(), workplace.groups(), [], 0
        for group in every:
            if count < photos or group.kind == "aside":
                lines = list(map(line, group.photos[:PHOTOS_A_GROUP]))
                shown.append({"kind": group.kind, "label": group.label, "total": len(group.photos), "photos": lines})
                count += len(lines)
        facts = {"version": now["version"], "is_settled": now["is_settled"]}
        return JSONResponse(facts | {"groups": shown, "more": len(every) - len(shown)})

    @router.post("/page/act", include_in_schema=False)
    def act(action: Action) -> dict[str, Any]:
        photos = list(map(photo_of, action.photos))
        if action.kind in ("teach", "forget"):
            require_writable()
            workplace.expect_more(False)  # an answer does not wait for a folder that may never be whole
        with workplace.acting() as actions:
            match action.kind:
                case "teach":
                    labels = dict(zip(photos, uploads.labels_for(photos, action.labels), strict=True))
                    return {"said": actions.teach(action.id, labels, action.may_be_new, action.only_waiting)}
                case "forget":
                    return {"said": actions.forget(action.id, photos)}
                case "aside" | "back":
                    return {"said": actions.place(action.id, photos, "aside" if action.kind == "aside" else "waiting")}
                case "delete":
                    return {"said": actions.delete(photos)}
            return {"said": actions.undo(action.id, action.undone)}

    @router.post("/page/drafts", include_in_schema=False)
    def drafts(name: Annotated[str, Body()], keep: Annotated[bool, Body()]) -> None:
        require_writable()
        statement = "INSERT OR IGNORE INTO drafts VALUES (?)" if keep else "DELETE FROM drafts WHERE name = ?"
        with workplace.index.writing():
            workplace.index.ask(statement, *uploads.class_names([name]))

    @router.post("/page/folder", include_in_schema=False)
    async def folder(names: UploadFile, files: Annotated[list[UploadFile], File()] = []) -> dict[str, Any]:  # noqa: B006
        """`names` has a line for each file of a folder. `files` are those of them that may hold labels."""
        paths = (await names.read()).decode(errors="replace").split("\n")
        contents = {str(file.filename): await file.read() for file in files}
        try:
            return await run_in_threadpool(labels_of_folder, paths, contents, workplace.taught.classes.indices)
        except DataError as error:
            return {"labels": {}, "hidden": [], "warnings": [], "doubt": str(error).split(". ")[0].rstrip(".") + "."}

    return router
