"""Exporting a model. The path's suffix chooses the kind of file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evergrow.errors import SettingsError, as_option, first_few
from evergrow.export.exported_model import is_onnx
from evergrow.export.onnx_file import build_onnx_file
from evergrow.export.website import write_website
from evergrow.model.loaded import LoadedModel
from evergrow.results import Export
from evergrow.storage.snapshot import is_snapshot, zip_snapshot
from evergrow.utils.files import explain_write_errors, is_exported, probe_writable, write_output
from evergrow.utils.reporting import warn


def export(loaded: LoadedModel, path: Path, int8: bool, web: bool) -> Export:
    """Implement `Classifier.export`, which describes the arguments."""
    if loaded.search and (web or is_onnx(path)):
        remedy = "copy the model's folder" if loaded.classes.normal_ids else "export a snapshot, FILE.zip"
        raise SettingsError(
            "An ONNX file or a web page classifies whole images with one backbone, so it cannot hold what this model "
            f"has learned to locate. To hand that on, {remedy}."
        )
    result = write_website(loaded, path) if web else _write_file(loaded, path, int8)
    exposed = loaded.model.exposed_classes()
    if exposed:
        warn("%s", exposure_warning(exposed))
    return replace(result, exposed_classes=exposed)


def exposure_warning(classes: Sequence[str]) -> str:
    return (
        f"For these classes, the export gives away the embedding of one photo: {first_few(classes, 20)}. "
        "A likeness of the photo can be made from its embedding. If the photo is private, forget it before you export."
    )


def _write_file(loaded: LoadedModel, file: Path, int8: bool) -> Export:
    _check_destination(file, int8)
    if is_onnx(file):
        content, result = build_onnx_file(loaded, int8)
    else:
        content = zip_snapshot(loaded.state_to_save(), file.stem)
        result = Export(len(content))
    write_output(file, content)
    return result


def _check_destination(file: Path, int8: bool) -> None:
    """Raise SettingsError now, before the slow work, if the file cannot or must not be written."""
    if not is_exported(file):
        raise SettingsError(f"{file} is not a valid name for an export. Use one that ends in .onnx or .zip.")
    if not is_onnx(file):
        if int8:
            raise SettingsError(f"A snapshot holds no backbone, so leave {as_option('int8')} out, or export to .onnx.")
        if file.exists() and not is_snapshot(file):
            raise SettingsError(f"{file} exists and is not a snapshot, so it is not replaced. Choose another name.")
    with explain_write_errors(file):
        probe_writable(file.parent)
