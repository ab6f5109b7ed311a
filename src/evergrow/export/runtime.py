"""Answers from an ONNX file."""

import json
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from evergrow.encoders.encoder import Encoder, normalised_pixels
from evergrow.encoders.session import Session
from evergrow.errors import ModelError
from evergrow.heads.arrays import Rows
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.predictor import HeadFacts
from evergrow.storage.manifest import Manifest
from evergrow.storage.state import Summary


class ExportedModel:
    """A `Predictor`. Its network cannot stop before the head, so a feature is the confidences and then the novelty."""

    def __init__(self, file: Path) -> None:
        """Raises ModelError."""
        self._file = file.absolute()
        entries = (session := Session(file)).metadata
        if "evergrow.manifest" not in entries:
            raise ModelError(f"{file} lacks evergrow's metadata. Export the model again, or name its folder.")
        try:
            manifest = Manifest.parse(entries["evergrow.manifest"].encode(), file)
            self.state = Summary(manifest, entries["evergrow.log"].encode())
            self.head_facts = HeadFacts(**json.loads(entries["evergrow.head"]))
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"The metadata of {file} is damaged ({error}). Export the model again.") from error
        self.classes, self.examples, self.embedding_space = ClassTable.of(manifest), Examples(), manifest.stamp
        steps = manifest.preprocessing
        self.encoder = self.recalling_encoder = Encoder(
            manifest.stamp, lambda pixels: np.column_stack(session.run(normalised_pixels(pixels, steps))[:2]), steps
        )

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return ExportedModel, (self._file,)

    def load(self) -> Self:
        return self

    def scored(self, embeddings: Rows, blank: ArrayLike = False) -> tuple[Rows, Rows]:
        return embeddings[:, :-1], embeddings[:, -1]
