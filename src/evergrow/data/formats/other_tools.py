"""Recognising the files of tools whose layouts are not read, so that the error names the tool and a way out."""

import re
from typing import NamedTuple

from evergrow.data.formats.document import Document
from evergrow.errors import DataError, as_option

WRITE_A_TABLE = "Write the labels as a CSV file with the header path,label"
MAX_SEARCHED_BYTES = 2**20


class OtherToolError(DataError):
    """A file certainly holds labels, in a layout that is not read."""


class _Tool(NamedTuple):
    """A file belongs to the tool if its name and the start of its content match the two patterns."""

    description: str
    file_name: str
    content: bytes
    remedy: str


TOOLS = (
    _Tool("Edge Impulse's labels", r"(info|bounding_boxes)\.labels", b"", WRITE_A_TABLE),
    _Tool(
        "a project of Teachable Machine",
        r".*\.tm",
        b"",
        "Download each class's samples there, and learn each of those archives with {label}",
    ),
    _Tool("keywords in XMP", r".*\.xmp", rb"<dc:subject>\s*<rdf:Bag>\s*<rdf:li", WRITE_A_TABLE),
    _Tool(
        "the labels of the VGG Image Annotator",
        r".*\.(csv|json)",
        rb"file_attributes|_via_img_metadata",
        "Export boxes from it in COCO's format, or write whole photos' labels as a CSV file with the header path,label",
    ),
    _Tool(
        "a FiftyOne data set",
        r"samples\.json",
        rb'"filepath"',
        "Export it as an ImageClassificationDirectoryTree or a COCODetectionDataset",
    ),
    _Tool("SageMaker Ground Truth's labels", r".*\.manifest", rb'"source-ref"', WRITE_A_TABLE),
    _Tool(
        "boxes as in KITTI, DOTA or OIDv4",
        r".*\.txt",
        rb"(?m)\A[A-Za-z][\w-]*( -?[\d.]+){4,}\s*$|^(-?[\d.]+ ){8}[A-Za-z]",
        "Convert them to COCO, Pascal VOC or YOLO",
    ),
    _Tool(
        "boxes as Keras lists them",
        r".*\.txt",
        rb"\A\S+\.\w+( \d+(,\d+){4})+\s",
        "Export them as COCO, Pascal VOC or YOLO",
    ),
    _Tool("Azure Machine Learning's boxes", r".*\.jsonl?", rb'"topX"', "Export them in COCO's format"),
    _Tool(
        "a table of a Camtrap DP package",
        r".*\.csv",
        rb"\A(?=.*mediaID)(?=.*deploymentID)",
        "Join observations.csv to media.csv by mediaID, and save filePath and scientificName "
        "under the header path,label",
    ),
    _Tool(
        "a detector's results",
        r".*\.json",
        rb'"detection_categories"|\A\s*\[\s*\{(?=[^{}]*"image_id")(?=[^{}]*"bbox")',
        "They are guesses and not labels. To classify their boxes, pass the file to `predict` as {boxes}",
    ),
)
SUFFIXES = (".labels", ".manifest", ".tm", ".xmp")
"""The suffixes that only these tools use."""


def refuse_other_tool(document: Document) -> None:
    """Raise OtherToolError if a file that no reader could use is from one of `TOOLS`."""
    for tool in TOOLS:
        if not re.fullmatch(tool.file_name, document.path.name, re.IGNORECASE):
            continue
        if not tool.content or re.search(tool.content, document.content[:MAX_SEARCHED_BYTES]):
            remedy = tool.remedy.format(label=as_option("label", "NAME"), boxes=as_option("boxes"))
            raise OtherToolError(f"{document.path} holds {tool.description}, which evergrow cannot learn. {remedy}.")
