"""A cache of image and text embeddings, for benchmarks that teach the same photos to many models."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import safetensors.numpy

from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.embeddings import Encoding
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.text_tower import SiglipText


@contextmanager
def cache_embeddings(file: Path | None) -> Iterator[None]:
    """Compute the embedding of each photo and each text only once, for all models that are used inside the block.

    With a file, the cache is read from there and written back, so that it also serves the next run.
    """
    cache = {}
    if file and file.exists():
        cache = safetensors.numpy.load(file.read_bytes())
    initial_size = len(cache)
    uncached_encoder = LoadedBackbone.encoder
    embed_uncached_texts = SiglipText.embed

    def look_up(encoder_id: object, inputs: Sequence[bytes], compute: Callable[[list[int]], np.ndarray]) -> np.ndarray:
        """Return an embedding for each input. `compute` receives the rows of the inputs that are not cached yet."""
        prefix = repr(encoder_id).encode()
        keys = [hashlib.sha256(prefix + content).hexdigest()[:24] for content in inputs]
        missing_rows = [row for row, key in enumerate(keys) if key not in cache]
        if missing_rows:
            for row, embedding in zip(missing_rows, compute(missing_rows), strict=True):
                cache[keys[row]] = np.array(embedding)
        return np.stack([cache[key] for key in keys])

    def cached_encoder(backbone: LoadedBackbone, *arguments: object) -> Encoder:
        encoder = uncached_encoder(backbone, *arguments)
        encoder_id = (backbone.record.fingerprint, backbone.hardware.precision, encoder.name)

        def encode(pixels: np.ndarray) -> Encoding:
            contents = [image.tobytes() for image in pixels]
            embeddings = look_up(encoder_id, contents, lambda rows: encoder.encode(pixels[rows]).embeddings)
            return Encoding(embeddings, encoder.text_width)

        return replace(encoder, encode=encode)

    def embed_cached_texts(tower: SiglipText, texts: Sequence[str], cut: bool = False) -> np.ndarray:
        def compute(rows: list[int]) -> np.ndarray:
            return embed_uncached_texts(tower, [texts[row] for row in rows], cut)

        return look_up(tower.files.name, [text.encode() for text in texts], compute)

    with patch.object(LoadedBackbone, "encoder", cached_encoder), patch.object(SiglipText, "embed", embed_cached_texts):
        try:
            yield
        finally:
            if file and len(cache) > initial_size:
                safetensors.numpy.save_file(cache, file)
