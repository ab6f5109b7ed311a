"""A stored model as it is now, whoever changes it."""

from collections.abc import Callable
from pathlib import Path

from evergrow.errors import EvergrowError
from evergrow.export.files import is_onnx
from evergrow.export.runtime import ExportedModel
from evergrow.model.loaded import LoadedModel
from evergrow.model.predictor import Predictor
from evergrow.storage.folder import MANIFEST
from evergrow.utils.files import is_exported, signature_of
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress


def following(own: Callable[[], Predictor], path: Path | None) -> Callable[[], Predictor]:
    """Give a function that gives the model which changed last: the `own` one, or that at the path."""
    watched = path and (path if is_exported(path) else path / MANIFEST)
    seen, signature = own(), watched and signature_of(watched)
    latest = seen

    def current() -> Predictor:
        nonlocal seen, signature, latest
        if own() is not seen:
            seen = latest = own()
        if path and watched and (now := signature_of(watched)) != signature:
            signature = now
            try:
                latest = ExportedModel(path) if is_onnx(path) else _reopened(path, latest)
            except EvergrowError as error:
                warn("It goes on with the model as it was. %s", error)
        return latest

    return current


def _reopened(path: Path, model: Predictor) -> Predictor:
    """The backbone stays loaded, unless another model has taken the place."""
    assert isinstance(model, LoadedModel)
    new = LoadedModel.open(path, None, model.loader.hardware, Progress(), shared=True)
    is_same = new.state.manifest.backbone.fingerprint == model.backbone.record.fingerprint
    return (model.at(new.state) if is_same and new.state.log.stamps[0] == model.state.log.stamps[0] else new).load()
