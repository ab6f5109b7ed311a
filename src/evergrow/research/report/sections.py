"""The contents of a report: one row per benchmark, grouped into sections whose rows can be compared."""

import logging
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple, Self

from evergrow.data.sources.trees import visible_entries
from evergrow.errors import SettingsError, counted, first_few
from evergrow.recipes.recipe import packaged_parts
from evergrow.research.bench.records import (
    CLASS_SETTING,
    DOMAIN_SETTING,
    RESULTS_FILE,
    STREAM_SETTING,
    SWEEP_FILE,
    Cell,
    MachineUsage,
    QuotedResult,
    Results,
    Run,
    SweepRecord,
    task_names,
)
from evergrow.results import Confusion
from evergrow.storage.schema import SettingValue

log = logging.getLogger(__name__)

MAX_SEARCH_DEPTH = 3
"""The number of levels of subfolders that are searched for results."""
MAX_SETTINGS_IN_LABEL = 3
"""A row that needs more settings than this to tell it from the others is labelled with its folder instead."""
FROZEN_LABEL = "frozen backbone"


class MeanAndStd(NamedTuple):
    mean: float
    std: float | None
    """The sample standard deviation, or None for a single run."""


@dataclass(frozen=True)
class ReportRow:
    """The results of one benchmark, over all its seeds."""

    label: str
    folder: Path
    results: Results
    cell: Cell | None = None
    """The benchmark's place in its sweep, if it belongs to one."""

    @property
    def title(self) -> str:
        """The label as it is printed, which marks a benchmark that leaks information at test time."""
        return f"{self.label} (leak)" if self.results.leaks else self.label

    @property
    def backbone(self) -> str:
        """The backbone's name, and the image size if the recipe sets one."""
        name = self.results.backbone["name"]
        image_size = self.results.recipe.get("image_size")
        return f"{name} at {image_size} px" if image_size else name

    @property
    def quoted(self) -> QuotedResult | None:
        return self.results.published.quoted if self.results.published else None

    @property
    def accuracy(self) -> MeanAndStd:
        return self.over_runs("average_accuracy")

    def is_named(self, name: str | None) -> bool:
        """Return whether `name` is the row's label, its folder's name or its case in a sweep, in any letter case."""
        if not name:
            return False
        names = [self.label, self.folder.name]
        if self.cell:
            names.append(self.cell.case)
        return name.casefold() in map(str.casefold, names)

    def settings(self) -> dict[str, SettingValue]:
        """Return everything that can distinguish this benchmark from another one on the same images."""
        protocol = self.results.protocol
        recipe = {key: value for key, value in self.results.recipe.items() if key != "name"}
        return {
            **recipe,
            "setting": protocol.setting,
            "tasks": protocol.tasks,
            "class_order": protocol.class_order,
            "first_task": protocol.first_task,
            "precision": " and ".join(sorted(self.results.precisions())),
        }

    def over_runs(self, field: str) -> MeanAndStd:
        """Return the mean and standard deviation of a numeric field of `Run`."""
        values = [getattr(run, field) for run in self.results.runs]
        std = stdev(values) if len(values) > 1 else None
        return MeanAndStd(fmean(values), std)

    def seconds_by_hardware(self, field: str) -> dict[str, float]:
        """Return the mean of one of `Run`'s times for each kind of hardware that the runs used."""
        times = defaultdict[str, list[float]](list)
        for run in self.results.runs:
            hardware = " and ".join(dict.fromkeys(map(_describe_hardware, run.machines())))
            times[hardware].append(getattr(run, field))
        return {hardware: fmean(seconds) for hardware, seconds in times.items()}

    def metric(self, name: str) -> MeanAndStd | None:
        """Return a metric's mean and standard deviation, or None if the metric is undefined for any run."""
        if any(getattr(run, name) is None for run in self.results.runs):
            return None
        return self.over_runs(name)

    def mean_matrix(self) -> list[list[float]]:
        """Return the accuracy matrix, averaged over the runs."""
        matrices = [run.matrix for run in self.results.runs]
        mean = []
        for same_row_of_each_run in zip(*matrices, strict=True):
            mean.append([fmean(entries) for entries in zip(*same_row_of_each_run, strict=True)])
        return mean

    def matrix_names(self) -> tuple[list[str], list[str]]:
        """Return the names of the mean matrix's rows and columns."""
        results = self.results
        first, *others = [(results.row_names(run), results.column_names(run)) for run in results.runs]
        if all(other == first for other in others):
            return first
        # The runs learned the domains in different orders, so only the task numbers are common to all.
        numbered = task_names(results.protocol.tasks)
        return numbered, numbered

    def confusions(self, count: int) -> list[Confusion]:
        """Return the `count` most common mistakes, summed over the runs."""
        totals = Counter[tuple[str, str]]()
        for run in self.results.runs:
            for confusion in run.confusions:
                totals[confusion.label, confusion.predicted] += confusion.images
        return [Confusion(label, predicted, images) for (label, predicted), images in totals.most_common(count)]

    def commands(self) -> list[str]:
        """Return the distinct commands that produced the runs, without any `--shard`."""
        commands = [shlex.join(_without_shard(run.command)) for run in self.results.runs]
        return list(dict.fromkeys(commands))

    def hardware(self) -> list[str]:
        """Describe each distinct machine that the runs used."""
        descriptions = [_describe_machine(machine, run) for run in self.results.runs for machine in run.machines()]
        return list(dict.fromkeys(descriptions))


