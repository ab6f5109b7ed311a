"""Answers from an exported file, by onnxruntime. Nothing here imports PyTorch."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import BATCH, Batch, Images, batches, in_groups
from evergrow.data.images.transforms import centred
from evergrow.errors import ModelError, SettingsError
from evergrow.export.metadata import read_metadata
from evergrow.model.answerer import Rows
from evergrow.model.classes import ClassTable
from evergrow.storage.records import Preprocessing
from evergrow.utils.progress import Progress

FATAL_ONLY = 4
CORES = os.cpu_count() or 1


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


class ExportedModel:
    """An `Answerer`. Its network cannot stop before the head, so a feature is the confidences and then the novelty."""

    batch_size = BATCH

    def __init__(self, file: Path) -> None:
        """Raises ModelError."""
        if not (file := file.expanduser()).is_file():
            raise ModelError(f"{file} does not exist. Check the path, or write it with `evergrow export`.")
        require("onnxruntime")
        try:
            self._session = session_of(file)
        except Exception as error:  # onnxruntime's errors have no common kind
            cause = str(error).strip().splitlines()[0].rpartition("failed:")[2].strip().rstrip(".")
            raise ModelError(f"{file} cannot be opened: {cause}. Copy or export it again.") from error
        self._file, self._metadata = file, self._session.get_modelmeta().custom_metadata_map
        self.state, self.photos, self.head = read_metadata(self._metadata, file)
        manifest = self.state.manifest
        self.classes = ClassTable(tuple(manifest.classes), manifest.next_class_id)
        self.feature_space = manifest.stamp

    def features(self, images: Images, progress: Progress, title: str, start: int = 0) -> Iterator[tuple[Batch, Rows]]:
        steps, groups = self.state.manifest.preprocessing, in_groups(range(start, len(images)), self.batch_size)
        with progress.stage(title, len(images) - start) as advance, ThreadPoolExecutor(CORES) as pool:
            for batch in batches(images, centred(**steps.framing()), groups, steps.image_size):
                pixels = normalised(batch.pixels, steps)
                if len(pixels) == BATCH and self._one_thread:
                    rows = list(pool.map(partial(_answer, self._one_thread), pixels))
                else:
                    rows = [_answer(self._session, image) for image in pixels]
                advance(len(batch))
                yield batch, np.array(rows, np.float32).reshape(len(pixels), len(self.classes.rows) + 1)

    def judged(self, features: Rows) -> tuple[Rows, Rows]:
        return features[:, :-1], features[:, -1]

    @cached_property
    def _one_thread(self) -> Any:
        """This second session lets each core take an image of its own, and gives the very same answers.

        That pays in int8, whose many small operators share out badly, and where a batch has work for all cores.
        """
        if self._metadata.get("precision") == '"int8"' and 1 < CORES <= BATCH // 2:
            with suppress(Exception):  # the file may have gone, or been replaced, since it was opened
                session = session_of(self._file, threads=1)
                return session if session.get_modelmeta().custom_metadata_map == self._metadata else None
        return None


def normalised(pixels: NDArray[np.uint8], steps: Preprocessing) -> Rows:
    mean, std = 255 * np.array([steps.mean, steps.std], np.float32)[:, :, None, None]
    return np.ascontiguousarray((pixels - mean) / std)


def _answer(session: Any, pixels: Rows) -> Rows:
    confidences, novelty = session.run(["probabilities", "novelty"], {"pixels": pixels[None]})
    return np.append(confidences, novelty)
