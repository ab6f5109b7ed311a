"""A pretrained backbone that is ready to run, and the choice of its runtime.

On a CPU, a transformer runs in ONNX Runtime if the precision is float32 or int8, or if it merges tokens. Everything
else runs in PyTorch: other devices, other precisions, and timm's other architectures.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from evergrow.data.images.batches import CPU_BATCH_SIZE
from evergrow.data.images.synthetic import synthetic_pictures
from evergrow.encoders.cache import cached_graph
from evergrow.encoders.checkpoint_files import CONFIG_FILE
from evergrow.encoders.embeddings import EmbeddingOptions, Encoding, Floats
from evergrow.encoders.encoder import Encoder, Pixels, normalise_pixels
from evergrow.encoders.graph import Graph
from evergrow.encoders.image_tower import EMBEDDING_OUTPUT, image_graph, patches_output
from evergrow.encoders.int8 import quantise
from evergrow.encoders.pretrained import Pretrained
from evergrow.encoders.session import Session, Source, cpu_batch_size
from evergrow.encoders.weights import check_image_size
from evergrow.errors import SettingsError
from evergrow.registry import load_service
from evergrow.storage.schema import BackboneRecord, Preprocessing, digest
from evergrow.utils.extras import require_extra
from evergrow.utils.hardware import Hardware

log = logging.getLogger(__name__)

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
        return self.pretrained.record

    @cached_property
    def extractor(self) -> Any:
        """The backbone in PyTorch, a `research.training.embeddings.EmbeddingExtractor`."""
        require_extra("train", "Training" if self.pretrained.weights else f"The backbone {self.record.name}")
        return load_service("pytorch backbone").load(self.pretrained, self.preprocessing, self.hardware)

    def embedding_width(self, options: EmbeddingOptions) -> int:
        """Return the width of an embedding. Raises SettingsError if the image size does not suit the backbone."""
        weights = self.pretrained.weights
        if not weights:
            return self.extractor.backbone.embedding_width(options)
        check_image_size(self.preprocessing.image_size, weights.patch)
        return weights.embedding_width(options)

    def merges_tokens(self, options: EmbeddingOptions) -> bool:
        weights = self.pretrained.weights
        return weights is not None and weights.supported(options).merged_share > 0

    def encoder(
        self, options: EmbeddingOptions, norms: Floats | None = None, patch_blocks: Sequence[int] = ()
    ) -> Encoder:
        """Return an encoder for the backbone alone, without prompts or adapters.

        Args:
            patch_blocks: The blocks, counted from 1, after which the encoder also returns `Encoding.patches`.

        Raises:
            SettingsError: The backbone has no such block, or the options merge its tokens.
        """
        identity = repr(options).encode()
        if norms is not None:
            identity += norms.tobytes()
        if patch_blocks:
            patch_blocks = sorted(set(patch_blocks))
            self._check_patch_blocks(patch_blocks, options)
            identity += repr(patch_blocks).encode()
        name = digest(identity)

        if not self._runs_in_onnx_runtime(options):
            return self.extractor.plain_encoder(name, options, norms, patch_blocks, self.pretrained.text_width)
        get_source = partial(self._session_source, name, options, norms, patch_blocks)
        return self._session_encoder(name, get_source, patch_blocks)

    def graph(self, options: EmbeddingOptions, norms: Floats | None = None) -> Graph:
        """Return the backbone alone as a portable ONNX graph. `image_graph` describes its input and outputs."""
        weights = self.pretrained.weights
        if not weights:
            return self.extractor.plain_graph(options, norms)
        return image_graph(weights, self.preprocessing.image_size, options, norms)

    def int8_encoder(self, name: str, build_graph: Callable[[], Graph]) -> Encoder:
        """Return an encoder that runs a method's graph in int8."""
        return self._session_encoder(name, lambda: self.quantise(build_graph()))

    def _runs_in_onnx_runtime(self, options: EmbeddingOptions) -> bool:
        if self.hardware.precision == "int8":
            self.check_int8()
            return True
        if self.hardware.device != "cpu" or not self.pretrained.weights:
            return False
        # In PyTorch, a CPU's rounding depends on the batch, and rounding can decide which tokens merge.
        return self.hardware.precision == "float32" or self.merges_tokens(options)

    def _session_source(
        self, name: str, options: EmbeddingOptions, norms: Floats | None, patch_blocks: Sequence[int]
    ) -> Source:
        """Return what ONNX Runtime needs to run the backbone alone."""
        weights = self.pretrained.weights
        assert weights
        size = self.preprocessing.image_size
        build = partial(image_graph, weights, size, options, norms, patch_blocks, is_portable=False)
        if self.hardware.precision != "int8":
            return build()
        if norms is not None:  # a user's trained weights are never cached
            return self.quantise(build())
        config = self.pretrained.files.read_json(CONFIG_FILE)
        identity = (self.pretrained.fingerprint, config, weights.depth, self.preprocessing, name)

        def quantise_for_cache() -> Graph:
            log.info("Converting the backbone to int8, which makes it faster. This is needed only once.")
            return self.quantise(build())

        return cached_graph(identity, quantise_for_cache)

    def _session_encoder(
        self, name: str, get_source: Callable[[], Source], patch_blocks: Sequence[int] = ()
    ) -> Encoder:
        """Return an encoder that runs in ONNX Runtime.

        Starting a session is slow, so the last encoder is reused for as long as the same `name` is asked for.
        """
        encoder = self._last_onnx_encoder
        if encoder and encoder.name == name:
            return encoder
        session = Session(get_source())
        # `encode` must not refer to self: with that cycle, an unused backbone would not be freed at once.
        preprocessing = self.preprocessing
        text_width = self.pretrained.text_width

        def encode(pixels: Pixels) -> Encoding:
            outputs = session.run_named(normalise_pixels(pixels, preprocessing))
            patches = {block: outputs[patches_output(block)] for block in patch_blocks}
            return Encoding(outputs[EMBEDDING_OUTPUT], text_width, patches)

        # The processes of a job divide the batches among them, so they must agree on a size whatever their cores.
        ranks = self.hardware.ranks
        batch_size = cpu_batch_size() if ranks.size == 1 else CPU_BATCH_SIZE
        encoder = Encoder(name, encode, preprocessing, ranks, batch_size, text_width)
        self._last_onnx_encoder = encoder
        return encoder

    def quantise(self, graph: Graph) -> Graph:
        """Return an int8 copy of a graph that contains this backbone."""
        self.check_int8()
        samples = synthetic_pictures(INT8_CALIBRATION_SEEDS, self.preprocessing.image_size)
        return quantise(graph, normalise_pixels(samples, self.preprocessing))

    def check_int8(self) -> None:
        if not self.pretrained.weights:
            raise SettingsError(f"{self.record.name} cannot run in int8. Only a plain ViT, DINOv2 and SigLIP can.")

    def has_norms(self, norms: Floats) -> bool:
        """Return whether these are the pretrained LayerNorm weights."""
        weights = self.pretrained.weights
        return np.array_equal(norms, weights.stacked_norms() if weights else self.extractor.pretrained_norms())

    def _check_patch_blocks(self, blocks: Sequence[int], options: EmbeddingOptions) -> None:
        name = self.pretrained.files.name
        weights = self.pretrained.weights
        if not weights:
            raise SettingsError(f"{name} has no patch embeddings. Use a plain ViT, DINOv2 or SigLIP.")
        for block in blocks:
            if block not in range(1, weights.depth + 1):
                raise SettingsError(f"{name} has no block {block}. Choose blocks from 1 to {weights.depth}.")
        if self.merges_tokens(options):
            raise SettingsError("Merged tokens form no grid. To get patch embeddings, set merged_share to 0.")
