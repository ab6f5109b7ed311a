"""Answers from an exported file, by onnxruntime. Nothing here imports PyTorch."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from evergrow.data.images.batches import BATCH, Batch, Images, batches, in_groups
from evergrow.data.images.transforms import centred
from evergrow.errors import ModelError, SettingsError
from evergrow.export.metadata import read_metadata
from evergrow.model.answerer import Rows
from evergrow.model.classes import ClassTable
from evergrow.utils.progress import Progress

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


def session_of(source: Path | bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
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
        self.state, self.photos, self.head = read_metadata(self._session.get_modelmeta().custom_metadata_map, file)
        manifest = self.state.manifest
        self.classes = ClassTable(tuple(manifest.classes), manifest.next_class_id)
        self.feature_space = manifest.stamp

    def features(self, images: Images, progress: Progress, title: str, start: int = 0) -> Iterator[tuple[Batch, Rows]]:
        steps, groups = self.state.manifest.preprocessing, in_groups(range(start, len(images)), self.batch_size)
        mean, std = 255 * np.array([steps.mean, steps.std], np.float32)[:, :, None, None]
        with progress.stage(title, len(images) - start) as advance:
            for batch in batches(images, centred(**steps.framing()), groups, steps.image_size):
                rows = np.empty((len(batch.indices), len(self.classes.rows) + 1), np.float32)
                for row, pixels in zip(rows, batch.pixels, strict=True):
                    row[:] = self._answer((pixels - mean) / std)
                advance(len(batch))
                yield batch, rows

    def judged(self, features: Rows) -> tuple[Rows, Rows]:
        return features[:, :-1], features[:, -1]

    def _answer(self, pixels: Rows) -> Rows:
        confidences, novelty = self._session.run(["probabilities", "novelty"], {"pixels": pixels[None]})
        return np.append(confidences, novelty)
