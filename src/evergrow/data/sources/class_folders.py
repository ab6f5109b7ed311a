"""Reading data that has one folder per class.

Most of this module checks that the folders really are the classes, and not splits, wrappers or groups of classes. Where
a layout could be read in two ways, the user gets a message that explains both. Nothing is guessed.
"""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from evergrow.data.class_names import UNLABELLED_NAME, classes_of_folders
from evergrow.data.images.inputs import Frame, ImageSource
from evergrow.data.labelled import LabelledImages, Provenance
from evergrow.data.sources.archives import RelativePath, is_archive
from evergrow.data.sources.files import base_name
from evergrow.data.sources.masks import MASK_FOLDER, masks_among
from evergrow.data.sources.trees import HIDDEN_REASON, Tree
from evergrow.data.sources.videos import frames_in_folder, readable_clips
from evergrow.errors import DataError, as_argument, as_option, counted, first_few
from evergrow.utils.reporting import warn

log = logging.getLogger(__name__)


def _split_folder_pattern(words: str) -> re.Pattern[str]:
    """Match a word for a split, with an optional generic prefix or suffix, as in `seg_train` or `val2017`."""
    affix = r"(data(set)?|set|split|images?|imgs?|photos?|seg|\d+)"
    return re.compile(rf"({affix}[-_ .]?)?({words})([-_ .]?{affix})?", re.IGNORECASE)


TRAINING_FOLDER = _split_folder_pattern("train(ing)?")
HELD_OUT_FOLDER = _split_folder_pattern("test(ing)?|val|valid|validation|dev|eval|evaluation|holdout")
FOLDERS = "folders"
"""The name of the layout with one folder per class."""
SPLIT_BY_WORD = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
}
UNSUPPORTED_SUFFIXES = {
    "camera raw file": "3fr arw cr2 cr3 crw dng iiq kdc mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f",
    "other picture": "dcm eps exr jp2 jxl psd svg tga",
}
"""The kinds of media that are not read from a folder, each with its suffixes separated by spaces."""


def read_class_folders(
    tree: Tree, expected: Collection[str] = (), subfolder: RelativePath | None = None, are_classes: bool = False
) -> LabelledImages:
    """Read each folder as a class, with all the images and videos under it. Raises DataError.

    `expected` holds the classes that were requested or are already known. They can settle an ambiguous layout.
    `subfolder` is the folder inside an archive that the user named, if any. `are_classes` says that the folders are
    certainly the classes, even if they are named like splits or masks.
    """
    if subfolder and subfolder not in tree.folders:
        raise DataError(f"{tree.path} holds no folder {subfolder}. Check the path.")
    names = [name for name in tree.names if name.is_relative_to(subfolder)] if subfolder else tree.names
    clip_paths = readable_clips([tree.path / name for name in names], tree.is_on_disk)
    clips = {RelativePath(path.relative_to(tree.path).as_posix()) for path in clip_paths}
    images = [name for name in names if name in clips or tree.is_image(name)]

    start = subfolder or _top_of(tree, images)
    images = _without_masks(tree, start, images, are_classes)
    file_names = [name.name for name in names if name.is_relative_to(start)]
    if not images:
        _explain_missing_images(tree, start, file_names)

    root = _find_class_root(tree, images, start, expected)
    folders, images = _drop_unlabelled_folders(tree, root, images, expected)
    if folders:
        images = _drop_loose_clips(tree, root, images, clips)
    labels = [_child_name(root, image) for image in images]
    filled_folders = sorted({label for image, label in zip(images, labels, strict=True) if image.parent != root})

    _warn_of_skipped(tree, root)
    warn_of_unsupported_files(file_names)
    if not are_classes:
        _refuse_splits(tree.path / root, folders, expected)
    _refuse_loose_images(tree, root, folders, images)
    if not _any_expected(filled_folders, expected):
        _warn_of_groups(tree, root, filled_folders, images)

    # In a folder, an empty class stays and is refused later. An archive is harder to edit, so it is left out there.
    empty_folders = [folder for folder in folders if folder not in filled_folders]
    if tree.is_archive and filled_folders and empty_folders:
        warn("In %s, no image is in %s, which is left out.", tree.path, first_few(empty_folders))
        folders = filled_folders

    if clips:
        log.info("Choosing frames from %s.", counted(len(clips.intersection(images)), "video"))
    index_by_folder = {folder: index for index, folder in enumerate(folders)}
    rows: list[RelativePath | Frame] = []
    row_labels = []
    for image, label in zip(images, labels, strict=True):
        own_rows = [*frames_in_folder(tree.path / image, every=None)] if image in clips else [image]
        rows += own_rows
        row_labels += [index_by_folder[label]] * len(own_rows)

    def fetch(row: int) -> ImageSource:
        source = rows[row]
        return source if isinstance(source, Frame) else tree.source(source)

    labelled = LabelledImages.of(
        origin=str(tree.path / root),
        classes=classes_of_folders(folders, expected),
        labels=row_labels,
        fetch=fetch,
        known=expected,
    )
    return replace(labelled, provenance=Provenance(FOLDERS))


