"""What an exported file holds beside its network."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evergrow.errors import ModelError
from evergrow.model.answerer import Answerer, HeadFacts
from evergrow.model.photos import PhotoTable
from evergrow.storage.manifest import Manifest
from evergrow.storage.state import Summary

PHOTO_TYPE = "<i8"


class Metadata(NamedTuple):
    state: Summary
    photos: PhotoTable
    head: HeadFacts


def metadata_of(model: Answerer, int8: bool) -> dict[str, str]:
    """Give entries of JSON, of which the first two serve any program.

    A file is handed on, so it does not say where the photos came from.
    """
    manifest, log = model.state.manifest, model.state.log
    changes = [change.model_copy(update={"source": None}) for change in log.changes]
    return {
        "classes": json.dumps(model.classes.names),
        "preprocessing": json.dumps(manifest.preprocessing.model_dump()),
        "precision": json.dumps("int8" if int8 else "float32"),
        "evergrow.manifest": manifest.kept()[1].decode(),
        "evergrow.log": log.model_copy(update={"changes": changes}).to_bytes().decode(),
        "evergrow.photos": json.dumps(base64.b64encode(model.photos.rows.astype(PHOTO_TYPE).tobytes()).decode()),
        "evergrow.head": json.dumps(model.head._asdict()),
    }


def read_metadata(entries: Mapping[str, str], file: Path) -> Metadata:
    if "evergrow.manifest" not in entries:
        is_ours = entries.keys() >= {"classes", "preprocessing"}
        cause = "was written by an earlier evergrow, for other programs" if is_ours else "was not written by evergrow"
        raise ModelError(f"{file} {cause}. Write one with `evergrow export`, or name the model's folder.")
    try:
        state = Summary(Manifest.parse(entries["evergrow.manifest"].encode(), file), entries["evergrow.log"].encode())
        rows = np.frombuffer(base64.b64decode(json.loads(entries["evergrow.photos"])), PHOTO_TYPE).reshape(-1, 2)
        return Metadata(state, PhotoTable(rows.astype(np.int64)), HeadFacts(**json.loads(entries["evergrow.head"])))
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"The metadata of {file} is damaged ({error}). Export the model again.") from error
