"""CIFAR-100, ImageNet-R and CUB-200: downloading each archive, and reading it either packed or unpacked."""

import hashlib
import io
import pickle
import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from evergrow.data.class_names import class_name
from evergrow.data.images.formats import has_image_suffix
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.archives import RelativePath
from evergrow.data.sources.opening import existing_path, has_split, open_split
from evergrow.data.sources.trees import Tree, open_tree, visible_entries
from evergrow.errors import DataError, SettingsError, as_option, first_few, one_line
from evergrow.utils.files import cache_folder, read_text
from evergrow.utils.reporting import Progress, warn

# The ways in which test images are chosen, as results.json records them.
GIVEN_SPLIT = "as given"
VALIDATION_SPLIT = "the validation split"
LISTED_SPLIT = "as listed"
HASHED_SPLIT = "every fifth image of each class, in the order of the SHA-256 of class/file"

TEST_SPLIT_NAMES = ("test", "val", "valid", "validation")
"""The splits that can serve for testing, by preference. Many data sets have only a validation split."""

CLASS_AND_FILE = re.compile(r"""([^\s/\\,;|"']+)[/\\]+([^\s/\\,;|"']+\.\w+)""")
"""The last folder and the file name of a path, with either kind of slash."""


def split_name(rule: str) -> str:
    """Return what to call the scored images that were chosen in this way."""
    return "validation" if rule == VALIDATION_SPLIT else "test"


class Splits(NamedTuple):
    train: LabelledImages
    test: LabelledImages
    rule: str = GIVEN_SPLIT
    """How the test images were chosen."""


@dataclass(frozen=True)
class Download:
    """An archive that is downloaded to the cache and verified."""

    url: str
    checksum: str
    """The algorithm's name in hashlib, a colon, and the expected digest."""

    @property
    def file(self) -> Path:
        """The archive's path in the cache. A download gets this name only after it has been verified."""
        file_name = self.url.rpartition("/")[2]
        return cache_folder() / "data" / file_name

    def fetch(self, progress: Progress) -> Path:
        """Download the archive unless it is cached, and return its path."""
        file = self.file
        if file.exists():  # without this check, pooch would hash gigabytes at every start
            return file
        import pooch  # type: ignore[import-untyped]

        show_bar = progress.shown and sys.stderr.isatty()
        downloader = pooch.HTTPDownloader(show_bar, chunk_size=2**20, headers={"User-Agent": "evergrow"}, timeout=60)
        try:
            with FileLock(f"{file}.lock"):  # processes that start together download the archive only once
                pooch.retrieve(self.url, self.checksum, file.name, file.parent, downloader=downloader)
        except (OSError, ValueError) as error:
            raise DataError(
                f"{self.url} could not be downloaded to {file.parent} ({one_line(error, 300)}). "
                f"Try again, or name your own copy with {as_option('data')}."
            ) from error
        return file


@dataclass(frozen=True)
class DataSet:
    """A public data set, with its published size."""

    name: str
    """This is also the name of the data set's packaged attribute file."""
    download: Download
    folder: str
    """The folder that the archive unpacks to."""
    reader: Callable[[Tree], Splits]
    classes: int
    train_images: int
    test_images: int
    test_split: str = GIVEN_SPLIT

    def open(self, path: Path, test_list: Path | None = None) -> Splits:
        """Read the data set.

        `path` is the archive, the unpacked folder, a folder that contains either, or a folder with a train and a test
        split. `test_list` names the test images, and applies only to ImageNet-R.
        """
        path = self._locate(existing_path(path))
        if test_list:
            return _read_imagenet_r(open_tree(path), test_list)
        if has_split(path, "train"):
            return open_splits(path)
        return self.reader(open_tree(path))

    def _locate(self, path: Path) -> Path:
        """Return the unpacked folder or the archive inside `path`, or else `path` itself."""
        if has_split(path, "train"):
            return path
        for name in (self.folder, self.download.file.name):
            if (path / name).exists():
                return path / name
        return path


