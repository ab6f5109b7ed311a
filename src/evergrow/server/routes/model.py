"""The routes that describe the model as a whole, and the one that downloads it."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Response
from fastapi.encoders import jsonable_encoder
from fastapi.responses import FileResponse, JSONResponse

from evergrow.data.formats.layouts import ANNOTATION_SUFFIXES
from evergrow.errors import counted
from evergrow.results import NONE_OF_THESE, HistoryEntry, is_notably_higher
from evergrow.server.review.queue import ReviewQueue
from evergrow.utils.files import SNAPSHOT_SUFFIX
from evergrow.view import FEW_IMAGES, ClassRow, ClassTable, ModelView, example_id

WEAK_BELOW = 0.8
"""The page marks a class as weak if its estimated accuracy is lower than this."""

MIN_CHECKED = 10
"""The page shows the model's estimated accuracy only if that rests on this many photos, and on most classes."""


def model_routes(queue: ReviewQueue) -> APIRouter:
    router = APIRouter()
    served = queue.served

    # The page asks for these often, and they change only with the model.
    cached_overview = lru_cache(maxsize=1)(_overview)

    @lru_cache(maxsize=1)
    def cached_history(_model: ModelView) -> list[HistoryEntry]:
        return served.history()  # `_model` is only the key of the cache

    @router.get("/model")
    def info() -> dict[str, Any]:
        """Return what `evergrow info --json` prints. A model that has learned nothing has only empty lists."""
        model = served.current()
        if not model.has_learned:
            return {
                "classes": [],
                "images": {},
                "estimated_accuracy": None,
                "estimated_accuracy_on_similar": None,
                "tasks": [],
            }
        return model.info()

    @router.get("/history")
    def history() -> dict[str, Any]:
        """Return the last twenty changes, the latest first."""
        return {"history": [asdict(entry) for entry in cached_history(served.current())]}

    @router.get("/download", response_class=Response)
    def download() -> Response:
        """Return a snapshot, or the exported file that is served.

        Neither holds the photos' names, paths or history. Both hold each class's mean embedding, which for a class of
        one photo is that photo's own embedding.
        """
        suffix = served.path.suffix if served.is_file else SNAPSHOT_SUFFIX
        file_name = quote(served.name, errors="replace") + suffix
        headers = {"content-disposition": f"attachment; filename*=UTF-8''{file_name}"}
        if served.is_file:
            served.require_present()
            return FileResponse(served.path, media_type="application/octet-stream", headers=headers)
        return Response(served.require_learned().snapshot(served.name), media_type="application/zip", headers=headers)

    @router.get("/page/overview", include_in_schema=False)
    def overview() -> JSONResponse:
        model = served.current()
        entries = cached_history(model)
        changes = []
        for entry, stamp in zip(entries, _stamps_of(entries, model), strict=True):
            photos = queue.store.photos_of_change(stamp, model) if stamp else []
            changes.append({**asdict(entry), "photos": [example_id(photo) for photo in photos]})
        undone = served.last_undone()
        folder = queue.store.pictures.root
        return JSONResponse(
            {
                **cached_overview(model),
                "history": jsonable_encoder(changes),
                "undone": undone.description if undone else None,
                "label_suffixes": sorted(ANNOTATION_SUFFIXES),
                "name": served.name,
                "read_only": served.read_only,
                "folder": str(folder) if folder else None,
                "collects": queue.collector is not None,
            }
        )

    return router


def _overview(model: ModelView) -> dict[str, Any]:
    """Return what the page shows of the model and its classes."""
    classes = []
    for row in model.classes.rows:
        standing, advice = _assess(row, model.classes)
        classes.append(
            {
                "id": row.id,
                "name": row.name,
                "images": row.images,
                "looks_like": row.looks_like,
                "is_normal": row.is_normal,
                "accuracy": row.accuracy,
                "standing": standing,
                "advice": advice,
            }
        )
    checked = [row.checked for row in model.classes.rows if row.images and row.name != NONE_OF_THESE]
    has_estimate = sum(checked) >= MIN_CHECKED and 2 * checked.count(0) < len(checked)
    on_similar = model.estimated_accuracy_on_similar
    return {
        "stamp": model.stamp,
        "estimated_accuracy": model.estimated_accuracy if has_estimate else None,
        "accuracy_on_similar": on_similar if is_notably_higher(on_similar, model.estimated_accuracy) else None,
        "reads_names": model.reads_names,
        "can_locate": model.can_locate,
        "judges_by_region": model.judges_by_region,
        "boxes_teach_finder": model.boxes_teach_finder,
        "download_warning": model.snapshot_warning(),
        "classes": classes,
    }


def _assess(row: ClassRow, classes: ClassTable) -> tuple[str, str | None]:
    """Return whether a class is good, weak, has few photos or is only named, and what would help it."""
    if row.name == NONE_OF_THESE:
        return "good", "Photos like these are called unknown."
    if not row.images:
        return "named", "A few photos will make it reliable."
    if row.accuracy is None or row.accuracy >= WEAK_BELOW:
        if row.images < FEW_IMAGES:
            return "few", f"Teach it {counted(FEW_IMAGES - row.images, 'more photo')}."
        return "good", None
    # A class is its own rival if it has since been merged with the class that it was mistaken for.
    if row.rival != row.id and row.rival in classes.by_id:
        return "weak", f"It is mistaken for {classes.by_id[row.rival].name}. Teach photos that show the difference."
    return "weak", "Teach it more photos, and more varied ones."


def _stamps_of(entries: Sequence[HistoryEntry], model: ModelView) -> list[str | None]:
    """Return the stamp that each change led to. The entries are in order from the latest.

    A `HistoryEntry` carries its stamp only while it can be undone. For an older entry, the stamp is found by stepping
    one further back in the model's list of all its stamps.
    """
    latest_first = model.stamps[::-1]
    stamps = []
    position = -1
    for entry in entries:
        position = latest_first.index(entry.stamp) if entry.stamp in latest_first else position + 1
        stamps.append(latest_first[position] if position < len(latest_first) else None)
    return stamps
