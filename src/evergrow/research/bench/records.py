"""The JSON files that benchmarks and sweeps write: results.json, sweep.json, and the state of an unfinished run.

The field names are the stored keys. This module does not import PyTorch, so that reports start quickly.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evergrow.errors import SettingsError
from evergrow.research.bench.class_order import BY_SEED
from evergrow.research.bench.data_sets import split_name
from evergrow.research.bench.metrics import METRIC_NAMES, Metrics, mean_and_std
from evergrow.results import Confusion
from evergrow.storage.schema import SettingValue
from evergrow.utils.files import write_output

RESULTS_FILE = "results.json"
SWEEP_FILE = "sweep.json"

CLASS_SETTING = "class"
"""Each task brings new classes."""
DOMAIN_SETTING = "domain"
"""Each task brings the same classes in a new domain."""
STREAM_SETTING = "stream"
"""Images arrive in small batches, without task boundaries."""
SETTINGS = (CLASS_SETTING, DOMAIN_SETTING, STREAM_SETTING)
"""The values of `--setting`."""


class Record(BaseModel):
    """A JSON object that is validated when it is read."""

    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def read(cls, file: Path) -> Self | None:
        """Return the record in a file, or None if the file does not exist."""
        try:
            return cls.model_validate_json(file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise SettingsError(f"{file} cannot be read: {error.strerror}.") from error
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"]))
            cause = f"{location}: {first_error['msg']}" if location else first_error["msg"]
            raise SettingsError(
                f"{file} is damaged or was not written by evergrow ({cause}). Use another folder."
            ) from None

    def write(self, file: Path) -> None:
        write_output(file, self.to_json().encode())

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def compact_json(document: Mapping[str, Any]) -> str:
    """Return JSON with one line per top-level key, except that a list of objects gets one line per object.

    Results are often kept under version control. This layout is a fraction of the size of indented JSON, and adding
    a run or a cell still changes only a few lines.
    """

    def one_line(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    entries = []
    for key, value in document.items():
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            items = ",\n".join(f"    {one_line(item)}" for item in value)
            entries.append(f"  {one_line(key)}: [\n{items}\n  ]")
        else:
            entries.append(f"  {one_line(key)}: {one_line(value)}")
    return "{\n" + ",\n".join(entries) + "\n}\n"


def pack_flags(flags: NDArray[np.bool_]) -> str:
    """Return one bit per flag, in Base64."""
    return base64.b64encode(np.packbits(flags).tobytes()).decode()


def unpack_flags(text: str, count: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(base64.b64decode(text), np.uint8)
    return np.unpackbits(packed, count=count).astype(bool)


class ProtocolRecord(Record):
    """The images of a benchmark, and how they were divided into tasks."""

    name: str
    setting: str = CLASS_SETTING
    tasks: int
    first_task: int | None = None
    """The number of classes in the first task, if `--first-task` set it."""
    domains: list[str] | None = None
    classes: list[list[str]]
    """The classes of each task. In a stream, the classes that first appear in each interval between two scores.

    If the order depends on the seed, this is the order for seed 0, and each run lists its own.
    """
    class_order: str
    train_images: int
    test_images: int
    interim_test_images: int | None = None
    """The number of test images that are scored between tasks, if that is not all of them."""
    test_split: str
    shrunk_by: str | None = None
    """The flags that left out some of the protocol's images."""
    fingerprint: str
    """A hash of all images and labels. It does not depend on the class order."""

    @property
    def scored_images(self) -> str:
        """The words for the images that were scored: `test images` or `validation images`."""
        return f"{split_name(self.test_split)} images"

    def notes(self) -> list[str]:
        """Return the caveats that must be shown with figures from this protocol."""
        notes = []
        if self.shrunk_by:
            notes.append(f"{self.name} was shrunk by {self.shrunk_by}, so these figures are not for the full protocol.")
        if self.interim_test_images and self.tasks != 1:
            notes.append(self._note_on_test_images())
        return notes

    def _note_on_test_images(self) -> str:
        if self.setting == STREAM_SETTING:
            return (
                f"The final accuracy uses all {self.test_images:,} {self.scored_images}. "
                f"The accuracy at any time uses {self.interim_test_images:,} of them."
            )
        return (
            f"Figures after the last task use all {self.test_images:,} {self.scored_images}. "
            "Figures after earlier tasks, forgetting, backward transfer and incremental accuracy "
            f"use {self.interim_test_images:,} of them."
        )


