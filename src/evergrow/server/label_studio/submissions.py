"""Labels that were submitted in Label Studio, from their arrival until their photos have been fetched.

Label Studio never sends a webhook twice. So a label joins the queue of pending labels before its webhook is answered,
and at each start the server asks for the labels that it has missed.
"""

import logging
import secrets
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from evergrow.errors import DataError, ImageError
from evergrow.server.label_studio.client import LabelStudio, StudioUnavailableError
from evergrow.server.label_studio.project import Project
from evergrow.server.review.labels import PendingLabel
from evergrow.server.review.queue import ReviewQueue
from evergrow.server.worker import Worker
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)

RETRY_SECONDS = 15


class Submission(NamedTuple):
    """The label of one task.

    Attributes:
        updated: When the annotation was last saved, as a Unix time by Label Studio's clock.
        address: Where Label Studio serves the task's photo.
    """

    task: int | str
    updated: float
    address: str
    label: str


def read_submission(project: Project, task: dict[str, Any], annotation: dict[str, Any]) -> Submission | None:
    """Return None for a task that was skipped. Raises DataError for an annotation with several choices."""
    label = project.label_of(annotation)
    if not label:
        return None
    task_id = task.get("id") or secrets.token_hex(8)
    return Submission(task_id, _updated_at(annotation), project.photo_address(task), label)


def warn_not_learned(task: object, error: DataError) -> None:
    warn("The label of Label Studio's task %s was not learned. %s", task, error)


class Submissions:
    """Queues the submitted labels, and has a thread that fetches their photos.

    Attributes:
        count: The number of labels that have arrived since the start.
    """

    def __init__(self, studio: LabelStudio, queue: ReviewQueue) -> None:
        self.count = 0
        self.worker = Worker("Label Studio's labels", self._step, RETRY_SECONDS, RETRY_SECONDS)
        self._studio = studio
        self._queue = queue
        self._index = queue.store.index
        self._pending = queue.store.pending
        # The projects that are still to be asked for missed labels, each with the time from which those count.
        self._projects_behind = dict(self._index.execute("SELECT project, since FROM studio_projects"))

    def follow_project(self, project: int) -> None:
        """From now on, catch up on the labels of this project at each start."""
        if not self._index.execute("SELECT 1 FROM studio_projects WHERE project = ?", project):
            with self._index.transaction():
                self._index.execute("INSERT OR IGNORE INTO studio_projects VALUES (?, ?)", project, time.time())

    def add(self, submissions: Iterable[Submission]) -> None:
        """Save labels to the queue. Each replaces any earlier label of its task."""
        with self._queue.actions() as actions, self._index.transaction():
            for task, updated, address, label in submissions:
                self._index.execute("INSERT OR REPLACE INTO studio_tasks VALUES (?, ?)", task, updated)
                try:
                    name = actions.class_names([label], may_be_new=True)[label]
                except DataError as error:
                    warn_not_learned(task, error)
                    continue
                self._pending.add_without_photo(task, address, name, self._queue.model.classes)
                self.count += 1
        self.worker.wake()

    def _step(self, _was_woken: bool) -> bool:
        """Try everything once. What fails is tried again after the worker's pause."""
        for entry in self._pending.without_photos():
            if self.worker.is_stopped:
                return False
            self._fetch_photo(entry)
        for project, since in list(self._projects_behind.items()):
            self._catch_up(project, since)
        return False

    def _fetch_photo(self, entry: PendingLabel) -> None:
        """Fetch the photo of a pending label, and queue the label again with that photo."""
        if not self._pending.with_number(entry.number):
            return
        try:
            picture = self._studio.photo(entry.address or "")
        except StudioUnavailableError as error:
            warn("The label of Label Studio's task %s is kept, and will be tried again. %s", entry.task, error)
            return
        except DataError as error:
            self._give_up(entry, error)
            return

        with self._queue.actions() as actions:
            # Meanwhile, the class may have been renamed or removed, or the task may have got another label.
            current = self._pending.with_number(entry.number)
            if not (current and current.label):
                return
            (photo,) = self._queue.add([picture], has_label=True)
            if isinstance(photo, ImageError):
                self._give_up(entry, photo)
                return
            actions.teach(secrets.token_hex(8), {photo: current.label}, may_be_new=True)
            with self._index.transaction():
                self._pending.remove([entry])

    def _give_up(self, entry: PendingLabel, error: DataError) -> None:
        warn_not_learned(entry.task, error)
        with self._index.transaction():
            self._pending.remove([entry])

    def _catch_up(self, project_id: int, since: float) -> None:
        """Queue the project's labels that are newer than both `since` and the last label of their task."""
        try:
            project = Project.parse(self._studio.label_config(project_id))
            tasks = self._studio.tasks_updated_since(project_id, since)
        except DataError as error:
            warn("Label Studio's project %s cannot be checked for labels that were missed. %s", project_id, error)
            if not isinstance(error, StudioUnavailableError):
                del self._projects_behind[project_id]
            return

        latest = [submission for task in tasks if (submission := _latest_submission(project, task))]
        with self._index.lock:
            received = dict(self._index.execute("SELECT task, updated FROM studio_tasks"))
            missed = [new for new in latest if new.updated > max(since, received.get(new.task, since))]
            self.add(missed)
        newest = max([since, *(submission.updated for submission in latest)])
        with self._index.transaction():
            self._index.execute("UPDATE studio_projects SET since = ? WHERE project = ?", newest, project_id)
        del self._projects_behind[project_id]
        if missed:
            log.info("Catching up on %d labels of Label Studio's project %s.", len(missed), project_id)


def _latest_submission(project: Project, task: dict[str, Any]) -> Submission | None:
    for annotation in sorted(task["annotations"], key=_updated_at, reverse=True):
        try:
            if submission := read_submission(project, task, annotation):
                return submission
        except DataError as error:
            warn_not_learned(task["id"], error)
    return None


def _updated_at(annotation: dict[str, Any]) -> float:
    text = annotation.get("updated_at")
    return datetime.fromisoformat(text).timestamp() if text else time.time()
