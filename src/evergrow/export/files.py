"""Choosing by a path's suffix what to write."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evergrow.errors import SettingsError, as_option, first_few
from evergrow.export.onnx import checked_onnx
from evergrow.export.runtime import is_onnx
from evergrow.export.website import write_website
from evergrow.model.loaded import LoadedModel
from evergrow.results import Export
from evergrow.storage.snapshot import is_snapshot, zipped
from evergrow.utils.files import explain_write_errors, is_exported, probe_writable, write_output
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import warn


def export(loaded: LoadedModel, file: Path, int8: bool, web: bool) -> Export:
    result = _write(loaded, file, int8, web)
    if exposed := loaded.model.exposed_classes():
        warn("%s", exposure_warning(exposed))
    return replace(result, exposed_classes=exposed)


def exposure_warning(classes: Sequence[str]) -> str:
    return (
        f"For these classes, the export gives away the embedding of one photo: {first_few(classes, 20)}. "
        "A likeness of the photo can be made from its embedding. If the photo is private, forget it before you export."
    )


def _write(loaded: LoadedModel, file: Path, int8: bool, web: bool) -> Export:
    if web:
        return write_website(loaded, file, lambda: _onnx(loaded, int8=True))
    if not is_exported(file):
        raise SettingsError(f"{file} names no file to export to. Give one that ends in .onnx, or in .zip.")
    if int8 and not is_onnx(file):
        raise SettingsError(f"A snapshot holds no backbone, so leave {as_option('int8')} out, or export to .onnx.")
    if not is_onnx(file) and file.exists() and not is_snapshot(file):
        raise SettingsError(f"{file} exists and is not a snapshot, so it is not replaced. Choose another name.")
    with explain_write_errors(file):
        probe_writable(file.parent)
    if is_onnx(file):
        content, result = _onnx(loaded, int8)
    else:
        content = zipped(loaded.state_to_save(), file.stem)
        result = Export(len(content))
    write_output(file, content)
    return result


def _onnx(loaded: LoadedModel, int8: bool) -> tuple[bytes, Export]:
    if loaded.loader.hardware != Hardware():
        loader = replace(loaded.loader, hardware=Hardware(), expected=loaded.loader.known, shared=False)
        loaded = type(loaded)(loaded.model, loader)
    return checked_onnx(loaded, int8)
