"""Sweeps: reading a sweep's TOML file, planning its runs, and running them.

A sweep has fixed settings, named cases and a grid. Every case is run at every point of the grid. Each such combination
is a cell, and is an ordinary benchmark in a folder of its own.
"""

import hashlib
import itertools
import logging
import math
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evergrow.errors import EvergrowError, SettingsError, first_few
from evergrow.recipes.components import PARTS
from evergrow.recipes.recipe import Recipe
from evergrow.research.bench.plan import BENCHMARK_OPTIONS, Plan, make_plan
from evergrow.research.bench.protocols import ProtocolImages
from evergrow.research.bench.records import RESULTS_FILE, SWEEP_FILE, Cell, SweepRecord
from evergrow.utils.settings import normalised_keys, read_toml

if TYPE_CHECKING:
    from evergrow.research.bench.benchmark import Bench

log = logging.getLogger(__name__)

PACKAGED_SWEEPS = {file.name.removesuffix(".toml"): file for file in files(__package__).joinpath("sweeps").iterdir()}
MAX_CELLS = 1000
"""A sweep with more cells is refused."""
MAX_FOLDER_CHARACTERS = 100
"""A cell's folder name is cut to this length, before any hash is appended."""


@dataclass(frozen=True)
class Sweep:
    """The content of a sweep's file."""

    name: str
    title: str
    protocol: str | None
    seeds: list[int] | None
    fixed: dict[str, Any]
    """The settings that all cells share."""
    cases: dict[str, dict[str, Any]]
    """The settings of each case. A file without cases has one case, with an empty name and no settings."""
    grid: dict[str, list[Any]]
    """The values to try for each setting."""

    def cells(self) -> list[Cell]:
        points = [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]
        return [
            Cell(folder=_folder_name(case, point), case=case, values=point) for case in self.cases for point in points
        ]

    def record(self) -> SweepRecord:
        return SweepRecord(name=self.name, title=self.title, grid=self.grid, cells=self.cells())


def _folder_name(case: str, point: Mapping[str, Any]) -> str:
    """Name a cell's folder after its case and values rather than its position, so that a grid can be extended later.

    If more than spaces must be changed to get a safe name, a hash keeps the name unique.
    """
    parts = [f"{key}={value}" for key, value in point.items()]
    if case:
        parts.insert(0, case)
    full_name = ",".join(parts)
    safe_name = re.sub(r"[^\w.,=+-]+", "_", full_name, flags=re.ASCII)
    safe_name = safe_name.lstrip(".,=+-").rstrip(".")[:MAX_FOLDER_CHARACTERS]
    if safe_name and safe_name == full_name.replace(" ", "_"):
        return safe_name
    digest = hashlib.sha256(full_name.encode()).hexdigest()
    return f"{safe_name}_{digest[:8]}"


def open_sweep(source: str) -> Sweep:
    """Read a packaged sweep by its name, or a TOML file by its path."""
    name = source.lower()
    if name in PACKAGED_SWEEPS:
        return _parse_sweep(name, tomllib.loads(PACKAGED_SWEEPS[name].read_text("utf-8")))
    file = Path(source).expanduser()
    if not file.is_file():
        raise SettingsError(f"The sweep {source} is neither a file nor one of: {', '.join(sorted(PACKAGED_SWEEPS))}.")
    document = read_toml(file, "sweep")
    try:
        return _parse_sweep(file.stem, document)
    except SettingsError as error:
        raise SettingsError(f"In the sweep {file}: {error}") from None


def _parse_sweep(name: str, document: Mapping[str, Any]) -> Sweep:
    fixed = dict(document)
    title = fixed.pop("title", None)
    protocol = fixed.pop("protocol", None)
    seeds = fixed.pop("seeds", None)
    grid = _parse_table("grid", fixed.pop("grid", {}))
    cases = _parse_cases(fixed.pop("cases", {}))

    _check_single_values(fixed)
    if not grid and not cases:
        raise SettingsError("Nothing varies. Add a table [grid], with lines such as epochs = [1, 3].")
    _check_grid(grid, [fixed, *cases.values()])
    if any("seed" in table for table in (grid, fixed, *cases.values())):
        raise SettingsError("A sweep cannot set seed. Write seeds = [0, 1, 2] at the top instead.")
    if seeds is not None and not _is_list_of_seeds(seeds):
        raise SettingsError("seeds is not a list of different whole numbers. Write it as seeds = [0, 1, 2].")

    sweep = Sweep(
        name=name,
        title=str(title or name),
        protocol=str(protocol) if protocol else None,
        seeds=seeds,
        fixed=fixed,
        cases=cases or {"": {}},
        grid=grid,
    )
    _check_cells(sweep)
    return sweep


def _parse_table(name: str, table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{name} is not a table. Write [{name}] on a line, and its keys below.")
    return normalised_keys(table.items())


def _parse_cases(tables: object) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict):
        raise SettingsError("Write each case as a table of its own, such as [cases.slow].")
    cases = {}
    for name, table in tables.items():
        cases[name] = _parse_table(f"cases.{name}", table)
        _check_single_values(cases[name])
    return cases


def _is_single_value(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int)


def _is_list_of_seeds(seeds: object) -> bool:
    if not isinstance(seeds, list) or not seeds:
        return False
    return all(type(seed) is int for seed in seeds) and len(set(seeds)) == len(seeds)


