"""Finding results, and sorting them into sections whose rows can be compared."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple, Self

from evergrow.data.sources.folders import visible
from evergrow.errors import SettingsError, counted
from evergrow.research.bench.records import (
    CLASS,
    DOMAIN,
    RESULTS,
    STREAM,
    SWEEP,
    Cell,
    Quoted,
    Results,
    Run,
    SweepRecord,
    Usage,
    column_names,
    row_names,
    task_names,
)
from evergrow.results import Confusion
from evergrow.storage.records import Value

log = logging.getLogger(__name__)

DEEPEST = 3
"""So many levels of folders are searched."""
REFERENCES = {"joint": "{recipe}, all classes as one task", "frozen": "frozen backbone"}


class Spread(NamedTuple):
    mean: float
    std: float | None
    """This is None for one run."""


@dataclass(frozen=True)
class Benchmark:
    """A benchmark's results, as one row of a report."""

    label: str
    folder: Path
    results: Results
    cell: Cell | None = None

    @property
    def title(self) -> str:
        return self.label + " (leak)" * bool(self.results.leaks)

    @property
    def quoted(self) -> Quoted | None:
        return self.results.published.quoted if self.results.published else None

    @property
    def accuracy(self) -> Spread:
        return self.over_runs("average_accuracy")

    def is_named(self, name: str | None) -> bool:
        """A row goes by its label, its case, and its folder's name."""
        names = self.label, self.folder.name, self.cell.case if self.cell else self.label
        return bool(name) and str(name).casefold() in map(str.casefold, names)

    def settings(self) -> dict[str, Value]:
        """Give all that can tell it from another benchmark on the same images."""
        protocol = self.results.protocol
        split: dict[str, Value] = {"setting": protocol.setting, "tasks": protocol.tasks}
        split |= {"class_order": protocol.class_order, "first_task": protocol.first_task}
        recipe = {key: value for key, value in self.results.recipe.items() if key != "name"}
        return recipe | split | {"precision": " and ".join(sorted(self.results.precisions()))}

    def over_runs(self, name: str) -> Spread:
        values = [getattr(run, name) for run in self.results.runs]
        return Spread(fmean(values), stdev(values) if len(values) > 1 else None)

    def metric(self, name: str) -> Spread | None:
        defined = all(getattr(run, name) is not None for run in self.results.runs)
        return self.over_runs(name) if defined else None

    def matrix(self) -> list[list[float]]:
        """Give the accuracy matrix, as the mean over the runs."""
        matrices = [run.matrix for run in self.results.runs]
        return [list(map(fmean, zip(*rows, strict=True))) for rows in zip(*matrices, strict=True)]

    def matrix_names(self) -> tuple[list[str], list[str]]:
        """Name its rows and its columns. Where the runs met the domains in different orders, those go by number."""
        protocol, runs = self.results.protocol, self.results.runs
        first, *others = ((row_names(protocol, run), column_names(protocol, run)) for run in runs)
        numbered = task_names(protocol.tasks)
        return first if all(other == first for other in others) else (numbered, numbered)

    def confusions(self, most: int) -> list[Confusion]:
        """Give the commonest mistakes, summed over the runs."""
        counts = Counter[tuple[str, str]]()
        for run in self.results.runs:
            counts.update({(each.label, each.predicted): each.images for each in run.confusions})
        return [Confusion(*pair, images) for pair, images in counts.most_common(most)]

    def commands(self) -> list[str]:
        return list(dict.fromkeys(shlex.join(_unsharded(run.command)) for run in self.results.runs))

    def hardware(self) -> list[str]:
        runs = self.results.runs
        return list(dict.fromkeys(_described(each, run) for run in runs for each in run.used()))