class Departure(Record):
    """One way in which a benchmark differs from the published experiment."""

    setting: str
    published: SettingValue
    used: SettingValue


def precision_departures(precisions: Iterable[str]) -> list[Departure]:
    """Return a departure if any precision is not float32, which all the papers' released code uses."""
    others = sorted(set(precisions) - {"float32"})
    if not others:
        return []
    return [Departure(setting="precision", published="float32", used=", ".join(others))]


class QuotedResult(Record):
    """The figures that a paper reports."""

    average_accuracy: float
    forgetting: float | None
    voted: bool
    """Whether the paper used the batch vote, which leaks the task's identity at test time."""
    source: str


class Publication(Record):
    """What has been published about a recipe on a protocol."""

    source: str | None
    """Where the published settings come from."""
    assumed: list[str]
    """Notes on settings that were never published or are in doubt."""
    quoted: QuotedResult | None


class Setup(Record):
    """Everything that the runs in one folder have in common."""

    recipe: dict[str, SettingValue]
    protocol: ProtocolRecord
    backbone: dict[str, str]
    reference: str | None
    leaks: list[str]
    published: Publication | None
    departures: list[Departure]

    def differences(self, other: "Setup") -> list[str]:
        """Describe each difference from another setup that could change the results."""
        ours = self._identity()
        theirs = other._identity()
        differences = [
            f"{key} = {ours.get(key)}, not {theirs.get(key)}"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]
        if not differences and not self._has_same_tasks(other):
            return ["another order or split of the classes"]
        return differences

    def _identity(self) -> dict[str, object]:
        """Return the values that decide the results, apart from the seed and the class order."""
        recipe = {key: value for key, value in self.recipe.items() if key not in ("name", "seed")}
        return {
            **recipe,
            # The backbone's folder may have moved, so its weights are compared rather than its name.
            "backbone": self.backbone["fingerprint"][:16],
            "tasks": self.protocol.tasks,
            "images": self.protocol.fingerprint[:16],
            "setting": self.protocol.setting,
            "domains": self.protocol.domains,
            "images scored between tasks": self.protocol.interim_test_images,
        }

    def _has_same_tasks(self, other: "Setup") -> bool:
        if self.protocol.classes != other.protocol.classes:
            return False
        # For seed 0, the order `by-seed` lists the same classes as the natural order.
        return (self.protocol.class_order == BY_SEED) == (other.protocol.class_order == BY_SEED)


class MachineUsage(Record):
    """A machine that a run used. A field is None if an older version did not record it."""

    tasks: list[int] = Field(default_factory=list)
    """The tasks that were worked on there, counted from 1."""
    precision: str
    cpu: str | None = None
    gpu: str | None = None
    threads: int | None = None
    ranks: int | None = None
    torch: str | None = None
    evergrow: str | None = None


class Environment(Record):
    """The software versions and the hardware of a process."""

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

    def usage(self, tasks: list[int]) -> MachineUsage:
        """Return the record that says that these tasks were worked on in this environment."""
        shared_fields = self.model_dump(include=set(MachineUsage.model_fields))
        return MachineUsage(tasks=tasks, **shared_fields)


class Scores(Record):
    """What a run has measured so far. The matrix and the times have one entry per task."""

    matrix: list[list[float]] = Field(default_factory=list)
    training_seconds: list[float] = Field(default_factory=list)
    prediction_seconds: list[float] = Field(default_factory=list)
    confusions: list[Confusion] = Field(default_factory=list)
    """The most common mistakes after the latest task."""
    right_images: str | None = None
    """As in `Run`, after the latest task."""
    details: dict[int, dict[str, Any]] = Field(default_factory=dict)
    """Extra keys for each entry of `Run.tasks`, such as the loss curves, by task index."""
    interim_last_row: list[float] | None = None


class UnfinishedRun(Setup):
    """The saved state from which an interrupted run resumes."""

    precision: str
    """The precision of the task in progress."""
    scores: Scores
    environments: list[MachineUsage] = Field(default_factory=list)

    def machines_until(self, last_task: int) -> list[MachineUsage]:
        """Return the machines that worked on tasks 1 to `last_task`, without any later tasks."""
        recorded = self.environments
        if not recorded:  # older versions recorded only the precision
            recorded = [MachineUsage(tasks=list(range(1, last_task + 1)), precision=self.precision)]
        machines = []
        for machine in recorded:
            if tasks := [task for task in machine.tasks if task <= last_task]:
                machines.append(machine.model_copy(update={"tasks": tasks}))
        return machines


