"""A model together with its backbone, which lets it encode photos and class names and score the embeddings.

`LoadedModel` holds what all models have in common. Its subclasses are the two ways of learning:

- `ExampleModel`, below, never changes its embeddings. It keeps an example of each photo, and fits its head to them.
- `research.models.TrainedModel` trains weights in PyTorch.

`opening.model_class` chooses between them. The backbone and the weights are loaded when they are first needed.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from evergrow.data.images.batches import Images
from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.embeddings import CachedEmbedding
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.graph import Graph
from evergrow.encoders.names import BLANK, embed_classes
from evergrow.encoders.session import cpu_batch_size
from evergrow.heads.arrays import Indices, Rows, softmax
from evergrow.heads.base import Scorer, Texts
from evergrow.heads.scatter import ScatterHead
from evergrow.locate.patches import PatchEncoder
from evergrow.locate.search import Search
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples, as_stored
from evergrow.model.model import Model
from evergrow.model.photos import PhotoRegister, hashes_of
from evergrow.model.predictor import HeadFacts, Scores
from evergrow.results import NONE_OF_THESE
from evergrow.storage.model_state import State
from evergrow.storage.schema import digest
from evergrow.utils.hardware import single_blas_thread

if TYPE_CHECKING:
    from evergrow.model.task import Task


class LoadedModel(ABC):
    """One state of a model, and the loader of its backbone. It is a `Predictor`."""

    def __init__(self, model: Model, loader: BackboneLoader) -> None:
        self.model = model
        self.recipe = model.recipe
        self.loader = loader

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.model, self.loader)

    # Each way of learning implements the next five members.

    @property
    @abstractmethod
    def encoder(self) -> Encoder:
        """Turns images into the embeddings that the head scores."""

    @property
    @abstractmethod
    def embedding_width(self) -> int:
        """Raises SettingsError if the recipe does not suit the backbone."""

    @abstractmethod
    def graph(self) -> Graph:
        """Return the network as an ONNX graph from `pixels` to `features`."""

    @abstractmethod
    def fit(self, task: "Task") -> None:
        """Learn a task's images into its draft, which already lists their classes."""

    @abstractmethod
    def keep_photos(self, task: "Task", keys: Indices) -> None:
        """Put a task's photos on record in its draft."""

    # A model that trains overrides some of the next six.

    @property
    def can_embed(self) -> bool:
        """Whether the model can compute embeddings in its present state, even if it has learned nothing."""
        return True

    @property
    def head_facts(self) -> HeadFacts:
        is_lda = isinstance(self.model.head, ScatterHead)
        return HeadFacts(self.recipe.model.head, tells_unknowns=is_lda, is_calibrated=is_lda)

    @cached_property
    def scorer(self) -> Scorer:
        assert self.model.head
        return self.model.head.scorer()

    def embedding_facts(self) -> dict[str, object]:
        """Return everything that the embeddings depend on. The keys are the words for each in an error message."""
        backbone = self.backbone
        return {
            "backbones": backbone.record.fingerprint,
            "image sizes": backbone.preprocessing.image_size,
            "ways of scaling a photo": backbone.preprocessing,
            # True stands for the pretrained backbone. A server's photo folder stores the hash of these values.
            "methods": True,
            "trained weights": True,
            **{f"values of {key}": value for key, value in self.recipe.embedding_settings.items()},
        }

    def rounded_for_head(self, embeddings: Rows) -> Rows:
        """Round embeddings as their examples will be, so that forgetting subtracts exactly what was added."""
        return as_stored(embeddings).astype(np.float32)

    def check_same_embeddings(self, photo_names: Sequence[str]) -> None:  # noqa: B027
        """Raise DataError if encoding these learned photos again would not give the embeddings that were learned."""

    # The rest is common to all models.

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
    def learned_photos(self) -> PhotoRegister:
        return self.model.learned_photos

    @property
    def backbone(self) -> LoadedBackbone:
        return self.loader.load()

    @property
    def can_locate(self) -> bool:
        """Whether the model can have locators. They need examples, and a head that can call a region unknown."""
        return self.recipe.is_frozen and issubclass(self.recipe.head_type, ScatterHead)

    @cached_property
    def search(self) -> Search | None:
        locators = self.model.locators
        if not locators.backbone:
            return None
        patches = PatchEncoder(locators.backbone, self.loader.hardware, self.loader.progress.shown)
        return Search(locators, patches, any(row.is_normal and not row.never_blank for row in self.classes.rows))

    def at(self, state: State) -> Self:
        """Return the same model in another of its states."""
        return type(self)(Model(self.recipe, state, self.model.place).with_current_head(), self.loader)

    def load(self) -> Self:
        """Load the head, the backbone and the encoder now. Raises ModelError if nothing has been learned."""
        self.model.require_learned()
        self.model.head  # noqa: B018 - a damaged head is reported before the backbone is fetched
        self.encoder  # noqa: B018
        return self

    def state_to_save(self) -> State:
        """Return the state with the current name and revision of its backbone, which may have moved."""
        state = self.state
        backbone = self.loader.known
        assert backbone
        return state.with_manifest(
            recipe=self.recipe.to_dict(), backbone=backbone.record, preprocessing=backbone.preprocessing
        )

    @cached_property
    def embedding_space(self) -> str:
        """A hash that is equal for two models if they compute the same embeddings."""
        return digest(repr(self.embedding_facts()).encode())

    def cached_embedding(self, embedding_space: str, photo: int) -> CachedEmbedding | None:
        """Serve the examples as an `EmbeddingCache`.

        After any training, an example is only an estimate of its photo's embedding, so none is served. Neither is an
        example of a photo's most prominent region.
        """
        if photo in self.examples.found_boxes:
            return None
        if not len(self.examples) or self.model.trained_tensors() or embedding_space != self.embedding_space:
            return None
        return self.examples.cached_embedding(photo, embedding_space)

    @cached_property
    def caching_encoder(self) -> Encoder:
        """An encoder that takes a learned photo's embedding from its example."""
        if not len(self.examples):
            return self.encoder

        def look_up(images: Images, indices: Sequence[int]) -> dict[int, CachedEmbedding]:
            hits = {}
            for index, photo in zip(indices, hashes_of([images[index] for index in indices]), strict=True):
                if photo is not None and (cached := self.cached_embedding(self.embedding_space, photo)):
                    hits[index] = cached
            return hits

        return replace(self.encoder, recall=look_up)

    def score(self, embeddings: Rows, blank: ArrayLike = False) -> Scores:
        """Return the confidences, (images, classes), and the novelty scores, (images,).

        Export records this method into an ONNX graph, so it may use only the operations that the graph supports.

        Args:
            embeddings: (images, width).
            blank: Whether each image is one flat colour.
        """
        scorer = self.scorer  # building the scorer may use all cores
        is_small_batch = isinstance(embeddings, np.ndarray) and len(embeddings) <= cpu_batch_size()
        with single_blas_thread() if is_small_batch else nullcontext():
            logits, novelty = scorer(embeddings)

        classes = self.classes
        if NONE_OF_THESE in classes.indices:
            # Photos that were taught as unknown form a hidden class. Its probability is a lower bound on the novelty.
            novelty = np.maximum(novelty, softmax(logits)[:, classes.indices[NONE_OF_THESE]])
            logits = np.take(logits, classes.indices_of(classes.predictable_names), axis=1)
        confidences = softmax(logits)

        # To most backbones, a blank frame looks like some class. It can only belong to a class that has a blank photo.
        never_blank = np.array([classes[name].never_blank for name in classes.predictable_names], np.float32)
        novelty = np.maximum(novelty, (confidences * never_blank).sum(axis=1) * blank)

        if len(classes.predictable_names) == 1:
            # A softmax over one class is always 1, so the confidence says how well the photo fits that class.
            confidences = 1 - novelty[:, None]
        return Scores(confidences, novelty)

    def embed_texts(
        self, texts: Sequence[str | None], *, may_cut: bool = True, with_blank: bool = False
    ) -> Texts | None:
        """Embed class names or descriptions. Return None unless the head uses them and the backbone has a text tower.

        Args:
            texts: One text per class, or None for a name that means nothing.
            may_cut: Whether a text that is too long is shortened. Otherwise it raises LanguageError.
            with_blank: Whether to also embed the description of a blank frame.
        """
        pretrained = self.backbone.pretrained
        tower = pretrained.pretraining.text_tower
        if not (self.recipe.head_type.reads_names and tower and pretrained.weights):
            return None
        if not self.model.has_learned:
            # If the first names are all codes, nothing is embedded now. The first real word may come when offline.
            tower.fetch()
        vectors = embed_classes(tower, [*texts, BLANK if with_blank else None], pretrained.weights.width, cut=may_cut)
        return Texts(vectors[:-1], tower.scale, vectors[-1] if with_blank else None)


class ExampleModel(LoadedModel):
    """A frozen backbone with a head that is computed from examples, as in the recipes `default` and `fast`.

    Its embeddings never change. So every correction is exact, and two such models can be combined.
    """

    @cached_property
    def encoder(self) -> Encoder:
        return self.backbone.encoder(self.recipe.embedding_options)

    @cached_property
    def embedding_width(self) -> int:
        return self.backbone.embedding_width(self.recipe.embedding_options)

    def graph(self) -> Graph:
        return self.backbone.graph(self.recipe.embedding_options)

    def fit(self, task: "Task") -> None:
        task.fit_head()

    def keep_photos(self, task: "Task", keys: Indices) -> None:
        task.keep_examples(keys)
