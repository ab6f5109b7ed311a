"""Changes, made one after another in one thread. Each is a job, which has progress and can be cancelled."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from evergrow.errors import EvergrowError
from evergrow.server.refusals import BusyError, CancelledError, refusal
from evergrow.utils.reporting import Advance, Progress

log = logging.getLogger(__name__)

MOST_WAITING, MOST_KEPT = 32, 200
MOST_WAITING_BYTES = 10**9

Work = Callable[["JobProgress"], dict[str, Any]]


@dataclass(eq=False)
class Job:
    size: int
    """Its photos take so many bytes."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: Literal["waiting", "running", "done", "failed", "cancelled"] = "waiting"
    stage: str | None = None
    done: int = 0
    total: int = 0
    status: int = 202
    result: dict[str, Any] | None = None
    """Once it has ended, these two are what its request would have been answered with."""
    is_cancelled: bool = False
    ended: Future[None] = field(default_factory=Future)

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("id", "state", "stage", "done", "total", "result")}


@dataclass(frozen=True)
class JobProgress(Progress):
    """Every report of progress is also a place at which the job can stop."""

    job: Job = field(kw_only=True)

    def check(self) -> None:
        if self.job.is_cancelled:
            raise CancelledError("The change was cancelled, and nothing has changed.")

    @contextmanager
    def stage(self, title: str, total: int, unit: str = "images") -> Iterator[Advance]:
        def advance(count: int) -> None:
            self.job.done += count
            self.check()

        self.job.stage, self.job.done, self.job.total = title, 0, total
        self.check()
        yield advance


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._lock, self._thread = threading.Lock(), ThreadPoolExecutor(1, "changes")
        self._is_closed = False

    def get(self, id_: str) -> Job | None:
        return self._jobs.get(id_)

    def open(self) -> list[Job]:
        return [job for job in list(self._jobs.values()) if not job.ended.done()]

    def submit(self, work: Work, size: int = 0) -> Job:
        with self._lock:
            if self._is_closed:
                raise BusyError("The server is stopping. Nothing was changed. Try again once it is back.")
            waiting = self.open()
            if len(waiting) >= MOST_WAITING or size + sum(job.size for job in waiting) > MOST_WAITING_BYTES:
                raise BusyError(f"{len(waiting)} changes are waiting already. Nothing was changed. Try again later.")
            for ended in [job for job in self._jobs.values() if job.ended.done()][:-MOST_KEPT]:
                del self._jobs[ended.id]
            job = Job(size)
            self._jobs[job.id] = job
            self._thread.submit(_run, job, work)
            return job

    def close(self) -> None:
        """Cancel every job, and wait until each has its result. One that is being saved ends as done."""
        with self._lock:
            self._is_closed = True
        for job in self.open():
            job.is_cancelled = True
        self._thread.shutdown()


def _run(job: Job, work: Work) -> None:
    job.state, progress = "running", JobProgress(job=job)
    try:
        progress.check()
        job.status, job.result = 200, work(progress)
        job.state = "done"
    except (EvergrowError, OSError) as error:
        job.status, job.result = refusal(error)
        job.state = "cancelled" if isinstance(error, CancelledError) else "failed"
    except Exception as error:  # the server goes on, and its log has the rest
        log.exception("A change failed: %r", error)
        job.status, job.result, job.state = 500, {"detail": f"The change failed: {error!r}."}, "failed"
    job.ended.set_result(None)