def split_of(names: Iterable[str]) -> str | None:
    """Return "train", "test" or "val" for the first split that the names mention, as `instances_val2017.json` does."""
    for name in names:
        for word in re.findall("[a-z]+", name.lower()):
            if word in SPLIT_BY_WORD:
                return SPLIT_BY_WORD[word]
    return None


def describe_unsupported_files(names: Iterable[str]) -> str | None:
    """Count the media files that cannot be read, worded as the end of a message. Return None if there are none."""
    count_by_suffix = Counter(RelativePath(name).suffix[1:].lower() for name in names)
    counts = {}
    for kind, suffixes in UNSUPPORTED_SUFFIXES.items():
        if count := sum(count_by_suffix[suffix] for suffix in suffixes.split()):
            counts[kind] = count
    if not counts:
        return None
    files = " and ".join(counted(count, kind) for kind, count in counts.items())
    return f"{files}, which cannot be read. Export pictures as JPEG."


def warn_of_unsupported_files(names: Iterable[str]) -> None:
    if description := describe_unsupported_files(names):
        warn("Left out %s", description)


def _top_of(tree: Tree, images: Sequence[RelativePath]) -> RelativePath:
    """Return where to start looking for classes. An archive of a single folder stands for that folder."""
    top = RelativePath()
    if tree.is_archive:
        return _wrapper_folder(top, images) or top
    return top


def _without_masks(tree: Tree, top: RelativePath, images: list[RelativePath], are_classes: bool) -> list[RelativePath]:
    """Leave out segmentation masks. Refuse a data set whose masks are its only labels."""
    masks = masks_among(images)
    in_top_folders = {mask for mask in masks if mask.parent.parent == top and MASK_FOLDER.fullmatch(mask.parent.name)}
    if in_top_folders and not are_classes:
        folders = first_few(sorted({mask.parent.name for mask in in_top_folders}))
        raise DataError(
            f"{tree.path / top} is a set of segmentation masks, in {folders}, and masks are not read. "
            "Export the labels as COCO, or as Pascal VOC with boxes. "
            f"If the folders are the classes, add {as_option('layout', FOLDERS)}."
        )
    masks -= in_top_folders
    if masks:
        warn("Left out %s: %s.", counted(len(masks), "mask"), first_few(sorted(masks), 3))
    return [image for image in images if image not in masks]


def _child_name(folder: RelativePath, path: RelativePath) -> str:
    """Return the name of the entry directly in `folder` that is, or contains, `path`."""
    return path.parts[len(folder.parts)]


def _all_nested(folder: RelativePath, images: Sequence[RelativePath]) -> bool:
    """Return whether every image is at least two folders below `folder`, as in `folder/a/b/image.jpg`."""
    min_parts = len(folder.parts) + 3
    return all(len(image.parts) >= min_parts for image in images)


def _wrapper_folder(folder: RelativePath, images: Sequence[RelativePath]) -> RelativePath | None:
    """Return the subfolder that holds all the images, provided that all of them are in further folders inside it."""
    children = {_child_name(folder, image) for image in images}
    if len(children) == 1 and _all_nested(folder, images):
        return folder / children.pop()
    return None


def _find_class_root(
    tree: Tree, images: Sequence[RelativePath], start: RelativePath, expected: Collection[str]
) -> RelativePath:
    """Return the folder whose subfolders are the classes.

    A single subfolder is ambiguous: it may be one class whose photos are sorted further, or only a wrapper around the
    classes. The expected classes decide, and DataError is raised if they do not.
    """
    levels = [start]
    while wrapper := _wrapper_folder(levels[-1], images):
        levels.append(wrapper)
    if len(levels) == 1:
        return start

    folders_by_level = {level: sorted({_child_name(level, image) for image in images}) for level in levels}
    matching = [level for level in levels if _any_expected(folders_by_level[level], expected)]
    if len(matching) == 1:
        if matching[0] != start:
            log.info("The classes are the folders in %s.", tree.path / matching[0])
        return matching[0]
    deepest = levels[-1]
    raise DataError(
        f"{tree.path / start} holds only {deepest.relative_to(start)}, whose photos all lie in further folders. "
        f"The classes look like {first_few(folders_by_level[deepest])}: "
        f"for those, pass {as_argument(tree.path / deepest)}. "
        f"For the one class {deepest.name}, add {as_option('classes', classes_of_folders([deepest.name]))}."
    )


