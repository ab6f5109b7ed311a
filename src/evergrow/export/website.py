"""A model as a static folder, which runs in a browser on ONNX Runtime Web."""

import base64
import hashlib
import json
import logging
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from evergrow.errors import ModelError, SettingsError, first_few, one_line
from evergrow.model.loaded import LoadedModel
from evergrow.results import Export
from evergrow.storage.records import digest
from evergrow.utils.files import cache_folder, explain_write_errors, probe_writable, write_output

log = logging.getLogger(__name__)

OWN = Path(__file__).with_name("web")
MODULE, PAGE = "evergrow.js", "index.html"
RUNTIME = "onnxruntime-web@1.31.1"
RUNTIME_SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
RUNTIME_FILES = {
    "ort.wasm.min.js": "ort.wasm.min.mjs",
    "ort-wasm-simd-threaded.js": "ort-wasm-simd-threaded.mjs",
    "ort-wasm-simd-threaded.wasm": "ort-wasm-simd-threaded.wasm",
}
"""Each file's name in the export, and in the package. Debian's nginx serves .mjs with a type that no browser runs."""


def write_website(loaded: LoadedModel, folder: Path, onnx: Callable[[], tuple[bytes, Export]]) -> Export:
    """An earlier export is replaced, but for its page, which may have been edited."""
    with explain_write_errors(folder):
        others = (
            sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
            if folder.exists()
            else []
        )
        if others and MODULE not in others:
            raise SettingsError(f"{folder} holds {first_few(others, 3)}, and is no earlier export. Name a new folder.")
        probe_writable(folder)
    files = {MODULE: (OWN / MODULE).read_bytes(), **_runtime()}
    files["model.onnx"], result = onnx()
    facts = {"classes": loaded.classes.answers, "preprocessing": loaded.backbone.preprocessing.model_dump()}
    files["model.json"] = json.dumps(facts | {"version": digest(files["model.onnx"])[:16]}).encode()
    if PAGE not in others:
        files[PAGE] = (OWN / PAGE).read_bytes()
    for name, content in files.items():
        write_output(folder / name, content)
    return replace(result, size=sum(map(len, files.values())))


def _runtime() -> dict[str, bytes]:
    """npm fetches the package once, from whichever registry it is set up for. None of its code runs here."""
    file = cache_folder() / "web" / f"{RUNTIME.replace('@', '-')}.tgz"
    if not file.exists():
        write_output(file, _fetched(file))
    if base64.b64encode(hashlib.sha512(file.read_bytes()).digest()).decode() != RUNTIME_SHA512:
        raise ModelError(f"{file} is not the published {RUNTIME}. Delete it, and try again.")
    with tarfile.open(file) as package:
        members = {name: package.extractfile(f"package/dist/{packed}") for name, packed in RUNTIME_FILES.items()}
        return {f"onnxruntime/{name}": member.read() for name, member in members.items() if member}


def _fetched(file: Path) -> bytes:
    remedy = f"Or run `npm pack {RUNTIME}` on another machine, and put its file in {file.parent}."
    if not (npm := shutil.which("npm")):
        raise SettingsError(f"A web export needs npm, to fetch {RUNTIME} once. Install Node.js. {remedy}")
    log.info("Fetching %s with npm.", RUNTIME)
    with tempfile.TemporaryDirectory() as scratch:
        command = [npm, "pack", RUNTIME, "--ignore-scripts", "--loglevel", "error"]
        if (done := subprocess.run(command, cwd=scratch, capture_output=True, text=True)).returncode:
            raise ModelError(f"npm could not fetch {RUNTIME} ({one_line(done.stderr, 200)}). Try again. {remedy}")
        return Path(scratch, file.name).read_bytes()
