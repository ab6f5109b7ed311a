"""Running a sweep: a benchmark for each cell, in a folder each."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evergrow.errors import EvergrowError, SettingsError
from evergrow.recipes.components import PARTS
from evergrow.recipes.recipe import Recipe
from evergrow.research.bench.benchmark import Bench
from evergrow.research.bench.grid import Sweep
from evergrow.research.bench.plan import CHOICES, Plan
from evergrow.research.bench.protocols import ProtocolImages
from evergrow.research.bench.records import RESULTS, SWEEP, Cell, SweepRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One run of a sweep: a cell with a seed."""

    cell: Cell
    plan: Plan
    recipe: Recipe
    """This is the plan's recipe, with a seed."""


def jobs(sweep: Sweep, images: ProtocolImages, flags: Mapping[str, Any], seeds: Sequence[int] | None) -> list[Job]:
    """List the runs seed by seed, so that a sweep cut short has every cell.

    `flags` override the file's fixed settings.
    """
    if varied := [key for key in flags if key in sweep.grid]:
        raise SettingsError(f"The sweep {sweep.name} varies {varied[0]} itself. Leave that flag out.")
    plans, shared, used = [], {**sweep.fixed, **flags}, set[str]()
    for cell in sweep.cells():
        own = sweep.cases[cell.case] | cell.values
        try:
            # A shared setting is for the cells whose method, guidance or head has it.
            parts = {key: value for key, value in (shared | own).items() if key in (*CHOICES, *PARTS)}
            known = {*CHOICES, *Plan.of(images, parts | {"reference": None}).recipe.to_dict()}
            used |= known - own.keys()
            plans.append(Plan.of(images, {key: shared[key] for key in shared if key in known} | own))
        except SettingsError as error:
            raise SettingsError(f"In the cell {cell.label}: {error}") from None
    for key in shared.keys() - used:
        plans[0].recipe.changed({} if key in CHOICES else {key: shared[key]})  # its error names the nearest setting
        raise SettingsError(f"Every case of the sweep {sweep.name} sets {key} itself. Leave it out.")
    by_cell = [plan.seeded(seeds or (None if "seed" in flags else sweep.seeds)) for plan in plans]
    return [
        Job(*job) for recipes in zip(*by_cell, strict=True) for job in zip(sweep.cells(), plans, recipes, strict=True)
    ]


def run_sweep(sweep: Sweep, every: Sequence[Job], own: Sequence[Job], out: Path, bench: Bench) -> list[Job]:
    """Runs `own`, this shard's part of `every`. Gives the jobs that failed; the others go on without them."""
    out, ranks = out.expanduser(), bench.hardware.ranks
    if (out / RESULTS).exists() or ((held := SweepRecord.read(out / SWEEP)) and held.name != sweep.name):
        raise SettingsError(f"{out} holds another sweep or a benchmark. Choose another folder with --out.")
    # Only a cell that has begun can hold other settings. All are asked before any goes on.
    for name, plan in {job.cell.folder: job.plan for job in every}.items():
        if ranks.from_leader((out / name).exists):
            bench.folder(plan, out / name)
    if ranks.leads:
        sweep.record().write(out / SWEEP)
    failed: list[Job] = []
    for number, job in enumerate(own, 1):
        if any(job.cell == other.cell for other in failed):
            failed.append(job)
            continue
        log.info("Run %d of %d: %s.", number, len(own), job.cell.label)
        try:
            bench.run(job.plan, bench.folder(job.plan, out / job.cell.folder), job.recipe)
        except EvergrowError as error:
            if ranks.size > 1:  # the others may not know of it
                raise
            log.warning("%s", error)
            failed.append(job)
    return failed
