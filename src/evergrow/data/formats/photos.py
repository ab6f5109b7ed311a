"""Finding the photos that a file of labels names. Tools write paths of other machines, addresses, and bare ids."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from evergrow.data.images.formats import has_image_suffix
from evergrow.data.sources.files import Files, above, own_name
from evergrow.data.sources.layout import split_of
from evergrow.errors import DataError, some

log = logging.getLogger(__name__)

Listed = tuple[Path, str]
"""This is the folder of a file of labels, and what that file calls a photo."""

OF_LABELS = re.compile(r"annot.*|labels?|xmls?|meta(data)?|data|csvs?|splits?|lists?", re.IGNORECASE)
"""A folder of such a name may lie beside the photos."""
MASKS = re.compile(r"segmentation.*|masks", re.IGNORECASE)
ANY_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos?|data|media|uploads?|files")
"""A folder of such a name may since have been renamed."""
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""Label Studio puts this before a photo's name."""


class Photos:
    """An index of photos by their names, which is made when it is first needed."""

    def __init__(self, every: Callable[[], list[Path]]) -> None:
        self.every = cache(every)

    @classmethod
    def around(cls, files: Files, folder: Path) -> "Photos":
        """Take those under a folder. If it has none and is one of labels, take those beside it."""

        def every() -> list[Path]:
            beside = [above(each) for each in (folder, above(folder)) if OF_LABELS.fullmatch(own_name(each))]
            return next(filter(None, map(files.images_under, [folder, *beside[:1]])), [])

        return cls(every)

    def called(self, typed: str) -> list[Path]:
        """Give those that may be meant. Of several, give those whose folders fit best."""
        *folders, name = _parts(typed)
        keys = ("name", name), ("stem", _id(name)), ("upload", _as_uploaded(UPLOAD_PREFIX.sub("", name)))
        other_suffix = [("stem", _id(Path(name).stem))] * has_image_suffix(name)
        found = next(filter(None, map(self._index.get, [*keys, *other_suffix])), [])
        if len(found) < 2:
            return found
        ranks = [(_shared(folders, photo), not any(map(MASKS.fullmatch, photo.parts[:-1]))) for photo in found]
        best = max(ranks)
        return [photo for photo, rank in zip(found, ranks, strict=True) if rank == best]

    def has_stem(self, stem: str) -> bool:
        return ("stem", _id(_folded(stem))) in self._index

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[Path]]:
        index = defaultdict(list)
        for photo in self.every():
            name = _folded(photo.name)
            for key in ("name", name), ("stem", _id(_folded(photo.stem))), ("upload", _as_uploaded(name)):
                index[key].append(photo)
        return dict(index)


def located(listed: Collection[Listed], origin: Path, files: Files, photos: Photos) -> dict[Listed, Path]:
    """Paths count from the file's folder. If none leads to a photo, they are looked for by name.

    One that is missing gets the path that it should have, and is reported with the unreadable images.
    """

    @cache
    def names_in(folder: Path) -> dict[str, Path]:
        images = [each for each in files.within(folder) if has_image_suffix(each.name)]
        return {_id(_folded(each.stem)): each for each in images} | {_folded(each.name): each for each in images}

    def exact(folder: Path, typed: str) -> Path | None:
        """A name may lack its suffix, and Windows ignores its letter case."""
        path, *others = spellings(folder, typed)
        return next(filter(files.is_file, [path, *others]), None) or names_in(path.parent).get(_id(_folded(path.name)))

    found = {each: exact(*each) for each in listed}
    if not any(found.values()):
        found = by_name(listed, origin, photos)
        if len(homes := {photo.parent for photo in found.values() if photo}) == 1:
            log.info("The images of %s are in %s.", origin, *homes)
    if not any(found.values()):
        found = {each: exact(Path(), each[1]) for each in listed}
    if not any(found.values()):
        folder, typed = next(iter(listed))
        raise DataError(
            f"None of the images that {origin} lists is in or under {folder.absolute()}. "
            f"It has no {typed}. Put the photos there, or list their whole paths."
        )
    return {each: photo or next(spellings(*each)) for each, photo in found.items()}


def by_name(listed: Collection[Listed], origin: Path, photos: Photos) -> dict[Listed, Path | None]:
    """Where several photos have a name, take the one folder that has all, or that is of the file's own split."""
    split = split_of(origin.parts[:-3:-1])
    options = {each: [own for own in photos.called(each[1]) if _may_be(own, each[1], split)] for each in listed}
    counts = Counter(folder for own in options.values() for folder in {photo.parent for photo in own})
    whole = {folder for folder, count in counts.items() if count == sum(map(bool, options.values()))}
    found = {}
    for each, own in options.items():
        for fits in (
            (lambda folder: folder in whole),
            (lambda folder: split and split_of(folder.parts[:-3:-1]) == split),
        ):
            own = [photo for photo in own if fits(photo.parent)] or own
        if len(own) > 1:
            raise DataError(
                f"{origin} lists {each[1]}, which could be each of {some(own)}. "
                "Move it to the folder with its images, or list their whole paths."
            )
        found[each] = own[0] if own else None
    return found


def _may_be(photo: Path, typed: str, split: str | None) -> bool:
    """A path such as `week2/a.jpg` does not mean `week1/a.jpg`, nor a training photo's id a test photo or a mask."""
    *folders, _ = _parts(typed)
    if folders and _shared(folders, photo):
        return True
    is_relative = not re.match(r"[/\\~.]|\w+:", typed)
    if folders and is_relative and not ANY_FOLDER.fullmatch(folders[-1]):
        return False
    return not (MASKS.fullmatch(photo.parent.name) or (split == "train" and split_of([photo.parent.name]) == "test"))


def spellings(folder: Path, typed: str) -> Iterator[Path]:
    """A list may come from a system with other slashes, or another spelling of accents."""
    path = os.path.expanduser(typed.replace("\\", "/"))  # noqa: PTH111 - Path's raises for ~name.jpg
    yield folder / path
    if not path.isascii():
        yield from (folder / unicodedata.normalize(form, path) for form in ("NFC", "NFD"))


def shared_start(paths: Iterable[Sequence[str]]) -> int:
    """Count the parts that all start with."""
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(typed: str) -> tuple[str, ...]:
    """Give the folders and the name of a path or an address."""
    if "?d=" in typed:  # Label Studio serves a local file so
        typed = unquote(typed.partition("?d=")[2])
    elif "://" in typed or UPLOAD_PREFIX.match(Path(typed).name):
        typed = unquote(typed.partition("?")[0])
    return PurePosixPath(_folded(typed).replace("\\", "/")).parts or ("",)


def _id(stem: str) -> str:
    """A spreadsheet drops a number's leading zeros."""
    return stem.lstrip("0") if stem.isdecimal() else stem


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _shared(folders: list[str], photo: Path) -> int:
    """Count the innermost folders that both have."""
    return shared_start([folders[::-1], [_folded(part) for part in photo.absolute().parts[-2::-1]]])
