"""An evaluation's mistakes, or an audit, as one page of thumbnails."""

import base64
import os
from pathlib import Path

from evergrow.data.images.decode import thumbnail
from evergrow.data.labelled import LabelledImages
from evergrow.errors import SettingsError
from evergrow.model.examples import photo_of
from evergrow.model.finding import Found
from evergrow.results import Audit, Evaluation
from evergrow.utils.files import path_from, probe_writable, write_output, writing

MOST_SHOWN, SIDE = 500, 256


def destination(given: str | os.PathLike[str]) -> Path:
    """Refuse, before the work, a place that cannot take the page."""
    file = path_from("The report", given)
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise SettingsError(f"{file} does not name an HTML file. Give one that ends in .html.")
    with writing(file):
        probe_writable(file.parent)
    return file


def write_mistakes(file: Path, result: Evaluation, wrong: LabelledImages) -> None:
    """`wrong` are the images of the result's mistakes."""
    shown = [(mistake, _thumbnail(wrong, index)) for index, mistake in enumerate(result.mistakes[:MOST_SHOWN])]
    _write(file, "mistakes.html", result=result, shown=shown, origin=wrong.origin)


def write_audit(file: Path, result: Audit, found: Found | None) -> None:
    suspects, duplicates = result.suspects[: MOST_SHOWN // 2], result.duplicates[: MOST_SHOWN // 4]
    shown = {each.example for each in suspects} | {each.example for group in duplicates for each in group}
    thumbnails = {
        example: _thumbnail(found.images, found.places[photo_of(example)])
        for example in shown
        if found and photo_of(example) in found.places
    }
    _write(file, "audit.html", result=result, suspects=suspects, duplicates=duplicates, thumbnails=thumbnails)


def _write(file: Path, template: str, **values: object) -> None:
    from evergrow.utils.pages import rendered  # only a report needs Jinja

    write_output(file, rendered(__package__, template, **values).encode(errors="backslashreplace"))


def _thumbnail(images: LabelledImages, index: int) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(thumbnail(images[index], index, SIDE)).decode()}"
