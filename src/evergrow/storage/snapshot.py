"""Snapshots: the form in which a model is shared with other people.

A snapshot can predict and go on learning, but it has no examples, paths or history. Its file is a zipped model folder.
An ONNX file carries a snapshot's manifest and log as metadata.
"""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import safetensors.numpy

from evergrow.data.class_names import folder_name
from evergrow.data.sources.trees import open_tree
from evergrow.errors import DataError, ModelError, SettingsError
from evergrow.storage.folder_reader import HASH_NAMED_FILE, MANIFEST, FolderReader
from evergrow.storage.model_folder import ModelFolder
from evergrow.storage.model_state import State
from evergrow.storage.schema import BackboneRecord, Change, Log, SettingValue, digest
from evergrow.utils.files import cache_folder, write_atomically

HIDDEN_PATH_PREFIX = "./"
"""In a snapshot, this stands for the folders of an absolute path: /home/ann/vit becomes ./vit."""


def make_snapshot(state: State) -> State:
    """Return a state without its examples, its records of single photos, its paths and its history.

    Raises:
        SettingsError: The model has normal photos.
    """
    manifest = state.manifest
    locators = manifest.locators
    if locators and locators.normal:
        raise SettingsError(
            "This model compares each image with patch embeddings of its normal photos, and a snapshot never "
            "contains those, because they reveal much of each photo. To hand the model on with them, copy its folder."
        )
    if locators:
        locators = locators.model_copy(update={"backbone": _hide_folder(locators.backbone), "boxed": []})
    weights = safetensors.numpy.save(state.tensors("method.") | state.tensors("head.") | state.tensors("locator."))
    # The snapshot starts a history of its own, so that saving never mistakes it for a state of the original model.
    stamp = digest(manifest.stamp.encode())
    log = Log(changes=_first_task_of_each_class(state), stamps=[stamp]).to_bytes()
    fields = {
        "recipe": _hide_paths(manifest.recipe),
        "backbone": _hide_folder(manifest.backbone),
        "classes": [row.model_copy(update={"former_names": []}) for row in manifest.classes],
        "weights": digest(weights),
        "log": digest(log),
        "examples": [],
        "locators": locators,
        "stamp": stamp,
    }
    return State(manifest.model_copy(update=fields), log, weights)


def zip_snapshot(state: State, name: str) -> bytes:
    """Return the content of a zip file with a state's snapshot. It unpacks to a model folder with this name."""
    _remember_backbone_folder(state.manifest.backbone)
    if state.manifest.locators:
        _remember_backbone_folder(state.manifest.locators.backbone)
    content = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content, "w") as archive:
        ModelFolder(folder).write(make_snapshot(state))
        for file in Path(folder).glob("[!.]*"):  # all but the lock file
            archive.write(file, f"{folder_name(name)}/{file.name}")
    return content.getvalue()


def read_snapshot(file: Path) -> State:
    """Read a snapshot, or any other zipped model folder. Raises ModelError."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            _unpack_model(file, Path(folder))
        except DataError as error:
            raise ModelError(str(error)) from error
        try:
            return FolderReader(folder).read()
        except ModelError as error:
            # The user knows the zip file, and not the temporary folder.
            raise ModelError(str(error).replace(folder, str(file))) from None


def is_snapshot(file: Path) -> bool:
    """Return whether a file is a snapshot. An archive of photos is not, and neither is a zipped model folder."""
    try:
        state = read_snapshot(file)
    except ModelError:
        return False
    has_history = state.log.changes != _first_task_of_each_class(state)
    return not (state.chunks or has_history)


def backbone_folder(backbone: BackboneRecord) -> str | None:
    """Return the local folder of a snapshot's backbone, if the snapshot was made on this machine.

    The snapshot itself does not reveal the path, so `zip_snapshot` leaves a note of it in the cache.
    """
    if not backbone.name.startswith(HIDDEN_PATH_PREFIX):
        return None
    try:
        folder = _backbone_note(backbone).read_text("utf-8")
        return folder if Path(folder).is_dir() else None
    except OSError:
        return None


def _first_task_of_each_class(state: State) -> list[Change]:
    """Return a log that says only which classes were learned together. The papers' methods and `evaluate` need that.

    Each class appears once, in the task that introduced it, with its current number of photos.
    """
    unlisted = {row.id: row.images for row in state.manifest.classes}
    changes = []
    for task in state.tasks:
        change = task.change
        image_counts = {}
        for class_id in change.classes:
            if class_id in unlisted:
                image_counts[class_id] = unlisted.pop(class_id)
        if image_counts:
            changes.append(
                Change(
                    kind=change.kind,
                    classes=list(image_counts),
                    images=list(image_counts.values()),
                    training=_hide_paths(change.training),
                    notes=change.notes,
                )
            )
    return changes


def _hide_folder(backbone: BackboneRecord) -> BackboneRecord:
    return backbone.model_copy(update={"name": _hide_path(backbone.name)})


def _hide_paths(settings: Mapping[str, SettingValue]) -> dict[str, SettingValue]:
    return {key: _hide_path(value) if isinstance(value, str) else value for key, value in settings.items()}


def _hide_path(text: str) -> str:
    """Shorten an absolute path to its last part. Any other text is returned as it is."""
    path = PureWindowsPath(text)  # this class understands both kinds of slash
    return HIDDEN_PATH_PREFIX + path.name if path.root else text


def _unpack_model(file: Path, folder: Path) -> None:
    """Copy the manifest and the hash-named files beside it out of an archive."""
    tree = open_tree(file)
    manifest = tree.find(MANIFEST)
    if not manifest:
        raise ModelError(f"{file} is not a model: it has no {MANIFEST}. Write one with `evergrow export`.")
    for member in tree.names:
        is_model_file = member == manifest or HASH_NAMED_FILE.fullmatch(member.name)
        if is_model_file and member.parent == manifest.parent:
            (folder / member.name).write_bytes(tree.read(member))


def _remember_backbone_folder(backbone: BackboneRecord) -> None:
    if not Path(backbone.name).is_absolute():
        return
    with suppress(OSError):  # without the note, the user is asked for the folder
        note = _backbone_note(backbone)
        note.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note, backbone.name.encode())


def _backbone_note(backbone: BackboneRecord) -> Path:
    return cache_folder() / "backbones" / backbone.fingerprint
