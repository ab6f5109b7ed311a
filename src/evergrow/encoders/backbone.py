"""A pretrained backbone that is ready to run, and the choice of its runtime.

A transformer runs in ONNX Runtime on a CPU in float32 or int8. Everything else runs in PyTorch: other devices, other
precisions, and timm's other architectures.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evergrow.data.images.synthetic import synthetic_pictures
from evergrow.encoders.encoder import Encoder, Pixels, normalised_pixels
from evergrow.encoders.graph import Graph
from evergrow.encoders.image import embedding_width, image_graph
from evergrow.encoders.int8 import quantised
from evergrow.encoders.layout import EmbeddingOptions
from evergrow.encoders.positions import check_image_size
from evergrow.encoders.pretrained import Pretrained
from evergrow.encoders.pretraining import Floats
from evergrow.encoders.session import Session
from evergrow.errors import SettingsError
from evergrow.registry import load_service
from evergrow.storage.records import BackboneRecord, Preprocessing, digest
from evergrow.utils.extras import require_extra
from evergrow.utils.hardware import Hardware

INT8_CALIBRATION_SEEDS = range(4)
"""Quantisation is calibrated on synthetic pictures with these seeds, so that it depends on no user's photo."""


@dataclass(eq=False)
class LoadedBackbone:
    """A backbone on its device. Its weights are frozen, so several models can share it.

    Where a method takes `norms`, these are tuned LayerNorm weights, (norms, 2, width), that replace the pretrained
    ones.
    """

    pretrained: Pretrained
    preprocessing: Preprocessing
    hardware: Hardware
    _last_onnx_encoder: Encoder | None = field(default=None, init=False)

    @cached_property
    def record(self) -> BackboneRecord:
        """What a stored model keeps to recognise this backbone."""
        repository = self.pretrained.repository
        return BackboneRecord(
            name=repository.name, revision=repository.revision, fingerprint=self.pretrained.fingerprint
        )

    @cached_property
    def extractor(self) -> Any:
        """The backbone in PyTorch, a `research.training.features.FeatureExtractor`."""
        require_extra("train", "Training" if self.pretrained.weights else f"The backbone {self.record.name}")
        return load_service("pytorch backbone").of(self.pretrained, self.preprocessing, self.hardware)

    def embedding_width(self, options: EmbeddingOptions) -> int:
        """Return the width of an embedding. Raises SettingsError if the image size does not suit the backbone."""
        weights = self.pretrained.weights
        if not weights:
            return self.extractor.plain_width(options)
        check_image_size(self.preprocessing.image_size, weights.patch)
        return embedding_width(weights, options.details)

    def encoder(self, options: EmbeddingOptions, norms: Floats | None = None) -> Encoder:
        """Return an encoder for the backbone alone, without prompts or adapters."""
        name = digest(repr(options).encode() + (b"" if norms is None else norms.tobytes()))
        is_cpu_float32 = self.hardware.device == "cpu" and self.hardware.precision == "float32"
        if self.hardware.precision == "int8" or (is_cpu_float32 and self.pretrained.weights):
            return self.onnx_encoder(name, lambda: self.graph(options, norms))
        return self.extractor.plain_encoder(name, options, norms)

    def graph(self, options: EmbeddingOptions, norms: Floats | None = None) -> Graph:
        """Return the backbone alone as an ONNX graph from `pixels` to `features`."""
        weights = self.pretrained.weights
        if not weights:
            return self.extractor.plain_graph(options, norms)
        return image_graph(weights, self.preprocessing.image_size, norms, options.details, options.merged_share)

    def onnx_encoder(self, name: str, build_graph: Callable[[], Graph]) -> Encoder:
        """Return an encoder that runs a graph in ONNX Runtime.

        Starting a session is slow, so the last encoder is reused for as long as the same `name` is asked for.
        """
        encoder = self._last_onnx_encoder
        if encoder and encoder.name == name:
            return encoder
        session = Session(self.in_int8(build_graph()) if self.hardware.precision == "int8" else build_graph())
        preprocessing = self.preprocessing

        def encode(pixels: Pixels) -> Floats:
            return session.run(normalised_pixels(pixels, preprocessing))[0]

        encoder = self._last_onnx_encoder = Encoder(name, encode, preprocessing, self.hardware.ranks)
        return encoder

    def in_int8(self, graph: Graph) -> Graph:
        """Return a quantised copy of a graph that contains this backbone."""
        self.check_int8()
        samples = synthetic_pictures(INT8_CALIBRATION_SEEDS, self.preprocessing.image_size)
        return quantised(graph, normalised_pixels(samples, self.preprocessing))

    def check_int8(self) -> None:
        if not self.pretrained.weights:
            raise SettingsError(f"{self.record.name} cannot run in int8. Only a plain ViT, DINOv2 and SigLIP can.")

    def has_norms(self, norms: Floats) -> bool:
        """Return whether these are the pretrained LayerNorm weights."""
        weights = self.pretrained.weights
        return np.array_equal(norms, weights.stacked_norms() if weights else self.extractor.own_norms())
