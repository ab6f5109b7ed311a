"""Opening an exported file in onnxruntime. This imports little, so that a command can start on it first."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evergrow.errors import ModelError, SettingsError

FATAL_ONLY = 4


def require(*packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise SettingsError("An ONNX file needs the extra onnx. In evergrow's folder, run: pip install '.[onnx]'")


def refuse_settings(file: Path, device: str, precision: str, **others: object) -> None:
    """A file runs on the CPU as it was written, so no flag may seem to change that."""
    given = {"device": device.lower() not in ("auto", "cpu"), "precision": precision.lower() != "auto", **others}
    if flags := [f"--{name.replace('_', '-')}" for name, value in given.items() if value]:
        raise SettingsError(
            f"{file} runs on the CPU, just as it was exported. Leave {' and '.join(flags)} out, "
            "or name the model's folder."
        )


def session_of(source: Path | bytes, threads: int = 0) -> Any:
    """With 0 threads, onnxruntime takes one for each core."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = FATAL_ONLY  # what fails is raised as well
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


class Opening:
    """A file's session, which another thread makes while the caller goes on. Raises ModelError."""

    def __init__(self, file: Path) -> None:
        self.file = file.expanduser()
        if not self.file.is_file():
            raise ModelError(f"{self.file} does not exist. Check the path, or write it with `evergrow export`.")
        require("onnxruntime")
        import_module("onnxruntime")  # here, so that two threads never import NumPy at once
        thread = ThreadPoolExecutor(1)
        self._session = thread.submit(session_of, self.file)
        thread.shutdown(wait=False)

    def session(self) -> Any:
        try:
            return self._session.result()
        except Exception as error:  # onnxruntime's errors have no common kind
            cause = str(error).strip().splitlines()[0].rpartition("failed:")[2].strip().rstrip(".")
            raise ModelError(f"{self.file} cannot be opened: {cause}. Copy or export it again.") from error
