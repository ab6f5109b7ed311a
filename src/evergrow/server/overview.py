"""All that the page shows of a model: its classes, which of them are weak and what would help, and its history."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from evergrow.errors import counted
from evergrow.export.files import exposure_warning
from evergrow.model.classes import FEW_IMAGES
from evergrow.model.predictor import Predictor
from evergrow.results import NONE_OF_THESE, HistoryEntry
from evergrow.storage.records import ClassRow

WEAK_BELOW = 0.8
OF_NO_MODEL: dict[str, Any] = {
    "stamp": None,
    "estimated_accuracy": None,
    "reads_names": False,
    "download_warning": None,
    "classes": [],
    "history": [],
}


def overview(
    model: Predictor, history: Sequence[HistoryEntry] = (), reads_names: bool = False, exposed: Sequence[str] = ()
) -> dict[str, Any]:
    rows, names = model.classes.rows, {row.id: row.name for row in model.classes.rows}
    classes = [
        {"id": row.id, "name": row.name, "images": row.images, "looks_like": row.looks_like, "accuracy": row.accuracy}
        | _advice(row, None if row.rival in (None, row.id) else names.get(row.rival))
        for row in rows
    ]
    return {
        "stamp": model.state.manifest.stamp,
        "estimated_accuracy": model.state.estimated_accuracy if sum(row.checked for row in rows) >= 10 else None,
        "reads_names": reads_names,
        "download_warning": exposure_warning(exposed) if exposed else None,
        "classes": classes,
        "history": list(map(asdict, history)),
    }


def _advice(row: ClassRow, rival: str | None) -> dict[str, str | None]:
    if row.name == NONE_OF_THESE:
        return {"standing": "good", "advice": "Photos like these are called unknown."}
    if not row.images:
        return {"standing": "named", "advice": "A few photos will make it reliable."}
    if row.images < FEW_IMAGES:
        return {"standing": "few", "advice": f"Teach it {counted(FEW_IMAGES - row.images, 'more photo')}."}
    is_weak = row.accuracy is not None and row.accuracy < WEAK_BELOW
    if is_weak and rival:
        return {"standing": "weak", "advice": f"It is taken for {rival}. Teach photos that show the difference."}
    if is_weak:
        return {"standing": "weak", "advice": "Teach it more photos, and more varied ones."}
    return {"standing": "good", "advice": None}
