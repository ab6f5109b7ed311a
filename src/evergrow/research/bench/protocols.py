"""Protocols: which images of a data set a benchmark uses, and the settings that go with them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from evergrow.data.labelled import LabelledImages
from evergrow.encoders.passes import Passes
from evergrow.errors import DataError, SettingsError, first_few
from evergrow.research.bench.data_sets import CIFAR100, CUB200, IMAGENET_R, DataSet, Splits, open_domains, open_splits
from evergrow.research.language.attributes import read_attributes
from evergrow.utils.hardware import Ranks
from evergrow.utils.reporting import Progress

DEFAULT_TASKS = 10
"""The number of tasks in the papers' experiments."""

VIT_B = "google/vit-base-patch16-224-in21k"
VIT_S = "timm/vit_small_patch16_224.augreg_in21k"
PUBLISHED_BACKBONE = {"backbone": VIT_B, "image_size": 224}
SHORT_TRAINING = {"batch_size": 16, "epochs": 3}


@dataclass(frozen=True)
class Protocol:
    """The definition of a benchmark. A limit that is None means that all classes or images are used."""

    name: str
    tasks: int | None = None
    """The default number of tasks. If None, there are ten, or as many as can have two classes each."""
    classes: int | None = None
    """The number of classes to use, starting from the first label."""
    train_per_class: int | None = None
    """The number of training images to use per class, starting from the first in the files."""
    test_per_class: int | None = None
    interim_test_per_class: int | None = None
    """The number of test images per class that are scored between tasks. After the last task, all are scored."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Settings that override the recipe's."""
    data_set: DataSet | None = None
    """None for a folder of the user's own images."""
    published: bool = False
    """Whether the papers used this protocol, so that their settings and figures apply to it."""


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("cifar100", data_set=CIFAR100, settings=PUBLISHED_BACKBONE, published=True),
        Protocol("imagenet-r", data_set=IMAGENET_R, settings=PUBLISHED_BACKBONE, published=True),
        Protocol("cub200", data_set=CUB200, settings=PUBLISHED_BACKBONE, published=True),
        Protocol(
            "cifar100-small",
            data_set=CIFAR100,
            train_per_class=200,
            interim_test_per_class=20,
            settings={"backbone": VIT_S, "image_size": 128, **SHORT_TRAINING},
        ),
        Protocol(
            "cifar100-mini",
            data_set=CIFAR100,
            tasks=5,
            classes=50,
            train_per_class=30,
            test_per_class=20,
            settings={"backbone": VIT_B, "image_size": 128, **SHORT_TRAINING},
        ),
        Protocol(
            "cifar100-tiny",
            data_set=CIFAR100,
            tasks=5,
            classes=20,
            train_per_class=30,
            test_per_class=25,
            settings={"backbone": "facebook/dinov2-small", "image_size": 112, **SHORT_TRAINING},
        ),
    )
}


