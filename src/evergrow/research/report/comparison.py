"""Comparisons between the rows of a report: paired differences from a baseline, and confounding settings."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evergrow.recipes.core_methods import PlainSettings
from evergrow.research.bench.records import unpack_flags
from evergrow.research.report.sections import ReportRow, Section
from evergrow.storage.schema import SettingValue

MAX_LISTED = 2
"""The note on confounds lists up to this many rows or numbers. It counts more rows, and gives more numbers' range."""

FINAL_ACCURACIES = ("average_accuracy", "pooled_accuracy")
"""The metrics whose differences get a confidence interval. The others would need the answers after each task."""
NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)

RowsByValue = dict[SettingValue, list[ReportRow]]
"""The rows that have each value of one setting."""


class Difference(NamedTuple):
    mean: float
    std: float | None = None
    """The standard deviation over the seeds, or None for a single seed."""
    margin: float | None = None
    """Half the width of the 95 % confidence interval, which covers the choice of both the seeds and the test images.

    Only a final accuracy with several seeds has one.
    """


@dataclass(frozen=True)
class Pair:
    """A row and its baseline, compared seed by seed.

    The same seed gives both benchmarks the same batches and crops, so part of the noise cancels in their difference.
    """

    row: ReportRow
    baseline: ReportRow

    @property
    def seeds(self) -> list[int]:
        """The seeds that both benchmarks have run."""
        row_seeds = {run.seed for run in self.row.results.runs}
        baseline_seeds = {run.seed for run in self.baseline.results.runs}
        return sorted(row_seeds & baseline_seeds)

    def difference(self, metric: str) -> Difference | None:
        """Return the row's metric minus the baseline's, or None if either lacks the metric."""
        row_values = {run.seed: getattr(run, metric) for run in self.row.results.runs}
        baseline_values = {run.seed: getattr(run, metric) for run in self.baseline.results.runs}
        gaps = []
        for seed in self.seeds:
            if row_values[seed] is None or baseline_values[seed] is None:
                return None
            gaps.append(row_values[seed] - baseline_values[seed])
        if len(gaps) == 1:
            return Difference(gaps[0])
        mean = fmean(gaps)
        std = stdev(gaps)
        if metric not in FINAL_ACCURACIES:
            return Difference(mean, std)
        seed_margin = t_quantile(len(gaps) - 1) * std / math.sqrt(len(gaps))
        image_margin = NORMAL_QUANTILE * self._error_from_images()
        return Difference(mean, std, math.hypot(seed_margin, image_margin))

    def _error_from_images(self) -> float:
        """Return the standard error that the finite test set gives the difference in accuracy.

        All seeds share their test images, so more seeds do not reduce this error. An image's gap is the row's share of
        right answers on it minus the baseline's. Two pseudo-observations are added, so that the error is not zero if
        all gaps are equal. They add 1 to the sum of the squared gaps.
        """
        image_count = self.row.results.protocol.test_images
        row_shares = self._shares_right(self.row)
        baseline_shares = self._shares_right(self.baseline)
        if row_shares is not None and baseline_shares is not None:
            gaps = row_shares - baseline_shares
            mean_gap = float(gaps.mean())
            mean_squared_gap = float(np.square(gaps).mean())
        else:  # without each image's answers, assume that the two benchmarks make their mistakes independently
            row_accuracy = self.row.over_runs("pooled_accuracy").mean
            baseline_accuracy = self.baseline.over_runs("pooled_accuracy").mean
            mean_gap = row_accuracy - baseline_accuracy
            mean_squared_gap = row_accuracy * (1 - baseline_accuracy) + baseline_accuracy * (1 - row_accuracy)

        padded_count = image_count + 2
        variance = (image_count * mean_squared_gap + 1) / padded_count - (image_count * mean_gap / padded_count) ** 2
        return math.sqrt(variance / padded_count)

    def _shares_right(self, row: ReportRow) -> NDArray[np.float64] | None:
        """Return the share of the common seeds that got each test image right, or None if a run did not record that."""
        flags = []
        for run in row.results.runs:
            if run.seed not in self.seeds:
                continue
            if run.right_images is None:
                return None
            flags.append(unpack_flags(run.right_images, row.results.protocol.test_images))
        return np.mean(flags, axis=0)


def t_quantile(degrees_of_freedom: int) -> float:
    """Return the 97.5 % quantile of Student's t distribution.

    With n degrees of freedom, the angle atan(|t| / sqrt(n)) lies between 0 and pi / 2, and its density is proportional
    to cos(angle) ** (n - 1). This function integrates that density numerically, up to 95 % of its mass.
    """
    edges = np.linspace(0, np.pi / 2, 10_001)
    midpoints = (edges[:-1] + edges[1:]) / 2
    mass = np.cumsum(np.cos(midpoints) ** (degrees_of_freedom - 1))
    angle = np.interp(0.95 * mass[-1], mass, edges[1:])
    return float(np.sqrt(degrees_of_freedom) * np.tan(angle))


def baseline_pairs(section: Section) -> list[Pair]:
    """Pair each row of a section with its baseline, skipping the rows that have none."""
    pairs = [pair_with_baseline(row, section) for row in section.rows]
    return [pair for pair in pairs if pair]


def pair_with_baseline(row: ReportRow, section: Section) -> Pair | None:
    """Pair a row with its baseline. Return None if the row is its own baseline, or shares no seed with it.

    If several rows could be the baseline, the one that differs in the fewest settings is chosen.
    """
    settings = row.settings()
    del settings["precision"]  # it depends on the machine, and says nothing about the experiment

    def count_differences(other: ReportRow) -> int:
        return sum(settings.get(key) not in (None, value) for key, value in other.settings().items())

    baseline = min(_baseline_candidates(row, section), key=count_differences)
    pair = Pair(row, baseline)
    if baseline is row or not pair.seeds:
        return None
    return pair