@dataclass(frozen=True)
class Section:
    """Benchmarks on the same images: a sweep's, or those of no sweep."""

    title: str
    rows: list[Benchmark]
    sweep: SweepRecord | None = None
    columns: Sequence[str] = ()
    """Its table has these columns, or else the usual ones."""
    baseline: str | None = None
    """The other rows are compared with the row of this name, if there is one."""

    @classmethod
    def of_sweep(cls, sweep: SweepRecord, folder: Path) -> Self:
        cells = [(cell, Results.read(folder / cell.folder / RESULTS)) for cell in sweep.cells]
        rows = [Benchmark(cell.label, folder / cell.folder, results, cell) for cell, results in cells if results]
        return cls(sweep.title, rows, sweep)

    @property
    def about(self) -> str:
        protocol = self.rows[0].results.protocol
        classes = counted(len({name for task in protocol.classes for name in task}), "class")
        images = f"{protocol.train_images:,} images to train on and {protocol.test_images:,} to test on"
        setting = {DOMAIN: f" in {len(protocol.domains or ())} domains", STREAM: " in a stream"}.get(self.setting, "")
        return f"{protocol.name}: {classes}{setting}, {images}."

    @property
    def setting(self) -> str:
        """A sweep may mix settings, and is then shown as the usual one."""
        settings = {row.results.protocol.setting for row in self.rows}
        return settings.pop() if len(settings) == 1 else CLASS

    def missing(self) -> list[str]:
        """Give the cells without a finished run."""
        done = [row.cell for row in self.rows]
        return [cell.label for cell in self.sweep.cells if cell not in done] if self.sweep else []


def gather(folders: Sequence[Path]) -> list[Section]:
    found: dict[Path, Path] = {}
    for folder in folders:
        path = folder.expanduser()
        if not path.exists():
            raise SettingsError(f"{folder} does not exist. Name the --out folder of a benchmark or a sweep.")
        if not (places := list(_places(path.parent if path.name in (RESULTS, SWEEP) else path, DEEPEST))):
            raise SettingsError(f"{folder} holds no {RESULTS}. Name the --out folder of a finished benchmark or sweep.")
        found |= {place.resolve(): place for place in places}

    sections, alone = [], dict[tuple[str, ...], list[Benchmark]]()
    for place in found.values():
        if sweep := SweepRecord.read(place / SWEEP):
            if (section := Section.of_sweep(sweep, place)).rows:
                sections.append(section)
            else:
                log.warning("The sweep in %s has no finished run yet.", place)
        elif results := Results.read(place / RESULTS):
            label = REFERENCES.get(results.reference or "", "{recipe}").format(recipe=results.recipe.get("name"))
            images = results.protocol.name, results.protocol.fingerprint, results.protocol.setting
            alone.setdefault(images, []).append(Benchmark(label, place, results))
    if not (sections or alone):
        raise SettingsError("There is no finished run to report. Let one finish first.")
    return [Section(name, _told_apart(rows)) for (name, *_), rows in alone.items()] + sections


def _places(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / RESULTS).exists() or (folder / SWEEP).exists():
        yield folder
    elif depth and folder.is_dir():
        for inner in visible(folder):
            yield from _places(inner, depth - 1)


def _told_apart(rows: list[Benchmark]) -> list[Benchmark]:
    """Rows of one name get the settings in which they differ, or else their folders."""

    def label(row: Benchmark) -> str:
        own = row.settings()
        others = [other.settings() for other in rows if other.label == row.label and other is not row]
        differing = [
            f"{key} = {value}"
            for key, value in own.items()
            if value is not None and any(other.get(key, value) != value for other in others)
        ]
        return ", ".join([row.label, *([str(row.folder)] if own in others or len(differing) > 3 else differing)])

    return [replace(row, label=label(row)) for row in rows]


def _described(used: Usage, run: Run) -> str:
    machine = f"an unrecorded machine, {used.precision}"
    if used.threads:
        machine = f"{used.gpu or used.cpu}, {counted(used.threads, 'thread')}, {used.precision}, "
        machine += f"torch {used.torch}, evergrow {used.evergrow}"
    if len(run.environments) < 2:
        return machine
    return f"{machine}, for seed {run.seed}'s tasks {', '.join(map(str, used.tasks))}"


def _unsharded(command: Sequence[str]) -> list[str]:
    pairs = zip(["", *command], command, strict=False)
    return [word for before, word in pairs if before != "--shard" and word.partition("=")[0] != "--shard"]
