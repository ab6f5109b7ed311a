"""Label Studio's JSON: tasks, each with its photo's address and its annotations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from evergrow.data.formats.document import Document
from evergrow.data.formats.marks import Mark, Region, number
from evergrow.data.images.formats import has_image_suffix
from evergrow.errors import DataError, option, some

BOOKKEEPING = {"annotation_id", "annotator", "created_at", "updated_at", "id", "lead_time", "agreement"}
"""Its CSV and its short JSON have these columns beside the photo and the label."""
KINDS = "choices", "taxonomy", "rectanglelabels", "polygonlabels", "ellipselabels", "labels"


def read(document: Document) -> list[Mark] | None:
    """A model's predictions and skipped tasks are no labels. An annotation that is ground truth overrides the rest."""
    tasks = document.json
    if not (isinstance(tasks, list) and tasks and isinstance(tasks[0], dict) and "data" in tasks[0]):
        return None
    if not any(isinstance(task["data"], dict) for task in tasks):
        return None
    photos, answers = [], defaultdict[str, list[Mark]](list)
    for task in tasks:
        texts = [value for value in task["data"].values() if isinstance(value, str)]
        photo = [*(text for text in texts if has_image_suffix(text.partition("?")[0]) or "?d=" in text), *texts][0]
        given = task.get("annotations") or task.get("completions") or []
        given = [each for each in given if not (each.get("was_cancelled") or each.get("skipped"))]
        chosen = [each for each in given if each.get("ground_truth")] or given
        photos.append(photo)
        for result in (result for each in chosen for result in each["result"] if "value" in result):
            if any(kind in result["value"] for kind in KINDS):
                answers[str(result.get("from_name"))] += marks_of(photo, result | result["value"])
    marks = answers[_question(document, list(answers))] if answers else []
    labelled = {mark.photo for mark in marks}
    return marks + [Mark(photo, None) for photo in photos if photo not in labelled]


def _question(document: Document, names: list[str]) -> str:
    """A project may ask several things of a photo. They are told apart by the names of their controls."""
    if (columns := document.context.columns) and columns[1] in names:
        return columns[1]
    if columns or len(names) > 1:
        remedy = option("columns", ["image", names[0]])
        raise DataError(f"{document.path} has the answers to {some(names)}. Choose one, such as with {remedy}.")
    return names[0]


def marks_of(photo: str, value: Mapping[str, Any]) -> Iterator[Mark]:
    """Take a result's value, with the size of its photo. Of a path in a taxonomy, the end is the class."""
    for label in (label for kind in KINDS for label in value.get(kind, ())):
        yield Mark(photo, str(label[-1] if isinstance(label, list) else label), _region(value))


def _region(value: Mapping[str, Any]) -> Region | None:
    """Positions are in percent of the upright photo. A shape turns about its `x` and `y`, in pixels."""
    width, height = number(value.get("original_width") or 100), number(value.get("original_height") or 100)
    if "points" in value:
        points = value["points"]
    elif "radiusX" in value:
        points = [(value["x"] + side * value["radiusX"], value["y"] + side * value["radiusY"]) for side in (-1, 1)]
    elif "width" in value:
        points = [(value["x"], value["y"]), (value["x"] + value["width"], value["y"] + value["height"])]
    else:
        return None
    region = Region.around([each for x, y in points for each in (x * width, y * height)])
    region = region.rotated(value.get("rotation") or 0, value.get("x", 0) * width, value.get("y", 0) * height)
    return Region(region.left / width, region.top / height, region.right / width, region.bottom / height, (100, 100))
