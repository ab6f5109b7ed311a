"""The routes that ask the model something, and change nothing."""

import asyncio
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import FileResponse
from starlette.concurrency import run_in_threadpool

from evergrow.data.images.batches import refuse_unreadable
from evergrow.errors import ImageError
from evergrow.model.answers import Question
from evergrow.model.predictor import Predictor
from evergrow.results import as_line
from evergrow.server import uploads
from evergrow.server.batching import Batcher, Classified
from evergrow.server.inbox import MOST_FEATURES, Inbox
from evergrow.server.overview import OF_NO_MODEL
from evergrow.server.served import Served

MOST_IMAGES = 128
FOR_THE_PAGE = Question(top_k=3)


def routes(served: Served[Any], batcher: Batcher) -> APIRouter:
    router, inbox = APIRouter(), Inbox()
    shown: dict[str, Any] = {}

    async def classified(images: uploads.Uploads, question: Question) -> list[Classified | ImageError]:
        question.check(await run_in_threadpool(served.required))
        results = batcher.submit(await uploads.read(images, MOST_IMAGES), question)
        return await asyncio.gather(*map(asyncio.wrap_future, results))

    @router.get("/model")
    def model() -> dict[str, Any]:
        """Give what `evergrow info --json` prints. A model that has learned nothing has only its empty lists."""
        if current := served.current():
            return current.state.info()
        return {"classes": [], "images": {}, "estimated_accuracy": None, "tasks": []}

    @router.post("/predict")
    async def predict(
        images: uploads.Uploads,
        top_k: Annotated[int, Query(description="How many classes each prediction ranks.")] = 1,
        min_confidence: Annotated[float, Query(description="Below this, the label is null.")] = 0,
        reject_unknown: Annotated[bool, Query(description="An unknown photo's label is null.")] = False,
        similar: Annotated[int, Query(description="How many of the most similar taught photos to name.")] = 0,
    ) -> dict[str, Any]:
        """Classify photos. One that cannot be read has an `error` in its place. If none can, the request is refused."""
        results = await classified(images, Question(top_k, min_confidence, reject_unknown, similar))
        errors = [result for result in results if isinstance(result, ImageError)]
        refuse_unreadable(errors if len(errors) == len(results) else [])
        return {"predictions": list(map(_line, results))}

    @router.get("/download", response_class=Response)
    def download() -> Response:
        """Give a snapshot, which holds no example, path or history, or else the exported file that is served."""
        suffix, media_type, content = served.download()
        headers = {
            "content-disposition": f"attachment; filename*=UTF-8''{quote(served.name, errors='replace')}{suffix}"
        }
        if isinstance(content, Path):
            return FileResponse(content, media_type=media_type, headers=headers)
        return Response(content, media_type=media_type, headers=headers)

    @router.get("/history")
    def history() -> dict[str, Any]:
        """Give the last twenty changes, the latest first."""
        return {"history": page_overview()["history"]}

    @router.get("/page/overview", include_in_schema=False)
    def page_overview() -> dict[str, Any]:
        nonlocal shown
        current = served.current()
        if not shown or shown["stamp"] != _stamp(current):
            shown = (served.overview(current) if current else OF_NO_MODEL) | {
                "name": served.name,
                "read_only": served.read_only,
            }
        return shown

    @router.get("/page/stamp", include_in_schema=False)
    def page_stamp() -> dict[str, Any]:
        return {"stamp": _stamp(served.current())}

    @router.post("/page/inbox", include_in_schema=False)
    async def page_inbox(images: uploads.Uploads) -> dict[str, Any]:
        def line(result: Classified | ImageError) -> dict[str, Any]:
            if isinstance(result, ImageError):
                return _line(result)
            return _line(result) | {"ticket": inbox.keep(result.model, result.feature, result.is_blank)}

        return {"predictions": list(map(line, await classified(images, FOR_THE_PAGE)))}

    @router.post("/page/again", include_in_schema=False)
    def page_again(tickets: Annotated[list[str], Body(embed=True, max_length=MOST_FEATURES)]) -> dict[str, Any]:
        found = inbox.again(served.required(), tickets, FOR_THE_PAGE)
        return {"predictions": [each and as_line(each) for each in found]}

    return router


def _stamp(model: Predictor | None) -> str | None:
    return model.state.manifest.stamp if model else None


def _line(result: Classified | ImageError) -> dict[str, Any]:
    return as_line(result.prediction if isinstance(result, Classified) else result)
