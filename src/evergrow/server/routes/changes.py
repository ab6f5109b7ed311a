"""The routes that change the model. Each answers 200 once its change is on disk, or 202 with a job that goes on."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, File, Form, Header, HTTPException, UploadFile
from fastapi.responses import JSONResponse

from evergrow.classifier import Classifier
from evergrow.data.images.boxes import Region
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.inputs import ImageSource
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError, ModelError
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
from evergrow.view import MAX_NORMAL_PHOTOS, ModelView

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

    def as_restoring_work(restore: Callable[[], ModelView]) -> Work:
        """Return the work of an undo or a redo."""

        def work(_: JobProgress) -> dict[str, Any]:
            with queue.direct_change():
                model = restore()
            return {"classes": model.classes.predictable_names, "warnings": [], "stamp": model.stamp}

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

    @router.post("/page/edit", include_in_schema=False)
    async def edit(
        name: Annotated[str, Body()], new_name: Name, looks_like: Annotated[str, Body()], prefer: Prefer = ""
    ) -> JSONResponse:
        """Change a class's name and description in one step. Unlike `/add`, this never brings back a removed class."""

        def change(model: Classifier) -> None:
            classes = served.require_learned().classes
            classes.require([name])
            model.rename(name, new_name)
            if looks_like != (classes[name].looks_like or ""):
                model.add(new_name, looks_like=looks_like)

        return await run_job(as_work(change), prefer)

    @router.post("/page/normal", include_in_schema=False)
    async def mark_as_normal(name: Annotated[str, Body(embed=True)], prefer: Prefer = "") -> JSONResponse:
        """Teach the anomaly detector the photos that a class has."""

        def change(model: Classifier) -> None:
            model.learn(_whole_photos_of(name, queue), again=True, normal=True)

        return await run_job(as_work(change), prefer)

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

        return await run_job(as_restoring_work(lambda: served.undo(steps, stamp)), prefer)

    @router.post("/redo", responses=JOB_RESPONSE)
    async def redo(stamp: Annotated[str | None, Body(embed=True)] = None, prefer: Prefer = "") -> JSONResponse:
        """Take back the last undo. With a `stamp`, the request is refused unless the model still has that stamp."""
        return await run_job(as_restoring_work(lambda: served.redo(stamp)), prefer)

    @router.post("/page/undo", include_in_schema=False)
    async def undo_change(stamp: Annotated[str, Body(embed=True)], prefer: Prefer = "") -> JSONResponse:
        """Take back the change that led to a stamp, provided that any later changes cancel each other out."""

        def restore() -> ModelView:
            model = served.require_learned()
            earlier = model.earlier_states()
            steps = earlier.steps_to_undo(stamp) if earlier else None
            if not steps:
                raise ModelError("The model has been changed again since then, so nothing was undone.")
            return served.undo(steps, model.stamp)

        return await run_job(as_restoring_work(restore), prefer)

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


def _whole_photos_of(name: str, queue: ReviewQueue) -> LabelledImages:
    """Return the latest photos of a class whose pictures can be found. Raises DataError if there are none."""
    model = queue.served.require_learned()

    def picture_of(photo: int) -> ImageSource:
        return queue.store.picture(photo, model) or ImageBytes(model.file_name(photo), b"", "its picture is gone")

    def is_usable(photo: int) -> bool:
        picture = queue.store.picture(photo, model)
        return picture is not None and not isinstance(picture, Region)

    photos = list(islice(filter(is_usable, model.photos_of_class(name)), MAX_NORMAL_PHOTOS))
    if not photos:
        raise DataError(f"The server has no whole photo of {name}. Teach it about thirty, and then mark it as normal.")
    return LabelledImages.by_label(UPLOAD_SOURCE, [name] * len(photos), lambda index: picture_of(photos[index]))
