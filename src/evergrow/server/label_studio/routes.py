"""The routes of Label Studio's protocol for ML back ends. Label Studio also asks `/health`."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, HTTPException

from evergrow.errors import DataError, ImageError
from evergrow.server.batching import Batcher
from evergrow.server.label_studio.client import LabelStudio
from evergrow.server.label_studio.project import NO_SUGGESTION, Project
from evergrow.server.label_studio.submissions import Submissions, read_submission, warn_not_learned
from evergrow.server.review.queue import ReviewQueue
from evergrow.utils.reporting import warn
from evergrow.view import PredictionOptions

SINGLE_LABEL_EVENTS = ("ANNOTATION_CREATED", "ANNOTATION_UPDATED")
BULK_EVENT = "ANNOTATIONS_CREATED"

LEARNING_SECONDS = 10
"""How long a suggestion waits for the labels that were submitted before it to be learned."""

MAX_TASKS_PER_REQUEST = 50
"""Label Studio sends all the selected tasks at once, and gives up after 100 seconds without telling its user.

So a request with more tasks than this gets only its first result. Label Studio takes that to mean that batches are not
supported, and asks for each task in a request of its own.
"""

Message = Annotated[dict[str, Any], Body()]


def label_studio_routes(studio: LabelStudio, queue: ReviewQueue, batcher: Batcher) -> APIRouter:
    submissions = Submissions(studio, queue)
    may_learn = not queue.served.read_only

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if may_learn:
            submissions.worker.start()
        yield
        # This does not wait for a photo that is being fetched. Its label stays in the queue for the next start.
        submissions.worker.stop()

    router = APIRouter(tags=["Label Studio"], lifespan=lifespan)

    def follow_project(project: object) -> None:
        """Label Studio names a project by its id, or by its id, a dot and the time when it was created."""
        project_id = str(project).partition(".")[0]
        if may_learn and project_id.isdecimal():
            submissions.follow_project(int(project_id))

    def model_version() -> str:
        """Label Studio asks about a task again only once this has changed, so it also counts the pending labels."""
        stamp = queue.model.stamp or "new"
        return f"evergrow-{stamp[:8]}-{submissions.count}"

    def wait_for_learning() -> None:
        deadline = time.monotonic() + LEARNING_SECONDS
        submissions.worker.wait_until_tried(LEARNING_SECONDS)
        while time.monotonic() < deadline and queue.store.pending.count_to_learn():
            time.sleep(0.02)

    def suggest(project: Project, address: str) -> dict[str, Any]:
        model = queue.served.current()
        if not model.has_learned:
            return NO_SUGGESTION
        try:
            (future,) = batcher.submit(model, [studio.photo(address)], PredictionOptions())
            result = future.result()
            if isinstance(result, ImageError):
                raise result
        except DataError as error:
            warn("A task gets no suggestion. %s", error)
            return NO_SUGGESTION
        return project.suggestion(result.predictions[0])

    @router.post("/setup")
    def setup(
        config: Annotated[str, Body(alias="schema")],
        access_token: Annotated[str | None, Body()] = None,
        project: Annotated[str | int | None, Body()] = None,
    ) -> dict[str, str]:
        """Check a project's labelling interface."""
        Project.parse(config)
        if access_token:
            studio.offered_key = access_token
        follow_project(project)
        submissions.worker.wake()  # the key may be what the pending labels are waiting for
        return {"model_version": model_version()}

    @router.post("/predict")
    def predict(message: Message) -> dict[str, Any]:
        """Suggest a choice for each of the `tasks`."""
        with _refusing_malformed():
            project = Project.parse(message["label_config"])
            addresses = [project.photo_address(task) for task in message["tasks"]]
        if len(addresses) > MAX_TASKS_PER_REQUEST:
            addresses = addresses[:1]
        if may_learn:
            wait_for_learning()
        return {"results": [{**suggest(project, address), "model_version": model_version()} for address in addresses]}

    @router.post("/webhook")
    def webhook(message: Message) -> dict[str, str]:
        """Save the submitted labels. Label Studio waits only a second, so their photos are fetched afterwards."""
        event = message.get("action")
        if event not in (*SINGLE_LABEL_EVENTS, BULK_EVENT) or not may_learn:
            return {"status": "ignored"}
        submitted = []
        last_error = None
        with _refusing_malformed():
            project = Project.parse(message["project"]["label_config"])
            follow_project(message["project"].get("id"))
            if event == BULK_EVENT:
                pairs = list(zip(message["task"], message["annotation"], strict=True))
            else:
                pairs = [(message["task"], message["annotation"])]
            for task, annotation in pairs:
                try:
                    if submission := read_submission(project, task, annotation):
                        submitted.append(submission)
                except DataError as error:
                    warn_not_learned(task.get("id"), error)
                    last_error = error
        if last_error and not submitted:
            raise last_error
        submissions.add(submitted)
        return {"status": "ok"}

    return router


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise HTTPException(422, f"The message does not follow Label Studio's protocol ({error!r}).") from None
