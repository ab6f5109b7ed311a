"""The JSON files that benchmarks and sweeps write. Nothing here imports PyTorch."""

from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evergrow.errors import SettingsError
from evergrow.research.bench.metrics import NAMES, Metrics, mean_and_std
from evergrow.research.bench.order import BY_SEED
from evergrow.results import Confusion
from evergrow.storage.records import Value
from evergrow.utils.files import write_output

RESULTS, SWEEP = "results.json", "sweep.json"
CLASS, DOMAIN, STREAM = SETTINGS = "class", "domain", "stream"


class JsonFile(BaseModel):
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


class ProtocolRecord(JsonFile):
    name: str
    setting: str = CLASS
    tasks: int
    first_task: int | None = None
    """The first task was given so many classes."""
    domains: list[str] | None = None
    classes: list[list[str]]
    """These are each task's classes. In a stream, they are those that first come before each score.

    Where the order goes by the seed, these are seed 0's, and each run lists its own.
    """
    class_order: str
    train_images: int
    test_images: int
    interim_test_images: int | None = None
    """So many of them are scored between tasks, if not all."""
    test_split: str
    shrunk_by: str | None = None
    """These flags left out some of the protocol's images."""
    fingerprint: str
    """This is a hash of all images and labels, whatever the order of the classes."""

    def notes(self) -> list[str]:
        """Say what a reader of its figures must know."""
        shrunk = self.shrunk_by and f"{self.name} was shrunk by {self.shrunk_by}, so these are not its full figures."
        return list(filter(None, [shrunk, self._basis()]))

    def _basis(self) -> str | None:
        """Say which figure rests on which test images, where they differ."""
        if not self.interim_test_images or self.tasks == 1:
            return None
        if self.setting == STREAM:
            return (
                f"The last accuracy rests on all {self.test_images:,} test images, "
                f"and that at any time on {self.interim_test_images:,} of them."
            )
        return (
            f"Figures after the last task rest on all {self.test_images:,} test images. Those after earlier tasks, "
            f"forgetting, backward transfer and the incremental accuracy rest on {self.interim_test_images:,} of them."
        )


def task_names(count: int) -> list[str]:
    return [f"task {number}" for number in range(1, count + 1)]


def column_names(protocol: ProtocolRecord, run: "Run") -> list[str]:
    """Name the columns of a run's accuracy matrix."""
    if protocol.setting == STREAM:
        return ["classes so far"]
    if protocol.domains:
        return [task["domain"] for task in run.tasks] if protocol.tasks > 1 else protocol.domains
    return task_names(len(run.matrix))


def row_names(protocol: ProtocolRecord, run: "Run") -> list[str]:
    """Name what has been learned at each row of a run's accuracy matrix."""
    if protocol.setting == STREAM:
        return [f"{images:,} images" for images in accumulate(task["images"] for task in run.tasks)]
    return ["all"] if len(run.matrix) < len(run.matrix[0]) else column_names(protocol, run)


class Departure(JsonFile):
    setting: str
    published: Value
    used: Value


class Quoted(JsonFile):
    average_accuracy: float
    forgetting: float | None
    voted: bool
    """The figure was made with the batch vote, a leak."""
    source: str


class Publication(JsonFile):
    source: str | None
    """The settings come from this source."""
    assumed: list[str]
    quoted: Quoted | None


class Setup(JsonFile):
    """What all runs in one folder share."""

    recipe: dict[str, Value]
    protocol: ProtocolRecord
    backbone: dict[str, str]
    reference: str | None
    leaks: list[str]
    published: Publication | None
    departures: list[Departure]

    def differences(self, other: "Setup") -> list[str]:
        """List the differences in all that decides the results. The backbone may have moved, so its weights count."""
        own, theirs = (
            {**setup.recipe, "backbone": setup.backbone["fingerprint"][:16], "name": None, "seed": None}
            | {"tasks": setup.protocol.tasks, "images": setup.protocol.fingerprint[:16]}
            | {"setting": setup.protocol.setting, "domains": setup.protocol.domains}
            | {"images scored between tasks": setup.protocol.interim_test_images}
            for setup in (self, other)
        )
        found = [
            f"{key} = {own.get(key)}, not {theirs.get(key)}" for key in own | theirs if own.get(key) != theirs.get(key)
        ]
        orders = [(setup.protocol.classes, setup.protocol.class_order == BY_SEED) for setup in (self, other)]
        return found or ([] if orders[0] == orders[1] else ["another order or split of the classes"])


