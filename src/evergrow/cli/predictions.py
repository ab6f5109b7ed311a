"""Predictions in the three formats. CSV and JSON lines are written as they come."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path

from evergrow.cli.text import percent, printable, table
from evergrow.data.images.boxes import Box
from evergrow.errors import ImageError
from evergrow.results import Prediction, as_line
from evergrow.utils.spreadsheets import FULL_PATH, escape_formula

Results = Iterable[Prediction | ImageError]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


def write(results: Results, form: Format, top_k: int, extras: Sequence[str] = ()) -> None:
    """`top_k` is the number of classes in each prediction. `extras` are which of similar, box and time they have."""
    if form == Format.jsonl:
        _jsonl(results)
    elif form == Format.csv:
        _csv(results, top_k, extras)
    else:
        _table(results, top_k)


def _jsonl(results: Results) -> None:
    for result in results:
        print(json.dumps(as_line(result)), flush=True)


def _csv(results: Results, top_k: int, extras: Sequence[str]) -> None:
    others = [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    last = ["novelty", "unknown", *extras]
    writer.writerow(["path", "label", "confidence", *others, "error", "best_guess", FULL_PATH, *last])
    for result in results:
        if isinstance(result, ImageError):
            cells = [_cell(result.source), *[""] * 2 * top_k, _cell(result.reason), "", _full(result.source)]
            writer.writerow([*cells, *[""] * len(last)])
        else:
            rest = [cell for other in result.top[1:] for cell in (_cell(other.label), f"{other.confidence:.6f}")]
            cells = [_cell(result.path), _cell(result.label), f"{result.confidence:.6f}", *rest, ""]
            novelty = f"{result.novelty:.6f}", str(result.unknown).lower()
            similar = _cell("; ".join(map(str, result.similar or ())))
            more = {"similar": similar, "box": result.box and Box(*result.box), "time": result.time}
            writer.writerow([*cells, _cell(result.top[0].label), _full(result.path), *novelty, *map(more.get, extras)])


def _full(path: str | None) -> str:
    return _cell(path and str(Path(path).absolute()))


def _cell(text: str | None) -> str:
    return escape_formula(printable(text or ""))


def _table(results: Results, top_k: int) -> None:
    rows = [["image", "class", "confidence", "then" if top_k > 1 else ""]]
    for result in results:
        if isinstance(result, ImageError):
            rows.append([result.source, "(unreadable)", percent(None), ""])
        else:
            others = ", ".join(f"{other.label} {percent(other.confidence)}" for other in result.top[1:])
            label = result.label or f"(unsure: {result.top[0].label})"
            if result.unknown:
                label = f"{result.label} (or unknown)" if result.label else f"(unknown; nearest: {result.top[0].label})"
            time = "" if result.time is None else f"#t={result.time:g}"
            rows.append(
                [
                    f"{result.path or ''}{time}" + (f"#{Box(*result.box)}" if result.box else ""),
                    label,
                    percent(result.confidence),
                    others,
                ]
            )
            rows += [[f"  like {each.name or each.example}", each.label, "", ""] for each in result.similar or ()]
    print(table(rows, "<<><"))
