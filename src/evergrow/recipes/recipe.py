"""A recipe: backbone, method, guidance, head and training settings, as one flat table of keys."""

import difflib
import logging
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Self

from evergrow.data.class_names import require_distinct
from evergrow.data.labelled import LabelledImages
from evergrow.encoders.layout import EmbeddingOptions
from evergrow.errors import DataError, NeedsPhotosError, SettingsError, as_option, first_few
from evergrow.heads.base import HeadTraits, StatisticsHead
from evergrow.heads.scatter import ScatterHead
from evergrow.recipes.components import GUIDANCE, HEADS, METHODS, PARTS, Guidance, MethodTraits
from evergrow.recipes.plain import PlainSettings
from evergrow.recipes.settings import ModelSettings, TrainingBudget, TrainingSettings
from evergrow.results import NONE_OF_THESE
from evergrow.utils.files import path_from
from evergrow.utils.reporting import Progress
from evergrow.utils.settings import Settings, normalised_keys, read_toml

log = logging.getLogger(__name__)

PACKAGED = {file.name.removesuffix(".toml"): file for file in files(__package__).joinpath("packaged").iterdir()}

MOST_CLASSES = 10_000
WITH_A_VIT = {"default": "classic", "tuned": "classic", "fast": "classic-fast"}
"""SigLIP cannot be prompted, so a new model with a method that needs a ViT starts from these recipes."""
GROWING = "Models of the recipes default and fast"

RecipeSource = str | os.PathLike[str]
"""This is a packaged recipe's name, or a TOML file."""


