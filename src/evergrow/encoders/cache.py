"""What is kept on disk so that a backbone starts quickly: the hash of its checkpoint, and its quantised graphs.

Everything here can be computed again, and nothing depends on a user's photos or trained weights.
"""

import mmap
import os
import re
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

MAX_GRAPHS = 6
"""Only this many quantised graphs are kept, the most recently used ones. That of the recipe `default` has 100 MB."""
ALIGNMENT = 64
NUMBER_BYTES = 8


def cached_hash(file: Path, reading: object, compute: Callable[[], str]) -> str:
    """Return a SHA-256 of a file's content. It is computed again only after the file has been written or replaced.

    Args:
        reading: Everything besides the file that the hash depends on.
    """
    identity = (file.resolve(), signature_of(file), reading)
    entry = cache_folder() / "hashes" / digest(repr(identity).encode())
    with suppress(OSError):
        content = entry.read_bytes()
        if re.fullmatch(rb"[0-9a-f]{64}", content):
            return content.decode()
    result = compute()
    with suppress(OSError):  # hashing is quick enough that a read-only cache needs no warning
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(entry, result.encode())
    return result


def cached_graph(identity: object, build: Callable[[], Graph]) -> StoredGraph | Graph:
    """Return a quantised graph from the cache. If it is missing or damaged, build it and store it.

    Args:
        identity: Everything that the graph depends on, besides evergrow's own code.
    """
    folder = cache_folder() / "int8"
    key = digest(repr((identity, _code_digest())).encode())[:32]
    for file in folder.glob(f"{key}-*"):
        if stored := _read(file):
            return stored

    graph = build()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # No file is ever replaced, because a running session may read its constants again.
        stored = _write(graph, folder / f"{key}-{uuid.uuid4().hex}")
    except OSError as error:
        warn(
            "The int8 weights cannot be stored in %s: %s. Each start will take some seconds longer. "
            "Set EVERGROW_CACHE to a folder that can be written.",
            folder,
            error.strerror,
        )
        return graph
    _delete_least_recently_used(folder)
    return stored


def _write(graph: Graph, file: Path) -> StoredGraph:
    """Write the large constants, the serialised graph that refers to them, its offset, and a CRC-32 of all that."""
    content = bytearray()

    def locate(_: str, array: NDArray[Any]) -> dict[str, object]:
        content.extend(bytes(-len(content) % ALIGNMENT))
        offset = len(content)
        content.extend(array.tobytes())
        return {"location": file.name, "offset": offset, "length": array.nbytes}

    skeleton = graph.to_skeleton(locate)
    skeleton_offset = len(content)
    content += skeleton + skeleton_offset.to_bytes(NUMBER_BYTES)
    content += zlib.crc32(content).to_bytes(NUMBER_BYTES)
    write_atomically(file, content)
    return StoredGraph(skeleton, file)


def _read(file: Path) -> StoredGraph | None:
    """Return the graph in a file and mark it as used, or return None if the file is damaged or gone."""
    try:
        with file.open("rb") as stream:
            content = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):  # an empty file cannot be mapped
        return None
    body = content[:-NUMBER_BYTES]
    if not body or zlib.crc32(body) != int.from_bytes(content[-NUMBER_BYTES:]):
        return None
    with suppress(OSError):
        os.utime(file)
    skeleton_offset = int.from_bytes(body[-NUMBER_BYTES:])
    return StoredGraph(bytes(body[skeleton_offset:-NUMBER_BYTES]), file)


def _delete_least_recently_used(folder: Path) -> None:
    with suppress(OSError):  # another process may be deleting the same files, or have one open
        newest_first = sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime_ns, reverse=True)
        for file in newest_first[MAX_GRAPHS:]:
            file.unlink()


@cache
def _code_digest() -> str:
    """Identify the code that builds graphs, so that no other version of evergrow uses them."""
    return digest(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))
