"""Copying photos into folders by class. No file is ever moved or overwritten."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import count
from pathlib import Path
from urllib.parse import unquote

from evergrow.data.images.batches import Images
from evergrow.data.images.decode import content_of
from evergrow.data.sources.folders import images_under, is_hidden
from evergrow.data.spelling import cleaned, is_name
from evergrow.errors import ImageError, SettingsError, option
from evergrow.results import Prediction
from evergrow.utils.files import probe_writable, real_path, write_new, writing

MOST_BYTES = 150
UNSAFE = re.compile(r"""[\x00-\x1f\x7f<>:"/\\|?*]|%(?=[0-9A-F]{2})|^ |[ .]$""")
DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
"""Windows keeps these names for itself."""


def folder_name(text: str) -> str:
    """Give a name that any system takes and `learn` does not skip, as in Fruit%2FVeg. No two texts share one."""
    name = UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", text)
    if is_hidden(name) or DEVICES.match(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if len(encoded := name.encode(errors="surrogateescape")) > MOST_BYTES:
        return f"{encoded[:MOST_BYTES].decode(errors='ignore')}~{hashlib.sha256(encoded).hexdigest()[:8]}"
    return name


def classes_of(folders: Iterable[str], known: Collection[str] = ()) -> list[str]:
    """Undo `folder_name`. A folder that it cannot have named, or that has a known class's own name, stays."""
    stored = {cleaned(name): name for name in known} | {cleaned(folder_name(name)): name for name in known}

    def unescaped(folder: str) -> str:
        return text if is_name(text := unquote(folder)) and folder_name(text) == folder else folder

    return [stored.get(cleaned(folder)) or unescaped(folder) for folder in folders]


def file_photo(folder: Path, name: str, content: bytes) -> Path:
    """Write a photo under its name, or with a number where another photo has that. One that is there already stays."""
    with writing(folder):
        return next(file for file in _places(folder, name) if write_new(file, content) or _holds(file, content))


def check_sorting(paths: Iterable[str], out: Path) -> None:
    """Refuse, before the work, a place that cannot take the copies."""
    for path in paths:
        if real_path(out).is_relative_to(real_path(Path(path).expanduser())):
            raise SettingsError(
                f"{out} is inside {path}, where its copies would be sorted again. Choose another {option('out')}."
            )
    with writing(out):
        probe_writable(out)


def sort_into(
    out: Path, photos: Images, results: Iterator[Prediction | ImageError]
) -> tuple[Counter[str], list[ImageError]]:
    """Copy each photo by its prediction. Gives how many were sure, unsure, unknown or sorted, and the unreadable ones.

    A photo is sorted if it is anywhere under `out` already, since someone may have moved it to its right class.
    """
    unread: dict[int, list[Path]] = defaultdict(list)
    for file in images_under(out) if out.is_dir() else ():
        unread[file.stat().st_size].append(file)
    counts, errors, present = Counter[str](), [], set[bytes]()
    places = cache(_places)  # each name goes on from its last number
    for index, result in enumerate(results):
        if isinstance(result, ImageError):
            errors.append(result)
            continue
        source, content = Path(str(result.path)), content_of(photos[index], index)
        kind = "unknown" if result.unknown else "sure" if result.label else "unsure"
        present.update(hashlib.sha256(file.read_bytes()).digest() for file in unread.pop(len(content), ()))
        if (digest := hashlib.sha256(content).digest()) in present:
            kind = "sorted"
        else:
            folder = out / kind if result.unknown else out / kind / folder_name(result.top[0].label)
            with writing(folder):
                next(file for file in places(folder, source.name) if write_new(file, content))
            present.add(digest)
        counts[kind] += 1
    return counts, errors


def _places(folder: Path, name: str) -> Iterator[Path]:
    """Make the folder, and give the paths that a photo may take in it: its name, then that with 2, 3 and so on."""
    stem, suffix = folder_name(Path(name).stem or "photo"), Path(name).suffix
    suffix = suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,5}", suffix) else ""
    folder.mkdir(parents=True, exist_ok=True)
    return (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.stat().st_size == len(content) and file.read_bytes() == content
