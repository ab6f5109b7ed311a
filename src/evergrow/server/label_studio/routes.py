"""The routes of Label Studio's protocol. It also asks `/health`."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, HTTPException

from evergrow.errors import DataError, ImageError
from evergrow.model.prediction import PredictionOptions
from evergrow.server.batching import Batcher
from evergrow.server.label_studio.client import Client
from evergrow.server.label_studio.project import Project
from evergrow.server.label_studio.submissions import Submission, Submissions
from evergrow.server.workplace.workplace import Workplace
from evergrow.utils.reporting import warn

SUBMITTED = "ANNOTATION_CREATED", "ANNOTATION_UPDATED"
SUBMITTED_IN_BULK = "ANNOTATIONS_CREATED"
SECONDS_FOR_LEARNING = 10
"""A suggestion waits so long for the labels that were submitted before it."""

Message = Annotated[dict[str, Any], Body()]


def routes(client: Client, workplace: Workplace, batcher: Batcher) -> APIRouter:
    submissions, learns = Submissions(client, workplace), not workplace.served.read_only

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if learns:
            submissions.start()
        yield
        submissions.stop()

    router = APIRouter(tags=["Label Studio"], lifespan=lifespan)

    def follow(project: object) -> None:
        """Label Studio names a project by its id, or by its id, a dot and the time when it was created."""
        if learns and (number := str(project).partition(".")[0]).isdecimal():
            submissions.follow_project(int(number))

    def version() -> str:
        """Label Studio asks again about a task only once this has changed, so it counts labels not yet learned too."""
        return f"evergrow-{(workplace.taught.stamp or 'new')[:8]}-{submissions.count}"

    def suggestion(project: Project, address: str) -> dict[str, Any]:
        try:
            if model := workplace.served.current():
                result = batcher.submit(model, [client.photo(address)], PredictionOptions())[0].result()
                if isinstance(result, ImageError):
                    raise result
                return project.suggestion(result.prediction)
        except DataError as error:
            warn("A task gets no suggestion. %s", error)
        return {"result": [], "score": 0}

    @router.post("/setup")
    def setup(
        config: Annotated[str, Body(alias="schema")],
        access_token: Annotated[str | None, Body()] = None,
        project: Annotated[str | int | None, Body()] = None,
    ) -> dict[str, str]:
        """Check a project's labelling interface."""
        Project.of(config)
        client.offered_key = access_token or client.offered_key
        follow(project)
        submissions.wake()  # the key may be what the queue is waiting for
        return {"model_version": version()}

    @router.post("/predict")
    def predict(message: Message) -> dict[str, Any]:
        """Suggest a choice for each of the `tasks`."""
        with _well_formed():
            project = Project.of(message["label_config"])
            addresses = [project.address(task) for task in message["tasks"]]
        end = time.monotonic() + SECONDS_FOR_LEARNING
        if learns:
            submissions.wait(SECONDS_FOR_LEARNING)
        while time.monotonic() < end and workplace.status()["to_learn"]:
            time.sleep(0.02)
        return {"results": [suggestion(project, address) | {"model_version": version()} for address in addresses]}

    @router.post("/webhook")
    def webhook(message: Message) -> dict[str, str]:
        """Store the submitted labels. Label Studio waits only a second, so their photos are fetched afterwards."""
        action = message.get("action")
        if action not in (*SUBMITTED, SUBMITTED_IN_BULK) or not learns:
            return {"status": "ignored"}
        found, refusal = [], None
        with _well_formed():
            project = Project.of(message["project"]["label_config"])
            follow(message["project"].get("id"))
            tasks, annotations = message["task"], message["annotation"]
            if action != SUBMITTED_IN_BULK:
                tasks, annotations = [tasks], [annotations]
            for task, annotation in zip(tasks, annotations, strict=True):
                try:
                    found.append(Submission.of(project, task, annotation))
                except DataError as error:
                    warn("A label of Label Studio's task %s was not learned. %s", task.get("id"), error)
                    refusal = error
        submissions.add(filter(None, found))
        if refusal and not found:
            raise refusal
        return {"status": "ok"}

    return router


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise HTTPException(422, f"The message is not of Label Studio's protocol ({error!r}).") from None
