"""The routes that change the model. Each answers 200 once its change is on disk, or 202 with a job that goes on."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, File, Form, Header, HTTPException, UploadFile
from fastapi.responses import JSONResponse

from evergrow.classifier import Classifier
from evergrow.data.images.formats import ImageBytes
from evergrow.data.labelled import LabelledImages
from evergrow.server.jobs import Job, JobProgress, Jobs, Work
from evergrow.server.requests import (
    MAX_CLASS_NAME_LENGTH,
    UPLOAD_SOURCE,
    Uploads,
    checked_class_name,
    label_per_photo,
    read_photos,
)
from evergrow.server.review.queue import ReviewQueue

# How long a request waits for its change before it answers with a job.
FEW_PHOTOS = 16
SECONDS_WITH_FEW_PHOTOS = 60
SECONDS_WITH_MANY_PHOTOS = 5
SECONDS_IF_JOB_PREFERRED = 0.2

MAX_NAMES = 1000

Name = Annotated[str, Body(max_length=MAX_CLASS_NAME_LENGTH)]
Names = Annotated[list[str], Body(embed=True, max_length=MAX_NAMES)]
Prefer = Annotated[str, Header(description="With respond-async, all but the quickest changes answer with a job.")]
JOB_RESPONSE: dict[int | str, dict[str, Any]] = {202: {"description": "The work goes on, and `Location` has its job."}}

Change = Callable[[Classifier], object]


def change_routes(queue: ReviewQueue, jobs: Jobs) -> APIRouter:
    served = queue.served
    router = APIRouter(dependencies=[Depends(served.require_writable)])

    async def run_job(work: Work, prefer: str, photos: Sequence[ImageBytes] = ()) -> JSONResponse:
        """Queue the work. Answer with its result if that comes soon enough, and otherwise with the job."""
        job = jobs.submit(work, sum(len(photo.content) for photo in photos))
        if "respond-async" in prefer:
            seconds = SECONDS_IF_JOB_PREFERRED
        elif len(photos) <= FEW_PHOTOS:
            seconds = SECONDS_WITH_FEW_PHOTOS
        else:
            seconds = SECONDS_WITH_MANY_PHOTOS
        await asyncio.wait([asyncio.wrap_future(job.ended)], timeout=seconds)
        if job.ended.done():
            return JSONResponse(job.result, job.status)
        return JSONResponse(job.to_dict(), 202, {"location": f"/api/jobs/{job.id}"})

    def as_work(change: Change, taught_photos: Sequence[ImageBytes] = ()) -> Work:
        """Return the work that makes a change in one transaction. The server keeps the photos that it teaches."""

        def work(progress: JobProgress) -> dict[str, Any]:
            def change_unless_cancelled(classifier: Classifier) -> None:
                change(classifier)
                progress.stop_if_cancelled()

            with queue.direct_change(taught_photos):
                changed = served.change(change_unless_cancelled, progress)
            review = asdict(changed.review) if changed.review else {}
            return {**review, "classes": changed.classes, "warnings": changed.warnings, "stamp": changed.stamp}

        return work

    @router.post("/learn", responses=JOB_RESPONSE)
    async def learn(
        images: Uploads,
        label: Annotated[list[str], Form(description="One class for all the photos, or one for each.")],
        again: Annotated[bool, Form(description="Whether a class's former name starts a separate class.")] = False,
        normal: Annotated[bool, Form(description="Whether the photos, of one class, show what is normal.")] = False,
        find: Annotated[bool, Form(description="Whether to learn the most prominent region of each photo.")] = False,
        prefer: Prefer = "",
    ) -> JSONResponse:
        """Teach photos. One that is known changes nothing, and one that is known under another label moves."""
        photos = await read_photos(images)
        task = LabelledImages.by_label(UPLOAD_SOURCE, label_per_photo(len(photos), label), photos.__getitem__)
        work = as_work(lambda model: model.learn(task, again=again, normal=normal, find=find), photos)
        return await run_job(work, prefer, photos)

    @router.post("/forget", responses=JOB_RESPONSE)
    async def forget(
        images: Annotated[list[UploadFile] | None, File(description="The same files that were taught.")] = None,
        example: Annotated[list[str] | None, Form(description="An example's id, which needs no photo.")] = None,
        prefer: Prefer = "",
    ) -> JSONResponse:
        """Take learned photos out again. A photo that only resembles a learned one changes nothing."""
        photos = await read_photos(images) if images else []
        return await run_job(as_work(lambda model: model.forget(photos or None, example=example or ())), prefer, photos)

    @router.post("/add", responses=JOB_RESPONSE)
    async def add(
        classes: Names, looks_like: Annotated[str | None, Body()] = None, prefer: Prefer = ""
    ) -> JSONResponse:
        """Add classes by name alone. `looks_like` describes a class whose name is a code."""
        names = [checked_class_name(name) for name in classes]
        return await run_job(as_work(lambda model: model.add(*names, looks_like=looks_like)), prefer)

    @router.post("/page/describe", include_in_schema=False)
    async def describe(name: Annotated[str, Body()], looks_like: Annotated[str, Body()]) -> JSONResponse:
        """Change a class's description. Unlike `/add`, this never brings back a class that is gone."""

        def change(model: Classifier) -> None:
            served.require_learned().classes.require([name])
            model.add(name, looks_like=looks_like.strip())

        return await run_job(as_work(change), prefer="")

    @router.post("/rename", responses=JOB_RESPONSE)
    async def rename(old: Annotated[str, Body()], new: Name, prefer: Prefer = "") -> JSONResponse:
        """Give a class another name."""
        return await run_job(as_work(lambda model: model.rename(old, new)), prefer)

    @router.post("/merge", responses=JOB_RESPONSE)
    async def merge(classes: Names, into: Name, prefer: Prefer = "") -> JSONResponse:
        """Make one class of several. `into` is one of them, another class, or a new name."""
        return await run_job(as_work(lambda model: model.merge(*classes, into=into)), prefer)

    @router.post("/remove", responses=JOB_RESPONSE)
    async def remove(classes: Names, prefer: Prefer = "") -> JSONResponse:
        """Remove classes, with their examples."""
        return await run_job(as_work(lambda model: model.remove(*classes)), prefer)

    @router.post("/undo", responses=JOB_RESPONSE)
    async def undo(
        steps: Annotated[int, Body()] = 1, stamp: Annotated[str | None, Body()] = None, prefer: Prefer = ""
    ) -> JSONResponse:
        """Take back the last changes. Send the `stamp` of your change, so that nobody's later change is undone."""

        def work(_: JobProgress) -> dict[str, Any]:
            with queue.direct_change():
                model = served.undo(steps, stamp)
            return {"classes": model.classes.predictable_names, "warnings": [], "stamp": model.stamp}

        return await run_job(work, prefer)

    def find_job(job_id: str) -> Job:
        job = jobs.get(job_id)
        if not job:
            raise HTTPException(404, "There is no such job. If the server was restarted, look at the history.")
        return job

    @router.get("/jobs/{job}")
    async def show_job(job: str) -> dict[str, Any]:
        """Return a job's `state` and progress. Once it has ended, `result` is what its request would have returned."""
        return find_job(job).to_dict()

    @router.delete("/jobs/{job}")
    async def cancel_job(job: str) -> dict[str, Any]:
        """Stop a job at its next batch. One that is being saved already ends as `done`."""
        found = find_job(job)
        found.is_cancelled = True
        return found.to_dict()

    return router