@dataclass(frozen=True)
class Recipe:
    name: str
    model: ModelSettings
    method: Settings
    guidance: Settings
    head: Settings
    training: TrainingSettings

    @classmethod
    def open(cls, source: RecipeSource) -> Self:
        name, values = _read(source)
        try:
            return cls._build(name, values, stated=values)
        except SettingsError as error:
            raise SettingsError(f"In the recipe {name}: {error}") from None

    @classmethod
    def open_for(cls, source: RecipeSource, settings: Mapping[str, Any]) -> Self:
        """Give the recipe of a new model, with `settings` on top."""
        recipe, method = cls.open(source), METHODS.get(str(normalised_keys(settings.items()).get("method")).lower())
        if recipe.name in WITH_A_VIT and method and method.needs_vit():
            recipe = cls.open(WITH_A_VIT[recipe.name])
            log.info("That method needs a ViT, so the model starts from the recipe %s.", recipe.name)
        return recipe.changed(settings)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        values = dict(stored)
        return cls._build(str(values.pop("name", "")), values, stated=values)

    def to_dict(self) -> dict[str, Any]:
        """Give every setting, so that a later change to a default or a packaged recipe changes no stored model."""
        return {"name": self.name} | self._values()

    def changed(self, settings: Mapping[str, Any]) -> Self:
        """Give the recipe with `settings` on top. Those of a method, guidance or head that they replace fall away.

        What the backbone computes stays, if the new method can say it.
        """
        stated = normalised_keys(settings.items())
        model = ModelSettings.pick(self._values() | stated)
        replaced = [getattr(self, part) for part in PARTS if getattr(model, part) != getattr(self.model, part)]
        kept = {key: value for group in self._groups() if group not in replaced for key, value in group}
        features = self.embedding_settings if METHODS[model.method].is_plain else {}
        return self._build(self.name, features | kept | stated, stated)

    def for_later_task(self, settings: Mapping[str, Any]) -> Self:
        """Give the recipe with `settings` on top, which may change only how a task is trained."""
        stated = normalised_keys(settings.items())
        model = ModelSettings.pick(self._values() | stated)
        self._refuse_contradictions(model.model_dump())  # first, or another method's settings would be the complaint
        recipe = self.changed(stated)
        self._refuse_contradictions(recipe._values())
        return recipe

    def asked_by(self, source: RecipeSource) -> dict[str, Any]:
        """Give what naming a recipe asks of a model that has this one. Naming its own packaged recipe asks nothing."""
        other = Recipe.open(source)
        return {} if other.name == self.name and other.name in PACKAGED else other._values()

    def for_data_set(self, name: str) -> Self:
        """Fill in what the settings take from a published data set."""
        return self.changed({key: value for group in self._groups() for key, value in group.for_data_set(name).items()})

    @property
    def method_type(self) -> type[MethodTraits]:
        return METHODS[self.model.method]

    @property
    def head_type(self) -> type[HeadTraits]:
        return HEADS[self.model.head]

    @property
    def embedding_settings(self) -> dict[str, Any]:
        """These are a plain method's settings for what the backbone computes."""
        return self.method.model_dump(include=set(PlainSettings.model_fields))

    @property
    def embedding_options(self) -> EmbeddingOptions:
        return EmbeddingOptions(**self.embedding_settings)

    @property
    def has_statistics_head(self) -> bool:
        """Whether the head is computed from running sums in NumPy. Any other head is a PyTorch module."""
        return issubclass(self.head_type, StatisticsHead)

    def per_task(self) -> dict[str, Any]:
        return {key: value for group in self._groups() for key, value in group if key in group.per_task}

    def has_plug_ins(self) -> bool:
        return not all(registry.is_own(getattr(self.model, kind)) for kind, registry in PARTS.items())

    def leaks(self) -> list[str]:
        return [leak for group in self._groups() for leak in group.leaks()]

    def reads_names(self) -> bool:
        return any(group.reads_names() for group in self._groups())

    def budget(self, classes: Sequence[str], share: float) -> TrainingBudget | None:
        """Say how to train a task that holds this share of all images so far. With None, it takes no step."""
        budget = self.method_type.training_budget(self.method, len(classes), share)
        if not budget and self.head_type.keeps_readouts:
            budget = TrainingBudget()
        if budget and len(classes) == 1:
            raise DataError(
                f"{classes[0]} is its task's only class, and {self._parts()} needs two or more to tell apart. "
                f"Learn it together with another new class. {GROWING} take single classes."
            )
        return budget

    def grows(self) -> bool:
        """Say whether a known class can get more images, or be removed."""
        return self.method_type.is_shared and self.has_statistics_head

    def check_task(self, task: LabelledImages, known: Collection[str]) -> None:
        """Refuse what cannot be the next task of a model that knows these classes."""
        self.check_classes(task.classes, known)
        if (again := [name for name in task.classes if name in known]) and not self.grows():
            raise DataError(
                f"The model already knows {first_few(again)}, and {self._parts()} takes only new classes. "
                f"Name the new ones with {as_option('classes')}. {GROWING} take more photos of a known class."
            )
        task.require_images()

    def check_classes(self, names: Sequence[str], known: Collection[str]) -> None:
        if (total := len({*known, *names})) > MOST_CLASSES:
            raise DataError(
                f"That would make {total:,} classes, and a model holds at most {MOST_CLASSES:,}. "
                f"Check that these are the classes you mean: {first_few(names, 3)}."
            )
        require_distinct(names, set(known))
        self.check_unknowns({*known, *names})

    def check_unknowns(self, classes: Collection[str]) -> None:
        """Refuse a model of these classes if it cannot have the photos of no class that are among them."""
        if NONE_OF_THESE in classes and not (self.grows() and issubclass(self.head_type, ScatterHead)):
            raise SettingsError(f"Photos of no class cannot be taught to {self._parts()}. {GROWING} take them.")
        if NONE_OF_THESE in classes and len(classes) == 1:
            raise DataError("The model would have only photos of no class. It needs a class too.")

    def check_revisable(self, refusal: str) -> None:
        """`refusal` starts the message, and the model's kind ends its first sentence."""
        if not self.grows():
            raise SettingsError(f"{refusal} {self._parts()}. {GROWING} can do that.")

    def check_names(self) -> None:
        if not (self.grows() and self.head_type.reads_names):
            raise NeedsPhotosError(
                f"This model has the backbone {self.model.backbone}, the method {self.model.method} and the head "
                f"{self.model.head}, so it cannot know a class by name alone. Teach the class with photos, or start a "
                "new model with the recipe default or fast."
            )

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        for group in self._groups():
            group.check_sources(classes, progress)

    def guide(self, tasks: Sequence[Sequence[str]], progress: Progress) -> Guidance:
        """Give the guidance for the last of `tasks`, each given by its class names."""
        return GUIDANCE[self.model.guidance](self.guidance, tasks, progress, self.method_type.keyed)

    def _refuse_contradictions(self, values: Mapping[str, Any]) -> None:
        own, free = self._values(), self.per_task()
        if keys := [key for key in values if key not in free and values[key] != own[key]]:
            has, asked = (", ".join(f"{key} = {side[key]}" for key in keys) for side in (own, values))
            raise SettingsError(
                f"The model has {has}, and cannot change to {asked}. "
                "A later task may change only training settings. Leave the others out, or start a new model."
            )

    def _parts(self) -> str:
        """Name the model's kind for a message: by its packaged recipe, unless its method or head was chosen apart."""
        method, head = self.model.method, self.model.head
        own = Recipe.open(self.name).model if self.name in PACKAGED else None
        is_packaged = own and (own.method, own.head) == (method, head)
        return f"a model of the recipe {self.name}" if is_packaged else f"the method {method} with the head {head}"

    def _groups(self) -> list[Settings]:
        return [self.model, self.method, self.guidance, self.head, self.training]

    def _values(self) -> dict[str, Any]:
        return {key: value for group in self._groups() for key, value in group}

    @classmethod
    def _build(cls, name: str, values: Mapping[str, Any], stated: Mapping[str, Any]) -> Self:
        model = ModelSettings.pick(values)
        groups = {}
        for part, registry in PARTS.items():
            if (chosen := getattr(model, part)) not in registry:
                raise SettingsError(f"The {part} {chosen} is unknown. Use one of: {', '.join(registry)}.")
            groups[part] = registry[chosen].settings_type.pick(values)
        _check_parts(model)
        recipe = cls(name, model, training=TrainingSettings.pick(values), **groups)
        known = list(recipe._values())
        for key in stated:
            if key not in known:
                raise _unknown(key, known, model)
        return recipe


