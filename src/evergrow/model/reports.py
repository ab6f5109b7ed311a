"""HTML pages with thumbnails, which show an evaluation's mistakes, an audit's findings or a preview's images."""

import base64
import os
from pathlib import Path

from evergrow.data.images.decoding import thumbnail
from evergrow.data.images.inputs import ImageSource
from evergrow.data.labelled import LabelledImages, max_per_class
from evergrow.errors import SettingsError
from evergrow.model.photo_search import HashedImages
from evergrow.model.photos import photo_of
from evergrow.results import Audit, Evaluation, Preview
from evergrow.utils.files import explain_write_errors, path_from, probe_writable, write_output

MAX_MISTAKES = 500
MAX_SUSPECTS = 250
MAX_DUPLICATE_GROUPS = 125
MAX_SAMPLES_PER_CLASS = 6
MAX_SAMPLES = 1200
THUMBNAIL_SIDE = 256


def checked_destination(path: str | os.PathLike[str]) -> Path:
    """Return the file for a report. Call this before the work, so that a bad path is refused early."""
    file = path_from("The report", path)
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise SettingsError(f"{file} does not name an HTML file. Give one that ends in .html.")
    with explain_write_errors(file):
        probe_writable(file.parent)
    return file


def write_mistakes(file: Path, result: Evaluation, wrong_images: LabelledImages) -> None:
    """Write the report of an evaluation. `wrong_images` are in the order of its mistakes."""
    mistakes = result.mistakes[:MAX_MISTAKES]
    shown = [(mistake, thumbnail_url(wrong_images[index], index)) for index, mistake in enumerate(mistakes)]
    _write(file, "mistakes.html", result=result, shown=shown, origin=wrong_images.origin)


def write_audit(file: Path, result: Audit, photos: HashedImages | None) -> None:
    """Write the report of an audit. Only the examples that are among `photos` get a picture."""
    suspects = result.suspects[:MAX_SUSPECTS]
    duplicates = result.duplicates[:MAX_DUPLICATE_GROUPS]
    shown_ids = {suspect.example for suspect in suspects}
    shown_ids.update(example.example for group in duplicates for example in group)
    thumbnails = {}
    if photos:
        for example_id in shown_ids:
            index = photos.index_by_photo.get(photo_of(example_id))
            if index is not None:
                thumbnails[example_id] = thumbnail_url(photos.images[index], index)
    _write(file, "audit.html", result=result, suspects=suspects, duplicates=duplicates, thumbnails=thumbnails)


def write_preview(file: Path, result: Preview, images: LabelledImages) -> None:
    """Write the report of a preview, with evenly spaced samples of each class."""
    shown: dict[str, list[tuple[str | None, str]]] = {name: [] for name in result.counts}
    if images:
        samples = images.thinned(min(MAX_SAMPLES_PER_CLASS, max_per_class(images.counts(), MAX_SAMPLES)))
        for index, label in enumerate(samples.labels):
            shown[samples.classes[label]].append((samples.path(index), thumbnail_url(samples[index], index)))
    _write(file, "preview.html", result=result, shown=shown, origin=images.origin)


def thumbnail_url(image: ImageSource, index: int, side: int = THUMBNAIL_SIDE) -> str:
    """Return a small copy of an image as a data URL. An error message identifies the image by `index`."""
    jpeg = thumbnail(image, index, side)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def render(template: str, **values: object) -> str:
    """Fill in a template of this package. Bytes of a file name that are not valid UTF-8 are shown as escapes."""
    from evergrow.utils.pages import render_page

    return render_page(__package__, template, **values).encode(errors="backslashreplace").decode()


def _write(file: Path, template: str, **values: object) -> None:
    write_output(file, render(template, **values).encode())
