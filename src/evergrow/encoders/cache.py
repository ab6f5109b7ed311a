"""What is kept on disk so that a backbone starts quickly: its quantised graphs, and results such as its hash.

Everything here can be computed again, and nothing depends on a user's photos, names or trained weights. Each file ends
with a checksum, and a damaged one is deleted.
"""

import mmap
import os
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from evergrow.encoders.graph import Graph
from evergrow.encoders.session import StoredGraph
from evergrow.storage.schema import digest
from evergrow.utils.files import cache_folder, signature_of, write_atomically
from evergrow.utils.reporting import warn

# Each folder keeps only this many files, and drops the least recently used. A graph of `default` has 100 MB.
MAX_GRAPHS = 6
MAX_RESULTS = 32

ALIGNMENT = 64
OFFSET_BYTES = 8
CHECKSUM_BYTES = 4


def cached_result(file: Path, purpose: object, compute: Callable[[], bytes]) -> bytes:
    """Return something that is computed from a file. It is computed again once the file is written or replaced.

    Args:
        purpose: What is computed, and anything besides the file that it depends on.
    """
    folder = cache_folder() / "backbone-data"
    key = _key((file.resolve(), signature_of(file), purpose))
    if found := _find(folder, key):
        _, stored = found
        return bytes(stored)
    result = compute()
    with suppress(OSError):  # these results take a second at most, so a read-only cache needs no warning
        _write(_new_file(folder, key), bytearray(result), MAX_RESULTS)
    return result


def cached_graph(identity: object, build: Callable[[], Graph]) -> StoredGraph | Graph:
    """Return a quantised graph from the cache, or else build it and store it.

    The file has three parts: the large constants, the rest of the graph (its *skeleton*), and the skeleton's offset.

    Args:
        identity: Everything that the graph depends on, besides evergrow's own code.
    """
    folder = cache_folder() / "int8"
    key = _key(identity)
    if found := _find(folder, key):
        file, stored = found
        skeleton_offset = int.from_bytes(stored[-OFFSET_BYTES:])
        return StoredGraph(bytes(stored[skeleton_offset:-OFFSET_BYTES]), file)

    graph = build()
    file = _new_file(folder, key)
    content = bytearray()

    def append_constant(_: str, array: NDArray[Any]) -> dict[str, object]:
        content.extend(bytes(-len(content) % ALIGNMENT))
        offset = len(content)
        content.extend(array.tobytes())
        return {"location": file.name, "offset": offset, "length": array.nbytes}

    skeleton = graph.to_skeleton(append_constant)
    content.extend(skeleton + len(content).to_bytes(OFFSET_BYTES))
    try:
        _write(file, content, MAX_GRAPHS)
    except OSError as error:
        warn(
            "The int8 weights cannot be stored in %s: %s. Each start will take some seconds longer. "
            "Set EVERGROW_CACHE to a folder that can be written.",
            folder,
            error.strerror,
        )
        return graph
    return StoredGraph(skeleton, file)


def _key(identity: object) -> str:
    return digest(repr((identity, _code_digest())).encode())[:32]


@cache
def _code_digest() -> str:
    """Identify the code that computes the files, so that no other version of evergrow uses them."""
    return digest(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


def _new_file(folder: Path, key: str) -> Path:
    """Return an unused name. No file is ever replaced, because a running session may read its constants again."""
    return folder / f"{key}-{uuid.uuid4().hex}"


def _find(folder: Path, key: str) -> tuple[Path, memoryview] | None:
    """Return an undamaged file with this key and its content, and mark it as used."""
    for file in sorted(folder.glob(f"{key}-*")):
        content = _verified_content(file, key)
        with suppress(OSError):  # the cache may be read-only
            if content is None:
                file.unlink()
            else:
                os.utime(file)
        if content is not None:
            return file, content
    return None


def _verified_content(file: Path, key: str) -> memoryview | None:
    try:
        with file.open("rb") as stream:
            mapped = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):  # an empty file cannot be mapped
        return None
    content = mapped[:-CHECKSUM_BYTES]
    return content if _checksum(content, key) == mapped[-CHECKSUM_BYTES:] else None


def _write(file: Path, content: bytearray, max_files: int) -> None:
    """Write a file with its checksum, and delete the least recently used ones beside it."""
    key, _ = file.name.split("-")
    content.extend(_checksum(content, key))
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
    with suppress(OSError):  # another process may be deleting the same files, or have one open
        newest_first = sorted(file.parent.iterdir(), key=lambda other: other.stat().st_mtime_ns, reverse=True)
        for old_file in newest_first[max_files:]:
            old_file.unlink()


def _checksum(content: bytearray | memoryview, key: str) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES)
