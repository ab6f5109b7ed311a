"""Progress and time left, on standard error: a bar on a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

SECONDS_BETWEEN_LINES = 15

Advance = Callable[[int], None]


@dataclass(frozen=True)
class Progress:
    shown: bool = False

    @contextmanager
    def stage(self, title: str, total: int, unit: str = "images") -> Iterator[Advance]:
        """Follow work on a known number of things. Gives the function to call with each count of finished ones."""
        if not self.shown:
            yield lambda _: None
        elif sys.stderr.isatty():
            with _bar(unit) as bar:
                task = bar.add_task(title, total=total)
                yield lambda count: bar.advance(task, count)
        else:
            yield _lines(title, total, unit)


def _bar(unit: str) -> bars.Progress:
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn(f"{unit},"),
        bars.TimeRemainingColumn(compact=True),
        bars.TextColumn("left"),
        console=Console(stderr=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
    )


def _lines(title: str, total: int, unit: str) -> Advance:
    started = time.monotonic()
    due = started + 1  # work that ends within a second needs no line
    done = 0

    def advance(count: int) -> None:
        nonlocal done, due
        done += count
        now = time.monotonic()
        if now >= due and 0 < done < total:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            print(f"{title}: {done}/{total} {unit}, {left} left", file=sys.stderr, flush=True)
            due = now + SECONDS_BETWEEN_LINES

    return advance
