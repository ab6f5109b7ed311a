"""Which folders of a tree are its classes. A doubt gets a message, and never a guess."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from evergrow.data.filing import classes_of
from evergrow.data.images.frames import VIDEO_SUFFIXES
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.archives import Name, is_archive
from evergrow.data.sources.files import own_name
from evergrow.data.sources.trees import HIDDEN, Tree
from evergrow.errors import DataError, counted, option, some, typed
from evergrow.utils.notices import warn

log = logging.getLogger(__name__)

_AFFIX = r"(data(set)?|set|split|images?|imgs?|photos?|seg|\d+)"
TRAINING, HELD_OUT = (
    re.compile(rf"({_AFFIX}[-_ .]?)?({words})([-_ .]?{_AFFIX})?", re.IGNORECASE)
    for words in ("train(ing)?", "test(ing)?|val|valid|validation|dev|eval|evaluation|holdout")
)
SPLIT_WORDS = {"train": "train(ing)?", "test": "test(ing)?", "val": "val|valid|validation"}
NO_CLASS = re.compile(r"no_label|unlabell?ed|Photos from \d{4}", re.IGNORECASE)
"""CVAT and Roboflow file a photo without a label so, and Google Photos all of a year's."""
NOT_READ = {
    "camera raw file": "3fr arw cr2 cr3 crw dng iiq kdc mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f",
    "video": " ".join(VIDEO_SUFFIXES).replace(".", ""),
    "other picture": "dcm eps exr jp2 jxl psd svg tga",
}


def split_of(names: Iterable[str]) -> str | None:
    """Give the split that any of these names of folders and files has a word for, as in `instances_val2017.json`."""
    words = [word for name in names for word in re.findall("[a-z]+", name.lower())]
    return next((split for word in words for split, own in SPLIT_WORDS.items() if re.fullmatch(own, word)), None)


def other_files(names: Iterable[str]) -> str | None:
    """Count the files that show something and are not read, as the end of a message."""
    suffixes = Counter(Name(name).suffix[1:].lower() for name in names)
    counts = {kind: sum(suffixes[suffix] for suffix in own.split()) for kind, own in NOT_READ.items()}
    found = [counted(count, kind) for kind, count in counts.items() if count]
    remedies = ["Export pictures as JPEG."] * (counts["video"] < sum(counts.values()))
    remedies += ["A video is read when it is named by itself."] * bool(counts["video"])
    return " ".join([f"{' and '.join(found)}, which cannot be read there.", *remedies]) if found else None


def warn_of_other_files(names: Iterable[str]) -> None:
    if found := other_files(names):
        warn("Left out %s", found)


def read_classes(tree: Tree, expected: Collection[str] = (), inside: Name | None = None) -> LabelledImages:
    """Read a folder for each class, with all images under it.

    `expected` are classes that were asked for or are known, which can settle a doubt. `inside` is the folder of an
    archive that was named. Without it, an archive stands for the one folder that it packs, if there is one.
    """
    if inside and inside not in tree.folders:
        raise DataError(f"{tree.path} holds no folder {inside}. Check the path.")
    images = [name for name in tree.names if (not inside or name.is_relative_to(inside)) and tree.is_image(name)]
    top = inside or (tree.packed and _wrapper(images, Name())) or Name()
    others = [name.name for name in tree.names if name.is_relative_to(top)]
    if not images and (found := other_files(others)):
        raise DataError(f"{tree.path / top} holds only {found}")
    if not images and (archives := [name for name in tree.names if is_archive(Path(name))]) and not tree.packed:
        raise DataError(
            f"{tree.path} holds no images. For those in its archive, give {typed(tree.path / archives[0])}."
        )
    top = _settled(tree, images, top, expected)
    folders = sorted(folder.name for folder in tree.folders if folder.parent == top)
    for folder in [name for name in folders if NO_CLASS.fullmatch(name) and name not in expected]:
        kept = [name for name in images if not name.is_relative_to(top / folder)]
        warn("%s is no class. Left out its %s.", tree.path / top / folder, counted(len(images) - len(kept), "photo"))
        images, folders = kept, [name for name in folders if name != folder]
    labels = [name.parts[len(top.parts)] for name in images]
    filled = sorted({label for name, label in zip(images, labels, strict=True) if name.parent != top})

    for name, cause in tree.passed_over.items():
        if name.parent == top or (cause != HIDDEN and name.is_relative_to(top)):
            warn("%s is left out: %s.", tree.path / name, cause)
    warn_of_other_files(others)
    _refuse_splits(tree, top, folders)
    _refuse_loose(tree, top, folders, [name.name for name in images if name.parent == top])
    if not _any_expected(filled, expected):
        _warn_of_groups(tree, top, filled, images)
    if tree.packed and filled and (empty := [name for name in folders if name not in filled]):
        warn("In %s, no image is in %s, which is left out.", tree.path, some(empty))
        folders = filled
    indices = {folder: index for index, folder in enumerate(folders)}
    classes, numbers = classes_of(folders, expected), [indices[label] for label in labels]
    return LabelledImages.of(str(tree.path / top), classes, numbers, lambda row: tree.source(images[row]), expected)