@dataclass
class ProtocolImages:
    """The training and test images that a protocol has selected."""

    protocol: Protocol
    train: LabelledImages
    test: LabelledImages
    test_split: str
    """How the test images were chosen."""
    is_placeholder: bool = False
    """True if the data set is not downloaded, so that only its classes and size are known. A dry run needs no more."""
    domains: dict[str, Splits] = field(default_factory=dict)
    """If the images come from several domains, each domain's part of `train` and `test`."""
    shrunk_by: str | None = None
    """The flags that left out some of the protocol's images."""
    _known_readable: bool = False

    @classmethod
    def from_splits(cls, protocol: Protocol, splits: Splits, is_placeholder: bool = False) -> Self:
        """Select the protocol's classes and images, and refuse data that has too few."""
        train, test, rule = splits
        classes = train.classes[: protocol.classes]
        if protocol.classes is None:
            if extra := [name for name in test.filled_classes() if name not in classes]:
                raise DataError(
                    f"{test.origin} has classes that {train.origin} lacks: {first_few(extra)}. Make them match."
                )
        elif len(classes) < protocol.classes:
            raise DataError(f"{protocol.name} takes {protocol.classes} classes, but {train.origin} has {len(classes)}.")
        return cls(
            protocol,
            _first_images(train, classes, protocol.train_per_class),
            _first_images(test, classes, protocol.test_per_class),
            rule,
            is_placeholder,
        )

    @classmethod
    def from_domains(cls, protocol: Protocol, domains: Mapping[str, Splits], origin: str) -> Self:
        """Combine several domains, which must all have the same classes."""
        by_domain = {name: cls.from_splits(protocol, splits) for name, splits in domains.items()}
        first_name, *other_names = by_domain
        if not other_names:
            raise DataError(
                f"{origin} holds only one domain, {first_name}. Name that folder, or add another domain beside it."
            )
        first = by_domain[first_name]
        for name in other_names:
            if unshared := sorted(set(by_domain[name].train.classes) ^ set(first.train.classes)):
                raise DataError(
                    f"Only one of the domains {first_name} and {name} has {first_few(unshared)}. "
                    "All domains need the same classes."
                )
        train, train_parts = _merge_sources([images.train for images in by_domain.values()], f"{origin} (train)")
        test, test_parts = _merge_sources([images.test for images in by_domain.values()], f"{origin} (test)")
        parts = {name: Splits(train_parts[index], test_parts[index]) for index, name in enumerate(by_domain)}
        return cls(protocol, train, test, first.test_split, domains=parts)

    @property
    def default_task_count(self) -> int:
        return self.protocol.tasks or min(DEFAULT_TASKS, _max_tasks(len(self.train.classes)))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all images and labels. Computing it reads every image."""
        both_splits = self.train.fingerprint() + self.test.fingerprint()
        return hashlib.sha256(both_splits.encode()).hexdigest()

    def shrink(self, classes: int | None, per_class: int | None) -> Self:
        """Return the first `classes` classes, with at most `per_class` images of each in every split and domain."""
        if classes and classes > len(self.train.classes):
            raise SettingsError(f"{self.protocol.name} has only {len(self.train.classes)} classes. Lower --classes.")
        kept_classes = self.train.classes[:classes]

        def select(splits: Splits) -> Splits:
            return Splits(splits.train.select(kept_classes, per_class), splits.test.select(kept_classes, per_class))

        domains = {name: select(splits) for name, splits in self.domains.items()}
        parts = list(domains.values()) or [select(Splits(self.train, self.test))]
        train = _concatenate([part.train for part in parts])
        test = _concatenate([part.test for part in parts])
        if len(train) == len(self.train) and len(test) == len(self.test):
            return self

        task_count = min(self.protocol.tasks or DEFAULT_TASKS, _max_tasks(len(kept_classes)))
        flags = {"--classes": classes, "--per-class": per_class}
        return replace(
            self,
            protocol=replace(self.protocol, tasks=task_count),
            train=train,
            test=test,
            domains=domains,
            shrunk_by=" ".join(f"{flag} {count}" for flag, count in flags.items() if count),
        )

    def check_readable(self, ranks: Ranks, progress: Progress) -> None:
        """Decode every image, and raise an error that names the unreadable ones. A passed check is not repeated."""
        if not self._known_readable:
            Passes(progress).check_readable([self.train, self.test], ranks, "Checking")
            self._known_readable = True


def open_protocol(
    name: str, data: Path | None, test_list: Path | None, progress: Progress, fetch: bool = True
) -> ProtocolImages:
    """Open the images of a benchmark.

    `name` is a built-in protocol, a folder with a train and a test split, or a folder of domains. `data` is the user's
    copy of a built-in protocol's data set. Without it, the data set is downloaded, or replaced by a placeholder if
    `fetch` is false.
    """
    protocol = PROTOCOLS.get(name.lower())
    data_set = protocol.data_set if protocol else None
    if test_list and data_set is not IMAGENET_R:
        raise SettingsError("--test-list is for imagenet-r, which has no official split. Leave it out.")
    if protocol is None or data_set is None:
        return _open_folder(name, data)
    if data is None:
        if not fetch and not data_set.download.file.exists():
            return ProtocolImages.from_splits(protocol, _placeholder_splits(data_set), is_placeholder=True)
        data = data_set.download.fetch(progress)
    return ProtocolImages.from_splits(protocol, data_set.open(data, test_list))


def _open_folder(name: str, data: Path | None) -> ProtocolImages:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        raise SettingsError(f"{name} is neither a folder nor one of the protocols {', '.join(PROTOCOLS)}.")
    if data is not None:
        raise SettingsError(f"{name} is already a folder of images. --data is only for a protocol, so leave it out.")
    protocol = Protocol(folder.resolve().name)
    if domains := open_domains(folder):
        return ProtocolImages.from_domains(protocol, domains, name)
    return ProtocolImages.from_splits(protocol, open_splits(Path(name)))


def _max_tasks(class_count: int) -> int:
    """Return the largest number of tasks that can have two classes each, and at least one."""
    return max(1, class_count // 2)


def _placeholder_splits(data_set: DataSet) -> Splits:
    """Return a data set's classes and numbers of images, spread evenly, without any real image."""
    classes = list(read_attributes(data_set.name).phrases)  # the packaged attributes list the classes in label order

    def placeholder(image_count: int) -> LabelledImages:
        labels = np.arange(image_count) % len(classes)
        return LabelledImages.of(data_set.name, classes, labels, str)

    return Splits(placeholder(data_set.train_images), placeholder(data_set.test_images), data_set.test_split)


def _first_images(images: LabelledImages, classes: tuple[str, ...], per_class: int | None) -> LabelledImages:
    """Return the first `per_class` images of each class, and refuse a class that has too few."""
    required = per_class or 1
    counts = dict(zip(images.classes, images.counts(), strict=True))
    if too_small := [name for name in classes if counts.get(name, 0) < required]:
        shortage = f"fewer than {required} images" if per_class else "no images"
        raise DataError(
            f"{images.origin} has {shortage} of {first_few(too_small)}. A benchmark needs them for every class."
        )
    return images.select(classes, per_class)


def _merge_sources(parts: Sequence[LabelledImages], origin: str) -> tuple[LabelledImages, list[LabelledImages]]:
    """Join separate sources with the same classes into one. Return it, and each part as a subset of it."""
    classes = parts[0].classes
    parts = [part.select(classes) for part in parts]
    locations = [(part, index) for part in parts for index in range(len(part))]

    def fetch(row: int) -> Any:
        part, index = locations[row]
        return part[index]

    labels = np.concatenate([part.labels for part in parts])
    merged = LabelledImages.of(origin, classes, labels, fetch)
    boundaries = np.cumsum([len(part) for part in parts])[:-1]
    subsets = [merged.subset(indices) for indices in np.split(np.arange(len(merged)), boundaries)]
    return merged, subsets


def _concatenate(subsets: Sequence[LabelledImages]) -> LabelledImages:
    """Join subsets of one source that have the same classes."""
    labels = np.concatenate([subset.labels for subset in subsets])
    rows = np.concatenate([subset.rows for subset in subsets])
    return replace(subsets[0], labels=labels, rows=rows)
