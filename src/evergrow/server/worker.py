"""A background thread that repeats one step until no work is left, and then sleeps until it is woken."""

import logging
import threading
from collections.abc import Callable

from evergrow.errors import EvergrowError
from evergrow.server.errors import message_of
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)


class Worker:
    """An error in a step never ends the thread. It is reported, and the step is tried again later.

    Args:
        subject: What the thread works on, in words for a message.
        step: Does some work and returns whether more is left. It is told whether `wake` has been called since the last
            time that no work was left.
        idle_seconds: How long the thread sleeps when no work is left, unless it is woken.
        retry_seconds: How long it sleeps after an error, unless it is woken.

    Attributes:
        fault: The message of the last error. It is None again once all work has been done.
    """

    def __init__(self, subject: str, step: Callable[[bool], bool], idle_seconds: float, retry_seconds: float) -> None:
        self.fault: str | None = None
        self.is_stopped = False
        self._subject = subject
        self._step = step
        self._idle_seconds = idle_seconds
        self._retry_seconds = retry_seconds
        self._changed = threading.Condition()
        self._wakes = 1  # the number of calls to `wake`, where the start counts as one
        self._wakes_seen = 0  # that number when the current step began
        self._wakes_tried = 0  # that number when the thread last went to sleep, after finishing or failing
        self._wakes_done = 0  # that number when no work was last left
        self._thread = threading.Thread(target=self._run, name=subject, daemon=True)

    @property
    def is_idle(self) -> bool:
        """Whether the thread has done everything that it was woken for."""
        return self._wakes_done == self._wakes

    @property
    def is_interrupted(self) -> bool:
        """Whether the thread has been woken or stopped during this step. A long step should then return early."""
        return self._wakes_seen != self._wakes or self.is_stopped

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        with self._changed:
            self._wakes += 1
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._changed.notify_all()

    def join(self) -> None:
        self._thread.join()

    def wait_until_tried(self, seconds: float) -> None:
        """Wait until everything that the thread was woken for is done or has failed, or the time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self._wakes_tried == self._wakes, seconds)

    def report(self, error: EvergrowError | OSError) -> None:
        """Make an error the current `fault`. It is logged only once, however often it is repeated."""
        message = message_of(error)
        if message != self.fault:
            warn("%s", message)
        self.fault = message

    def _run(self) -> None:
        while not self.is_stopped:
            self._wakes_seen = self._wakes
            seconds = self._retry_seconds
            try:
                if self._step(self._wakes_seen != self._wakes_done):
                    continue
                self.fault = None
                self._wakes_done = self._wakes_seen
                seconds = self._idle_seconds
            except (EvergrowError, OSError) as error:
                if not self.is_stopped:  # stopping cancels a change, and closes the index
                    self.report(error)
            except Exception as error:
                self.fault = f"The work on {self._subject} failed: {error!r}."
                log.exception("%s", self.fault)
            with self._changed:
                self._wakes_tried = self._wakes_seen
                self._changed.notify_all()
                self._changed.wait_for(lambda: self.is_interrupted, seconds)