def is_guided_version(row: ReportRow, other: ReportRow) -> bool:
    """Return whether both rows use the same method, and only `row` adds guidance to it."""
    same_method = row.results.recipe.get("method") == other.results.recipe.get("method")
    return same_method and _is_unguided(other) and not _is_unguided(row)


def _is_unguided(row: ReportRow) -> bool:
    return row.results.recipe.get("guidance") == "none"


def _baseline_candidates(row: ReportRow, section: Section) -> list[ReportRow]:
    """Return the rows that could be the baseline of `row`, by the first rule that applies.

    1. The rows that the user named.
    2. The rows with the same method and no guidance.
    3. The rows with a frozen backbone. These are themselves compared with the first of them.
    4. The first row without guidance, or else the first row.
    """
    if named := [other for other in section.rows if other.is_named(section.baseline)]:
        return [row] if row in named else named
    if same_method := [other for other in section.rows if is_guided_version(row, other)]:
        return same_method
    unguided = [other for other in section.rows if _is_unguided(other)]
    if frozen := [other for other in unguided if other.results.recipe.get("method") == "none"]:
        return frozen[:1] if row in frozen else frozen
    return unguided[:1] or section.rows[:1]


def describe_confounds(rows: Sequence[ReportRow], columns: Collection[str]) -> str | None:
    """Return a note on the settings in which the rows differ, if neither their labels nor `columns` show them."""
    exceptions = defaultdict[tuple[str, ...], list[str]](list)  # the labels of some rows, and their unusual settings
    widely_varied = []
    for key, groups in _differing_settings(rows):
        hidden_values = [
            value for value, group in groups.items() if not all(_label_shows(row, key, value) for row in group)
        ]
        # If the labels mark the rows that have one value of a switch, the other rows must have the other value.
        is_implied = len(hidden_values) < len(groups) and all(isinstance(value, bool) for value in groups)
        if key in columns or not hidden_values or is_implied:
            continue
        if len(hidden_values) > 1 and len(groups) > 2:
            widely_varied.append(f"{key} ({_summarise_values(hidden_values)})")
        else:
            # On a tie, the later rows count as the exception.
            rare_value = min(reversed(hidden_values), key=lambda value: len(groups[value]))
            labels = tuple(row.label for row in groups[rare_value])
            exceptions[labels].append(_describe_exception(key, rare_value, groups))

    sentences = [f"{_summarise_labels(labels)}: {', '.join(settings)}." for labels, settings in exceptions.items()]
    if widely_varied:
        sentences.append(f"Several values: {', '.join(widely_varied)}.")
    if not sentences:
        return None
    return " ".join(["The rows differ in more than their names show.", *sentences])


def _differing_settings(rows: Sequence[ReportRow]) -> list[tuple[str, RowsByValue]]:
    """Return each setting that has more than one value, with the rows that have each value.

    A setting that only some rows have is compared separately for each method, because two methods may use the same
    name for different things. Such a setting can appear in the result more than once.
    """
    all_settings = _comparable_settings(rows)
    groups_by_setting = defaultdict[tuple[str, SettingValue], RowsByValue](dict)
    for row, settings in zip(rows, all_settings, strict=True):
        for key, value in settings.items():
            every_row_has_it = all(key in other for other in all_settings)
            method = None if every_row_has_it else settings.get("method")
            groups_by_setting[key, method].setdefault(value, []).append(row)
    return [(key, groups) for (key, _), groups in groups_by_setting.items() if len(groups) > 1]


def _comparable_settings(rows: Sequence[ReportRow]) -> list[dict[str, SettingValue]]:
    """Return each row's settings, with the differences made explicit that its recipe does not show."""
    # A method that lacks the settings of the frozen backbone behaves as if they had their default values.
    defaults = PlainSettings().model_dump()
    all_settings: list[dict[str, SettingValue]] = [defaults | row.settings() for row in rows]

    fingerprints = [row.results.backbone["fingerprint"] for row in rows]
    backbone_names = {settings.get("backbone") for settings in all_settings}
    if len(set(fingerprints)) > len(backbone_names):  # one name stands for different weights
        for settings, fingerprint in zip(all_settings, fingerprints, strict=True):
            settings["weights"] = fingerprint[:8]
    return all_settings


def _label_shows(row: ReportRow, key: str, value: SettingValue) -> bool:
    """Return whether a reader can tell from the row's label that it has this value."""
    if value in (None, "none"):  # a label need not mention what its row does not use
        return True
    if row.cell and key in row.cell.values:
        return True
    if f"{key} = {value}" in row.label:
        return True
    if value is True:
        return key.replace("_", " ") in row.label.casefold()
    return isinstance(value, str) and value.casefold() in row.label.casefold()


def _describe_exception(key: str, rare_value: SettingValue, groups: RowsByValue) -> str:
    """Return `key = value`, followed by the value of the other rows if they agree and it is not obvious."""
    text = f"{key} = {rare_value}"
    other_values = [value for value in groups if value != rare_value]
    if len(other_values) != 1:
        return text
    usual = other_values[0]
    if usual in (None, "none") or isinstance(usual, bool):
        return text
    return f"{text} (not {usual})"


def _summarise_labels(labels: Sequence[str]) -> str:
    if len(labels) > MAX_LISTED:
        return f"{labels[0]} and {len(labels) - 1} other rows"
    return " and ".join(labels)


def _summarise_values(values: Sequence[SettingValue]) -> str:
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) > MAX_LISTED:
        return f"{min(numbers)} to {max(numbers)}"
    return ", ".join(map(str, values))
