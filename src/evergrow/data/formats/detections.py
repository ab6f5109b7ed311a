"""Object detectors' result files, in COCO's results format and MegaDetector's. `data.result_files` writes them.

They hold a model's guesses, so they can supply the boxes to classify, but are never read as labels to learn.

References:
    https://cocodataset.org/#format-results
    https://lila.science/megadetector-output-format
"""

from evergrow.data.formats.annotations import UNIT_SIZE, Annotation, Rectangle, parse_coordinate
from evergrow.data.formats.document import Document


def read_coco_results(document: Document) -> list[Annotation] | None:
    """Read a list of detections. Without a `file_name`, a photo must be named after its `image_id`."""
    if document.context.needs_labels or not isinstance(document.json, list):
        return None
    if not all(isinstance(item, dict) and {"image_id", "bbox"} <= item.keys() for item in document.json[:1]):
        return None
    return [
        Annotation(
            photo=str(item.get("file_name") or item["image_id"]).removesuffix(".0"),  # a data frame saves ids as floats
            label=None,
            rectangle=Rectangle.from_corner(item["bbox"]),
            score=None if item.get("score") is None else parse_coordinate(item["score"]),
        )
        for item in document.json
    ]


def read_megadetector(document: Document) -> list[Annotation] | None:
    if document.context.needs_labels or b'"detection_categories"' not in document.content:
        return None
    annotations = []
    for image in document.json["images"]:
        for item in image.get("detections") or ():
            rectangle = Rectangle.from_corner(item["bbox"], UNIT_SIZE)
            annotations.append(Annotation(str(image["file"]), None, rectangle, score=parse_coordinate(item["conf"])))
    return annotations
