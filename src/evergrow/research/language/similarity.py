"""ConvPrompt's task similarity, and the number of generators that follows from it.

A set of classes is represented by vectors, which the setting `similarity` chooses:

    attributes   the text embeddings of the classes' distinct visual attributes, as in the paper
    names        the text embeddings of the class names
    images       each class's mean feature under the unprompted backbone

Each vector of the new task is matched with its closest vector from the earlier tasks, and then

    similarity = the mean cosine of those matches
    generators = ceil((1 - similarity) · max_generators), limited to the range 1 to max_generators

The mean is over the new task's vectors, as in sections 2 and 4 of the paper's supplement. The authors' released code
takes it over the earlier tasks' vectors instead.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.names import plain_words
from evergrow.errors import SettingsError, as_option, first_few
from evergrow.research.language.attributes import AttributesByClass, canonical_source, read_attributes
from evergrow.research.language.encoders import load_text_encoder, require_text_encoder
from evergrow.utils.reporting import Progress
from evergrow.utils.settings import ModelName, Settings


class SimilaritySettings(Settings):
    per_task = frozenset({"attributes", "similarity_encoder"})

    max_generators: int = Field(5, ge=1, le=100)
    """The number of generators that the first task gets, and the maximum for later tasks."""
    similarity: Literal["auto", "attributes", "names", "images", "none"] = "auto"
    """What tasks are compared by. With `none`, every task gets `max_generators`.

    `auto` means `attributes` if the first task is given attributes, and `images` otherwise.
    """
    attributes: str | None = Field(None, min_length=1)
    """The path of an attribute file, or the name of a packaged list."""
    similarity_encoder: ModelName = "sentence-transformers/all-MiniLM-L6-v2"
    """The model that embeds attributes and names, as a name on Hugging Face or a folder."""

    @field_validator("attributes", mode="before")
    @classmethod
    def _make_source_canonical(cls, source: object) -> object:
        if source and isinstance(source, str | os.PathLike):
            return canonical_source(os.fspath(source))
        return source

    def reads_names(self) -> bool:
        return self.similarity == "names"

    def for_data_set(self, name: str) -> dict[str, Any]:
        if self.similarity == "attributes" and not self.attributes:
            return {"attributes": name}  # each published data set has a packaged list of the same name
        return {}

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        mode = self.mode()
        if mode == "attributes":
            self.attributes_of(classes)
        if mode in ("attributes", "names"):
            require_text_encoder("similarity_encoder", self.similarity_encoder, progress)

    def mode(self, earlier_mode: str | None = None) -> str:
        """Return what tasks are compared by, with `auto` resolved. `earlier_mode` is the mode of any earlier tasks.

        Raises SettingsError if attributes are given and the mode would ignore them.
        """
        mode: str
        if self.similarity != "auto":
            mode = self.similarity
        elif earlier_mode:
            mode = earlier_mode
        elif self.attributes:
            mode = "attributes"
        else:
            mode = "images"
        if self.attributes and mode != "attributes":
            raise SettingsError(
                f"Attributes were given, but the similarity mode is '{mode}', which does not read them. "
                "Leave them out, or start a model whose first task already has attributes."
            )
        return mode

    def attributes_of(self, classes: Sequence[str]) -> AttributesByClass:
        """Read the attributes of `classes` from the file or packaged list that these settings name."""
        if not self.attributes:
            raise SettingsError(
                f"Tasks are compared by attributes, but there are none for {first_few(classes)}. "
                f"Pass {as_option('attributes', 'FILE')}. `evergrow describe DATA --out FILE` writes such a file."
            )
        return read_attributes(self.attributes).for_classes(classes)


@dataclass(frozen=True)
class ClassSet:
    """One side of a comparison: the classes of the new task, or those of all earlier tasks."""

    names: Sequence[str]
    means: Callable[[], Tensor]
    """Returns each class's mean feature under the unprompted backbone, (classes, width). Only `images` calls it."""
    attributes: AttributesByClass | None = None
    """The classes' attributes. If there are none here, they are read from the file that the settings name."""
    mode: str | None = None
    """The mode that these classes were compared by when a model learned them."""


