"""Label Studio's JSON: a list of tasks, each with a photo's address and the answers that people gave for it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evergrow.data.formats.annotations import PERCENT_SIZE, Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document
from evergrow.data.images.formats import has_image_suffix
from evergrow.errors import DataError, as_option, first_few

LABEL_KEYS = ("choices", "taxonomy", "rectanglelabels", "polygonlabels", "ellipselabels", "labels")
"""The keys under which a result can hold its labels. Each type of control has its own."""
VALUE_FIELDS = {*LABEL_KEYS, "x", "y", "width", "height", "rotation", "points", "radiusX", "radiusY", "closed"}
TAXONOMY_SEPARATOR = " > "


def read(document: Document) -> list[Annotation] | None:
    """Read the people's answers. A model's predictions are not labels, and are ignored."""
    tasks = document.json
    if not _is_task_list(tasks):
        return None
    photos = []
    answers_by_question: dict[str, list[Annotation]] = defaultdict(list)
    for task in tasks:
        photos.append(_photos_of(task)[0])
        for annotator, result in _results_of(task):
            document.note_unread(result["value"], VALUE_FIELDS)
            for annotation in annotations_of_result(_photo_of(document, task, result), result | result["value"]):
                answers_by_question[str(result.get("from_name"))].append(annotation._replace(annotator=annotator))

    annotations = with_short_names(_chosen_answers(document, answers_by_question))
    answered = {annotation.photo for annotation in annotations}
    return annotations + [Annotation(photo, None) for photo in photos if photo not in answered]


def annotations_of_result(photo: str, result: Mapping[str, Any]) -> Iterator[Annotation]:
    """Convert one result. It must hold the keys of its `value`, together with the photo's original size, if known.

    The label from a taxonomy is its whole path, which `with_short_names` shortens afterwards.
    """
    for key in LABEL_KEYS:
        for label in result.get(key, ()):
            name = _TaxonomyPath(TAXONOMY_SEPARATOR.join(label)) if isinstance(label, list) else str(label)
            yield Annotation(photo, name, _rectangle(result))


class _TaxonomyPath(str):
    """A label such as `fruit > apple`."""

    @property
    def leaf(self) -> str:
        return self.rpartition(TAXONOMY_SEPARATOR)[2]


def with_short_names(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Shorten each path through a taxonomy to its last item, unless another path ends in the same item."""
    paths = {annotation.label for annotation in annotations if isinstance(annotation.label, _TaxonomyPath)}
    uses = Counter(path.leaf for path in paths)
    names: dict[str | None, str] = {path: path.leaf if uses[path.leaf] == 1 else str(path) for path in paths}
    return [one._replace(label=names[one.label]) if one.label in names else one for one in annotations]


def _is_task_list(data: Any) -> bool:
    if not (isinstance(data, list) and data and isinstance(data[0], dict) and "data" in data[0]):
        return False
    return any(isinstance(task["data"], dict) for task in data)


def _photos_of(task: Mapping[str, Any]) -> list[str]:
    """Return the texts in a task's data that look like an image's address, or else its first text."""
    values = [item for value in task["data"].values() for item in (value if isinstance(value, list) else [value])]
    texts = [value for value in values if isinstance(value, str)]
    # Label Studio serves local files as `/data/local-files/?d=PATH`.
    return [text for text in texts if "?d=" in text or has_image_suffix(text.partition("?")[0])] or texts[:1]


def _photo_of(document: Document, task: Mapping[str, Any], result: Mapping[str, Any]) -> str:
    """Return the photo that a result is about. Raises DataError if the task has several, and that is unclear."""
    photos = _photos_of(task)
    if len(set(photos)) == 1:
        return photos[0]
    # `to_name` names an image's tag in the interface. That is usually also its key in the data.
    data = task["data"]
    columns = document.context.choices.columns
    photo = data.get(result.get("to_name")) or (columns and data.get(columns[0]))
    if isinstance(photo, list) and "item_index" in result:
        photo = photo[result["item_index"]]
    if not isinstance(photo, str) or photo not in photos:
        keys = [key for key, value in data.items() if value in photos] or list(data)
        raise DataError(
            f"A task in {document.path} has several photos, under {first_few(keys)}, and it is unclear which of them "
            f"{result.get('to_name')} is. Name it, such as with "
            f"{as_option('columns', [keys[0], str(result.get('from_name'))])}."
        )
    return photo


def _results_of(task: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a task's results, each with the number of its answer.

    Skipped answers do not count, and ground truth overrides the rest.
    """
    answers = task.get("annotations") or task.get("completions") or []
    completed = [answer for answer in answers if not (answer.get("was_cancelled") or answer.get("skipped"))]
    ground_truth = [answer for answer in completed if answer.get("ground_truth")]
    for number, answer in enumerate(ground_truth or completed):
        for result in answer["result"]:
            if "value" in result:
                yield str(number), result


def _chosen_answers(document: Document, answers_by_question: Mapping[str, list[Annotation]]) -> list[Annotation]:
    """Choose among the questions that a project asks, which are named after their controls.

    Questions are rivals if they label the same photo or the same region. Otherwise all of them count.
    """
    questions = list(answers_by_question)
    columns = document.context.choices.columns
    if columns and columns[1] in questions:
        return answers_by_question[columns[1]]
    all_answers = [answer for answers in answers_by_question.values() for answer in answers]
    subjects = [{(one.photo, one.rectangle) for one in answers} for answers in answers_by_question.values()]
    mixes_boxes_and_photos = len({answer.rectangle is None for answer in all_answers}) > 1
    have_same_subject = sum(map(len, subjects)) > len(set().union(*subjects))
    if questions and (columns or have_same_subject or (len(questions) > 1 and mixes_boxes_and_photos)):
        remedy = as_option("columns", ["image", questions[0]])
        raise DataError(
            f"{document.path} has answers to several questions, which its project calls {first_few(questions)}. "
            f"Choose one, such as with {remedy}."
        )
    return all_answers


def _rectangle(result: Mapping[str, Any]) -> Rectangle | None:
    """Return the rectangle around a result's shape, in percent of the upright photo, or None if it has no shape."""
    width = parse_coordinate(result.get("original_width") or 100)
    height = parse_coordinate(result.get("original_height") or 100)
    points = _points(result)
    if points is None:
        return None
    # A shape rotates about its `x` and `y`. Percentages would distort the angle, so scale to the photo's proportions.
    scaled = Rectangle.around([value for x, y in points for value in (x * width, y * height)])
    scaled = scaled.rotated(result.get("rotation") or 0, (result.get("x", 0) * width, result.get("y", 0) * height))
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