def _without_shard(command: Sequence[str]) -> list[str]:
    kept = []
    previous = ""
    for word in command:
        is_flag = word == "--shard" or word.startswith("--shard=")
        is_value = previous == "--shard"
        if not (is_flag or is_value):
            kept.append(word)
        previous = word
    return kept


def _describe_hardware(machine: MachineUsage) -> str:
    """Describe everything about a machine that a run's speed depends on."""
    if not machine.threads:
        return f"an unrecorded machine, {machine.precision}"
    parts = [str(machine.gpu or machine.cpu), counted(machine.threads, "thread"), machine.precision]
    if machine.ranks and machine.ranks > 1:
        parts.append(counted(machine.ranks, "process"))
    return ", ".join(parts)


def _describe_machine(machine: MachineUsage, run: Run) -> str:
    parts = [_describe_hardware(machine)]
    if machine.torch:
        parts += [f"torch {machine.torch}", f"evergrow {machine.evergrow}"]
    if len(run.environments) > 1:
        parts.append(f"for seed {run.seed}'s tasks {', '.join(map(str, machine.tasks))}")
    return ", ".join(parts)


@dataclass(frozen=True)
class Section:
    """Benchmarks that can be compared: the cells of one sweep, or separate benchmarks on the same images."""

    title: str
    rows: list[ReportRow]
    sweep: SweepRecord | None = None
    columns: Sequence[str] = ()
    """The columns of the section's table. If empty, the table has its default columns."""
    baseline: str | None = None
    """The name of the row that the user chose to compare the others with."""

    @classmethod
    def from_sweep(cls, sweep: SweepRecord, folder: Path) -> Self:
        """Return a section with a row for each cell that has a finished run."""
        rows = []
        for cell in sweep.cells:
            cell_folder = folder / cell.folder
            if results := Results.read(cell_folder / RESULTS_FILE):
                rows.append(ReportRow(cell.label, cell_folder, results, cell))
        return cls(sweep.title, rows, sweep)

    @property
    def setting(self) -> str:
        """The rows' `--setting`. A sweep that mixes settings is presented as class-incremental."""
        settings = {row.results.protocol.setting for row in self.rows}
        return settings.pop() if len(settings) == 1 else CLASS_SETTING

    @property
    def description(self) -> str:
        """The classes and images that the rows share, and their backbones."""
        protocol = self.rows[0].results.protocol
        class_names = {name for task in protocol.classes for name in task}
        classes = counted(len(class_names), "class")
        if self.setting == DOMAIN_SETTING:
            classes += f" in {len(protocol.domains or ())} domains"
        elif self.setting == STREAM_SETTING:
            classes += " in a stream"
        images = f"{protocol.train_images:,} training images and {protocol.test_images:,} {protocol.scored_images}"
        backbones = list(dict.fromkeys(row.backbone for row in self.rows))
        subject = "The backbone is" if len(backbones) == 1 else "The backbones are"
        return f"{protocol.name}: {classes}, {images}. {subject} {first_few(backbones)}."

    def unfinished_cells(self) -> list[str]:
        """Return the labels of the sweep's cells that have no finished run."""
        if not self.sweep:
            return []
        finished = [row.cell for row in self.rows]
        return [cell.label for cell in self.sweep.cells if cell not in finished]