class Run(Record):
    """The results for one seed."""

    seed: int
    matrix: list[list[float]] = Field(min_length=1)
    interim_last_row: list[float] | None = None
    """If the earlier rows use fewer test images than the last, the last row on those same images."""
    average_accuracy: float
    forgetting: float | None
    pooled_accuracy: float
    average_incremental_accuracy: float
    backward_transfer: float | None
    right_prompt: float | None = None
    """The share of test images that rely most on a prompt of their own task at the end, averaged over the tasks."""
    accuracy_with_vote_leak: float | None = None
    accuracy_without_vote: float | None = None
    """For L2P and DualPrompt, the final model's average accuracy with and without the batch vote."""
    right_images: str | None = Field(None, pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")
    """Whether each test image was classified correctly at the end, in the order of the test split. See `pack_flags`."""
    seconds: float
    training_seconds: float
    prediction_seconds: float
    parameters: int
    tasks: list[dict[str, Any]]
    confusions: list[Confusion]
    environment: Environment
    """The environment in which the run finished."""
    environments: list[MachineUsage] = Field(default_factory=list)
    command: list[str]

    def machines(self) -> list[MachineUsage]:
        """Return every machine that the run used. Older versions recorded only the last one."""
        return self.environments or [self.environment.usage([])]

    def metrics(self) -> Metrics:
        return {name: getattr(self, name) for name in METRIC_NAMES}


class Results(Setup):
    """The content of results.json."""

    environment: Environment
    """The environment of the first run."""
    runs: list[Run] = Field(min_length=1)
    mean: Metrics
    std: Metrics

    @classmethod
    def from_runs(cls, setup: Setup, runs: list[Run]) -> Self:
        runs = sorted(runs, key=lambda run: run.seed)
        mean, std = mean_and_std([run.metrics() for run in runs])
        fields = dict(setup)
        if setup.published:
            # The precision is not part of the setup, because the runs in one folder may differ in it.
            fields["departures"] = setup.departures + precision_departures(_precisions_of(runs))
        return cls(**fields, environment=runs[0].environment, runs=runs, mean=mean, std=std)

    def precisions(self) -> set[str]:
        return _precisions_of(self.runs)

    def column_names(self, run: Run) -> list[str]:
        """Return what each column of a run's accuracy matrix was scored on."""
        if self.protocol.setting == STREAM_SETTING:
            return ["classes so far"]
        if not self.protocol.domains:
            return task_names(len(run.matrix))
        if self.protocol.tasks > 1:  # each seed may have its own order of the domains
            return [task["domain"] for task in run.tasks]
        return self.protocol.domains

    def row_names(self, run: Run) -> list[str]:
        """Return what had just been learned at each row of a run's accuracy matrix."""
        if self.protocol.setting == STREAM_SETTING:
            images_so_far = accumulate(task["images"] for task in run.tasks)
            return [f"{count:,} images" for count in images_so_far]
        if len(run.matrix) < len(run.matrix[0]):  # all domains were learned at once
            return ["all"]
        return self.column_names(run)

    def to_json(self) -> str:
        return compact_json(json.loads(self.model_dump_json()))


def _precisions_of(runs: Iterable[Run]) -> set[str]:
    return {machine.precision for run in runs for machine in run.machines()}


def task_names(count: int) -> list[str]:
    return [f"task {number}" for number in range(1, count + 1)]


class Cell(Record):
    """One benchmark of a sweep: a case at one point of the grid."""

    folder: str = Field(pattern=r"^\w[\w.,=+-]*$")
    case: str
    """The name of the case, which is empty if the sweep has no cases."""
    values: dict[str, SettingValue]
    """The cell's value on each axis of the grid."""

    @property
    def label(self) -> str:
        parts = [f"{key} = {value}" for key, value in self.values.items()]
        if self.case:
            parts.insert(0, self.case)
        return ", ".join(parts)


class SweepRecord(Record):
    """The content of sweep.json."""

    name: str
    title: str
    grid: dict[str, list[SettingValue]]
    cells: list[Cell]

    def to_json(self) -> str:
        return compact_json(json.loads(self.model_dump_json()))
