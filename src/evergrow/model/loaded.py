"""A model with its backbone: it encodes photos and names, and scores features. Each part loads when first needed."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from evergrow.data.images.batches import BATCH, Images
from evergrow.data.images.formats import CachedEmbedding
from evergrow.encoders.class_texts import BLANK, embed_classes
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.image import embedding_width
from evergrow.encoders.positions import check_image_size
from evergrow.heads.arrays import Rows, softmax
from evergrow.heads.base import Scorer, Texts
from evergrow.model.backbone_loader import BackboneLoader, Expected
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples, hashes_of
from evergrow.model.loaded_backbone import LoadedBackbone
from evergrow.model.model import METHOD, Model
from evergrow.model.predictor import HeadFacts
from evergrow.recipes.recipe import Recipe
from evergrow.results import NONE_OF_THESE
from evergrow.storage.records import digest
from evergrow.storage.snapshot import backbone_folder, read_state
from evergrow.storage.state import State
from evergrow.utils.blas import on_one_thread
from evergrow.utils.hardware import Hardware
from evergrow.utils.hub import split_revision
from evergrow.utils.progress import Progress

if TYPE_CHECKING:
    from evergrow.research.training.learner import Learner


class LoadedModel:
    """A `Predictor`."""

    def __init__(self, model: Model, loader: BackboneLoader) -> None:
        self.model, self.recipe, self.loader = model, model.recipe, loader

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return LoadedModel, (self.model, self.loader)

    @classmethod
    def new(cls, recipe: Recipe, hardware: Hardware, progress: Progress, shared: bool = False) -> Self:
        """Make a model that has learned nothing. `shared` is as for `BackboneLoader`."""
        return cls(Model(recipe), BackboneLoader(recipe.model, hardware, progress, shared=shared))

    @classmethod
    def open(
        cls,
        path: Path,
        backbone: str | os.PathLike[str] | None,
        hardware: Hardware,
        progress: Progress,
        shared: bool = False,
    ) -> Self:
        """Read a model's folder or a snapshot. `backbone` says where its backbone is now, which is checked at once."""
        model = Model.stored(read_state(path), path)
        own, recipe = model.state.manifest.backbone, model.recipe
        if (backbone := backbone or backbone_folder(own)) is not None:
            recipe = recipe.changed({"backbone": backbone})
            name, revision = split_revision(recipe.model.backbone)
            if name != own.name or (
                revision and recipe != model.recipe
            ):  # then only these very files are asked, and must have the weights
                own, shared = own.model_copy(update={"revision": None}), False
        expected = Expected(path, own, model.state.manifest.preprocessing)
        loader = BackboneLoader(recipe.model, hardware, progress, expected, shared)
        if backbone is not None:
            found = own.model_copy(update=loader.load().record.model_dump(include={"name", "revision"}))
            model = Model(recipe, model.state.restated(recipe=recipe.to_dict(), backbone=found), path)
        return cls(model, loader)

    def at(self, state: State) -> "LoadedModel":
        """Give the same model in another of its states."""
        return LoadedModel(Model(self.recipe, state, self.model.place), self.loader)

    def load(self) -> Self:
        """Load the backbone and the weights now. Raises ModelError before the first task."""
        _ = self.model.state, self.model.head
        self.loader.load(lambda backbone: backbone.prepare(self.recipe, self.model.tensors(METHOD)))
        _ = self.encoder
        return self

    @property
    def state(self) -> State:
        return self.model.state

    @property
    def classes(self) -> ClassTable:
        return self.model.classes

    @property
    def examples(self) -> Examples:
        return self.model.examples

    @property
    def backbone(self) -> LoadedBackbone:
        return self.loader.load()

    def state_to_save(self) -> State:
        state, known = self.state, self.loader.known
        assert known
        return state.restated(recipe=self.recipe.to_dict(), backbone=known.backbone, preprocessing=known.preprocessing)

    def copy_of_learner(self) -> "Learner":
        """Give the model in PyTorch."""
        extractor, model = self.backbone.extractor, self.model
        from evergrow.research.training.learner import Learner

        learner = Learner(self.recipe, extractor)
        if model.stamp and (model.network() or not self.recipe.keeps_examples()):
            with model.fitting():
                learner.restore(model.network(), len(model.classes.rows), model.past_tasks)
        return learner

    learner = cached_property(copy_of_learner)

    @cached_property
    def encoder(self) -> Encoder:
        return self.backbone.encoder(self.recipe, self.model.tensors(METHOD), lambda: self.learner)

    @cached_property
    def recalling_encoder(self) -> Encoder:
        def recall(images: Images, indices: Sequence[int]) -> dict[int, CachedEmbedding]:
            found = map(self.recalled, hashes_of([images[index] for index in indices]))
            return {index: each for index, each in zip(indices, found, strict=True) if each}

        return replace(self.encoder, recall=recall) if len(self.examples) else self.encoder

    def recalled(self, photo: int | None) -> CachedEmbedding | None:
        """After any training, an example only estimates the feature that its photo has now."""
        return None if photo is None or self.model.network() else self.examples.measured(photo, self.embedding_space)

    @cached_property
    def scorer(self) -> Scorer:
        return (self.model.head or self.learner).scorer()

    @property
    def head_facts(self) -> HeadFacts:
        if head := self.model.head:
            return HeadFacts(self.recipe.model.head, head.measures_spread, head.measures_spread)
        return HeadFacts(self.recipe.model.head, bool(self.learner.head and self.learner.head.tells_unknowns()), False)

    @cached_property
    def embedding_width(self) -> int:
        """With a method that widens, this is the width of each task's part."""
        if not (self.backbone.has_own_graph(self.recipe) and (weights := self.backbone.pretrained.weights)):
            return self.learner.width
        check_image_size(self.backbone.preprocessing.image_size, weights.patch)
        return embedding_width(weights, self.recipe.embedding_settings["details"])

    @cached_property
    def embedding_space(self) -> str:
        """This is the same for two models that give an image the same feature."""
        return digest(repr(self.embedding_facts()).encode())

    def embedding_facts(self) -> dict[str, object]:
        """Give all that the features depend on, by the words that name it in a message."""
        backbone, method, recipe = self.backbone, self.model.tensors(METHOD), self.recipe
        is_pretrained = recipe.method_type.is_plain and not backbone.is_tuned_by(method)
        return {
            "backbones": backbone.record.fingerprint,
            "image sizes": backbone.preprocessing.image_size,
            "ways of scaling a photo": backbone.preprocessing,
            "methods": recipe.method_type.is_plain or (recipe.model.method, recipe.method),
            "trained weights": is_pretrained or digest(safetensors.numpy.save(dict(method))),
            **{f"values of {key}": value for key, value in recipe.embedding_settings.items()},
        }

    def scored(self, embeddings: Rows, blank: ArrayLike = False) -> tuple[Rows, Rows]:
        scorer = self.scorer  # making it takes all cores
        with on_one_thread() if isinstance(embeddings, np.ndarray) and len(embeddings) <= BATCH else nullcontext():
            logits, novelty = scorer(embeddings)
        if (unknown := self.classes.indices.get(NONE_OF_THESE)) is not None:
            novelty = np.maximum(novelty, softmax(logits)[:, unknown])
            logits = np.take(logits, self.classes.indices_of(self.classes.answers), axis=1)
        # To most backbones, a blank frame looks like some class. It can only be of one that has such a photo.
        shares, never = softmax(logits), [self.classes[name].never_blank for name in self.classes.answers]
        novelty = np.maximum(novelty, (shares * np.array(never, np.float32)).sum(axis=1) * blank)
        if len(self.classes.answers) == 1:
            # A softmax over one class is always 1, so the confidence says how well the photo fits that class.
            shares = 1 - novelty[:, None]
        return shares, novelty

    def texts(self, words: Sequence[str | None], described: bool = False, blank: bool = False) -> Texts | None:
        """Give None unless the head reads names and the backbone has a text tower. Only a name is ever cut off."""
        pretrained = self.backbone.pretrained
        if not (self.recipe.head_type.reads_names and pretrained.weights and pretrained.pretraining.text_tower):
            return None
        tower, width = pretrained.pretraining.text_tower, pretrained.weights.width
        if not self.model.stamp:
            tower.fetch()  # a model whose first names are codes may get its first word where there is no network
        vectors = embed_classes(tower, [*words, BLANK if blank else None], width, cut=not described)
        return Texts(vectors[:-1], tower.scale, vectors[-1] if blank else None)
