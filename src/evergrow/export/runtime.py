"""Answers from an exported file, by onnxruntime. Nothing here imports PyTorch."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import BATCH, Batch, Images, batches, in_groups
from evergrow.data.images.transforms import centred
from evergrow.export.metadata import read_metadata
from evergrow.export.session import Opening, session_of
from evergrow.model.answerer import Rows
from evergrow.model.classes import ClassTable
from evergrow.storage.records import Preprocessing
from evergrow.utils.progress import Progress

CORES = os.cpu_count() or 1


class ExportedModel:
    """An `Answerer`. Its network cannot stop before the head, so a feature is the confidences and then the novelty."""

    batch_size = BATCH

    def __init__(self, file: Path | Opening) -> None:
        """Raises ModelError."""
        opening = file if isinstance(file, Opening) else Opening(file)
        self._file, self._session = opening.file, opening.session()
        self._metadata = self._session.get_modelmeta().custom_metadata_map
        self.state, self.photos, self.head = read_metadata(self._metadata, self._file)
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
