"""Two benchmarks compared seed by seed. A seed gives both the same batches and crops, so its luck partly cancels."""

from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit

from evergrow.lab.report.sections import Benchmark, Section

MOST_PAIRS = 200
"""Past this, each benchmark is compared only with the best."""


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
        return Difference(fmean(gaps), float(stdtrit(len(gaps) - 1, 0.975)) * stdev(gaps) / len(gaps) ** 0.5)


def pairs(section: Section) -> list[Pair]:
    """List pairs with the more accurate first. In a sweep, a pair differs in its case or on one axis."""
    best, *others = ranked = sorted(section.rows, key=lambda row: -row.accuracy.mean)
    found = [Pair(*rows) for rows in combinations(ranked, 2) if _differ_once(*rows)]
    if len(found) > MOST_PAIRS:
        found = [Pair(best, other) for other in others]
    return [pair for pair in found if pair.seeds]


def _differ_once(first: Benchmark, second: Benchmark) -> bool:
    if not (first.cell and second.cell):
        return True
    axes = sum(value != second.cell.values[axis] for axis, value in first.cell.values.items())
    return axes + (first.cell.case != second.cell.case) == 1
