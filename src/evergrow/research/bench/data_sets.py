"""CIFAR-100, ImageNet-R and CUB-200, read as they are distributed: as the archive, or unpacked."""

import hashlib
import io
import pickle
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evergrow.data.images.formats import has_image_suffix
from evergrow.data.labelled import LabelledImages, class_name
from evergrow.data.sources.archives import Name
from evergrow.data.sources.folders import visible
from evergrow.data.sources.opening import existing, has_split, open_split
from evergrow.data.sources.trees import Tree, open_tree
from evergrow.errors import DataError, SettingsError, option, some
from evergrow.research.bench.download import Download
from evergrow.utils.files import read_text
from evergrow.utils.notices import warn

AS_GIVEN = "as given"
FIXED_RULE = "every fifth image of each class, in the order of the SHA-256 of class/file"


class Splits(NamedTuple):
    train: LabelledImages
    test: LabelledImages
    rule: str = AS_GIVEN
    """This says which images are for testing."""


@dataclass(frozen=True)
class DataSet:
    name: str
    """Its packaged attributes have this name too."""
    download: Download
    folder: str
    """The archive unpacks to this folder."""
    reader: Callable[[Tree], Splits]
    classes: int
    train_images: int
    test_images: int
    test_split: str = AS_GIVEN

    def open(self, path: Path, test_list: Path | None = None) -> Splits:
        """`path` is the archive, its folder, a folder that holds either, or one with a train and a test split."""
        path = existing(path)
        if not has_split(path, "train"):
            path = next(
                (inner for name in (self.folder, self.download.file.name) if (inner := path / name).exists()), path
            )
        if test_list:
            return _imagenet_r(open_tree(path), test_list)
        return open_splits(path) if has_split(path, "train") else self.reader(open_tree(path))


def open_splits(root: Path) -> Splits:
    """Many data sets have no test split, and are scored on their validation split."""
    test = next((split for split in ("test", "val", "valid", "validation") if has_split(root, split)), "test")
    if test != "test":
        warn("%s has no split called test, so %s is the test split.", root, test)
    return Splits(open_split(root, "train"), open_split(root, test))


def open_domains(root: Path) -> dict[str, Splits]:
    """Open a folder whose folders each have a train and a test split. For any other folder, there are none."""
    folders = [] if has_split(root, "train") else [entry for entry in visible(root) if entry.is_dir()]
    if not any(has_split(folder, "train") for folder in folders):
        return {}
    return {class_name(folder.name): open_splits(folder) for folder in folders}


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-100 comes as pickles, and an ordinary unpickler runs whatever a file names."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        arrays = (
            "numpy.ndarray",
            "numpy.dtype",
            "numpy._core.multiarray._reconstruct",
            "numpy._core.numeric._frombuffer",
        )
        if f"{module}.{name}" not in (*arrays, "_codecs.encode"):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def _cifar100(tree: Tree) -> Splits:
    def text(value: str | bytes) -> str:
        return value.decode() if isinstance(value, bytes) else value

    def table(file: str) -> dict[str, Any]:
        content = _ArraysOnly(io.BytesIO(tree.read(_needed(tree, file, "CIFAR-100"))), encoding="latin1").load()
        return {text(key): value for key, value in content.items()}

    def half(file: str) -> LabelledImages:
        held = table(file)
        pixels = held["data"].reshape(len(held["fine_labels"]), 3, 32, 32).transpose(0, 2, 3, 1)
        return LabelledImages.of(f"{tree.path} ({file})", names, held["fine_labels"], pixels.__getitem__)

    try:
        names = list(map(text, table("meta")["fine_label_names"]))
        return Splits(half("train"), half("test"))
    except (pickle.UnpicklingError, EOFError, LookupError, AttributeError, TypeError, ValueError) as error:
        raise DataError(f"{tree.path} is not CIFAR-100's Python version ({error}). Download it again.") from error


