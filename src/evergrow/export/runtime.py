"""Answers from an ONNX file."""

import json
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from evergrow.encoders.encoder import Encoder, normalised_pixels
from evergrow.encoders.session import Session
from evergrow.errors import ModelError, SettingsError, as_option
from evergrow.heads.arrays import Rows
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.photos import PhotoRegister
from evergrow.model.predictor import HeadFacts
from evergrow.storage.manifest import Manifest
from evergrow.storage.repository import Repository
from evergrow.storage.state import Summary
from evergrow.utils.files import ONNX_SUFFIX, is_exported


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
        self.register = PhotoRegister()
        steps = manifest.preprocessing
        self.encoder = self.caching_encoder = Encoder(
            manifest.stamp, lambda pixels: np.column_stack(session.run(normalised_pixels(pixels, steps))[:2]), steps
        )

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return ExportedModel, (self._file,)

    def load(self) -> Self:
        return self

    def scored(self, embeddings: Rows, blank: ArrayLike = False) -> tuple[Rows, Rows]:
        return embeddings[:, :-1], embeddings[:, -1]


def is_onnx(path: Path) -> bool:
    return is_exported(path) and path.suffix.lower() == ONNX_SUFFIX


def read_summary(path: Path, whole: bool) -> Summary:
    """Read a model without its backbone. From a folder, the weights and examples are read only with `whole`."""
    if is_onnx(path):
        return ExportedModel(path).state
    return Repository(path).read() if whole else Repository(path).read_summary()


def refuse_options(file: Path, device: object = "auto", precision: object = "auto", **others: object) -> None:
    """An exported file runs as it was written, so refuse any option that would seem to change that."""
    given = {"device": str(device).lower() not in ("auto", "cpu"), "precision": str(precision).lower() != "auto"}
    if options := [as_option(name) for name, value in (given | others).items() if value]:
        raise SettingsError(
            f"{file} runs just as it was exported. Leave {' and '.join(options)} out, or name the model's folder."
        )
