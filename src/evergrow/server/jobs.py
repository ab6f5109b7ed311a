"""The thread that makes the changes that requests ask for. Each is a job, which has progress and can be cancelled.

Jobs are kept only in memory. That loses nothing, because a job has changed nothing until it is done.
"""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from evergrow.errors import EvergrowError
from evergrow.server.errors import CancelledError, UnavailableError, error_response
from evergrow.utils.reporting import Advance, Progress

log = logging.getLogger(__name__)

MAX_WAITING = 32
MAX_WAITING_BYTES = 10**9
MAX_ENDED = 200
"""The results of this many jobs can still be asked for."""

Work = Callable[["JobProgress"], dict[str, Any]]
"""Makes a change, and returns the body of the response."""


@dataclass(eq=False)
class Job:
    """One change.

    Attributes:
        photo_bytes: The size of the photos that it keeps in memory.
        stage, done, total: What it is doing, and how far it has got with that.
        status, result: Once it has ended, the status and the body that its request would have been answered with.
    """

    photo_bytes: int = 0
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: Literal["waiting", "running", "done", "failed", "cancelled"] = "waiting"
    stage: str | None = None
    done: int = 0
    total: int = 0
    status: int = 202
    result: dict[str, Any] | None = None
    is_cancelled: bool = False
    ended: Future[None] = field(default_factory=Future)

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("id", "state", "stage", "done", "total", "result")}


@dataclass(frozen=True)
class JobProgress(Progress):
    """Records progress in a job. A job that has been cancelled stops at its next report of progress."""

    job: Job = field(kw_only=True)

    def stop_if_cancelled(self) -> None:
        if self.job.is_cancelled:
            raise CancelledError("The change was cancelled, and nothing has changed.")

    @contextmanager
    def stage(self, title: str, total: int, unit: str = "images") -> Iterator[Advance]:
        def advance(count: int) -> None:
            self.job.done += count
            self.stop_if_cancelled()

        self.job.stage = title
        self.job.done = 0
        self.job.total = total
        self.stop_if_cancelled()
        yield advance


class Jobs:
    """Runs jobs one after another."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1, "changes")
        self._is_closed = False

    def get(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def unfinished(self) -> list[Job]:
        return [job for job in list(self._jobs.values()) if not job.ended.done()]

    def submit(self, work: Work, photo_bytes: int = 0) -> Job:
        """Queue a change. Raises UnavailableError if the queue is full, or the server is stopping."""
        with self._lock:
            if self._is_closed:
                raise UnavailableError("The server is stopping. Nothing was changed. Try again once it is back.")
            waiting = self.unfinished()
            waiting_bytes = sum(job.photo_bytes for job in waiting)
            if len(waiting) >= MAX_WAITING or waiting_bytes + photo_bytes > MAX_WAITING_BYTES:
                raise UnavailableError(
                    f"{len(waiting)} changes are waiting already. Nothing was changed. Try again later."
                )
            ended = [job for job in self._jobs.values() if job.ended.done()]
            for old_job in ended[:-MAX_ENDED]:
                del self._jobs[old_job.id]

            job = Job(photo_bytes)
            self._jobs[job.id] = job
            self._executor.submit(_run, job, work)
            return job

    def close(self) -> None:
        """Cancel every job, and wait until each has its result. One that is being saved ends as done."""
        with self._lock:
            self._is_closed = True
        for job in self.unfinished():
            job.is_cancelled = True
        self._executor.shutdown()


def _run(job: Job, work: Work) -> None:
    job.state = "running"
    progress = JobProgress(job=job)
    try:
        progress.stop_if_cancelled()
        job.result = work(progress)
        job.status = 200
        job.state = "done"
    except (EvergrowError, OSError) as error:
        job.status, job.result = error_response(error)
        job.state = "cancelled" if isinstance(error, CancelledError) else "failed"
    except Exception as error:  # the server goes on, and its log has the traceback
        log.exception("A change failed: %r", error)
        job.result = {"detail": f"The change failed: {error!r}."}
        job.status = 500
        job.state = "failed"
    job.ended.set_result(None)
