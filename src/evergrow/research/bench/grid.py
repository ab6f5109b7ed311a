"""A sweep's file: fixed settings, named cases and a grid. Every case is run at every point of the grid."""

import hashlib
import itertools
import math
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from evergrow.errors import SettingsError, some
from evergrow.research.bench.records import Cell, SweepRecord
from evergrow.utils.settings import normalised_keys, read_toml

PACKAGED = {file.name.removesuffix(".toml"): file for file in files(__package__).joinpath("sweeps").iterdir()}
MOST_CELLS = 1000


@dataclass(frozen=True)
class Sweep:
    name: str
    title: str
    protocol: str | None
    seeds: list[int] | None
    fixed: dict[str, Any]
    cases: dict[str, dict[str, Any]]
    grid: dict[str, list[Any]]

    @classmethod
    def open(cls, source: str) -> Self:
        if source.lower() in PACKAGED:
            return cls._parse(source.lower(), tomllib.loads(PACKAGED[source.lower()].read_text("utf-8")))
        if not (file := Path(source).expanduser()).is_file():
            raise SettingsError(f"The sweep {source} is neither a file nor one of: {', '.join(sorted(PACKAGED))}.")
        values = read_toml(file, "sweep")
        try:
            return cls._parse(file.stem, values)
        except SettingsError as error:
            raise SettingsError(f"In the sweep {file}: {error}") from None

    def cells(self) -> list[Cell]:
        points = [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]
        return [Cell(folder=_folder(case, point), case=case, values=point) for case in self.cases for point in points]

    def record(self) -> SweepRecord:
        return SweepRecord(name=self.name, title=self.title, grid=self.grid, cells=self.cells())

    @classmethod
    def _parse(cls, name: str, values: dict[str, Any]) -> Self:
        title, protocol, seeds = (values.pop(key, None) for key in ("title", "protocol", "seeds"))
        grid, cases = _table("grid", values.pop("grid", {})), values.pop("cases", {})
        if not isinstance(cases, dict):
            raise SettingsError("Write each case as a table of its own, such as [cases.slow].")
        cases = {case: _single(_table(f"cases.{case}", table)) for case, table in cases.items()}
        fixed = _single(values)
        if not (grid or cases):
            raise SettingsError("Nothing varies. Add a table [grid], with lines such as epochs = [1, 3].")
        for key, options in grid.items():
            if not isinstance(options, list) or not options or not all(map(_is_single, options)):
                raise SettingsError(f"{key} in [grid] is not a list of values. Write it as {key} = [first, second].")
            if any(key in table for table in (fixed, *cases.values())):
                raise SettingsError(f"{key} is both in [grid] and set to one value. Keep one of them.")
        if any("seed" in table for table in (grid, fixed, *cases.values())):
            raise SettingsError("seed is no setting here. Write seeds = [0, 1, 2] at the top.")
        if seeds is not None and not (
            isinstance(seeds, list) and all(type(seed) is int for seed in seeds) and 0 < len(set(seeds)) == len(seeds)
        ):
            raise SettingsError("seeds is not a list of different whole numbers. Write it as seeds = [0, 1, 2].")
        if (count := max(1, len(cases)) * math.prod(map(len, grid.values()))) > MOST_CELLS:
            raise SettingsError(f"It has {count:,} cells, and the most is {MOST_CELLS:,}. Split it.")
        sweep = cls(name, str(title or name), protocol and str(protocol), seeds, fixed, cases or {"": {}}, grid)
        counts = Counter(cell.folder.casefold() for cell in sweep.cells())
        if twice := [folder for folder in counts if counts[folder] > 1]:
            raise SettingsError(f"It repeats {some(twice, 3)}. Give each value and each case once.")
        return sweep


def _table(name: str, table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{name} is not a table. Write [{name}] on a line, and its keys below.")
    return normalised_keys(table.items())


def _is_single(value: object) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _single(table: dict[str, Any]) -> dict[str, Any]:
    for key, value in table.items():
        if isinstance(value, dict):
            raise SettingsError(
                f"The table [{key}] is unknown. Fixed settings go at the top, above [grid] and [cases]."
            )
        if not _is_single(value):
            raise SettingsError(f"{key} is not one value. A list of values to try goes under [grid].")
    return table


def _folder(case: str, point: Mapping[str, Any]) -> str:
    """Named after its cell, so that a grid can be widened. What a path cannot hold gives way to a hash."""
    whole = ",".join(filter(None, [case, *(f"{key}={value}" for key, value in point.items())]))
    safe = re.sub(r"[^\w.,=+-]+", "_", whole, flags=re.ASCII).lstrip(".,=+-").rstrip(".")[:100]
    return (
        safe if safe and safe == whole.replace(" ", "_") else f"{safe}_{hashlib.sha256(whole.encode()).hexdigest()[:8]}"
    )
