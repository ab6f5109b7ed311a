"""A backbone that has been found, and the engine that runs it: ONNX Runtime where that can, and else PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from evergrow.data.images.synthetic import synthetic_pictures
from evergrow.encoders.encoder import Encoder, normalised_pixels
from evergrow.encoders.graph import Graph
from evergrow.encoders.image import image_graph
from evergrow.encoders.int8 import quantised
from evergrow.encoders.pretrained import Pretrained
from evergrow.encoders.session import Session
from evergrow.errors import SettingsError
from evergrow.heads.base import Tensors
from evergrow.recipes.recipe import Recipe
from evergrow.storage.records import BackboneRecord, Preprocessing, digest
from evergrow.utils.extras import require_extra
from evergrow.utils.hardware import Hardware

if TYPE_CHECKING:
    from evergrow.research.training.features import FeatureExtractor
    from evergrow.research.training.learner import Learner

NORMS = "method.norms"
INT8_SAMPLES = range(4)
"""These seed the synthetic pictures by which int8 is rounded, so that it depends on no photo."""


@dataclass(eq=False)
class LoadedBackbone:
    pretrained: Pretrained
    preprocessing: Preprocessing
    hardware: Hardware
    _latest: dict[str, Encoder] = field(default_factory=dict)
    """The last encoder in ONNX Runtime serves every state of a model that has its weights."""

    @cached_property
    def record(self) -> BackboneRecord:
        repository = self.pretrained.repository
        return BackboneRecord(
            name=repository.name, revision=repository.revision, fingerprint=self.pretrained.fingerprint
        )

    @cached_property
    def extractor(self) -> "FeatureExtractor":
        """This is the backbone in PyTorch."""
        require_extra("train", "Training" if self.pretrained.weights else f"The backbone {self.record.name}")
        from evergrow.research.training.features import FeatureExtractor

        return FeatureExtractor.of(self.pretrained, self.preprocessing, self.hardware)

    def has_own_graph(self, recipe: Recipe) -> bool:
        """Say whether the features can be computed without PyTorch."""
        return recipe.method_type.is_plain and self.pretrained.weights is not None

    def prepare(self, recipe: Recipe, method: Tensors) -> None:
        """Start the engine, as far as that needs no learner."""
        if self._runs_own_graph(recipe):
            self._onnx_encoder(recipe, method, lambda: self._own_graph(recipe, method))
        else:
            _ = self.extractor

    def encoder(self, recipe: Recipe, method: Tensors, learner: Callable[[], "Learner"]) -> Encoder:
        """`method` are the method's tensors, and `learner` gives the same in PyTorch."""
        if self._runs_own_graph(recipe) or self.hardware.precision == "int8":
            return self._onnx_encoder(recipe, method, lambda: self.graph(recipe, method, learner))
        return learner().encoder()

    def graph(self, recipe: Recipe, method: Tensors, learner: Callable[[], "Learner"]) -> Graph:
        """Give a graph from `pixels` to `features`."""
        if self.has_own_graph(recipe):
            return self._own_graph(recipe, method)
        own = learner()
        from evergrow.research.training.tracing import traced

        return traced(own)

    def in_int8(self, graph: Graph) -> Graph:
        self.check_int8()
        samples = synthetic_pictures(INT8_SAMPLES, self.preprocessing.image_size)
        return quantised(graph, normalised_pixels(samples, self.preprocessing))

    def check_int8(self) -> None:
        if not self.pretrained.weights:
            raise SettingsError(f"{self.record.name} cannot run in int8. Only a plain ViT, DINOv2 and SigLIP can.")

    def is_tuned_by(self, method: Tensors) -> bool:
        """Say whether a plain method's tensors hold other norms than the backbone's own."""
        if NORMS not in method:
            return False
        weights = self.pretrained.weights
        return not np.array_equal(method[NORMS], weights.stacked_norms() if weights else self.extractor.own_norms())

    def _runs_own_graph(self, recipe: Recipe) -> bool:
        is_plain_cpu = self.hardware.device == "cpu" and self.hardware.precision in ("float32", "int8")
        return is_plain_cpu and self.has_own_graph(recipe)

    def _own_graph(self, recipe: Recipe, method: Tensors) -> Graph:
        assert self.pretrained.weights
        return image_graph(
            self.pretrained.weights, self.preprocessing.image_size, method.get(NORMS), **recipe.embedding_settings
        )

    def _onnx_encoder(self, recipe: Recipe, method: Tensors, graph: Callable[[], Graph]) -> Encoder:
        name = digest(repr((recipe.model.method, recipe.method)).encode() + safetensors.numpy.save(dict(method)))
        if not (encoder := self._latest.get(name)):
            session = Session(self.in_int8(graph()) if self.hardware.precision == "int8" else graph())
            steps, ranks = self.preprocessing, self.hardware.ranks
            encoder = Encoder(name, lambda pixels: session.run(normalised_pixels(pixels, steps))[0], steps, ranks)
            self._latest = {name: encoder}
        return encoder
