"""Two benchmarks compared seed by seed. A seed gives both the same batches and crops, so its luck partly cancels."""

from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from evergrow.research.report.sections import Benchmark, Section


class Difference(NamedTuple):
    mean: float
    margin: float | None
    """This is half the width of the mean's 95 % interval by Student's t, or None for one seed."""


@dataclass(frozen=True)
class Pair:
    first: Benchmark
    second: Benchmark

    @property
    def seeds(self) -> list[int]:
        """Both have run these seeds."""
        return sorted({run.seed for run in self.first.results.runs} & {run.seed for run in self.second.results.runs})

    def difference(self, metric: str) -> Difference | None:
        """Give the first's metric less the second's, or None where either lacks it."""
        first, second = (
            {run.seed: getattr(run, metric) for run in row.results.runs} for row in (self.first, self.second)
        )
        if any(None in (first[seed], second[seed]) for seed in self.seeds):
            return None
        gaps = [first[seed] - second[seed] for seed in self.seeds]
        if len(gaps) == 1:
            return Difference(gaps[0], None)
        return Difference(fmean(gaps), t_quantile(len(gaps) - 1) * stdev(gaps) / len(gaps) ** 0.5)


def t_quantile(degrees_of_freedom: int) -> float:
    """Give the 97.5 % quantile of Student's t. The angle atan(t / sqrt(n)) has a density of cos ** (n - 1)."""
    edges = np.linspace(0, np.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees_of_freedom - 1))
    return float(np.sqrt(degrees_of_freedom) * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))


def pairs(section: Section) -> list[Pair]:
    """Pair each row with its baseline, if it has one with a seed in common."""
    return [pair for row in section.rows if (pair := against_baseline(row, section))]


def against_baseline(row: Benchmark, section: Section) -> Pair | None:
    """Where several rows could be the baseline, it is the one with the fewest other settings."""
    own = row.settings() | {"precision": None}

    def distance(other: Benchmark) -> int:
        return sum(own.get(key) not in (None, value) for key, value in other.settings().items())

    pair = Pair(row, min(_candidates(row, section), key=distance))
    return pair if pair.second is not row and pair.seeds else None


def adds_guidance(row: Benchmark, other: Benchmark) -> bool:
    own, theirs = row.results.recipe, other.results.recipe
    return own.get("method") == theirs.get("method") and own.get("guidance") != theirs.get("guidance") == "none"


def _candidates(row: Benchmark, section: Section) -> list[Benchmark]:
    """Give the rows that were named, or else the row's method without guidance, the frozen backbone, or the first."""
    if named := [other for other in section.rows if other.is_named(section.baseline)]:
        return [row] if row in named else named
    if alike := [other for other in section.rows if adds_guidance(row, other)]:
        return alike
    unguided = [other for other in section.rows if other.results.recipe.get("guidance") == "none"]
    frozen = [other for other in unguided if other.results.recipe.get("method") == "none"]
    return frozen if frozen and row not in frozen else (frozen or unguided or section.rows)[:1]
