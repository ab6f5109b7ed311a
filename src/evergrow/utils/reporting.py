"""What the user is told while work is running: warnings and progress."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta

log = logging.getLogger("evergrow")

SECONDS_BEFORE_FIRST_LINE = 1
"""Work that finishes sooner than this prints no progress line."""
SECONDS_BETWEEN_LINES = 15

Advance = Callable[[int], None]
"""A function to call with the number of items that have just been finished."""

_warning_lists: ContextVar[tuple[list[str], ...]] = ContextVar("warning_lists", default=())


def warn(message: str, *values: object) -> None:
    """Send a warning to the `evergrow` logger and to any `collect_warnings` block. `values` fill the % fields."""
    text = message % values if values else message
    log.warning("%s", text)
    for warnings in _warning_lists.get():
        if text not in warnings:
            warnings.append(text)


@contextmanager
def collect_warnings(warnings: list[str]) -> Iterator[None]:
    """Append this thread's warnings to a list, without duplicates, however logging is configured."""
    token = _warning_lists.set((*_warning_lists.get(), warnings))
    try:
        yield
    finally:
        _warning_lists.reset(token)


@dataclass(frozen=True)
class Progress:
    """Shows progress and time left on standard error: a bar on a terminal, or an occasional line in a log."""

    shown: bool = False

    @contextmanager
    def stage(self, title: str, total: int, unit: str = "images") -> Iterator[Advance]:
        """Track work on `total` items. Call the yielded function whenever some of them are finished."""
        if not self.shown:
            yield lambda _count: None
        elif sys.stderr.isatty():
            with _progress_bar(title, total, unit) as advance:
                yield advance
        else:
            yield _progress_lines(title, total, unit)


@contextmanager
def _progress_bar(title: str, total: int, unit: str) -> Iterator[Advance]:
    # Imported here, because `evergrow --help` imports this module and never draws a bar.
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn(f"{unit},"),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn("left"),
        console=console.Console(stderr=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
    )
    with bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)


def _progress_lines(title: str, total: int, unit: str) -> Advance:
    started = time.monotonic()
    next_line_time = started + SECONDS_BEFORE_FIRST_LINE
    done = 0

    def advance(count: int) -> None:
        nonlocal done, next_line_time
        done += count
        now = time.monotonic()
        if now >= next_line_time and 0 < done < total:
            time_left = timedelta(seconds=round((now - started) * (total - done) / done))
            print(f"{title}: {done}/{total} {unit}, {time_left} left", file=sys.stderr, flush=True)
            next_line_time = now + SECONDS_BETWEEN_LINES

    return advance
