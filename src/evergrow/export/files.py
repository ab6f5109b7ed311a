"""Choosing by a path's suffix what to write, and what to open."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evergrow.encoders.hardware import choose_hardware
from evergrow.errors import SettingsError, option, some
from evergrow.export.onnx import checked_onnx
from evergrow.export.runtime import ExportedModel
from evergrow.export.website import write_website
from evergrow.model.loaded import LoadedModel
from evergrow.model.predictor import Predictor
from evergrow.results import Export
from evergrow.storage.folder import ModelFolder
from evergrow.storage.snapshot import is_snapshot, read_state, zipped
from evergrow.storage.state import Summary
from evergrow.utils.files import ONNX_SUFFIX, is_exported, probe_writable, write_output, writing
from evergrow.utils.hardware import Hardware
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress


def is_onnx(path: Path) -> bool:
    return is_exported(path) and path.suffix.lower() == ONNX_SUFFIX


def export(loaded: LoadedModel, file: Path, int8: bool, web: bool) -> Export:
    result = _write(loaded, file, int8, web)
    if exposed := loaded.model.exposed_classes():
        warn("%s", exposure_warning(exposed))
    return replace(result, exposed_classes=exposed)


def exposure_warning(classes: Sequence[str]) -> str:
    return (
        f"For these classes, the export gives away the embedding of one photo: {some(classes, 20)}. "
        "A likeness of the photo can be made from its embedding. If the photo is private, forget it before you export."
    )


def _write(loaded: LoadedModel, file: Path, int8: bool, web: bool) -> Export:
    if web:
        return write_website(loaded, file, lambda: _onnx(loaded, int8=True))
    if not is_exported(file):
        raise SettingsError(f"{file} names no file to export to. Give one that ends in .onnx, or in .zip.")
    if int8 and not is_onnx(file):
        raise SettingsError(f"A snapshot holds no backbone, so leave {option('int8')} out, or export to .onnx.")
    if not is_onnx(file) and file.exists() and not is_snapshot(file):
        raise SettingsError(f"{file} exists and is not a snapshot, so it is not replaced. Choose another name.")
    with writing(file):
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
        loaded = LoadedModel(loaded.model, loader)
    return checked_onnx(loaded, int8)


def open_predictor(
    path: Path, backbone: str | os.PathLike[str] | None, device: object, precision: str, progress: Progress
) -> Predictor:
    """Open a model's folder, a snapshot or an ONNX file, ready to predict."""
    if not is_onnx(path):
        return LoadedModel.open(path, backbone, choose_hardware(device, precision), progress).load()
    given = {"device": str(device).lower() not in ("auto", "cpu"), "precision": str(precision).lower() != "auto"}
    refuse_options(path, **given, backbone=backbone)
    return ExportedModel(path)


def read_summary(path: Path, whole: bool) -> Summary:
    """Read what needs no backbone. Of a folder, that is the `whole` state only if that is asked for."""
    if is_onnx(path):
        return open_predictor(path, None, "auto", "auto", Progress()).state
    return read_state(path) if whole or is_exported(path) else ModelFolder(path).summary()


def refuse_options(file: Path, **given: object) -> None:
    """A file runs as it was written, so no option may seem to change that."""
    if options := [option(name) for name, value in given.items() if value]:
        raise SettingsError(
            f"{file} runs just as it was exported. Leave {' and '.join(options)} out, or name the model's folder."
        )
