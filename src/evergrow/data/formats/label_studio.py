"""Label Studio's JSON: a list of tasks, each with a photo's address and the answers that people gave for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from evergrow.data.formats.annotations import Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document
from evergrow.data.images.formats import has_image_suffix
from evergrow.errors import DataError, as_option, first_few

LABEL_KEYS = ("choices", "taxonomy", "rectanglelabels", "polygonlabels", "ellipselabels", "labels")
"""The keys under which a result can hold its labels. Each type of control has its own."""
PERCENT_SIZE = (100, 100)


def read(document: Document) -> list[Annotation] | None:
    """Read the people's answers. A model's predictions are not labels, and are ignored."""
    tasks = document.json
    if not _is_task_list(tasks):
        return None
    photos = []
    answers_by_question: dict[str, list[Annotation]] = defaultdict(list)
    for task in tasks:
        photo = _photo_of(task)
        photos.append(photo)
        for result in _results_of(task):
            question = str(result.get("from_name"))
            answers_by_question[question] += annotations_of_result(photo, result | result["value"])

    annotations = []
    if answers_by_question:
        annotations = answers_by_question[_choose_question(document, list(answers_by_question))]
    labelled_photos = {annotation.photo for annotation in annotations}
    return annotations + [Annotation(photo, None) for photo in photos if photo not in labelled_photos]


def annotations_of_result(photo: str, result: Mapping[str, Any]) -> Iterator[Annotation]:
    """Convert one result. It must hold the keys of its `value`, together with the photo's original size, if known."""
    for key in LABEL_KEYS:
        for label in result.get(key, ()):
            if isinstance(label, list):  # a path through a taxonomy, whose last item is the class
                label = label[-1]
            yield Annotation(photo, str(label), _rectangle(result))


def _is_task_list(data: Any) -> bool:
    if not (isinstance(data, list) and data and isinstance(data[0], dict) and "data" in data[0]):
        return False
    return any(isinstance(task["data"], dict) for task in data)


def _photo_of(task: Mapping[str, Any]) -> str:
    """Return the first text in a task's data that looks like an image's address, or else its first text."""
    texts = [value for value in task["data"].values() if isinstance(value, str)]
    for text in texts:
        is_local_file = "?d=" in text  # Label Studio serves local files as `/data/local-files/?d=PATH`
        if is_local_file or has_image_suffix(text.partition("?")[0]):
            return text
    return texts[0]


def _results_of(task: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a task's results that hold labels. Skipped answers do not count, and ground truth overrides the rest."""
    answers = task.get("annotations") or task.get("completions") or []
    completed = [answer for answer in answers if not (answer.get("was_cancelled") or answer.get("skipped"))]
    ground_truth = [answer for answer in completed if answer.get("ground_truth")]
    for answer in ground_truth or completed:
        for result in answer["result"]:
            if "value" in result and any(key in result["value"] for key in LABEL_KEYS):
                yield result


def _choose_question(document: Document, questions: list[str]) -> str:
    """Choose among the questions that a project asks about each photo, which are named after their controls."""
    columns = document.context.columns
    if columns and columns[1] in questions:
        return columns[1]
    if columns or len(questions) > 1:
        remedy = as_option("columns", ["image", questions[0]])
        raise DataError(
            f"{document.path} has the answers to {first_few(questions)}. Choose one, such as with {remedy}."
        )
    return questions[0]


def _rectangle(result: Mapping[str, Any]) -> Rectangle | None:
    """Return the rectangle around a result's shape, in percent of the upright photo, or None if it has no shape."""
    width = parse_coordinate(result.get("original_width") or 100)
    height = parse_coordinate(result.get("original_height") or 100)
    points = _points(result)
    if points is None:
        return None
    # A shape rotates about its `x` and `y`. Percentages would distort the angle, so scale to the photo's proportions.
    scaled = Rectangle.around([value for x, y in points for value in (x * width, y * height)])
    scaled = scaled.rotated(result.get("rotation") or 0, result.get("x", 0) * width, result.get("y", 0) * height)
    return Rectangle(
        scaled.left / width, scaled.top / height, scaled.right / width, scaled.bottom / height, PERCENT_SIZE
    )


def _points(result: Mapping[str, Any]) -> list[tuple[float, float]] | None:
    """Return a polygon's points, or two opposite corners of an ellipse or a rectangle."""
    if "points" in result:
        return list(result["points"])
    if "radiusX" in result:
        x, y = result["x"], result["y"]
        return [(x - result["radiusX"], y - result["radiusY"]), (x + result["radiusX"], y + result["radiusY"])]
    if "width" in result:
        x, y = result["x"], result["y"]
        return [(x, y), (x + result["width"], y + result["height"])]
    return None