def _check_single_values(settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if isinstance(value, dict):
            raise SettingsError(
                f"The table [{key}] is unknown. Fixed settings go at the top, above [grid] and [cases]."
            )
        if not _is_single_value(value):
            raise SettingsError(f"{key} is not a single value. A list of values to try goes under [grid].")


def _check_grid(grid: Mapping[str, Any], other_tables: Sequence[Mapping[str, Any]]) -> None:
    for key, values in grid.items():
        if not isinstance(values, list) or not values or not all(map(_is_single_value, values)):
            raise SettingsError(f"{key} in [grid] is not a list of values. Write it as {key} = [first, second].")
        if any(key in table for table in other_tables):
            raise SettingsError(f"{key} is in [grid], and is also set to a single value. Remove one of the two.")


def _check_cells(sweep: Sweep) -> None:
    # The cells are counted before they are built, because a mistaken grid can have millions.
    count = len(sweep.cases) * math.prod(len(values) for values in sweep.grid.values())
    if count > MAX_CELLS:
        raise SettingsError(f"It has {count:,} cells, and the limit is {MAX_CELLS:,}. Split it into several sweeps.")
    folder_counts = Counter(cell.folder.casefold() for cell in sweep.cells())  # some file systems ignore letter case
    if repeated := [folder for folder, uses in folder_counts.items() if uses > 1]:
        raise SettingsError(f"It repeats {first_few(repeated, 3)}. List each value and each case once.")


@dataclass(frozen=True)
class Job:
    """One run of a sweep: a cell with one seed."""

    cell: Cell
    plan: Plan
    recipe: Recipe
    """The plan's recipe, with the job's seed."""


def plan_jobs(sweep: Sweep, images: ProtocolImages, flags: Mapping[str, Any], seeds: Sequence[int] | None) -> list[Job]:
    """Plan every run of a sweep. `flags` and `seeds` come from the command line, and override the file's.

    All cells run with the first seed before any runs with the second, so a sweep that is cut short still covers them.
    """
    for key in flags:
        if key in sweep.grid:
            raise SettingsError(f"The sweep {sweep.name} varies {key} itself. Leave that flag out.")
    if not seeds and "seed" not in flags:
        seeds = sweep.seeds

    jobs_by_cell = []
    for cell, plan in _plan_cells(sweep, images, {**sweep.fixed, **flags}):
        jobs_by_cell.append([Job(cell, plan, recipe) for recipe in plan.recipes_for(seeds)])
    return [job for jobs_of_one_seed in zip(*jobs_by_cell, strict=True) for job in jobs_of_one_seed]


def _plan_cells(sweep: Sweep, images: ProtocolImages, shared: Mapping[str, Any]) -> list[tuple[Cell, Plan]]:
    """Plan each cell. A shared setting applies only to the cells that accept it, and must apply to at least one."""
    planned = []
    unused_keys = list(shared)
    for cell in sweep.cells():
        cell_options = sweep.cases[cell.case] | cell.values
        try:
            accepted_keys = _accepted_keys(images, {**shared, **cell_options})
            applied = {key: value for key, value in shared.items() if key in accepted_keys}
            planned.append((cell, make_plan(images, applied | cell_options)))
        except SettingsError as error:
            raise SettingsError(f"In the cell {cell.label}: {error}") from None
        unused_keys = [key for key in unused_keys if key not in applied or key in cell_options]

    if unused_keys:
        key = unused_keys[0]
        if key not in BENCHMARK_OPTIONS:
            _, first_plan = planned[0]
            first_plan.recipe.with_settings(
                {key: shared[key]}
            )  # for an unknown key, this error suggests the right spelling
        raise SettingsError(f"Every case of the sweep {sweep.name} sets {key} itself. Leave it out.")
    return planned


def _accepted_keys(images: ProtocolImages, options: Mapping[str, Any]) -> set[str]:
    """Return every option that a cell accepts, which depends on its recipe, method, guidance and head."""
    structural = {key: value for key, value in options.items() if key in BENCHMARK_OPTIONS or key in PARTS}
    # The frozen reference accepts the settings of the method that it removes.
    plan = make_plan(images, structural | {"reference": None})
    return {*BENCHMARK_OPTIONS, *plan.recipe.to_dict()}


def run_sweep(sweep: Sweep, all_jobs: Sequence[Job], shard: slice, out: Path, bench: "Bench") -> list[Job]:
    """Run one shard of the jobs, and return those that failed.

    A failure does not stop the other cells, but the remaining seeds of the same cell count as failed without running.
    """
    out = out.expanduser()
    _prepare_folder(sweep, all_jobs, out, bench)
    jobs = all_jobs[shard]
    failed: list[Job] = []
    for number, job in enumerate(jobs, 1):
        if any(job.cell == other.cell for other in failed):
            failed.append(job)
            continue
        log.info("Run %d of %d: %s.", number, len(jobs), job.cell.label)
        try:
            folder = bench.open_folder(job.plan, out / job.cell.folder)
            bench.run_seed(job.plan, folder, job.recipe)
        except EvergrowError as error:
            if bench.hardware.ranks.size > 1:  # the other processes may not have seen the error, so all must stop
                raise
            log.warning("%s", error)
            failed.append(job)
    return failed


def _prepare_folder(sweep: Sweep, all_jobs: Sequence[Job], out: Path, bench: "Bench") -> None:
    """Refuse a folder that holds other work, and then write sweep.json."""
    holds_benchmark = (out / RESULTS_FILE).exists()
    earlier_sweep = SweepRecord.read(out / SWEEP_FILE)
    if holds_benchmark or (earlier_sweep and earlier_sweep.name != sweep.name):
        raise SettingsError(f"{out} contains another sweep or a benchmark. Choose another folder with --out.")

    # Opening a cell's folder refuses it if it has other settings. Every started cell is checked before any runs.
    ranks = bench.hardware.ranks
    plans = {out / job.cell.folder: job.plan for job in all_jobs}
    for cell_folder, plan in plans.items():
        if ranks.from_leader(cell_folder.exists):
            bench.open_folder(plan, cell_folder)
    if ranks.is_leader:
        sweep.record().write(out / SWEEP_FILE)
