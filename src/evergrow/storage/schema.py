"""The content of a model's JSON files.

The manifest says what the model is now, and names all its other files by their hashes. The log lists the changes that
led there. It is a file of its own so that the manifest, which every command reads, does not grow with the history.

The names and the order of the fields are part of the stored format, and those of `Change` also enter every stamp.
"""

import hashlib
import json
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from pydantic_core import to_json

from evergrow.errors import ModelError
from evergrow.results import MIN_CHECKED_PER_CLASS, NONE_OF_THESE

FORMAT = 4
"""The format that this version of evergrow writes."""

HEAD_VERSION = 3
"""Increase this when calibration improves. Stored models with a lower version are then calibrated again on opening."""

MAX_UNDO_STEPS = 20

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
CommitHash = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
SettingValue = bool | int | float | str | None


class Record(BaseModel):
    """An immutable JSON object that allows no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackboneRecord(Record):
    """Which pretrained backbone a model uses. Its weights are not stored with the model.

    Attributes:
        name: A name on Hugging Face, or a local folder.
        fingerprint: The hash of the weights, by which any copy of the backbone can be verified.
        fingerprint_of: What was hashed. Format 1 hashed the weight file. Such a model gets the hash of the tensors the
            next time that it is saved with its backbone loaded.
        revision: The commit on Hugging Face. It is None for a local folder.
    """

    name: str
    fingerprint: Sha256
    fingerprint_of: Literal["tensors", "file"] = "tensors"
    revision: CommitHash | None = None


class Preprocessing(Record):
    """How an image becomes the backbone's input: it is scaled, its centre is cropped, and it is normalised.

    Attributes:
        image_size: The side of the square crop, in pixels.
        short_side: The length to which the image's shorter side is scaled, in pixels.
        mean, std: The normalisation of each channel, for values from 0 to 1.
        resize: `crop` keeps the aspect ratio while scaling. `squash` scales both sides to `short_side`.
        resample: The filter for scaling.
    """

    image_size: int = Field(ge=1, le=1024)
    short_side: int = Field(ge=1, le=2048)
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    resize: Literal["crop", "squash"] = "crop"
    resample: Literal["bicubic", "bilinear"] = "bicubic"

    def framing(self) -> dict[str, Any]:
        """Return the fields that control scaling and cropping."""
        return self.model_dump(exclude={"mean", "std"})


class ClassRow(Record):
    """One class in the manifest.

    Attributes:
        id: A number that never changes, and is never reused for another class.
        name: The class's current name.
        images: The number of photos that the class has.
        by_name: Whether the class was added by name. Such a class stays when it loses its last photo.
        looks_like: A description, which the text tower reads instead of the name.
        former_names: The hashes of the names that the class had before it was renamed or merged. They keep a folder
            with an old name from bringing the old class back.
        never_blank: Whether it is known that none of the class's photos is one flat colour.
        is_normal: Whether the class's photos show what is normal. An image with an anomaly never gets this label.
        checked: The number of its photos that leave-one-out validation has classified.
        right: The number of those that were classified correctly.
        rival: The id of the class that the other ones were most often mistaken for.
        accuracy_by_occasion: The share of its photos that were classified correctly when their whole occasion was left
            out. It is None if the class was not validated in that way.
    """

    id: NonNegativeInt
    name: str
    images: NonNegativeInt
    by_name: bool = False
    looks_like: str | None = None
    former_names: list[str] = Field(default_factory=list)
    never_blank: bool = False
    is_normal: bool = False
    checked: NonNegativeInt = 0
    right: NonNegativeInt = 0
    rival: NonNegativeInt | None = None
    accuracy_by_occasion: float | None = Field(default=None, ge=0, le=1)

    @property
    def accuracy(self) -> float | None:
        """The cautious estimate of the accuracy, or None if too few photos were checked."""
        if self.checked < MIN_CHECKED_PER_CLASS:
            return None
        return self.cautious(self.right / self.checked)

    def cautious(self, accuracy_on_similar: float) -> float:
        """Lower a leave-one-out accuracy of this class to its accuracy by occasion, if it has one."""
        if self.accuracy_by_occasion is None:
            return accuracy_on_similar
        return min(accuracy_on_similar, self.accuracy_by_occasion)

    @property
    def name_hashes(self) -> list[str]:
        """The hashes of the current name and of all former names."""
        return [name_hash(self.name), *self.former_names]


class ChunkRecord(Record):
    """One file of examples, or one scene.

    Attributes:
        rows: The number of examples.
        keys: The hash of the small columns, so that they can be verified without reading the embeddings.
        whole: The hash of all columns. The file is named after it.
        has_times: Whether the file has the column `times`.
    """

    rows: PositiveInt
    keys: Sha256
    whole: Sha256
    has_times: bool = False


class LocatorRecord(Record):
    """A model's object finder and anomaly detector. `evergrow.locate.locators` explains the fields.

    Attributes:
        boxed, normal: The files of their scenes.
        photos_per_side: The number of the finder's photos that were encoded on each of its grids.
    """

    backbone: BackboneRecord
    boxed: list[ChunkRecord]
    photos_per_side: list[NonNegativeInt]
    object_threshold: PositiveFloat
    normal: list[ChunkRecord]
    anomaly_scale: list[tuple[float, float]]

    @property
    def boxed_photos(self) -> int:
        """The number of photos that the finder has learned from. A snapshot has those without their scenes."""
        return sum(self.photos_per_side)


class UndoEntry(Record):
    """The files of an earlier state, which `undo` can bring back.

    Attributes:
        manifest, weights, log: The hashes of those three files.
        examples: The hashes of the chunks and scenes that this state has and the state after it lacks.
    """

    manifest: Sha256
    weights: Sha256
    log: Sha256
    examples: list[Sha256] = Field(default_factory=list)


class RedoEntry(Record):
    """What one `undo` has taken back, and `redo` can bring back.

    Attributes:
        stamp, state: The state that the model had before the undo. Its `examples` are those that the restored state
            lacks.
        earlier: The entries that the undo has taken from `Manifest.earlier`. The last is that of the restored state.
    """

    stamp: Sha256
    state: UndoEntry
    earlier: list[UndoEntry] = Field(min_length=1, max_length=MAX_UNDO_STEPS)


class Manifest(Record):
    """The content of manifest.json. `migrations.parse_manifest` reads one.

    Attributes:
        format: The format that the manifest was read from. It is always written in `FORMAT`.
        recipe: The recipe's name and every one of its settings.
        parameters: The number of parameters that the model has learned.
        head_version: The `HEAD_VERSION` with which the head was calibrated. It is 0 before format 4.
        classes: The classes, in the order of their logits.
        next_class_id: The id that the next new class will get.
        weights, log: The hashes of those two files, which are named after them.
        examples: The files of the example table, in order.
        locators: What the model has learned for finding regions, if anything.
        unwritten: The content of the files that a migration has made in memory, by their hashes. The next commit writes
            them. This field itself is never stored.
        stamp: A hash that identifies this state and its whole history. It is the last of the log's stamps.
        earlier: The states that the folder had before its last changes, the latest first.
        undone: The undos since the last change, the latest first.
    """

    format: int = FORMAT
    recipe: dict[str, SettingValue]
    backbone: BackboneRecord
    preprocessing: Preprocessing
    parameters: int
    head_version: NonNegativeInt = 0
    classes: list[ClassRow] = Field(min_length=1)
    next_class_id: NonNegativeInt
    weights: Sha256
    log: Sha256
    examples: list[ChunkRecord] = Field(default_factory=list)
    locators: LocatorRecord | None = None
    unwritten: dict[Sha256, bytes] = Field(default_factory=dict, exclude=True)
    stamp: Sha256
    earlier: list[UndoEntry] = Field(default_factory=list, max_length=MAX_UNDO_STEPS)
    undone: list[RedoEntry] = Field(default_factory=list, max_length=MAX_UNDO_STEPS)

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        ids = {row.id for row in self.classes}
        names = {row.name for row in self.classes}
        are_unique = len(ids) == len(names) == len(self.classes)
        if not are_unique or max(ids) >= self.next_class_id:
            raise ValueError("a class's name or id is not unique")
        return self

    @property
    def class_names(self) -> list[str]:
        """The names of the classes that can be predicted."""
        return [row.name for row in self.classes if row.name != NONE_OF_THESE]

    @property
    def scenes(self) -> list[ChunkRecord]:
        return [*self.locators.boxed, *self.locators.normal] if self.locators else []

    @property
    def chunk_hashes(self) -> set[str]:
        """The hashes of the files of examples and of scenes, which are stored alike."""
        return {chunk.whole for chunk in (*self.examples, *self.scenes)}

    @property
    def other_states(self) -> list[UndoEntry]:
        """All the states that `undo` or `redo` can bring back."""
        return [*self.earlier, *(entry for undo in self.undone for entry in (undo.state, *undo.earlier))]

    def without_other_states(self) -> Self:
        return self.model_copy(update={"earlier": [], "undone": []})

    def to_undo_entry(self, successor: "Manifest") -> tuple[UndoEntry, bytes]:
        """Return the entry by which its successor refers to this state, and the content of its `state-*.json`."""
        content = self.without_other_states().to_bytes()
        examples = sorted(self.chunk_hashes - successor.chunk_hashes)
        return UndoEntry(manifest=digest(content), weights=self.weights, log=self.log, examples=examples), content

    def to_bytes(self) -> bytes:
        fields = self.model_dump(mode="json")
        fields["format"] = FORMAT
        fields["checksum"] = checksum(fields)
        return to_json(fields, indent=2) + b"\n"


class Change(Record):
    """One entry in the log.

    Attributes:
        kind: The command that made the change. `locate` is a `learn` that taught only the locators.
        classes: The ids of the classes that it touched. The log has no names, so a removed class leaves none behind.
            A merge lists its target first.
        images: The number of photos that were learned or forgotten, for each of `classes`.
        moved: The number of learned photos that had been known under another label.
        training: The training settings with which a task was learned.
        notes: What the method decided for a task.
        date: When the change was made, in UTC.
        source: The folder, archive or table that the photos came from.
    """

    kind: Literal["learn", "add", "forget", "rename", "merge", "remove", "combine", "locate"]
    classes: list[NonNegativeInt]
    images: list[NonNegativeInt] = Field(default_factory=list)
    moved: NonNegativeInt = 0
    training: dict[str, SettingValue] = Field(default_factory=dict)
    notes: dict[str, JsonValue] = Field(default_factory=dict)
    date: datetime | None = None
    source: str | None = None


class Log(Record):
    """The content of a log file.

    Attributes:
        changes: All changes so far, the oldest first.
        stamps: The stamp of every state that the model has been in, the oldest first. Saving uses them to tell whether
            a folder has an earlier state of this model, or something that would be lost.
    """

    changes: list[Change]
    stamps: list[Sha256]

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


def digest(content: bytes) -> str:
    """Return the SHA-256 as 64 hexadecimal digits."""
    return hashlib.sha256(content).hexdigest()


@lru_cache(maxsize=1)
def weights_digest(content: bytes) -> str:
    """Work like `digest`, but remember the last result.

    A change often reads the weights that the previous change wrote, and comparing them is much faster than hashing.
    """
    return digest(content)


def name_hash(name: str) -> str:
    """Return the hash by which a class name is recognised without being stored."""
    return digest(name.encode())[:16]


def checksum(fields: dict[str, Any]) -> str:
    """Return a manifest's checksum, given all its other fields."""
    return digest(json.dumps(fields, sort_keys=True).encode())


def damage_error(path: Path | str, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged ({cause}). Restore the model from a copy.")
