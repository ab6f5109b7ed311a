"""A protocol: a data set, its split into tasks, and the settings that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evergrow.data.labelled import LabelledImages
from evergrow.data.sources import open_split
from evergrow.errors import DataError, SettingsError, counted, some

DEFAULT_TASKS = 10


@dataclass(frozen=True)
class Protocol:
    name: str
    tasks: int | None = None
    """Unset: ten, or as many as leave each task two classes."""
    classes: int | None = None
    """The first so many, in label order. Unset: all."""
    train_per_class: int | None = None
    """The first so many, in file order. Unset: all."""
    test_per_class: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """They override the recipe's."""


@dataclass(frozen=True)
class Split:
    """A protocol applied to its images."""

    protocol: Protocol
    train: LabelledImages
    test: LabelledImages
    tasks: list[list[str]]

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.protocol.name,
            "tasks": len(self.tasks),
            "classes": self.tasks,
            "train_images": len(self.train),
            "test_images": len(self.test),
            "settings": dict(self.protocol.settings),
        }


def _small_cifar(name: str, classes: int, test_per_class: int, backbone: str, image_size: int) -> Protocol:
    settings = {"backbone": backbone, "image_size": image_size, "batch_size": 16, "epochs": 3}
    return Protocol(name, 5, classes, 30, test_per_class, settings)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        _small_cifar("cifar100-mini", 50, 20, "google/vit-base-patch16-224-in21k", 128),
        _small_cifar("cifar100-tiny", 20, 25, "facebook/dinov2-small", 112),
    )
}


def open_protocol(name: str, data: Path | None, tasks: int | None) -> Split:
    """`name` is a protocol's, with its images at `data`, or itself a folder with a train and a test split."""
    if protocol := PROTOCOLS.get(name.lower()):
        if data is None:
            raise SettingsError(f"{protocol.name} needs its images. Give --data, a folder with CIFAR-100 as Parquet.")
    elif not Path(name).expanduser().is_dir():
        raise SettingsError(f"{name} is neither a folder nor one of the protocols {', '.join(PROTOCOLS)}.")
    elif data is not None:
        raise SettingsError(f"{name} is a folder of images already, and --data goes with a protocol. Give one of them.")
    else:
        data = Path(name)
        protocol = Protocol(data.expanduser().resolve().name)
    if tasks is not None:
        protocol = replace(protocol, tasks=tasks)
    return split(protocol, open_split(data, "train"), open_split(data, "test"))


def split(protocol: Protocol, train: LabelledImages, test: LabelledImages) -> Split:
    classes = train.classes[: protocol.classes]
    if protocol.classes is None:
        if untrained := [name for name in test.filled_classes() if name not in classes]:
            raise DataError(f"{test.origin} has classes that {train.origin} lacks: {some(untrained)}. Make them match.")
    elif len(classes) < protocol.classes:
        raise DataError(f"{protocol.name} takes {protocol.classes} classes, and {train.origin} has {len(classes)}.")
    count = min(DEFAULT_TASKS, max(1, len(classes) // 2)) if protocol.tasks is None else protocol.tasks
    if not 1 <= count <= len(classes):
        raise SettingsError(f"{counted(len(classes), 'class')} cannot make {count} tasks. Change --tasks.")
    # Where the classes do not divide evenly, the first tasks get one more.
    tasks = [[classes[place] for place in places] for places in np.array_split(np.arange(len(classes)), count)]
    train = _first(train, classes, protocol.train_per_class)
    return Split(protocol, train, _first(test, classes, protocol.test_per_class), tasks)


def _first(data: LabelledImages, classes: tuple[str, ...], per_class: int | None) -> LabelledImages:
    least = per_class or 1
    counts = dict(zip(data.classes, data.counts(), strict=True))
    if short := [name for name in classes if counts.get(name, 0) < least]:
        lack = f"fewer than {least} images" if per_class else "no images"
        raise DataError(f"{data.origin} has {lack} of {some(short)}. A benchmark needs them for every class.")
    return data.select(classes, per_class)
