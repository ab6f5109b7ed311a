"""How alike a new task is to the earlier ones, and the number of generators that follows from it."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.names import plain_words
from evergrow.errors import SettingsError, option, some
from evergrow.research.language.attributes import Phrases, canonical_source, read_attributes
from evergrow.research.language.encoders import load_text_encoder, require_text_encoder
from evergrow.utils.progress import Progress
from evergrow.utils.settings import ModelName, Settings


class SimilaritySettings(Settings):
    per_task = frozenset({"attributes", "similarity_encoder"})

    max_generators: int = Field(5, ge=1, le=100)
    """This is what the first task gets, and the most that a later one can."""
    similarity: Literal["auto", "attributes", "names", "images", "none"] = "auto"
    """This is what tasks are compared by.

    `auto` is `attributes` if the first task is given some, and otherwise `images`.
    """
    attributes: str | None = Field(None, min_length=1)
    """This is a file of attributes, or a packaged list's name."""
    similarity_encoder: ModelName = "sentence-transformers/all-MiniLM-L6-v2"

    @field_validator("attributes", mode="before")
    @classmethod
    def _canonical(cls, source: object) -> object:
        return canonical_source(os.fspath(source)) if source and isinstance(source, str | os.PathLike) else source

    def reads_names(self) -> bool:
        return self.similarity == "names"

    def for_data_set(self, name: str) -> dict[str, Any]:
        return {"attributes": name} if self.similarity == "attributes" and not self.attributes else {}

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        if self.mode() == "attributes":
            self.attributes_of(classes)
        if self.mode() in ("attributes", "names"):
            require_text_encoder("similarity_encoder", self.similarity_encoder, progress)

    def mode(self, earlier: str | None = None) -> str:
        """`earlier` is the mode of the earlier tasks, if there are any."""
        auto = earlier or ("attributes" if self.attributes else "images")
        mode = auto if self.similarity == "auto" else self.similarity
        if self.attributes and mode != "attributes":
            raise SettingsError(
                f"Attributes are given, and the similarity is '{mode}', which does not read them. "
                "Leave them out, or give them from a model's first task on."
            )
        return mode

    def attributes_of(self, classes: Sequence[str]) -> Phrases:
        if not self.attributes:
            raise SettingsError(
                f"Tasks are compared by attributes, and there are none for {some(classes)}. "
                f"Give {option('attributes', 'FILE')}; `evergrow describe DATA --out FILE` writes one."
            )
        return read_attributes(self.attributes).of(classes)


@dataclass(frozen=True)
class Classes:
    """One side of a comparison."""

    names: Sequence[str]
    means: Callable[[], Tensor]
    """Gives each class's mean feature from the unprompted backbone. Only the mode `images` asks for it."""
    attributes: Phrases | None = None
    """If these are unset, those of the settings' file serve."""
    mode: str | None = None
    """This is what these classes were compared by when they were learned."""


@dataclass(frozen=True)
class Match:
    new: str
    old: str
    cosine: float
    new_classes: list[str]
    old_classes: list[str]
    """In the mode `attributes`, these classes on each side have the attribute."""


@dataclass(frozen=True)
class Comparison:
    mode: str
    similarity: float | None
    """This is the mean of the pairs' cosines, or None in the mode `none`."""
    generators: int
    pairs: list[Match]
    """These join each class or attribute of the new task to the closest earlier one, closest first."""
    new_classes: list[str]
    old_classes: list[str]


def compare(new: Classes, old: Classes, settings: SimilaritySettings, progress: Progress) -> Comparison:
    mode, names = settings.mode(old.mode), (list(new.names), list(old.names))
    if mode == "none":
        return Comparison(mode, None, settings.max_generators, [], *names)
    if mode == "attributes":
        sides = [_owners(side.attributes or settings.attributes_of(side.names)) for side in (new, old)]
    else:
        sides = [{name: [] for name in side} for side in names]
    if mode == "images":
        vectors = [side.means().cpu() for side in (new, old)]
    else:
        encoder = load_text_encoder(settings.similarity_encoder, progress)
        vectors = [encoder.embed(list(map(plain_words, side) if mode == "names" else side)) for side in sides]
    best = (F.normalize(vectors[0], dim=1) @ F.normalize(vectors[1], dim=1).T).max(dim=1)
    earlier = list(sides[1])
    pairs = [
        Match(text, earlier[index], cosine, sides[0][text], sides[1][earlier[index]])
        for text, index, cosine in zip(sides[0], best.indices.tolist(), best.values.tolist(), strict=True)
    ]
    similarity = best.values.mean().item()
    generators = generators_for(similarity, settings.max_generators)
    return Comparison(mode, similarity, generators, sorted(pairs, key=lambda pair: -pair.cosine), *names)


def generators_for(similarity: float, most: int) -> int:
    """The less a task is like the earlier ones, the more generators it gets, from 1 to `most`."""
    return min(most, max(1, math.ceil((1 - similarity) * most)))


def _owners(attributes: Phrases) -> dict[str, list[str]]:
    """Give each distinct attribute, whatever its letter case, with the classes that have it."""
    spellings = {phrase.casefold(): phrase for phrases in attributes.values() for phrase in phrases}
    owners: dict[str, list[str]] = {phrase: [] for phrase in spellings.values()}
    for name, phrases in attributes.items():
        for phrase in dict.fromkeys(map(str.casefold, phrases)):
            owners[spellings[phrase]].append(name)
    return owners