def load_sections(folders: Sequence[Path]) -> list[Section]:
    """Read all results in or below these folders. The sections of separate benchmarks come before those of sweeps."""
    sweep_sections = []
    rows_by_images = defaultdict[tuple[str, str, str], list[ReportRow]](list)
    for folder in _find_result_folders(folders):
        if sweep := SweepRecord.read(folder / SWEEP_FILE):
            section = Section.from_sweep(sweep, folder)
            if section.rows:
                sweep_sections.append(section)
            else:
                log.warning("The sweep in %s has no finished run yet.", folder)
        elif results := Results.read(folder / RESULTS_FILE):
            protocol = results.protocol
            row = ReportRow(_default_label(results), folder, results)
            rows_by_images[protocol.name, protocol.fingerprint, protocol.setting].append(row)

    sections = []
    for (protocol_name, _, _), rows in rows_by_images.items():
        labelled = [replace(row, label=_distinct_label(row, rows)) for row in rows]
        sections.append(Section(protocol_name, labelled))
    sections += sweep_sections
    if not sections:
        raise SettingsError("There is no finished run to report. Wait until one has finished.")
    return sections


def _find_result_folders(folders: Sequence[Path]) -> list[Path]:
    """Return every folder of a benchmark or a sweep once, even if several of the arguments lead to it."""
    by_real_path: dict[Path, Path] = {}
    for folder in folders:
        path = folder.expanduser()
        if not path.exists():
            raise SettingsError(f"{folder} does not exist. Name the --out folder of a benchmark or a sweep.")
        if path.name in (RESULTS_FILE, SWEEP_FILE):
            path = path.parent
        matches = list(_search(path, MAX_SEARCH_DEPTH))
        if not matches:
            raise SettingsError(
                f"{folder} holds no {RESULTS_FILE}. Name the --out folder of a finished benchmark or sweep."
            )
        for match in matches:
            by_real_path[match.resolve()] = match
    return list(by_real_path.values())


def _search(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / RESULTS_FILE).exists() or (folder / SWEEP_FILE).exists():
        yield folder
    elif depth > 0 and folder.is_dir():
        for entry in visible_entries(folder):
            yield from _search(entry, depth - 1)


def _default_label(results: Results) -> str:
    """Name a benchmark after its recipe. If the user replaced a packaged recipe's method or guidance, name those."""
    label = str(results.recipe.get("name"))
    method = results.recipe.get("method")
    guidance = results.recipe.get("guidance")
    packaged = packaged_parts(label)
    if results.reference == "frozen":
        label = FROZEN_LABEL
    elif packaged and (method, guidance) != (packaged.method, packaged.guidance):
        label = FROZEN_LABEL if method == "none" else str(method)
        if guidance != "none":
            label += f" with {guidance}"
    return f"{label}, all classes as one task" if results.reference == "joint" else label


def _distinct_label(row: ReportRow, rows: Sequence[ReportRow]) -> str:
    """Extend a label that other rows share with the settings in which they differ, or else with the row's folder."""
    settings = row.settings()
    namesakes = [other.settings() for other in rows if other.label == row.label and other is not row]
    differing = [
        f"{key} = {value}"
        for key, value in settings.items()
        if value is not None and any(other.get(key, value) != value for other in namesakes)
    ]
    if settings in namesakes or len(differing) > MAX_SETTINGS_IN_LABEL:
        return f"{row.label}, {row.folder}"
    return ", ".join([row.label, *differing])
