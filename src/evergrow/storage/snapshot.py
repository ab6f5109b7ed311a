"""A model as it is handed on: able to predict and to learn on, with no table of examples, path or history."""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import safetensors.numpy

from evergrow.data.class_names import folder_name
from evergrow.data.sources.trees import open_tree
from evergrow.errors import DataError, ModelError
from evergrow.storage.folder import MANIFEST, NAMED_FILE, ModelFolder
from evergrow.storage.records import BackboneRecord, Change, Log, Value, digest
from evergrow.storage.state import State
from evergrow.utils.files import cache_folder, write_atomically


def snapshot(state: State) -> State:
    """The log keeps only which classes came together, which a paper's method and `evaluate` need."""
    manifest, changes = state.manifest, []
    left = {row.id: row.images for row in manifest.classes}
    for change in (task.change for task in state.tasks):
        if counts := {id_: left.pop(id_) for id_ in change.classes if id_ in left}:
            facts = {"training": _without_paths(change.training), "notes": change.notes}
            changes.append(Change(kind=change.kind, classes=list(counts), images=list(counts.values()), **facts))
    weights = safetensors.numpy.save(state.tensors("method.") | state.tensors("head."))
    stamp = digest(manifest.stamp.encode())
    log = Log(changes=changes, stamps=[stamp]).to_bytes()
    fields = {
        "recipe": _without_paths(manifest.recipe),
        "backbone": manifest.backbone.model_copy(update=_without_paths({"name": manifest.backbone.name})),
        "classes": [row.model_copy(update={"former_names": []}) for row in manifest.classes],
        "weights": digest(weights),
        "log": digest(log),
    }
    return State(manifest.model_copy(update=fields | {"stamp": stamp, "examples": []}), log, weights)


def zipped(state: State, name: str) -> bytes:
    """Give a snapshot as a zip file, which unpacks to a model's folder of this name."""
    if Path(state.manifest.backbone.name).is_absolute():
        with suppress(OSError):
            (note := _backbone_note(state.manifest.backbone)).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(note, state.manifest.backbone.name.encode())
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        ModelFolder(folder).write(snapshot(state))
        for file in Path(folder).glob("[!.]*"):
            archive.write(file, f"{folder_name(name)}/{file.name}")
    return content.getvalue()


def is_snapshot(file: Path) -> bool:
    """An archive of photos is not, and nor is a zipped model that has examples."""
    try:
        return not read_snapshot(file).chunks
    except ModelError:
        return False


def read_snapshot(file: Path) -> State:
    try:
        tree = open_tree(file)
        if not (manifest := tree.find(MANIFEST)):
            raise ModelError(f"{file} is not a model: it has no {MANIFEST}. Write one with `evergrow export`.")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name in tree.names:
                if name.parent == manifest.parent and (name == manifest or NAMED_FILE.fullmatch(name.name)):
                    Path(folder, name.name).write_bytes(tree.read(name))
            try:
                return ModelFolder(folder).read()
            except ModelError as error:
                raise ModelError(str(error).replace(folder, str(file))) from None
    except DataError as error:
        raise ModelError(str(error)) from error


def backbone_folder(backbone: BackboneRecord) -> str | None:
    """A snapshot does not say where a backbone's folder is, so the machine that made it keeps that in its cache."""
    with suppress(OSError):
        if backbone.name.startswith("./") and Path(folder := _backbone_note(backbone).read_text("utf-8")).is_dir():
            return folder
    return None


def _backbone_note(backbone: BackboneRecord) -> Path:
    return cache_folder() / "backbones" / backbone.fingerprint


def _without_paths(values: Mapping[str, Value]) -> dict[str, Value]:
    """A setting that names a local file or folder keeps only its last part."""

    def shortened(text: str) -> str:
        path = PureWindowsPath(text)  # it reads both kinds of slash
        return f"./{path.name}" if path.root else text

    return {key: shortened(value) if isinstance(value, str) else value for key, value in values.items()}
