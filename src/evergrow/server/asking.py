"""The routes that ask the model something, and change nothing."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.encoders import jsonable_encoder
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.boxes import Box, regions_of
from evergrow.data.images.formats import ImageBytes
from evergrow.data.regions import RegionSpec
from evergrow.errors import ImageError
from evergrow.model.prediction import PredictionOptions
from evergrow.model.predictor import Predictor
from evergrow.results import Prediction, as_line
from evergrow.server import uploads
from evergrow.server.batching import Batcher, Classified
from evergrow.server.metrics import Metrics
from evergrow.server.overview import OF_NO_MODEL
from evergrow.server.served import Served
from evergrow.server.workplace.workplace import Workplace

MOST_IMAGES = 128
"""A request gets at most this many predictions. Each part of a photo counts as an image."""

Result = Classified | ImageError


class UnreadablePhoto(BaseModel):
    path: str
    error: str


class Predictions(BaseModel):
    predictions: list[Prediction | UnreadablePhoto] = Field(
        description="One for each photo, or for each part of each photo, in order."
    )
    stamp: str = Field(description="The state of the model that made all these predictions.")


def routes(served: Served[Any], batcher: Batcher, workplace: Workplace, metrics: Metrics) -> APIRouter:
    router, production = APIRouter(), workplace.production

    async def classified(
        model: Predictor, images: uploads.Uploads, question: PredictionOptions, boxes: Sequence[Box] = ()
    ) -> list[tuple[ImageBytes, Result]]:
        """Return each result with its photo. A photo that cannot be read has one error, however many parts it has."""
        question.check(model)
        photos = await uploads.read(images, MOST_IMAGES)
        if (total := len(photos) * len(boxes)) > MOST_IMAGES:
            remedy = "Send fewer photos, or use a grid with fewer cells."
            raise HTTPException(413, f"A request takes at most {MOST_IMAGES} parts, and this has {total}. {remedy}")
        parts = [part for photo in photos for part in regions_of(photo, boxes)]
        futures = batcher.submit(model, parts or photos, question)
        results = await asyncio.gather(*map(asyncio.wrap_future, futures))
        per_photo = max(1, len(boxes))
        return [
            (photos[position // per_photo], result)
            for position, result in enumerate(results)
            if isinstance(result, Classified) or position % per_photo == 0
        ]

    @router.get("/model")
    def model() -> dict[str, Any]:
        """Give what `evergrow info --json` prints. A model that has learned nothing has only its empty lists."""
        if current := served.current():
            return current.state.info()
        return {"classes": [], "images": {}, "estimated_accuracy": None, "tasks": []}

    @router.post("/predict", response_model=Predictions)
    async def predict(
        images: uploads.Uploads,
        top_k: Annotated[int, Query(description="How many classes each prediction ranks.")] = 1,
        min_confidence: Annotated[float, Query(description="Below this, the label is null.")] = 0,
        reject_unknown: Annotated[bool, Query(description="An unknown photo's label is null.")] = False,
        similar: Annotated[int, Query(description="How many of the most similar taught photos to name.")] = 0,
        box: Annotated[str | None, Query(description="The part to look at, as fractions: 0,0,0.5,1.")] = None,
        grid: Annotated[str | None, Query(description="Rows and columns, such as 3x4. Each cell is answered.")] = None,
    ) -> JSONResponse:
        """Classify photos. One that cannot be read has an `error` in its place. If none can, the request is refused."""
        question, regions = (
            PredictionOptions(top_k, min_confidence, reject_unknown, similar),
            RegionSpec.parse(box, grid),
        )
        model = await run_in_threadpool(served.required)
        results = await classified(model, images, question, regions.cells)
        answered = [(photo, result) for photo, result in results if isinstance(result, Classified)]
        if not answered:
            refuse_unreadable([result for _, result in results if isinstance(result, ImageError)])
        metrics.observe([result.prediction for _, result in answered])
        production.observe(answered)
        lines = [_line(result) for _, result in results]
        return JSONResponse({"predictions": lines, "stamp": model.state.manifest.stamp})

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
        return overview_of(served.current())

    @lru_cache(maxsize=1)
    def overview_of(model: Predictor | None) -> dict[str, Any]:
        return served.overview(model) if model else OF_NO_MODEL

    @router.get("/page/overview", include_in_schema=False)
    def page_overview() -> JSONResponse:
        now, folder = overview(), workplace.pictures.root
        changes = workplace.with_photos(now["history"])
        facts = {"name": served.name, "read_only": served.read_only, "folder": folder and str(folder)}
        return JSONResponse(now | facts | {"history": jsonable_encoder(changes), "collects": production.collects})

    @router.post("/page/guess", include_in_schema=False)
    async def page_guess(images: uploads.Uploads) -> dict[str, Any]:
        """The camera's frames are no answers in production, so they are neither counted nor collected."""
        results = await classified(await run_in_threadpool(served.required), images, PredictionOptions())
        return {"predictions": [_line(result) for _, result in results]}

    @router.get("/page/usage", include_in_schema=False)
    def page_usage() -> dict[str, Any]:
        return production.usage(workplace.taught_now().classes)

    return router


def _line(result: Result) -> dict[str, Any]:
    return as_line(result.prediction if isinstance(result, Classified) else result)
