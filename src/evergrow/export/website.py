"""Exporting a model as a static folder, which runs in a browser on ONNX Runtime Web."""

import base64
import hashlib
import json
import logging
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from evergrow.errors import ModelError, SettingsError, first_few, one_line
from evergrow.export.onnx_file import build_onnx_file
from evergrow.model.loaded import LoadedModel
from evergrow.results import Export
from evergrow.storage.schema import digest
from evergrow.utils.files import cache_folder, explain_write_errors, probe_writable, write_output

log = logging.getLogger(__name__)

TEMPLATE_FOLDER = Path(__file__).with_name("web")
MODULE_FILE = "evergrow.js"
PAGE_FILE = "index.html"

RUNTIME_PACKAGE = "onnxruntime-web@1.31.1"
RUNTIME_SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
RUNTIME_FILES = {
    "ort.wasm.min.js": "ort.wasm.min.mjs",
    "ort-wasm-simd-threaded.js": "ort-wasm-simd-threaded.mjs",
    "ort-wasm-simd-threaded.wasm": "ort-wasm-simd-threaded.wasm",
}
"""Each file's name in the export, and its name in the package. The modules are renamed, because Debian's nginx serves
.mjs with a media type that browsers refuse to run."""


def write_website(loaded: LoadedModel, folder: Path) -> Export:
    """Write the folder. An earlier export there is replaced, except for its page, which the user may have edited."""
    with explain_write_errors(folder):
        existing = _visible_names(folder)
        if existing and MODULE_FILE not in existing:
            raise SettingsError(
                f"{folder} contains {first_few(existing, 3)}, and is not an earlier export. Name a new folder."
            )
        probe_writable(folder)

    files = {MODULE_FILE: (TEMPLATE_FOLDER / MODULE_FILE).read_bytes(), **_runtime_files()}
    content, result = build_onnx_file(loaded, int8=True)
    description = {
        "classes": loaded.classes.predictable_names,
        "preprocessing": loaded.backbone.preprocessing.model_dump(),
        "version": digest(content)[:16],  # it goes into the model's address, so a browser never uses a stale copy
    }
    files["model.onnx"] = content
    files["model.json"] = json.dumps(description).encode()
    if PAGE_FILE not in existing:
        files[PAGE_FILE] = (TEMPLATE_FOLDER / PAGE_FILE).read_bytes()
    for name, file_content in files.items():
        write_output(folder / name, file_content)
    return replace(result, size=sum(map(len, files.values())))


def _visible_names(folder: Path) -> list[str]:
    if not folder.exists():
        return []
    return sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))


def _runtime_files() -> dict[str, bytes]:
    """Return the files of ONNX Runtime Web by their paths in the export. The package is downloaded once, and cached."""
    archive = cache_folder() / "web" / f"{RUNTIME_PACKAGE.replace('@', '-')}.tgz"
    if not archive.exists():
        write_output(archive, _download_runtime(archive))
    sha512 = hashlib.sha512(archive.read_bytes()).digest()
    if base64.b64encode(sha512).decode() != RUNTIME_SHA512:
        raise ModelError(f"{archive} is not the published {RUNTIME_PACKAGE}. Delete it, and try again.")

    files = {}
    with tarfile.open(archive) as package:
        for name, name_in_package in RUNTIME_FILES.items():
            member = package.extractfile(f"package/dist/{name_in_package}")
            assert member
            files[f"onnxruntime/{name}"] = member.read()
    return files


def _download_runtime(archive: Path) -> bytes:
    """Download the package with npm, from whichever registry npm is set up for. None of the package's code runs."""
    remedy = f"Or run `npm pack {RUNTIME_PACKAGE}` on another machine, and put its file in {archive.parent}."
    npm = shutil.which("npm")
    if not npm:
        raise SettingsError(f"A web export needs npm, to fetch {RUNTIME_PACKAGE} once. Install Node.js. {remedy}")
    log.info("Fetching %s with npm.", RUNTIME_PACKAGE)
    with tempfile.TemporaryDirectory() as scratch:
        command = [npm, "pack", RUNTIME_PACKAGE, "--ignore-scripts", "--loglevel", "error"]
        process = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if process.returncode:
            cause = one_line(process.stderr, 200)
            raise ModelError(f"npm could not fetch {RUNTIME_PACKAGE} ({cause}). Try again. {remedy}")
        return Path(scratch, archive.name).read_bytes()