@dataclass(frozen=True)
class Match:
    """A class or attribute of the new task, and the closest one from the earlier tasks."""

    new: str
    old: str
    cosine: float
    new_classes: list[str]
    """The new classes that have the attribute `new`. Empty unless the mode is `attributes`."""
    old_classes: list[str]
    """The earlier classes that have the attribute `old`. Empty unless the mode is `attributes`."""


@dataclass(frozen=True)
class Comparison:
    """The result of comparing two sets of classes. Its fields are the keys of `evergrow similarity --json`."""

    mode: str
    similarity: float | None
    """The mean cosine of `pairs`, or None in the mode `none`."""
    generators: int
    """The number of generators that the new task gets."""
    pairs: list[Match]
    """One match per class or attribute of the new task, with the highest cosine first."""
    new_classes: list[str]
    old_classes: list[str]


@dataclass(frozen=True)
class _Item:
    """A class or an attribute, which a comparison represents by one vector."""

    text: str
    classes: list[str]
    """For an attribute, the classes that have it."""


def compare(new: ClassSet, old: ClassSet, settings: SimilaritySettings, progress: Progress) -> Comparison:
    """Compare a new task's classes with the earlier ones."""
    mode = settings.mode(old.mode)
    if mode == "none":
        return Comparison(mode, None, settings.max_generators, [], list(new.names), list(old.names))

    new_items = _items_to_compare(new, mode, settings)
    old_items = _items_to_compare(old, mode, settings)
    if mode == "images":
        new_vectors = new.means().cpu()
        old_vectors = old.means().cpu()
    else:
        encoder = load_text_encoder(settings.similarity_encoder, progress)
        new_vectors = encoder.embed(_texts_to_embed(new_items, mode))
        old_vectors = encoder.embed(_texts_to_embed(old_items, mode))

    cosines = F.normalize(new_vectors, dim=1) @ F.normalize(old_vectors, dim=1).T  # (new items, old items)
    best_cosines, best_indices = cosines.max(dim=1)
    pairs = []
    for item, index, cosine in zip(new_items, best_indices.tolist(), best_cosines.tolist(), strict=True):
        closest = old_items[index]
        pairs.append(Match(item.text, closest.text, cosine, item.classes, closest.classes))
    pairs.sort(key=lambda pair: -pair.cosine)

    similarity = best_cosines.mean().item()
    generators = generator_count(similarity, settings.max_generators)
    return Comparison(mode, similarity, generators, pairs, list(new.names), list(old.names))


def generator_count(similarity: float, max_generators: int) -> int:
    """Return how many generators a task with this similarity gets, from 1 to `max_generators`."""
    count = math.ceil((1 - similarity) * max_generators)
    return min(max_generators, max(1, count))


def _items_to_compare(classes: ClassSet, mode: str, settings: SimilaritySettings) -> list[_Item]:
    if mode == "attributes":
        return _distinct_attributes(classes.attributes or settings.attributes_of(classes.names))
    return [_Item(name, []) for name in dict.fromkeys(classes.names)]


def _texts_to_embed(items: Sequence[_Item], mode: str) -> list[str]:
    if mode == "names":
        return [plain_words(item.text) for item in items]
    return [item.text for item in items]


def _distinct_attributes(attributes: AttributesByClass) -> list[_Item]:
    """Return each attribute once, ignoring letter case. An attribute is spelled as in its last occurrence."""
    spellings: dict[str, str] = {}
    classes_with: dict[str, list[str]] = {}
    for name, phrases in attributes.items():
        for phrase in phrases:
            key = phrase.casefold()
            spellings[key] = phrase
            classes = classes_with.setdefault(key, [])
            if name not in classes:
                classes.append(name)
    return [_Item(spellings[key], classes) for key, classes in classes_with.items()]
