"""Features and texts, computed once. The cases of a benchmark see the same photos again and again."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import safetensors.numpy

from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.text import SiglipText


@contextmanager
def remembering(file: Path | None) -> Iterator[None]:
    """With a file, they also serve the next run."""
    kept = safetensors.numpy.load(file.read_bytes()) if file and file.exists() else {}
    encoder, embed = LoadedBackbone.encoder, SiglipText.embed

    def recalled(name: object, inputs: Sequence[bytes], compute: Callable[[list[int]], np.ndarray]) -> np.ndarray:
        keys = [hashlib.sha256(repr(name).encode() + each).hexdigest()[:24] for each in inputs]
        if missing := [row for row, key in enumerate(keys) if key not in kept]:
            kept.update(zip((keys[row] for row in missing), map(np.array, compute(missing)), strict=True))
        return np.stack([kept[key] for key in keys])

    def remembering_encoder(self: LoadedBackbone, *given: object) -> Encoder:
        own = encoder(self, *given)
        name = self.record.fingerprint, self.hardware.precision, own.name

        def encode(pixels: np.ndarray) -> np.ndarray:
            return recalled(name, [image.tobytes() for image in pixels], lambda rows: own.encode(pixels[rows]))

        return replace(own, encode=encode)

    def remembered_texts(self: SiglipText, texts: Sequence[str], cut: bool = False) -> np.ndarray:
        contents = [text.encode() for text in texts]
        return recalled(self.repository.name, contents, lambda rows: embed(self, [texts[row] for row in rows], cut))

    with (
        patch.object(LoadedBackbone, "encoder", remembering_encoder),
        patch.object(SiglipText, "embed", remembered_texts),
    ):
        try:
            yield
        finally:
            if file:
                safetensors.numpy.save_file(kept, file)