def _wrapper(images: Sequence[Name], top: Name) -> Name | None:
    """Give the one folder in `top` that holds all the images, if they all lie in further folders."""
    depth = len(top.parts)
    folders = {name.parts[depth] for name in images}
    return top / folders.pop() if len(folders) == 1 and all(name.parts[depth + 2 :] for name in images) else None


def _settled(tree: Tree, images: Sequence[Name], top: Name, expected: Collection[str]) -> Name:
    """A folder that is alone may be one class with its photos sorted further, or may only wrap the classes."""
    levels = [top]
    while inner := _wrapper(images, levels[-1]):
        levels.append(inner)
    readings = {level: sorted({name.parts[len(level.parts)] for name in images}) for level in levels}
    fitting = [level for level in levels if len(levels) == 1 or _any_expected(readings[level], expected)]
    if len(fitting) == 1:
        if fitting[0] != top:
            log.info("The classes are the folders in %s.", tree.path / fitting[0])
        return fitting[0]
    deepest = levels[-1]
    raise DataError(
        f"{tree.path / top} holds only {deepest.relative_to(top)}, whose photos all lie in further folders. "
        f"The classes look like {some(readings[deepest])}: for those, give {typed(tree.path / deepest)}. "
        f"For the one class {deepest.name}, add {_choosing(deepest.name)}."
    )


def _any_expected(folders: Sequence[str], expected: Collection[str]) -> bool:
    return any(name in expected for name in classes_of(folders, expected))


def _choosing(folder: str) -> str:
    return option("classes", classes_of([folder]))


def _refuse_splits(tree: Tree, top: Name, folders: Sequence[str]) -> None:
    training, held_out = (list(filter(pattern.fullmatch, folders)) for pattern in (TRAINING, HELD_OUT))
    if training and held_out:
        raise DataError(
            f"{tree.path / top} holds {training[0]} and {held_out[0]} folders, which are not classes. "
            f"Give one of them alone, such as {typed(tree.path / top / training[0])}."
        )
    if list(folders) == ["dataset", "train"]:
        raise DataError(
            f"{tree.path / top} holds dataset and train, as Frigate writes them. Only the first has labels, "
            f"so give {typed(tree.path / top / 'dataset')}."
        )


def _refuse_loose(tree: Tree, top: Name, folders: Sequence[str], loose: Sequence[str]) -> None:
    place = tree.path / top
    remedy = f"Put each class's images in a folder of its own, such as {place / 'apple'}."
    if loose and not folders:
        name = classes_of([own_name(place) if top.name or not tree.packed else place.stem])[0]
        remedy = f"To learn them as one class, add {option('label', name)}. Otherwise give each class a folder."
    if loose:
        raise DataError(f"{place} holds images that are in no class folder: {some(loose, 3)}. {remedy}")
    if not folders:
        raise DataError(f"{place} holds no class folders. {remedy}")


def _warn_of_groups(tree: Tree, top: Name, folders: Sequence[str], images: Sequence[Name]) -> None:
    """Photos in deeper folders count for the class above. Where all lie so, those folders may be the classes."""
    depth = len(top.parts)
    is_nested = all(name.parts[depth + 2 :] for name in images)
    if is_nested and len(inner := sorted({name.parts[depth + 1] for name in images})) > 1:
        warn(
            "The classes are %s, each with the photos of all its folders. If you mean %s instead, give %s, "
            "and then each of the others.",
            *(some(folders), some(inner), typed(tree.path / top / folders[0])),
        )
