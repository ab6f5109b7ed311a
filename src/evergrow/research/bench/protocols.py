"""A protocol: a data set, its split into tasks, and the settings that go with it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from evergrow.data.labelled import LabelledImages
from evergrow.encoders.passes import Passes
from evergrow.errors import DataError, SettingsError, counted, some
from evergrow.research.bench.data_sets import CIFAR100, CUB200, IMAGENET_R, DataSet, Splits, open_domains, open_splits
from evergrow.research.bench.metrics import Matrix, Metrics, metrics
from evergrow.research.bench.order import BY_SEED, NATURAL, ordered
from evergrow.research.bench.records import CLASS, STREAM, task_names
from evergrow.research.language.attributes import read_attributes
from evergrow.utils.progress import Progress
from evergrow.utils.ranks import Ranks

DEFAULT_TASKS = 10
VIT_B = "google/vit-base-patch16-224-in21k"
VIT_S = "timm/vit_small_patch16_224.augreg_in21k"
SHORT_TRAINING = {"batch_size": 16, "epochs": 3}


@dataclass(frozen=True)
class Protocol:
    name: str
    tasks: int | None = None
    """If this is unset there are ten, or as many as leave each task two classes."""
    classes: int | None = None
    """It takes the first so many classes in label order, or all if this is unset."""
    train_per_class: int | None = None
    """It takes each class's first so many images in file order, or all if this is unset."""
    test_per_class: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """They override the recipe's."""
    data_set: DataSet | None = None
    published: bool = False
    interim_test_per_class: int | None = None
    """Before the last task, only each class's first so many test images are scored, or all if this is unset."""


def _cifar_part(name: str, classes: int, test_per_class: int, backbone: str, image_size: int) -> Protocol:
    settings = {"backbone": backbone, "image_size": image_size} | SHORT_TRAINING
    return Protocol(name, 5, classes, 30, test_per_class, settings, CIFAR100)


def _published(data_set: DataSet) -> Protocol:
    return Protocol(data_set.name, settings={"backbone": VIT_B, "image_size": 224}, data_set=data_set, published=True)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        *map(_published, (CIFAR100, IMAGENET_R, CUB200)),
        Protocol(
            "cifar100-small",
            train_per_class=200,
            interim_test_per_class=20,
            settings={"backbone": VIT_S, "image_size": 128} | SHORT_TRAINING,
            data_set=CIFAR100,
        ),
        _cifar_part("cifar100-mini", 50, 20, VIT_B, 128),
        _cifar_part("cifar100-tiny", 20, 25, "facebook/dinov2-small", 112),
    )
}


class Task(NamedTuple):
    """One step of a benchmark. It is known by its number, so its classes may be those of an earlier one."""

    train: LabelledImages
    test: LabelledImages
    """These are scored after this task and after every later one."""
    held_back: LabelledImages
    """These test images are scored only after the last task."""

    @property
    def classes(self) -> list[str]:
        return list(self.train.classes)


