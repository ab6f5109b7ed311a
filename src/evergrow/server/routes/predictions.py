"""The routes that predict."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.boxes import Box, regions_of
from evergrow.data.images.formats import ImageBytes
from evergrow.data.regions import RegionSpec
from evergrow.errors import ImageError
from evergrow.results import Prediction, to_json_object
from evergrow.server.batching import Batcher, Result
from evergrow.server.metrics import Metrics
from evergrow.server.requests import Uploads, read_photos
from evergrow.server.review.queue import ReviewQueue
from evergrow.view import ModelView, PredictionOptions, ScoredImage

MAX_IMAGES = 128
"""A request gets at most this many predictions. Each region of a photo counts as an image."""


class UnreadablePhoto(BaseModel):
    path: str
    error: str


class Predictions(BaseModel):
    predictions: list[Prediction | UnreadablePhoto] = Field(
        description="One for each photo, or for each region of each photo, in order."
    )
    stamp: str = Field(description="The state of the model that made all these predictions.")


def prediction_routes(queue: ReviewQueue, batcher: Batcher, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    async def classify(
        model: ModelView, uploads: Uploads, options: PredictionOptions, boxes: Sequence[Box]
    ) -> list[tuple[ImageBytes, Result]]:
        """Return each result with its photo. An unreadable photo has one error, however many regions it has."""
        model.check_options(options)
        photos = await read_photos(uploads, MAX_IMAGES)
        region_count = len(photos) * len(boxes)
        if region_count > MAX_IMAGES:
            cause = f"A request takes at most {MAX_IMAGES} regions, and this has {region_count}."
            raise HTTPException(413, f"{cause} Send fewer photos, or use a grid with fewer cells.")
        regions = [region for photo in photos for region in regions_of(photo, boxes)]
        futures = batcher.submit(model, regions or photos, options)
        results = await asyncio.gather(*map(asyncio.wrap_future, futures))

        results_per_photo = max(1, len(boxes))
        pairs = []
        for position, result in enumerate(results):
            photo_index, region_index = divmod(position, results_per_photo)
            if region_index == 0 or not isinstance(result, ImageError):
                pairs.append((photos[photo_index], result))
        return pairs

    @router.post("/predict", response_model=Predictions)
    async def predict(
        images: Uploads,
        top_k: Annotated[int, Query(description="The number of classes that each prediction ranks.")] = 1,
        min_confidence: Annotated[float, Query(description="Below this confidence, the label is null.")] = 0,
        reject_unknown: Annotated[bool, Query(description="Whether an unknown photo's label is null.")] = False,
        max_novelty: Annotated[float, Query(description="Above this novelty, a photo is unknown.")] = 0.5,
        similar: Annotated[int, Query(description="The number of most similar taught photos to name.")] = 0,
        box: Annotated[str | None, Query(description="The region to look at, as fractions: 0,0,0.5,1.")] = None,
        grid: Annotated[str | None, Query(description="Rows and columns, such as 3x4. Each cell is predicted.")] = None,
        find: Annotated[bool, Query(description="Whether to locate objects or anomalies, and predict each.")] = False,
        min_score: Annotated[float | None, Query(description="The score that a found region needs.")] = None,
    ) -> JSONResponse:
        """Classify photos. An unreadable photo has an `error` instead. If none can be read, the request is refused."""
        options = PredictionOptions(top_k, min_confidence, reject_unknown, similar, max_novelty, find, min_score)
        regions = RegionSpec.parse(box, grid)
        model = await run_in_threadpool(queue.served.require_learned)
        results = await classify(model, images, options, regions.cells)
        predictions = [one for _, result in results if not isinstance(result, ImageError) for one in result.predictions]
        if not predictions:
            refuse_unreadable([result for _, result in results if isinstance(result, ImageError)])

        metrics.count_predictions(predictions)
        queue.usage.count(predictions)
        if queue.collector:
            scored = [(photo, result) for photo, result in results if isinstance(result, ScoredImage)]
            queue.collector.offer(scored, model)
        return JSONResponse({"predictions": _to_json(results), "stamp": model.stamp})

    @router.get("/page/usage", include_in_schema=False)
    def usage() -> dict[str, Any]:
        return queue.usage.summary(queue.served.current().classes)

    return router


def _to_json(results: Sequence[tuple[ImageBytes, Result]]) -> list[dict[str, Any]]:
    objects: list[dict[str, Any]] = []
    for _, result in results:
        objects += map(to_json_object, [result] if isinstance(result, ImageError) else result.predictions)
    return objects