def _check_parts(model: ModelSettings) -> None:
    """Refuse a method, a guidance and a head that do not go together."""
    method = METHODS[model.method]
    if GUIDANCE[model.guidance].guides and not method.trains:
        raise SettingsError(
            f"The guidance {model.guidance} acts in training, and the method {model.method} trains nothing. "
            "Choose another method, or guidance = none."
        )
    if method.widens != HEADS[model.head].widens:
        heads = [name for name, head in HEADS.items() if method.widens == head.widens]
        raise SettingsError(
            f"The method {model.method} does not go with the head {model.head}, since only one of them has a subspace "
            f"for each task. Choose the head {' or '.join(heads)}."
        )


def _unknown(key: str, known: list[str], model: ModelSettings) -> SettingsError:
    for part, registry in PARTS.items():
        if owners := [name for name, entry in registry.installed() if key in entry.settings_type.model_fields]:
            chosen = getattr(model, part)
            example = ", such as tuned" * (owners == ["norms"])
            return SettingsError(
                f"{key} is a setting of the {part} {' or '.join(owners)}, not of {chosen}. "
                f"Leave it out, or choose a recipe that has that {part}{example}."
            )
    close = difflib.get_close_matches(key.rpartition(".")[2], known, n=1)
    remedy = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(known)}."
    return SettingsError(f"The setting {key} is unknown. {remedy}")


def _read(source: RecipeSource) -> tuple[str, dict[str, Any]]:
    if isinstance(source, str) and (name := source.lower()) in PACKAGED:
        return name, tomllib.loads(PACKAGED[name].read_text(encoding="utf-8"))
    file = path_from("The recipe", source)
    if not file.is_file():
        raise SettingsError(f"The recipe {source} is neither a file nor one of: {', '.join(sorted(PACKAGED))}.")
    values = read_toml(file, "recipe")
    if tables := [key for key, value in values.items() if isinstance(value, dict)]:
        raise SettingsError(f"The recipe {file} has the table [{tables[0]}]. Write its keys at the top level.")
    if not values:
        raise SettingsError(f"The recipe {file} holds no settings. Write them as key = value, one a line.")
    return file.name, values