@dataclass
class ProtocolImages:
    """The training and test images that a protocol takes."""

    protocol: Protocol
    train: LabelledImages
    test: LabelledImages
    test_split: str
    at_hand: bool = True
    """This is False where only their numbers are known, which serves a dry run."""
    checked: bool = False
    domains: dict[str, tuple[LabelledImages, LabelledImages]] = field(default_factory=dict)
    """Where the images come from several domains, each has these of `train` and of `test`."""
    shrunk_by: str | None = None
    """These flags left out some of the protocol's images."""

    @classmethod
    def of(cls, protocol: Protocol, splits: Splits, at_hand: bool = True) -> Self:
        train, test, rule = splits
        classes = train.classes[: protocol.classes]
        if protocol.classes is None:
            if extra := [name for name in test.filled_classes() if name not in classes]:
                raise DataError(f"{test.origin} has classes that {train.origin} lacks: {some(extra)}. Make them match.")
        elif len(classes) < protocol.classes:
            raise DataError(f"{protocol.name} takes {protocol.classes} classes, and {train.origin} has {len(classes)}.")
        train, test = _first(train, classes, protocol.train_per_class), _first(test, classes, protocol.test_per_class)
        return cls(protocol, train, test, rule, at_hand)

    @classmethod
    def of_domains(cls, protocol: Protocol, domains: Mapping[str, Splits], origin: str) -> Self:
        (first, usual), *others = (each := {name: cls.of(protocol, own) for name, own in domains.items()}).items()
        if not others:
            raise DataError(f"{origin} holds only one domain, {first}. Name that folder, or add another beside it.")
        for name, images in others:
            if odd := sorted({*images.train.classes} ^ {*usual.train.classes}):
                raise DataError(
                    f"Only one of the domains {first} and {name} has {some(odd)}. Give all the same classes."
                )
        train, trains = _joined([images.train for images in each.values()], f"{origin} (train)")
        test, tests = _joined([images.test for images in each.values()], f"{origin} (test)")
        parts = dict(zip(each, zip(trains, tests, strict=True), strict=True))
        return cls(protocol, train, test, usual.test_split, domains=parts)

    def shrunk(self, classes: int | None, per_class: int | None) -> Self:
        """Keep the first so many classes, and at most so many images of each in every split and domain."""
        if classes and classes > len(self.train.classes):
            raise SettingsError(f"{self.protocol.name} has only {len(self.train.classes)} classes. Lower --classes.")
        names = self.train.classes[:classes]
        parts = [
            (train.select(names, per_class), test.select(names, per_class))
            for train, test in self.domains.values() or [(self.train, self.test)]
        ]
        train, test = (
            replace(
                side[0],
                labels=np.concatenate([part.labels for part in side]),
                rows=np.concatenate([part.rows for part in side]),
            )
            for side in zip(*parts, strict=True)
        )
        if len(train) + len(test) == len(self.train) + len(self.test):
            return self
        flags = {"--classes": classes, "--per-class": per_class}
        return replace(
            self,
            protocol=replace(self.protocol, tasks=min(self.protocol.tasks or DEFAULT_TASKS, max(1, len(names) // 2))),
            train=train,
            test=test,
            domains=dict(zip(self.domains, parts, strict=False)),
            shrunk_by=" ".join(f"{flag} {count}" for flag, count in flags.items() if count),
        )

    def sequence(
        self, tasks: int | None = None, class_order: str = NATURAL, seed: int = 0, first_task: int | None = None
    ) -> "TaskSequence":
        """`tasks` counts the first too. Unless it is given, the tasks after `first_task` have their usual size."""
        classes, order = ordered(self.train.classes, class_order, seed)
        usual = self.protocol.tasks or min(DEFAULT_TASKS, max(1, len(classes) // 2))
        parts, rest = ([], classes) if first_task is None else ([classes[:first_task]], classes[first_task:])
        if first_task is not None and not 1 <= first_task < len(classes):
            raise SettingsError(
                f"--first-task must take some of the {len(classes)} classes, and leave some. Change it."
            )
        count = max(1, usual * len(rest) // len(classes)) if tasks is None else tasks - len(parts)
        if not 1 <= count <= len(rest):
            asked, first = count + len(parts), f", of which the first has {first_task}" if parts else ""
            raise SettingsError(f"{counted(len(classes), 'class')} cannot make {asked} tasks{first}. Change --tasks.")
        # Where the classes do not divide evenly, the first tasks get one more.
        parts += [[rest[index] for index in part] for part in np.array_split(np.arange(len(rest)), count)]
        return TaskSequence(self, list(map(self.task, parts)), order, first_task=first_task)

    def task(self, classes: Sequence[str]) -> Task:
        every, interim = (self.test.select(classes, most) for most in (None, self.protocol.interim_test_per_class))
        held_back = ~np.isin(every.rows, interim.rows)
        rest = replace(every, labels=every.labels[held_back], rows=every.rows[held_back])
        return Task(self.train.select(classes), interim, rest)

    def check(self, ranks: Ranks, progress: Progress) -> None:
        """Decodes them all, once."""
        if not self.checked:
            Passes(progress).check_readable([self.train, self.test], ranks, "Checking")
        self.checked = True

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256((self.train.fingerprint() + self.test.fingerprint()).encode()).hexdigest()


@dataclass(frozen=True)
class TaskSequence:
    """Tasks that each bring new classes. The other settings change what they must of this."""

    images: ProtocolImages
    tasks: list[Task]
    class_order: str
    setting: str = CLASS
    first_task: int | None = None

    @property
    def task_count(self) -> int:
        return len(self.tasks)

    @property
    def classes(self) -> list[list[str]]:
        """The classes of each task."""
        return [task.classes for task in self.tasks]

    @property
    def columns(self) -> list[str]:
        """These name the columns of the accuracy matrix. A stream has one, which needs no name."""
        return [] if self.setting == STREAM else task_names(len(self.tasks))

    def for_seed(self, seed: int) -> "TaskSequence":
        if self.class_order != BY_SEED:
            return self
        return replace(self, tasks=self.images.sequence(len(self.tasks), BY_SEED, seed, self.first_task).tasks)

    def lessons(self, task: Task, batch_size: int) -> list[LabelledImages]:
        """Give a task's images as the model gets them, with one call to learn each part."""
        return [task.train]

    def scored(self, learned: int) -> list[Task]:
        """Give the tasks whose test images are scored once so many have been learned."""
        return self.tasks[:learned]

    def metrics(self, matrix: Matrix, interim_last_row: list[float] | None) -> Metrics:
        test_images = [len(task.test) + len(task.held_back) for task in self.scored(len(self.tasks))]
        return metrics(matrix, test_images, interim_last_row)


def open_protocol(
    name: str, data: Path | None, test_list: Path | None, progress: Progress, fetch: bool = True
) -> ProtocolImages:
    """`name` is a protocol's, or a folder with a train and a test split, or a folder of those.

    Without `fetch`, nothing is downloaded.
    """
    protocol = PROTOCOLS.get(name.lower())
    if test_list and not (protocol and protocol.data_set is IMAGENET_R):
        raise SettingsError("--test-list is for imagenet-r, which has no split of its own. Leave it out.")
    if protocol and (data_set := protocol.data_set):
        if not (data or fetch or data_set.download.file.exists()):
            return ProtocolImages.of(protocol, _outline(data_set), at_hand=False)
        return ProtocolImages.of(protocol, data_set.open(data or data_set.download.fetch(progress), test_list))
    if not (folder := Path(name).expanduser()).is_dir():
        raise SettingsError(f"{name} is neither a folder nor one of the protocols {', '.join(PROTOCOLS)}.")
    if data is not None:
        raise SettingsError(f"{name} is a folder of images already, and --data goes with a protocol. Give one of them.")
    if domains := open_domains(folder):
        return ProtocolImages.of_domains(Protocol(folder.resolve().name), domains, name)
    return ProtocolImages.of(Protocol(folder.resolve().name), open_splits(Path(name)))


def _outline(data_set: DataSet) -> Splits:
    """Give a data set's classes, with its number of images spread evenly over them."""
    classes = list(read_attributes(data_set.name).phrases)
    train, test = (
        LabelledImages.of(data_set.name, classes, np.arange(count) % len(classes), str)
        for count in (data_set.train_images, data_set.test_images)
    )
    return Splits(train, test, data_set.test_split)


def _first(data: LabelledImages, classes: tuple[str, ...], per_class: int | None) -> LabelledImages:
    least = per_class or 1
    counts = dict(zip(data.classes, data.counts(), strict=True))
    if short := [name for name in classes if counts.get(name, 0) < least]:
        lack = f"fewer than {least} images" if per_class else "no images"
        raise DataError(f"{data.origin} has {lack} of {some(short)}. A benchmark needs them for every class.")
    return data.select(classes, per_class)


def _joined(parts: Sequence[LabelledImages], origin: str) -> tuple[LabelledImages, list[LabelledImages]]:
    """Give images of the same classes as one source, and each part again as some of that."""
    classes = parts[0].classes
    parts = [part.select(classes) for part in parts]
    places = [(part, index) for part in parts for index in range(len(part))]
    labels = np.concatenate([part.labels for part in parts])
    whole = LabelledImages.of(origin, classes, labels, lambda row: places[row][0][places[row][1]])
    ends = np.cumsum(list(map(len, parts)))
    return whole, list(map(whole.subset, np.split(np.arange(len(whole)), ends[:-1])))
