"""Labels that were submitted in Label Studio, from their arrival until their photos are in the inbox.

Label Studio never sends a webhook twice. So a label is stored before its webhook is answered, and at each start the
server asks for the labels that it has missed.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple, Self

from evergrow.errors import DataError, EvergrowError, ImageError
from evergrow.server.label_studio.client import Client, UnavailableError
from evergrow.server.label_studio.project import Project
from evergrow.server.workplace.workplace import Workplace
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)

SECONDS_BETWEEN_TRIES = 15


class Submission(NamedTuple):
    task: int | str
    updated: float
    """When the annotation was last saved, as a Unix time by Label Studio's clock."""
    address: str
    label: str

    @classmethod
    def of(cls, project: Project, task: dict[str, Any], annotation: dict[str, Any]) -> Self | None:
        """Return None for a task that was skipped. Raises DataError for an annotation with several choices."""
        if not (label := project.label(annotation)):
            return None
        return cls(task.get("id") or secrets.token_hex(8), _updated(annotation), project.address(task), label)


class Submissions:
    """The queue is the table `studio_labels`. A task's row stays without its address and label once it is done."""

    def __init__(self, client: Client, workplace: Workplace) -> None:
        self._client, self._workplace, self._index = client, workplace, workplace.index
        self._behind = dict(self._index.ask("SELECT project, since FROM studio_projects"))
        """The projects whose missed labels are still to be asked for, each with the time from which they count."""
        self.count = 0
        """The number of labels that have arrived since the start."""
        self._wake, self._idle, self._lock = threading.Event(), threading.Event(), threading.Lock()
        self._is_stopped = False

    def start(self) -> None:
        threading.Thread(target=self._work, name="labels", daemon=True).start()

    def stop(self) -> None:
        """This does not wait for a photo that is being fetched. Its label stays in the queue for the next start."""
        self._is_stopped = True
        self._wake.set()

    def wake(self) -> None:
        with self._lock:
            self._idle.clear()
            self._wake.set()

    def wait(self, seconds: float) -> None:
        """Wait until every label so far has been tried, or the time is up."""
        self._idle.wait(seconds)

    def follow_project(self, project: int) -> None:
        """From now on, the labels of this project are caught up on at each start."""
        if not self._index.ask("SELECT 1 FROM studio_projects WHERE project = ?", project):
            with self._index.writing():
                self._index.ask("INSERT OR IGNORE INTO studio_projects VALUES (?, ?)", project, time.time())

    def add(self, submissions: Iterable[Submission]) -> None:
        """They are on disk when this returns. Each replaces any earlier label of its task."""
        with self._index.writing():
            for submission in submissions:
                self._index.ask("INSERT OR REPLACE INTO studio_labels VALUES (?, ?, ?, ?)", *submission)
                self.count += 1
        self.wake()

    def _work(self) -> None:
        while not self._is_stopped:
            self._wake.clear()
            try:
                self._teach_queued()
                for project, since in list(self._behind.items()):
                    self._catch_up(project, since)
            except (EvergrowError, OSError) as error:
                if not self._is_stopped:  # otherwise the index has been closed
                    warn("Label Studio's labels are not learned yet, and will be tried again. %s", error)
            except Exception as error:  # the server goes on, and its log has the rest
                log.exception("The work on Label Studio's labels failed: %r", error)
            with self._lock:
                if not self._wake.is_set():
                    self._idle.set()
            self._wake.wait(SECONDS_BETWEEN_TRIES)

    def _teach_queued(self) -> None:
        for row in self._index.ask("SELECT * FROM studio_labels WHERE label IS NOT NULL ORDER BY updated"):
            submission = Submission(*row)
            if self._is_stopped:
                return
            try:
                refusal = self._teach(submission)
            except UnavailableError as error:
                warn("The label of Label Studio's task %s is kept, and will be tried again. %s", submission.task, error)
                continue
            if refusal:
                warn("The label %s of Label Studio's task %s was not learned. %s", row[3], submission.task, refusal)
            with self._index.writing():
                done = "UPDATE studio_labels SET address = NULL, label = NULL"
                self._index.ask(f"{done} WHERE (task, updated, address, label) = (?, ?, ?, ?)", *submission)

    def _teach(self, submission: Submission) -> DataError | None:
        """Return the reason if the label can never be learned. Raise an error if a later try may succeed."""
        try:
            picture = self._client.photo(submission.address)
        except UnavailableError:
            raise
        except DataError as error:
            return error
        (photo,) = self._workplace.add([picture], waits=False)
        if isinstance(photo, ImageError):
            return photo
        try:
            with self._workplace.acting() as actions:
                actions.teach(secrets.token_hex(8), {photo: submission.label}, may_be_new=True)
        except DataError as error:
            return error
        return None

    def _catch_up(self, project_id: int, since: float) -> None:
        """Queue the project's labels that are newer than both `since` and the last label of their task."""
        try:
            project = Project.of(self._client.label_config(project_id))
            tasks = self._client.tasks_updated_since(project_id, since)
        except DataError as error:
            warn("Label Studio's project %s cannot be checked for labels that were missed. %s", project_id, error)
            if not isinstance(error, UnavailableError):
                del self._behind[project_id]
            return
        latest = [submission for task in tasks if (submission := _latest_submission(project, task))]
        with self._index.lock:
            seen = dict(self._index.ask("SELECT task, updated FROM studio_labels"))
            missed = [each for each in latest if each.updated > max(since, seen.get(each.task, since))]
            self.add(missed)
        with self._index.writing():
            newest = max([since, *(each.updated for each in latest)])
            self._index.ask("UPDATE studio_projects SET since = ? WHERE project = ?", newest, project_id)
        del self._behind[project_id]
        if missed:
            log.info("Catching up on %d labels of Label Studio's project %s.", len(missed), project_id)


def _latest_submission(project: Project, task: dict[str, Any]) -> Submission | None:
    for annotation in sorted(task["annotations"], key=_updated, reverse=True):
        try:
            if submission := Submission.of(project, task, annotation):
                return submission
        except DataError as error:
            warn("A label of Label Studio's task %s was not learned. %s", task["id"], error)
    return None


def _updated(annotation: dict[str, Any]) -> float:
    text = annotation.get("updated_at")
    return datetime.fromisoformat(text).timestamp() if text else time.time()