def open_splits(root: Path) -> Splits:
    """Open a folder with a train split and a test or validation split."""
    test_name = next((name for name in TEST_SPLIT_NAMES if has_split(root, name)), "test")
    rule = GIVEN_SPLIT
    if test_name != "test":
        warn("%s has no split called test, so the split %s is scored.", root, test_name)
        rule = VALIDATION_SPLIT
    return Splits(open_split(root, "train"), open_split(root, test_name), rule)


def open_domains(root: Path) -> dict[str, Splits]:
    """Open a folder whose subfolders are domains, each with its own splits. For any other folder, return no domains."""
    if has_split(root, "train"):
        return {}
    folders = [entry for entry in visible_entries(root) if entry.is_dir()]
    if not any(has_split(folder, "train") for folder in folders):
        return {}
    return {class_name(folder.name): open_splits(folder) for folder in folders}


class _ArrayUnpickler(pickle.Unpickler):
    """Unpickles only plain data and NumPy arrays. An ordinary unpickler would run any function that a file names."""

    ALLOWED = (
        "numpy.ndarray",
        "numpy.dtype",
        "numpy._core.multiarray._reconstruct",
        "numpy._core.numeric._frombuffer",
        "_codecs.encode",
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # NumPy 2 renamed this module
        if f"{module}.{name}" not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def _read_cifar100(tree: Tree) -> Splits:
    """Read the pickles `meta`, `train` and `test` of CIFAR-100's Python version."""

    def as_text(value: str | bytes) -> str:
        return value.decode() if isinstance(value, bytes) else value

    def read_pickle(file: str) -> dict[str, Any]:
        content = io.BytesIO(tree.read(_find_file(tree, file, "CIFAR-100")))
        table = _ArrayUnpickler(content, encoding="latin1").load()
        return {as_text(key): value for key, value in table.items()}

    def read_split(split: str, classes: list[str]) -> LabelledImages:
        table = read_pickle(split)
        labels = table["fine_labels"]
        channels_first = table["data"].reshape(len(labels), 3, 32, 32)
        pixels = channels_first.transpose(0, 2, 3, 1)
        return LabelledImages.of(f"{tree.path} ({split})", classes, labels, lambda row: pixels[row])

    try:
        classes = [as_text(name) for name in read_pickle("meta")["fine_label_names"]]
        return Splits(read_split("train", classes), read_split("test", classes))
    except (pickle.UnpicklingError, EOFError, LookupError, AttributeError, TypeError, ValueError) as error:
        raise DataError(f"{tree.path} is not CIFAR-100's Python version ({error}). Download it again.") from error


def _read_cub200(tree: Tree) -> Splits:
    """Read the images that CUB-200's images.txt lists. In train_test_split.txt, 1 marks training and 0 testing."""
    paths = _read_cub200_list(tree, "images.txt")
    split_flags = _read_cub200_list(tree, "train_test_split.txt")
    if unassigned := [image_id for image_id in paths if split_flags.get(image_id) not in ("0", "1")]:
        raise DataError(f"train_test_split.txt in {tree.path} has no 0 or 1 for the images {first_few(unassigned)}.")
    root = _find_file(tree, "images.txt", "CUB-200-2011").parent / "images"
    is_test = {root / path: split_flags[image_id] == "0" for image_id, path in paths.items()}
    if missing := sorted(set(is_test) - set(tree.names)):
        raise DataError(f"{tree.path} lacks {first_few(missing, 3)}, which images.txt lists. Download it again.")
    return _split_files(tree, is_test, GIVEN_SPLIT)


def _read_cub200_list(tree: Tree, file: str) -> dict[str, str]:
    """Read a file in which each line has an image's id and a value."""
    text = tree.read(_find_file(tree, file, "CUB-200-2011")).decode("utf-8-sig", "replace")
    values = {}
    for line in text.splitlines():
        fields = line.split(maxsplit=1)
        if not fields:
            continue
        image_id = fields[0]
        if len(fields) < 2 or not image_id.isdecimal():
            raise DataError(f"{file} in {tree.path} has a line that is not an id and a value: {image_id[:40]}")
        values[image_id] = fields[1].strip()
    return values


def _read_imagenet_r(tree: Tree, test_list: Path | None = None) -> Splits:
    """Read ImageNet-R, which has no official split.

    The test images are those in `test_list`, or else those in a folder `test`, or else every fifth image.
    """
    files = [file for file in tree.names if has_image_suffix(file.name) and file.parent.name]
    if not files:
        raise DataError(
            f"{tree.path} is not ImageNet-R: it has no class folders with images. Check {as_option('data')}."
        )

    if test_list:
        listed = _read_test_list(test_list, {_image_key(file) for file in files})
        return _split_files(tree, {file: _image_key(file) in listed for file in files}, LISTED_SPLIT)

    split_folders = {file: file.parent.parent.name.lower() for file in files}
    if set(split_folders.values()) == {"train", "test"}:
        return _split_files(tree, {file: split_folders[file] == "test" for file in files}, GIVEN_SPLIT)

    def class_then_hash(file: RelativePath) -> tuple[str, bytes]:
        return file.parent.name, hashlib.sha256(_image_key(file).encode()).digest()

    # The count continues from one class to the next, so 30,000 images give exactly 6,000 test images.
    every_fifth = set(sorted(files, key=class_then_hash)[4::5])
    return _split_files(tree, {file: file in every_fifth for file in files}, HASHED_SPLIT)


def _image_key(file: RelativePath) -> str:
    """Return `class/file`, which identifies an image wherever the data set is stored."""
    return f"{file.parent.name}/{file.name}"


def _read_test_list(file: Path, known_keys: Collection[str]) -> set[str]:
    """Return every `class/file` in a text file. The text around them is ignored, so CSV, JSON and YAML all work."""
    matches = CLASS_AND_FILE.findall(read_text(file, SettingsError))
    listed = {f"{folder}/{name}" for folder, name in matches if has_image_suffix(name)}
    if not listed:
        raise SettingsError(f"{file} names no image. Write one per line, such as n01443537/art_0.jpg.")
    if unknown := sorted(listed.difference(known_keys)):
        raise SettingsError(
            f"{file} names images that the data lacks: {first_few(unknown, 3)}. Correct or remove them."
        )
    return listed


def _split_files(tree: Tree, is_test: Mapping[RelativePath, bool], rule: str) -> Splits:
    """Divide image files into the two splits. Each image's class is the name of its folder."""
    classes = sorted({file.parent.name for file in is_test})
    class_indices = {name: index for index, name in enumerate(classes)}

    def labelled(split: str, files: list[RelativePath]) -> LabelledImages:
        labels = np.array([class_indices[file.parent.name] for file in files], np.int64)
        return LabelledImages.of(f"{tree.path} ({split})", classes, labels, lambda row: tree.source(files[row]))

    train = labelled("train", [file for file in is_test if not is_test[file]])
    test = labelled("test", [file for file in is_test if is_test[file]])
    return Splits(train, test, rule)


def _find_file(tree: Tree, file_name: str, data_set_title: str) -> RelativePath:
    if file := tree.find(file_name):
        return file
    raise DataError(
        f"{tree.path} is not {data_set_title}: it has no file named {file_name}. Check {as_option('data')}."
    )


CIFAR100 = DataSet(
    name="cifar100",
    download=Download(
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "md5:eb9058c3a382ffc7106e4002c42a8d85",
    ),
    folder="cifar-100-python",
    reader=_read_cifar100,
    classes=100,
    train_images=50_000,
    test_images=10_000,
)
IMAGENET_R = DataSet(
    name="imagenet-r",
    download=Download(
        "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
        "sha256:18c6bf493b39a0d975d48e587437f562caab9c52ae6327dcfa9dd8eb54aa1b52",
    ),
    folder="imagenet-r",
    reader=_read_imagenet_r,
    classes=200,
    train_images=24_000,
    test_images=6_000,
    test_split=HASHED_SPLIT,
)
CUB200 = DataSet(
    name="cub200",
    download=Download(
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "sha256:0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
    ),
    folder="CUB_200_2011",
    reader=_read_cub200,
    classes=200,
    train_images=5_994,
    test_images=5_794,
)
