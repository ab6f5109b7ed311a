"""The JSON files that benchmarks and sweeps write. Nothing here imports PyTorch."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evergrow.errors import SettingsError
from evergrow.files import write_output
from evergrow.lab.metrics import NAMES, Metrics, mean_and_std
from evergrow.results import Confusion
from evergrow.storage.manifest import Value

RESULTS, SWEEP = "results.json", "sweep.json"


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def read(cls, file: Path) -> Self | None:
        try:
            return cls.model_validate_json(file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise SettingsError(f"{file} cannot be read: {error.strerror}.") from error
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
            raise SettingsError(f"{file} is damaged, or not evergrow's ({cause}). Use another folder.") from None

    def write(self, file: Path) -> None:
        write_output(file, self.model_dump_json(indent=2).encode() + b"\n")


class ProtocolRecord(Record):
    name: str
    tasks: int
    classes: list[list[str]]
    """Of each task."""
    class_order: str
    train_images: int
    test_images: int
    test_split: str
    fingerprint: str
    """Of all images and labels, whatever the order of the classes."""


class Departure(Record):
    setting: str
    published: Value
    used: Value


class Quoted(Record):
    average_accuracy: float
    forgetting: float | None
    voted: bool
    """Whether it was made with the batch vote, a leak."""
    source: str


class Publication(Record):
    source: str | None
    """Of the settings."""
    assumed: list[str]
    quoted: Quoted | None


class Setup(Record):
    """What all runs in one folder share."""

    recipe: dict[str, Value]
    protocol: ProtocolRecord
    backbone: dict[str, str]
    reference: str | None
    leaks: list[str]
    published: Publication | None
    departures: list[Departure]

    def differences(self, other: "Setup") -> list[str]:
        """In all that decides the results. The backbone counts by its weights, since it may have moved."""
        own, theirs = (
            {**setup.recipe, "backbone": setup.backbone["fingerprint"][:16], "name": None}
            | {"tasks": setup.protocol.tasks, "images": setup.protocol.fingerprint[:16]}
            for setup in (self, other)
        )
        found = [
            f"{key} = {own.get(key)}, not {theirs.get(key)}" for key in own | theirs if own.get(key) != theirs.get(key)
        ]
        return found or ([] if self.protocol.classes == other.protocol.classes else ["another order of the classes"])


class Scores(Record):
    """A run so far. Each list has an entry for each task."""

    matrix: list[list[float]] = Field(default_factory=list)
    training_seconds: list[float] = Field(default_factory=list)
    prediction_seconds: list[float] = Field(default_factory=list)
    confusions: list[Confusion] = Field(default_factory=list)
    """After the latest task."""


class Unfinished(Setup):
    precision: str
    scores: Scores


class Environment(Record):
    evergrow: str
    python: str
    torch: str
    transformers: str
    pillow: str
    platform: str
    device: str
    gpu: str | None
    cpu: str
    cpu_capability: str
    threads: int
    ranks: int
    precision: str


class Run(Record):
    seed: int
    matrix: list[list[float]] = Field(min_length=1)
    average_accuracy: float
    forgetting: float | None
    pooled_accuracy: float
    average_incremental_accuracy: float
    backward_transfer: float | None
    seconds: float
    training_seconds: float
    prediction_seconds: float
    parameters: int
    tasks: list[dict[str, Any]]
    confusions: list[Confusion]
    environment: Environment
    command: list[str]

    def metrics(self) -> Metrics:
        return {name: getattr(self, name) for name in NAMES}


class Results(Setup):
    environment: Environment
    """The first run's."""
    runs: list[Run] = Field(min_length=1)
    mean: Metrics
    std: Metrics

    @classmethod
    def of(cls, setup: Setup, runs: list[Run]) -> Self:
        runs = sorted(runs, key=lambda run: run.seed)
        mean, std = mean_and_std([run.metrics() for run in runs])
        return cls(**dict(setup), environment=runs[0].environment, runs=runs, mean=mean, std=std)


class Cell(Record):
    """One benchmark of a sweep."""

    folder: str = Field(pattern=r"^\w[\w.,=+-]*$")
    case: str
    values: dict[str, Value]
    """On the grid's axes."""

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.case, *(f"{key} = {value}" for key, value in self.values.items())]))


class SweepRecord(Record):
    name: str
    title: str
    grid: dict[str, list[Value]]
    cells: list[Cell]
