"""All that the page shows of a model: its classes, which of them are weak and what would help, and its history."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from evergrow.errors import counted
from evergrow.model.classes import FEW_IMAGES
from evergrow.model.predictor import Predictor
from evergrow.results import HistoryEntry
from evergrow.storage.records import ClassRow

WEAK_BELOW, LEAST_CHECKED = 0.8, 4
OF_NO_MODEL: dict[str, Any] = {
    "stamp": None,
    "estimated_accuracy": None,
    "reads_names": False,
    "classes": [],
    "history": [],
}


def overview(
    model: Predictor,
    history: Sequence[HistoryEntry] = (),
    reads_names: bool = False,
    nearest: Callable[[list[int]], Sequence[int] | None] | None = None,
) -> dict[str, Any]:
    """`nearest` gives the class that each of some classes is most like."""
    rows = model.classes.rows
    weak = [index for index, row in enumerate(rows) if (share := _accuracy(row)) is not None and share < WEAK_BELOW]
    rivals = {}
    if weak and nearest and sum(row.images > 0 for row in rows) > 1:
        rivals = dict(zip(weak, nearest(weak) or (), strict=False))
    classes = [
        {"name": row.name, "images": row.images, "looks_like": row.looks_like, "accuracy": _accuracy(row)}
        | _advice(row, index in weak, rows[rivals[index]].name if index in rivals else None)
        for index, row in enumerate(rows)
    ]
    return {
        "stamp": model.state.manifest.stamp,
        "estimated_accuracy": model.state.estimated_accuracy if sum(row.checked for row in rows) >= 10 else None,
        "reads_names": reads_names,
        "classes": classes,
        "history": list(map(asdict, history)),
    }


def _accuracy(row: ClassRow) -> float | None:
    return row.right / row.checked if row.checked >= LEAST_CHECKED else None


def _advice(row: ClassRow, is_weak: bool, rival: str | None) -> dict[str, str | None]:
    if not row.images:
        return {"standing": "named", "advice": "A few photos will make it reliable."}
    if row.images < FEW_IMAGES:
        return {"standing": "few", "advice": f"Teach it {counted(FEW_IMAGES - row.images, 'more photo')}."}
    if is_weak and rival:
        return {"standing": "weak", "advice": f"It is most like {rival}. Teach photos that show the difference."}
    if is_weak:
        return {"standing": "weak", "advice": "Teach it more photos, and more varied ones."}
    return {"standing": "good", "advice": None}