def _cub200(tree: Tree) -> Splits:
    def column(file: str) -> dict[str, str]:
        lines = tree.read(_needed(tree, file, "CUB-200-2011")).decode("utf-8-sig", "replace").splitlines()
        rows = [line.split(maxsplit=1) for line in lines if line.strip()]
        if odd := [row[0] for row in rows if len(row) < 2 or not row[0].isdecimal()]:
            raise DataError(f"{file} in {tree.path} has a line that is not an id and a value: {odd[0][:40]}")
        return {number: value.strip() for number, value in rows}

    paths, sides = column("images.txt"), column("train_test_split.txt")
    if unplaced := [number for number in paths if sides.get(number) not in ("0", "1")]:
        raise DataError(f"train_test_split.txt in {tree.path} has no 0 or 1 for the images {some(unplaced)}.")
    root = _needed(tree, "images.txt", "CUB-200-2011").parent / "images"
    tested = {root / path: sides[number] == "0" for number, path in paths.items()}
    if missing := sorted(set(tested) - set(tree.names)):
        raise DataError(f"{tree.path} lacks {some(missing, 3)}, which images.txt lists. Download it again.")
    return _divided(tree, tested, AS_GIVEN)


def _imagenet_r(tree: Tree, test_list: Path | None = None) -> Splits:
    names = [name for name in tree.names if has_image_suffix(name.name) and name.parent.name]
    if not names:
        raise DataError(f"{tree.path} is not ImageNet-R: it has no class folders with images. Check {option('data')}.")
    if test_list:
        listed = _listed(test_list, set(map(_short, names)))
        return _divided(tree, {name: _short(name) in listed for name in names}, "as listed")
    sides = {name: name.parent.parent.name.lower() for name in names}
    if set(sides.values()) == {"train", "test"}:
        return _divided(tree, {name: side == "test" for name, side in sides.items()}, AS_GIVEN)
    # The count runs on from class to class, so 30,000 images give exactly 6,000.
    shuffled = sorted(names, key=lambda name: (name.parent.name, hashlib.sha256(_short(name).encode()).digest()))
    fifths = set(shuffled[4::5])
    return _divided(tree, {name: name in fifths for name in names}, FIXED_RULE)


def _listed(file: Path, known: Collection[str]) -> set[str]:
    """Give every class/file in a text, whatever stands around it. So CSV, JSON and YAML lists all serve."""
    pairs = re.findall(r"""([^\s/\\,;|"']+)[/\\]+([^\s/\\,;|"']+\.\w+)""", read_text(file, SettingsError))
    listed = {f"{folder}/{name}" for folder, name in pairs if has_image_suffix(name)}
    if not listed:
        raise SettingsError(f"{file} names no image. Write one a line, such as n01443537/art_0.jpg.")
    if unknown := sorted(listed.difference(known)):
        raise SettingsError(f"{file} names images that the data lacks: {some(unknown, 3)}. Correct or remove them.")
    return listed


def _short(name: Name) -> str:
    return f"{name.parent.name}/{name.name}"


def _divided(tree: Tree, tested: Mapping[Name, bool], rule: str) -> Splits:
    """An image's class is its folder."""
    class_indices = {folder: index for index, folder in enumerate(sorted({name.parent.name for name in tested}))}

    def half(side: str) -> LabelledImages:
        names = [name for name in tested if tested[name] == (side == "test")]
        labels = np.array([class_indices[name.parent.name] for name in names], np.int64)
        return LabelledImages.of(
            f"{tree.path} ({side})", list(class_indices), labels, lambda row: tree.source(names[row])
        )

    return Splits(half("train"), half("test"), rule)


def _needed(tree: Tree, file: str, title: str) -> Name:
    if not (name := tree.find(file)):
        raise DataError(f"{tree.path} is not {title}: it has no file named {file}. Check {option('data')}.")
    return name


CIFAR100 = DataSet(
    "cifar100",
    Download("https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "md5:eb9058c3a382ffc7106e4002c42a8d85"),
    "cifar-100-python",
    _cifar100,
    100,
    50_000,
    10_000,
)
IMAGENET_R = DataSet(
    "imagenet-r",
    Download(
        "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
        "sha256:18c6bf493b39a0d975d48e587437f562caab9c52ae6327dcfa9dd8eb54aa1b52",
    ),
    "imagenet-r",
    _imagenet_r,
    200,
    24_000,
    6_000,
    FIXED_RULE,
)
CUB200 = DataSet(
    "cub200",
    Download(
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "sha256:0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
    ),
    "CUB_200_2011",
    _cub200,
    200,
    5_994,
    5_794,
)