def _any_expected(folders: Sequence[str], expected: Collection[str]) -> bool:
    return any(name in expected for name in classes_of_folders(folders, expected))


def _drop_unlabelled_folders(
    tree: Tree, root: RelativePath, images: list[RelativePath], expected: Collection[str]
) -> tuple[list[str], list[RelativePath]]:
    """Return the names of the folders in `root` and the images, without folders such as `no_label` and their images."""
    class_folders = []
    for name in sorted(folder.name for folder in tree.folders if folder.parent == root):
        if name in expected or not UNLABELLED_NAME.fullmatch(name):
            class_folders.append(name)
            continue
        kept = [image for image in images if not image.is_relative_to(root / name)]
        warn("%s is not a class. Left out its %s.", tree.path / root / name, counted(len(images) - len(kept), "photo"))
        images = kept
    return class_folders, images


def _drop_loose_clips(
    tree: Tree, root: RelativePath, images: list[RelativePath], clips: Collection[RelativePath]
) -> list[RelativePath]:
    """A video beside the class folders is rarely meant as data, so unlike a photo there, it causes no refusal."""
    loose = [image for image in images if image.parent == root and image in clips]
    if loose:
        warn("Left out %s in no class folder: %s.", counted(len(loose), "video"), first_few(loose, 3))
    return [image for image in images if image not in loose]


def _explain_missing_images(tree: Tree, folder: RelativePath, file_names: Sequence[str]) -> None:
    """Raise a specific DataError if a folder without images holds unsupported media or an archive instead."""
    if description := describe_unsupported_files(file_names):
        raise DataError(f"{tree.path / folder} holds only {description}")
    archives = [name for name in tree.names if is_archive(Path(name))]
    if archives and not tree.is_archive:
        raise DataError(
            f"{tree.path} holds no images. For those in its archive, pass {as_argument(tree.path / archives[0])}."
        )


def _warn_of_skipped(tree: Tree, root: RelativePath) -> None:
    """Warn of broken links at any depth, and of hidden folders where they would otherwise have been classes."""
    for name, reason in tree.skipped.items():
        if name.parent == root or (reason != HIDDEN_REASON and name.is_relative_to(root)):
            warn("%s is left out: %s.", tree.path / name, reason)


def _refuse_splits(path: Path, folders: Sequence[str], expected: Collection[str]) -> None:
    folders = [folder for folder in folders if folder not in expected]
    training = [folder for folder in folders if TRAINING_FOLDER.fullmatch(folder)]
    held_out = [folder for folder in folders if HELD_OUT_FOLDER.fullmatch(folder)]
    if training and held_out:
        raise DataError(
            f"{path} holds {training[0]} and {held_out[0]} folders, which look like splits. "
            f"Pass only one of them, such as {as_argument(path / training[0])}. "
            f"If they are classes, add {as_option('layout', FOLDERS)}."
        )
    if list(folders) == ["dataset", "train"]:
        raise DataError(
            f"{path} holds dataset and train, as Frigate writes them. Only the first has labels, "
            f"so pass {as_argument(path / 'dataset')}."
        )


def _refuse_loose_images(
    tree: Tree, root: RelativePath, folders: Sequence[str], images: Sequence[RelativePath]
) -> None:
    """Refuse images that are not in any class folder, and data that has no class folders at all."""
    path = tree.path / root
    loose = [image.name for image in images if image.parent == root]
    remedy = f"Put each class's images in a folder of its own, such as {path / 'apple'}."
    if loose and not folders:
        is_whole_archive = tree.is_archive and not root.name
        [label] = classes_of_folders([path.stem if is_whole_archive else base_name(path)])
        remedy = f"To learn them as one class, add {as_option('label', label)}. Otherwise give each class a folder."
    if loose:
        raise DataError(f"{path} holds images that are in no class folder: {first_few(loose, 3)}. {remedy}")
    if not folders:
        raise DataError(f"{path} holds no class folders. {remedy}")


def _warn_of_groups(tree: Tree, root: RelativePath, folders: Sequence[str], images: Sequence[RelativePath]) -> None:
    """Warn if all photos are in subfolders of the class folders, because those subfolders may be the real classes."""
    if not _all_nested(root, images):
        return
    subfolders = sorted({image.parts[len(root.parts) + 1] for image in images})
    if len(subfolders) > 1:
        warn(
            f"The classes are {first_few(folders)}, each with the photos of all its folders. "
            f"If you mean {first_few(subfolders)} instead, pass {as_argument(tree.path / root / folders[0])}, "
            "and then each of the others."
        )