def precision_departures(precisions: Iterable[str]) -> list[Departure]:
    """All the released codes compute in float32."""
    others = sorted(set(precisions) - {"float32"})
    return [Departure(setting="precision", published="float32", used=", ".join(others))] if others else []


class Scores(JsonFile):
    """A run so far. Each list has an entry for each task."""

    matrix: list[list[float]] = Field(default_factory=list)
    training_seconds: list[float] = Field(default_factory=list)
    prediction_seconds: list[float] = Field(default_factory=list)
    confusions: list[Confusion] = Field(default_factory=list)
    """These are the commonest mistakes after the latest task."""
    details: dict[int, dict[str, Any]] = Field(default_factory=dict)
    """Each task's entry in the run gets these, by the task's number from 0."""
    interim_last_row: list[float] | None = None


class Usage(JsonFile):
    """A machine that a run used, and the tasks that it worked on there, from 1. What was not recorded is None."""

    tasks: list[int] = Field(default_factory=list)
    precision: str
    cpu: str | None = None
    gpu: str | None = None
    threads: int | None = None
    ranks: int | None = None
    torch: str | None = None
    evergrow: str | None = None


class Unfinished(Setup):
    precision: str
    """The task in progress has this precision."""
    scores: Scores
    environments: list[Usage] = Field(default_factory=list)

    def used_until(self, task: int) -> list[Usage]:
        """Give the environments of the tasks up to this one. A state that lists none has only their precision."""
        listed = self.environments or [Usage(tasks=list(range(1, task + 1)), precision=self.precision)]
        cut = [each.model_copy(update={"tasks": [own for own in each.tasks if own <= task]}) for each in listed]
        return [each for each in cut if each.tasks]


class Environment(JsonFile):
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

    def usage(self, tasks: list[int]) -> Usage:
        return Usage(tasks=tasks, **self.model_dump(include=set(Usage.model_fields)))


class Run(JsonFile):
    seed: int
    matrix: list[list[float]] = Field(min_length=1)
    interim_last_row: list[float] | None = None
    """Where the earlier rows rest on fewer test images than the last, this is the last row on those images."""
    average_accuracy: float
    forgetting: float | None
    pooled_accuracy: float
    average_incremental_accuracy: float
    backward_transfer: float | None
    right_prompt: float | None = None
    """After the last task, an image drew most on a prompt of its own task so often, on average over the tasks."""
    seconds: float
    training_seconds: float
    prediction_seconds: float
    parameters: int
    tasks: list[dict[str, Any]]
    confusions: list[Confusion]
    environment: Environment
    """The run ended in this one."""
    environments: list[Usage] = Field(default_factory=list)
    command: list[str]

    def used(self) -> list[Usage]:
        return self.environments or [self.environment.usage([])]

    def metrics(self) -> Metrics:
        return {name: getattr(self, name) for name in NAMES}


class Results(Setup):
    environment: Environment
    """This is the first run's environment."""
    runs: list[Run] = Field(min_length=1)
    mean: Metrics
    std: Metrics

    @classmethod
    def of(cls, setup: Setup, runs: list[Run]) -> Self:
        runs = sorted(runs, key=lambda run: run.seed)
        mean, std = mean_and_std([run.metrics() for run in runs])
        # The precision is no setting of a folder, since its runs may differ in it.
        precisions = precision_departures(each.precision for run in runs for each in run.used())
        shared = dict(setup) | {"departures": setup.departures + (precisions if setup.published else [])}
        return cls(**shared, environment=runs[0].environment, runs=runs, mean=mean, std=std)

    def precisions(self) -> set[str]:
        return {each.precision for run in self.runs for each in run.used()}


class Cell(JsonFile):
    """One benchmark of a sweep."""

    folder: str = Field(pattern=r"^\w[\w.,=+-]*$")
    case: str
    values: dict[str, Value]
    """The cell has these values on the grid's axes."""

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.case, *(f"{key} = {value}" for key, value in self.values.items())]))


class SweepRecord(JsonFile):
    name: str
    title: str
    grid: dict[str, list[Value]]
    cells: list[Cell]
