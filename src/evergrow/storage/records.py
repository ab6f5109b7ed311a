"""The parts of a manifest and of a model's log."""

import hashlib
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt

from evergrow.errors import ModelError
from evergrow.results import LEAST_CHECKED_A_CLASS

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Value = bool | int | float | str | None


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackboneRecord(Record):
    name: str
    fingerprint: Sha256
    fingerprint_of: Literal["tensors", "file"] = "tensors"
    """A model that knows only the weight file gets the other kind once it is saved with its backbone loaded."""
    revision: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")] | None = None
    """This is the commit on the Hub. A folder has none."""


class Preprocessing(Record):
    image_size: int = Field(ge=1, le=1024)
    short_side: int = Field(ge=1, le=2048)
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    resize: Literal["crop", "squash"] = "crop"
    """`crop` keeps an image's aspect as it scales it, and `squash` scales both sides to `short_side`."""
    resample: Literal["bicubic", "bilinear"] = "bicubic"

    def framing(self) -> dict[str, Any]:
        """Give all but the normalisation."""
        return self.model_dump(exclude={"mean", "std"})


class ClassRow(Record):
    """A class. Its place in the table is that of its logit."""

    id: NonNegativeInt
    """It never changes, and is never given to another class."""
    name: str
    images: NonNegativeInt
    by_name: bool = False
    """It was added by name, so it stays when it has no photos."""
    looks_like: str | None = None
    """This is read in place of its name."""
    former_names: list[str] = Field(default_factory=list)
    """These are hashes of the names that it was renamed or merged from, so that no folder brings those back."""
    never_blank: bool = False
    """It is known that none of its photos is one flat colour."""
    checked: NonNegativeInt = 0
    right: NonNegativeInt = 0
    """So many of its photos were left out in turn, and so many of those were right."""
    rival: NonNegativeInt | None = None
    """The wrong ones were most often taken for the class with this id."""

    @property
    def accuracy(self) -> float | None:
        """This is None where too few photos were checked."""
        return self.right / self.checked if self.checked >= LEAST_CHECKED_A_CLASS else None

    @property
    def labels(self) -> list[str]:
        """Give the hashes of all names that it has had."""
        return [name_hash(self.name), *self.former_names]


class ChunkRecord(Record):
    """A file of examples, by the hash of its small columns and by that of all its columns."""

    rows: PositiveInt
    keys: Sha256
    whole: Sha256


class KeptState(Record):
    """An earlier state of a model, by the hashes of its three files."""

    manifest: Sha256
    weights: Sha256
    log: Sha256
    examples: list[Sha256] = Field(default_factory=list)
    """It also has these chunks, which the state after it lacks."""


class Change(Record):
    kind: Literal["learn", "add", "forget", "rename", "merge", "remove", "combine"]
    classes: list[NonNegativeInt]
    """These are ids, so the log holds no name of a class that has been removed. A merge is into the first."""
    images: list[NonNegativeInt] = Field(default_factory=list)
    """So many of each class were learned, or forgotten."""
    moved: NonNegativeInt = 0
    """So many of a task's images had been learned under another label."""
    training: dict[str, Value] = Field(default_factory=dict)
    """A task was learned with these settings."""
    notes: dict[str, JsonValue] = Field(default_factory=dict)
    """The method decided this for a task."""
    date: datetime | None = None
    source: str | None = None
    """A task's images came from here."""


class Log(Record):
    """A model's history."""

    changes: list[Change]
    stamps: list[Sha256]
    """There is one for each state that the model has been in. They tell its own past from another model."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


def damaged(path: Path | str, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged ({cause}). Restore the model from a copy.")


def name_hash(name: str) -> str:
    return digest(name.encode())[:16]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@lru_cache(maxsize=1)
def weights_digest(content: bytes) -> str:
    """A change reads the weights that the last one wrote, and comparing them is much quicker than hashing them."""
    return digest(content)
