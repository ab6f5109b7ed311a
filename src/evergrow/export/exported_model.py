"""Opening an exported ONNX file, and predicting with it."""

import json
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from evergrow.encoders.embeddings import Encoding, Floats
from evergrow.encoders.encoder import Encoder, Pixels, normalise_pixels
from evergrow.encoders.session import Session, cpu_batch_size
from evergrow.errors import ModelError, SettingsError, as_option
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.model.model import Model
from evergrow.model.photos import PhotoRegister
from evergrow.model.predictor import HeadFacts, Scores
from evergrow.storage.migrations import parse_manifest
from evergrow.storage.model_state import State, Summary
from evergrow.storage.repository import Repository
from evergrow.utils.files import ONNX_SUFFIX, is_exported

# The outputs of the file.
CONFIDENCES_OUTPUT = "probabilities"
NOVELTY_OUTPUT = "novelty"
UNKNOWN_OUTPUT = "unknown"

# The entries of its metadata that only evergrow reads.
MANIFEST_KEY = "evergrow.manifest"
LOG_KEY = "evergrow.log"
HEAD_KEY = "evergrow.head"


class ExportedModel:
    """An ONNX file as a `Predictor`. It has no examples, and no record of the photos that it learned.

    The file's network includes the head, and the backbone's embedding is not among its outputs. So the encoder returns
    each image's scores in place of an embedding, and `score` only unpacks them.

    Raises:
        ModelError: The file is missing, is damaged, or was not written by evergrow.
    """

    def __init__(self, file: Path) -> None:
        self._file = file.absolute()
        session = Session(file)
        metadata = session.metadata
        if MANIFEST_KEY not in metadata:
            raise ModelError(f"{file} lacks evergrow's metadata. Export the model again, or name its folder.")
        try:
            manifest = parse_manifest(metadata[MANIFEST_KEY].encode(), file)
            self.state = Summary(manifest, metadata[LOG_KEY].encode())
            self.head_facts = HeadFacts(**json.loads(metadata[HEAD_KEY]))
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"The metadata of {file} is damaged ({error}). Export the model again.") from error
        self.classes = ClassTable.of(manifest)
        self.examples = Examples()
        self.learned_photos = PhotoRegister()
        self.search = None
        self.embedding_space = manifest.stamp

        def encode(pixels: Pixels) -> Encoding:
            scores = run_export(session, normalise_pixels(pixels, manifest.preprocessing))
            return Encoding(np.column_stack([scores.confidences, scores.novelty]))

        self.encoder = Encoder(manifest.stamp, encode, manifest.preprocessing, batch_size=cpu_batch_size())
        self.caching_encoder = self.encoder

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return ExportedModel, (self._file,)

    def load(self) -> Self:
        return self

    def score(self, embeddings: Floats, blank: ArrayLike = False) -> Scores:
        """Unpack what the encoder has packed. The file has found the blank images itself."""
        return Scores(confidences=embeddings[:, :-1], novelty=embeddings[:, -1])


def run_export(session: Session, normalised_pixels: Floats) -> Scores:
    outputs = session.run_named(normalised_pixels)
    return Scores(outputs[CONFIDENCES_OUTPUT], outputs[NOVELTY_OUTPUT])


def is_onnx(path: Path) -> bool:
    return is_exported(path) and path.suffix.lower() == ONNX_SUFFIX


def read_summary(path: Path, whole: bool) -> Summary:
    """Read a model without its backbone. From a folder, the weights and examples are read only with `whole`.

    They are also read if an earlier version has calibrated the model, because its estimates have to be renewed.
    """
    if is_onnx(path):
        return ExportedModel(path).state
    repository = Repository(path)
    summary = repository.read() if whole else repository.read_summary()
    if not summary.has_outdated_head:
        return summary
    state = summary if isinstance(summary, State) else repository.read()
    return Model.stored(state, path).with_current_head().state


def refuse_options(file: Path, device: object = "auto", precision: object = "auto", **others: object) -> None:
    """Raise SettingsError for options that cannot apply, because an ONNX file always runs as it was written.

    Args:
        others: Further options by name. Each is refused if its value is true.
    """
    is_given = {
        "device": str(device).lower() not in ("auto", "cpu"),
        "precision": str(precision).lower() != "auto",
        **others,
    }
    refused = [as_option(name) for name, value in is_given.items() if value]
    if refused:
        raise SettingsError(
            f"{file} always runs with the settings that it was exported with. "
            f"Leave {' and '.join(refused)} out, or name the model's folder."
        )
