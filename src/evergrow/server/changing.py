"""The routes that change the model. Each answers 200 once its change is on disk, or 202 with a job that goes on."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Annotated, Any, cast

from fastapi import APIRouter, Body, Depends, File, Form, Header, HTTPException, UploadFile
from fastapi.responses import JSONResponse

from evergrow.classifier import Classifier
from evergrow.data.images.formats import ImageBytes
from evergrow.data.labelled import LabelledImages
from evergrow.server import uploads
from evergrow.server.jobs import Job, JobProgress, Jobs, Work
from evergrow.server.served import Served
from evergrow.server.served_folder import ServedFolder
from evergrow.server.workplace.workplace import Workplace

FEW_PHOTOS, SECONDS_FOR_FEW, SECONDS_FOR_MANY, SECONDS_IF_ASKED = 16, 60, 5, 0.2
"""A request waits so long for its change: with few photos, with more, and when it asks for a job."""
MOST_NAMES = 1000

Name = Annotated[str, Body(max_length=uploads.MOST_NAME_LENGTH)]
Names = Annotated[list[str], Body(embed=True, max_length=MOST_NAMES)]
Prefer = Annotated[str, Header(description="With respond-async, all but the quickest change is a job.")]
AS_A_JOB: dict[int | str, dict[str, Any]] = {202: {"description": "The work goes on, and `Location` has its job."}}


def routes(given: Served[Any], jobs: Jobs, workplace: Workplace) -> APIRouter:
    served = cast(ServedFolder, given)  # anything else is read-only, and no request gets past `writable`

    def writable() -> None:
        if served.read_only:
            raise HTTPException(403, "This server has --read-only or an exported file, so it changes nothing.")

    router = APIRouter(dependencies=[Depends(writable)])

    async def answer(work: Work, prefer: str, photos: Sequence[ImageBytes] = ()) -> JSONResponse:
        job = jobs.submit(work, sum(len(photo.content) for photo in photos))
        seconds: float = SECONDS_FOR_FEW if len(photos) <= FEW_PHOTOS else SECONDS_FOR_MANY
        await asyncio.wait(
            [asyncio.wrap_future(job.ended)], timeout=SECONDS_IF_ASKED if "respond-async" in prefer else seconds
        )
        if job.ended.done():
            return JSONResponse(job.result, job.status)
        return JSONResponse(job.to_dict(), 202, {"location": f"/api/jobs/{job.id}"})

    def change(make: Callable[[Classifier], object], photos: Sequence[ImageBytes] = ()) -> Work:
        """The `photos` are kept if the change teaches them."""

        def work(progress: JobProgress) -> dict[str, Any]:
            def checked(classifier: Classifier) -> None:
                make(classifier)
                progress.check()

            with workplace.changing(photos):
                return served.change(checked, progress)

        return work

    @router.post("/learn", responses=AS_A_JOB)
    async def learn(
        images: uploads.Uploads,
        label: Annotated[list[str], Form(description="The class of all the photos, or one for each.")],
        again: Annotated[bool, Form(description="A class's former name starts a separate class.")] = False,
        prefer: Prefer = "",
    ) -> JSONResponse:
        """Teach photos. One that is known changes nothing, and one that is known under another label moves."""
        photos = await uploads.read(images)
        labels = uploads.labels_for(photos, label)
        task = LabelledImages.by_label(uploads.ORIGIN, labels, photos.__getitem__)
        return await answer(change(lambda model: model.learn(task, again=again), photos), prefer, photos)

    @router.post("/forget", responses=AS_A_JOB)
    async def forget(
        images: Annotated[list[UploadFile] | None, File(description="The very files that were taught.")] = None,
        example: Annotated[list[str] | None, Form(description="An example's id, which needs no photo.")] = None,
        prefer: Prefer = "",
    ) -> JSONResponse:
        """Take learned photos out again. A photo that only resembles a learned one changes nothing."""
        photos: list[Any] = await uploads.read(images) if images else []
        return await answer(change(lambda model: model.forget(photos or None, example=example or ())), prefer, photos)

    @router.post("/add", responses=AS_A_JOB)
    async def add(
        classes: Names, looks_like: Annotated[str | None, Body()] = None, prefer: Prefer = ""
    ) -> JSONResponse:
        """Add classes by name alone. `looks_like` describes one whose name is a code."""
        names = uploads.class_names(classes)
        return await answer(change(lambda model: model.add(*names, looks_like=looks_like)), prefer)

    @router.post("/page/describe", include_in_schema=False)
    async def describe(name: Annotated[str, Body()], looks_like: Annotated[str, Body()]) -> JSONResponse:
        """Unlike `add`, it never brings back a class that has been renamed or removed meanwhile."""

        def make(model: Classifier) -> None:
            served.required().classes.require([name])
            model.add(name, looks_like=looks_like.strip())

        return await answer(change(make), "")

    @router.post("/rename", responses=AS_A_JOB)
    async def rename(old: Annotated[str, Body()], new: Name, prefer: Prefer = "") -> JSONResponse:
        """Give a class another name."""
        return await answer(change(lambda model: model.rename(old, new)), prefer)

    @router.post("/merge", responses=AS_A_JOB)
    async def merge(classes: Names, into: Name, prefer: Prefer = "") -> JSONResponse:
        """Make one class of several. `into` is one of them, another class, or a new name."""
        return await answer(change(lambda model: model.merge(*classes, into=into)), prefer)

    @router.post("/remove", responses=AS_A_JOB)
    async def remove(classes: Names, prefer: Prefer = "") -> JSONResponse:
        """Retire classes."""
        return await answer(change(lambda model: model.remove(*classes)), prefer)

    @router.post("/undo", responses=AS_A_JOB)
    async def undo(
        steps: Annotated[int, Body()] = 1, stamp: Annotated[str | None, Body()] = None, prefer: Prefer = ""
    ) -> JSONResponse:
        """Take back the last changes. With the `stamp` that a change gave, it is refused if another came after that."""

        def work(_: JobProgress) -> dict[str, Any]:
            with workplace.changing():
                served.undo(steps, stamp)
            return {"classes": (now := served.required().model).classes.answers, "warnings": [], "stamp": now.stamp}

        return await answer(work, prefer)

    def found(job: str) -> Job:
        if not (known := jobs.get(job)):
            raise HTTPException(404, "There is no such job. If the server was restarted, look at the history.")
        return known

    @router.get("/jobs/{job}")
    async def job(job: str) -> dict[str, Any]:
        """Give a job's `state` and progress. Once it has ended, `result` is what its request would have given."""
        return found(job).to_dict()

    @router.delete("/jobs/{job}")
    async def cancel(job: str) -> dict[str, Any]:
        """Stop a job at its next batch. One that is being saved already ends as `done`."""
        found(job).is_cancelled = True
        return found(job).to_dict()

    return router
