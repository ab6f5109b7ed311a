"""Copying photos into folders by class. No file is ever moved or overwritten."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from pathlib import Path

from evergrow.data.class_names import folder_name
from evergrow.data.images.batches import Images
from evergrow.data.images.decoding import content_of
from evergrow.data.images.inputs import ImageSource
from evergrow.data.sources.trees import images_under
from evergrow.errors import ImageError, SettingsError, as_option
from evergrow.results import NONE_OF_THESE, Prediction
from evergrow.utils.files import explain_write_errors, probe_writable, real_path, write_new

SAFE_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,5}")


def save_photo(folder: Path, name: str, content: bytes) -> Path:
    """Write a photo into a folder, and return its path.

    If a different file has that name, a number is added to the name. If an identical file has it, nothing is written.
    """
    with explain_write_errors(folder):
        paths = _candidate_paths(folder, name)
        return next(path for path in paths if write_new(path, content) or _has_content(path, content))


def check_sorting(paths: Iterable[str], out: Path, option: str = "out") -> None:
    """Raise SettingsError if the photos under `paths` cannot be copied into `out`. Call this before predicting."""
    for path in paths:
        if real_path(out).is_relative_to(real_path(Path(path).expanduser())):
            raise SettingsError(
                f"{out} is inside {path}, where the copies count as new photos. Choose another {as_option(option)}."
            )
    with explain_write_errors(out):
        probe_writable(out)


def sort_into(
    out: Path, photos: Images, results: Iterator[Prediction | ImageError]
) -> tuple[Counter[str], list[ImageError]]:
    """Copy each photo to `out/sure/CLASS`, `out/unsure/CLASS` or `out/unknown/CLASS`, according to its prediction.

    A photo without a best guess goes to `out/unknown` itself, or to `out/nothing` if nothing was found in it.

    A photo that is already anywhere under `out` is not copied again, because someone may have moved it to its correct
    class. Such a photo counts as "sorted".

    Returns the number of photos with each outcome (the first folder's name, or "sorted"), and the errors of the
    photos that could not be read.
    """
    present = _FolderContents(out)
    # The iterators are cached so that each name continues from its last number, instead of trying all numbers again.
    candidate_paths = cache(_candidate_paths)
    counts: Counter[str] = Counter()
    errors = []
    for index, result in enumerate(results):
        if isinstance(result, ImageError):
            errors.append(result)
            continue
        content = content_of(photos[index], index)
        if not present.add(content):
            counts["sorted"] += 1
            continue
        outcome = _outcome(result)
        folder = out / outcome / folder_name(result.best_guess) if result.best_guess else out / outcome
        with explain_write_errors(folder):
            for path in candidate_paths(folder, Path(str(result.path)).name):
                if write_new(path, content):
                    break
        counts[outcome] += 1
    return counts, errors


def copy_by_guess(out: Path, guesses: Iterable[tuple[ImageSource, Prediction]]) -> None:
    """Copy each photo to `out/CLASS`, unless it is already anywhere under `out`."""
    present = _FolderContents(out)
    for index, (photo, prediction) in enumerate(guesses):
        content = content_of(photo, index)
        if present.add(content):
            save_photo(
                out / folder_name(prediction.best_guess or NONE_OF_THESE), Path(str(prediction.path)).name, content
            )


def _outcome(prediction: Prediction) -> str:
    if prediction.unknown:
        return "unknown"
    if not prediction.top:
        return "nothing"
    return "sure" if prediction.label else "unsure"


class _FolderContents:
    """The hashes of the images under a folder. A file is only read once a photo of the same size comes up."""

    def __init__(self, folder: Path) -> None:
        self._digests: set[bytes] = set()
        self._unread_by_size: dict[int, list[Path]] = defaultdict(list)
        if folder.is_dir():
            for file in images_under(folder):
                self._unread_by_size[file.stat().st_size].append(file)

    def add(self, content: bytes) -> bool:
        """Record a photo's content, and return whether it is new."""
        for file in self._unread_by_size.pop(len(content), ()):
            self._digests.add(hashlib.sha256(file.read_bytes()).digest())
        digest = hashlib.sha256(content).digest()
        is_new = digest not in self._digests
        self._digests.add(digest)
        return is_new


def _candidate_paths(folder: Path, name: str) -> Iterator[Path]:
    """Create the folder, and yield the paths to try for a photo: `a.jpg`, `a-2.jpg`, `a-3.jpg` and so on."""
    stem = folder_name(Path(name).stem or "photo")
    suffix = Path(name).suffix
    if not SAFE_SUFFIX.fullmatch(suffix):
        suffix = ""
    folder.mkdir(parents=True, exist_ok=True)
    yield folder / f"{stem}{suffix}"
    for number in count(2):
        yield folder / f"{stem}-{number}{suffix}"


def _has_content(file: Path, content: bytes) -> bool:
    return file.is_file() and file.stat().st_size == len(content) and file.read_bytes() == content
