"""The routes of Label Studio's protocol. It also asks `/health`."""

import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException

from evergrow.errors import DataError, EvergrowError, ImageError
from evergrow.model.answers import Question
from evergrow.server.batching import Batcher
from evergrow.server.label_studio.client import Client
from evergrow.server.label_studio.project import Project
from evergrow.server.workplace.workplace import Workplace
from evergrow.utils.notices import warn

SUBMITTED = "ANNOTATION_CREATED", "ANNOTATION_UPDATED"
SECONDS_FOR_LEARNING = 10
"""A suggestion waits so long for the labels that were submitted before it."""

Message = Annotated[dict[str, Any], Body()]


def routes(client: Client, workplace: Workplace, batcher: Batcher) -> APIRouter:
    router, fetcher, submitted = APIRouter(tags=["Label Studio"]), ThreadPoolExecutor(1, "labels"), 0

    def version() -> str:
        """Label Studio asks again about a task only once this has changed, so it counts labels not yet learned too."""
        return f"evergrow-{(workplace.taught.stamp or 'new')[:8]}-{submitted}"

    def suggestion(project: Project, address: str) -> dict[str, Any]:
        try:
            if workplace.served.current():
                if isinstance(result := batcher.submit([client.photo(address)], Question())[0].result(), ImageError):
                    raise result
                return project.suggestion(result.prediction)
        except DataError as error:
            warn("A task gets no suggestion. %s", error)
        return {"result": [], "score": 0}

    def learn(task: object, address: str, label: str) -> None:
        try:
            (photo,) = workplace.add([client.photo(address)], waits=False)
            if isinstance(photo, ImageError):
                raise photo
            with workplace.acting() as actions:
                actions.teach(secrets.token_hex(8), {photo: label}, may_be_new=True)
        except (EvergrowError, OSError) as error:
            warn("The label %s of Label Studio's task %s was not learned. %s", label, task, error)

    @router.post("/setup")
    def setup(
        config: Annotated[str, Body(alias="schema")], access_token: Annotated[str | None, Body()] = None
    ) -> dict[str, str]:
        """Check a project's labelling interface."""
        Project.of(config)
        client.offered_key = access_token or client.offered_key
        return {"model_version": version()}

    @router.post("/predict")
    def predict(message: Message) -> dict[str, Any]:
        """Suggest a choice for each of the `tasks`."""
        with _well_formed():
            project = Project.of(message["label_config"])
            addresses = [project.address(task) for task in message["tasks"]]
        end, fetched = time.monotonic() + SECONDS_FOR_LEARNING, fetcher.submit(int)
        while time.monotonic() < end and (not fetched.done() or workplace.status()["to_learn"]):
            time.sleep(0.02)
        return {"results": [suggestion(project, address) | {"model_version": version()} for address in addresses]}

    @router.post("/webhook")
    def webhook(message: Message) -> dict[str, str]:
        """Learn a submitted label. Label Studio waits only a second, so its photo is fetched afterwards."""
        nonlocal submitted
        if message.get("action") not in SUBMITTED or workplace.served.read_only:
            return {"status": "ignored"}
        with _well_formed():
            project = Project.of(message["project"]["label_config"])
            if label := project.label(message["annotation"]):
                fetcher.submit(learn, message["task"].get("id"), project.address(message["task"]), label)
                submitted += 1
        return {"status": "ok"}

    return router


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise HTTPException(422, f"The message is not of Label Studio's protocol ({error!r}).") from None
