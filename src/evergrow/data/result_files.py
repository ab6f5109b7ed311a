"""Writing predictions as an object detector's result file. `formats.detections` reads both formats again."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from evergrow.data.images.boxes import DECIMALS, Box
from evergrow.data.images.decoding import upright_size
from evergrow.data.sources.unlabelled import list_photos
from evergrow.errors import ImageError
from evergrow.results import Prediction

MEGADETECTOR_VERSION = "1.4"
MEGADETECTOR_CATEGORY = "animal"
"""Timelapse and other tools select detections by this name, so every region has it. The class is a classification."""
UNKNOWN_CATEGORY = "unknown"
UNKNOWN_ID = 0
"""The id of regions that are unknown or have no label. The model's classes are numbered from 1."""


def coco_results(
    results: Iterable[Prediction | ImageError], classes: Sequence[str], root: Path
) -> list[dict[str, Any]]:
    """Return one detection for each prediction that has a box.

    The format has only ids. So each detection also names its file, relative to `root`, and its class.
    """
    with_boxes = [result for result in results if isinstance(result, Prediction) and result.box]
    paths = list(dict.fromkeys(str(prediction.path) for prediction in with_boxes))
    photos = list_photos(paths, "listed in a result file")
    sizes = {path: upright_size(photos[index]) for index, path in enumerate(paths)}
    image_ids = _image_ids(paths, root)
    category_ids = _category_ids(classes)

    detections = []
    for prediction in with_boxes:
        path = str(prediction.path)
        width, height = sizes[path]
        x, y, box_width, box_height = _corner_and_size(prediction)
        label = None if prediction.unknown else prediction.label
        detections.append(
            {
                "image_id": image_ids[path],
                "file_name": _relative(path, root),
                "category_id": category_ids.get(label, UNKNOWN_ID),
                "category_name": label or UNKNOWN_CATEGORY,
                "bbox": [round(value, 2) for value in (x * width, y * height, box_width * width, box_height * height)],
                "score": _score(prediction),
                "confidence": round(prediction.confidence, DECIMALS),
            }
        )
    return detections


def megadetector_results(
    results: Iterable[Prediction | ImageError], classes: Sequence[str], root: Path
) -> dict[str, Any]:
    """Return a file with one entry per photo, whose path is relative to `root`."""
    category_ids = _category_ids(classes)
    images: dict[str, dict[str, Any]] = {}
    for result in results:
        if isinstance(result, ImageError):
            file = _relative(result.source, root)
            images[file] = {"file": file, "failure": result.reason}
            continue
        file = _relative(str(result.path), root)
        entry = images.setdefault(file, {"file": file, "detections": []})
        if not result.box:
            continue
        classifications = [[str(category_ids[one.label]), round(one.confidence, DECIMALS)] for one in result.top]
        if result.unknown or result.label is None:
            classifications = [[str(UNKNOWN_ID), round(result.novelty, DECIMALS)]]
        entry["detections"].append(
            {
                "category": "1",
                "conf": _score(result),
                "bbox": _corner_and_size(result),
                "classifications": classifications,
            }
        )

    now = f"{datetime.now():%Y-%m-%d %H:%M:%S}"
    names = {UNKNOWN_ID: UNKNOWN_CATEGORY} | {number: name for name, number in category_ids.items()}
    return {
        "info": {
            "format_version": MEGADETECTOR_VERSION,
            "detector": "evergrow",
            "detection_completion_time": now,
            "classifier": "evergrow",
            "classification_completion_time": now,
            "detector_metadata": {
                "typical_detection_threshold": 0.5,
                "conservative_detection_threshold": 0.25,
            },
            "classifier_metadata": {"typical_classification_threshold": 0.5},
        },
        "detection_categories": {"1": MEGADETECTOR_CATEGORY},
        "classification_categories": {str(number): name for number, name in names.items()},
        "images": list(images.values()),
    }


def _category_ids(classes: Sequence[str]) -> dict[str | None, int]:
    return {name: number for number, name in enumerate(classes, start=1)}


def _image_ids(paths: Sequence[str], root: Path) -> dict[str, int | str]:
    """As in COCO's own files, a photo whose name is a number has that as its id. Any other has its path."""
    stems = {path: Path(path).stem for path in paths}
    numbers = {path: int(stem) for path, stem in stems.items() if stem.isascii() and stem.isdecimal()}
    counts = Counter(numbers.values())
    return {path: numbers[path] if counts[numbers.get(path, -1)] == 1 else _relative(path, root) for path in paths}


def _relative(path: str, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def _corner_and_size(prediction: Prediction) -> list[float]:
    assert prediction.box
    box = Box(*prediction.box)
    return [round(value, DECIMALS) for value in (box.x0, box.y0, box.x1 - box.x0, box.y1 - box.y0)]


def _score(prediction: Prediction) -> float:
    """A box that the user gave without a score is certain."""
    return 1.0 if prediction.score is None else round(prediction.score, DECIMALS)
