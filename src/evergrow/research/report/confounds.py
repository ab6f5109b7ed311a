"""The settings in which a table's rows differ, beyond what their labels show."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from evergrow.recipes.plain import PlainSettings
from evergrow.research.report.sections import Benchmark
from evergrow.storage.records import Value

MOST_NAMED = 2
"""More rows than this are counted, and more numbers than this are given as a range."""

Groups = dict[Value, list[Benchmark]]
"""These are the rows that have each value of a setting."""


def confounds(rows: Sequence[Benchmark], columns: Collection[str]) -> list[str]:
    """Give a note on them, or none. A setting that has a column needs no note."""
    exceptions, varied = defaultdict[tuple[str, ...], list[str]](list), []
    for key, groups in _differing(rows):
        hidden = [value for value, own in groups.items() if not all(_shows(row, key, value) for row in own)]
        if key in columns or not hidden:
            continue
        if len(hidden) > 1 and len(groups) > 2:
            varied.append(f"{key} ({_values(hidden)})")
            continue
        rare = min(reversed(hidden), key=lambda value: len(groups[value]))
        labels = tuple(row.label for row in groups.pop(rare))
        usual = next(iter(groups)) if len(groups) == 1 else None
        instead = "" if usual in (None, "none") or isinstance(usual, bool) else f" (not {usual})"
        exceptions[labels].append(f"{key} = {rare}{instead}")
    sentences = [f"{_named(labels)}: {', '.join(settings)}." for labels, settings in exceptions.items()]
    sentences += [f"Several values: {', '.join(varied)}."] * bool(varied)
    return [" ".join(["The rows differ in more than their names show.", *sentences])] if sentences else []


def _differing(rows: Sequence[Benchmark]) -> Iterator[tuple[str, Groups]]:
    """A setting that only some rows have is compared within a method, since two may mean different things by it."""
    # A method without a plain one's settings computes as if they had their defaults.
    settings: list[dict[str, Value]] = [{**PlainSettings().model_dump(), **row.settings()} for row in rows]
    if len({row.results.backbone["fingerprint"] for row in rows}) > len({own.get("backbone") for own in settings}):
        for row, own in zip(rows, settings, strict=True):
            own["weights"] = row.results.backbone["fingerprint"][:8]
    found = defaultdict[tuple[str, Value], Groups](dict)
    for row, own in zip(rows, settings, strict=True):
        for key, value in own.items():
            scope = None if all(key in other for other in settings) else own.get("method")
            found[key, scope].setdefault(value, []).append(row)
    return ((key, groups) for (key, _), groups in found.items() if len(groups) > 1)


def _shows(row: Benchmark, key: str, value: Value) -> bool:
    """A label need not name what its row lacks."""
    if value in (None, "none") or (row.cell and key in row.cell.values) or f"{key} = {value}" in row.label:
        return True
    return isinstance(value, str) and value.casefold() in row.label.casefold()


def _named(labels: Sequence[str]) -> str:
    return " and ".join(labels) if len(labels) <= MOST_NAMED else f"{labels[0]} and {len(labels) - 1} more"


def _values(values: Sequence[Value]) -> str:
    numbers = [value for value in values if isinstance(value, int | float)]
    return f"{min(numbers)} to {max(numbers)}" if len(numbers) > MOST_NAMED else ", ".join(map(str, values))
