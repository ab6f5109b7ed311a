"""Copying photos into folders by class. No file is ever moved or overwritten."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from evergrow.data.sources.folders import images_under, is_hidden
from evergrow.errors import ImageError, SettingsError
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


def file_photo(folder: Path, name: str, content: bytes) -> Path:
    """Write a photo under its name, or with a number where another photo has that. One that is there already stays."""
    stem, suffix = folder_name(Path(name).stem or "photo"), Path(name).suffix
    suffix = suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,5}", suffix) else ""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        files = (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
        return next(file for file in files if write_new(file, content) or _holds(file, content))


def check_sorting(paths: Iterable[str], out: Path) -> None:
    """Refuse, before the work, a place that cannot take the copies."""
    for path in paths:
        if real_path(out).is_relative_to(real_path(Path(path).expanduser())):
            raise SettingsError(
                f"{out} is inside {path}, where its copies would be sorted again. Choose another --out."
            )
    with writing(out):
        probe_writable(out)


def sort_into(out: Path, results: Iterator[Prediction | ImageError]) -> tuple[Counter[str], list[ImageError]]:
    """Copy each photo by its prediction. Gives how many were sure, unsure, unknown or sorted, and the unreadable ones.

    A photo is sorted if it is anywhere under `out` already, since someone may have moved it to its right class.
    """
    present: dict[int, list[Path]] = defaultdict(list)
    for file in images_under(out) if out.is_dir() else ():
        present[file.stat().st_size].append(file)
    counts, errors = Counter[str](), []
    for result in results:
        if isinstance(result, ImageError):
            errors.append(result)
            continue
        source = Path(str(result.path))
        content = source.read_bytes()
        kind = "unknown" if result.unknown else "sure" if result.label else "unsure"
        if any(_holds(file, content) for file in present[len(content)]):
            kind = "sorted"
        else:
            folder = out / kind if result.unknown else out / kind / folder_name(result.top[0].label)
            present[len(content)].append(file_photo(folder, source.name, content))
        counts[kind] += 1
    return counts, errors


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.stat().st_size == len(content) and file.read_bytes() == content
