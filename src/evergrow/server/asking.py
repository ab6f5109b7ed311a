"""The routes that ask the model something, and change nothing."""

import asyncio
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.encoders import jsonable_encoder
from fastapi.responses import FileResponse, JSONResponse
from starlette.concurrency import run_in_threadpool

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.formats import Encoded
from evergrow.errors import ImageError
from evergrow.model.answers import Question
from evergrow.results import as_line
from evergrow.server import uploads
from evergrow.server.batching import Batcher, Classified
from evergrow.server.metrics import Metrics
from evergrow.server.overview import OF_NO_MODEL
from evergrow.server.served import Served
from evergrow.server.workplace.workplace import Workplace

MOST_IMAGES = 128

Results = list[Classified | ImageError]


def routes(served: Served[Any], batcher: Batcher, workplace: Workplace, metrics: Metrics) -> APIRouter:
    router, production = APIRouter(), workplace.production
    shown: dict[str, Any] = {}

    async def classified(images: uploads.Uploads, question: Question) -> tuple[list[Encoded], Results]:
        question.check(await run_in_threadpool(served.required))
        photos = await uploads.read(images, MOST_IMAGES)
        return photos, await asyncio.gather(*map(asyncio.wrap_future, batcher.submit(photos, question)))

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
        photos, results = await classified(images, Question(top_k, min_confidence, reject_unknown, similar))
        errors = [result for result in results if isinstance(result, ImageError)]
        refuse_unreadable(errors if len(errors) == len(results) else [])
        answered = [(photo, each) for photo, each in zip(photos, results, strict=True) if isinstance(each, Classified)]
        metrics.observe([each.prediction for _, each in answered])
        production.observe(answered)
        return {"predictions": list(map(_line, results))}

    @router.get("/download", response_class=Response)
    def download() -> Response:
        """Return a snapshot, or the exported file that is served.

        Neither holds the photos' names, paths or history. Both hold each class's mean embedding, which for a class of
        one photo is that photo's own embedding.
        """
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
        return {"history": overview()["history"]}

    def overview() -> dict[str, Any]:
        nonlocal shown
        current = served.current()
        if not shown or shown["stamp"] != (current and current.state.manifest.stamp):
            shown = served.overview(current) if current else OF_NO_MODEL
        return shown

    @router.get("/page/overview", include_in_schema=False)
    def page_overview() -> JSONResponse:
        now, folder = overview(), workplace.pictures.root
        changes = workplace.with_photos(now["history"])
        facts = {"name": served.name, "read_only": served.read_only, "folder": folder and str(folder)}
        return JSONResponse(now | facts | {"history": jsonable_encoder(changes), "collects": production.collects})

    @router.post("/page/guess", include_in_schema=False)
    async def page_guess(images: uploads.Uploads) -> dict[str, Any]:
        """The camera's frames are no answers in production, so they are neither counted nor collected."""
        return {"predictions": list(map(_line, (await classified(images, Question()))[1]))}

    @router.get("/page/usage", include_in_schema=False)
    def page_usage() -> dict[str, Any]:
        return production.usage(workplace.taught.classes)

    return router


def _line(result: Classified | ImageError) -> dict[str, Any]:
    return as_line(result.prediction if isinstance(result, Classified) else result)
