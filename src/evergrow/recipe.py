"""A recipe: backbone, method, head and training settings, as one flat table of keys."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from evergrow.backbone.pretrained import canonical_name
from evergrow.errors import SettingsError
from evergrow.heads import HEADS
from evergrow.methods import METHODS
from evergrow.settings import Settings, keyed
from evergrow.training.loop import TrainingSettings

PACKAGED = {file.name.removesuffix(".toml"): file for file in files("evergrow").joinpath("recipes").iterdir()}

RecipeSource = str | os.PathLike[str]
"""A packaged recipe's name, or a TOML file."""


class ModelSettings(Settings):
    backbone: str = Field("facebook/dinov2-small", min_length=1)
    image_size: int = Field(224, ge=1, le=1024)
    pixels: Literal["checkpoint", "unit"] = "checkpoint"
    """Normalised as in the backbone's pretraining, or left in [0, 1] as the papers' released code feeds them."""
    method: str = "convprompt"
    head: str = "linear"

    @field_validator("backbone", mode="before")
    @classmethod
    def _canonical(cls, name: object) -> object:
        return canonical_name(os.fspath(name)) if name and isinstance(name, str | os.PathLike) else name

    @field_validator("method", "head")
    @classmethod
    def _lower(cls, name: str) -> str:
        return name.lower()


@dataclass(frozen=True)
class Recipe:
    name: str
    model: ModelSettings
    method: Settings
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
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        values = dict(stored)
        return cls._build(str(values.pop("name", "")), values, stated=values)

    def to_dict(self) -> dict[str, Any]:
        """Every setting, so that a later change to a default or a packaged recipe changes no stored model."""
        return {"name": self.name} | self._values()

    def changed(self, settings: Mapping[str, Any]) -> Self:
        """With `settings` on top. Those of a method or head that they replace fall away."""
        stated = keyed(settings.items())
        return self._build(self.name, self._values() | stated, stated)

    def for_later_task(self, settings: Mapping[str, Any]) -> Self:
        """With `settings` on top, which may change only how a task is trained."""
        stated = keyed(settings.items())
        model = ModelSettings.pick(self._values() | stated)
        self._refuse_contradictions(model.model_dump())  # first, or another method's settings would be the complaint
        recipe = self.changed(stated)
        self._refuse_contradictions(recipe._values())
        return recipe

    def asked_by(self, source: RecipeSource) -> dict[str, Any]:
        """What naming a recipe asks of a model that has this one. Naming its own packaged recipe asks nothing."""
        name, _ = _read(source)
        return {} if name == self.name and name in PACKAGED else Recipe.open(source)._values()

    def per_task(self) -> dict[str, Any]:
        return {key: value for group in self._groups() for key, value in group if key in group.per_task}

    def _refuse_contradictions(self, values: Mapping[str, Any]) -> None:
        own, free = self._values(), self.per_task()
        if keys := [key for key in values if key not in free and values[key] != own[key]]:
            has, asked = (", ".join(f"{key} = {side[key]}" for key in keys) for side in (own, values))
            raise SettingsError(
                f"The model has {has}, and cannot change to {asked}. "
                "A later task may change only training settings. Leave the others out, or start a new model."
            )

    def _groups(self) -> list[Settings]:
        return [self.model, self.method, self.head, self.training]

    def _values(self) -> dict[str, Any]:
        return {key: value for group in self._groups() for key, value in group}

    @classmethod
    def _build(cls, name: str, values: Mapping[str, Any], stated: Mapping[str, Any]) -> Self:
        model = ModelSettings.pick(values)
        for kind, chosen, registry in (("method", model.method, METHODS), ("head", model.head, HEADS)):
            if chosen not in registry:
                raise SettingsError(f"The {kind} {chosen} is unknown. Use one of: {', '.join(registry)}.")
        method, head = METHODS[model.method].settings_type, HEADS[model.head].settings_type
        recipe = cls(name, model, method.pick(values), head.pick(values), TrainingSettings.pick(values))
        known = list(recipe._values())
        for key in stated:
            if key not in known:
                raise _unknown(key, known, model)
        return recipe


def _unknown(key: str, known: list[str], model: ModelSettings) -> SettingsError:
    for kind, registry in (("method", METHODS), ("head", HEADS)):
        for owner, part in registry.items():
            if key in part.settings_type.model_fields:
                chosen = getattr(model, kind)
                return SettingsError(f"{key} is a setting of the {kind} {owner}, not of {chosen}. Leave it out.")
    close = difflib.get_close_matches(key.rpartition(".")[2], known, n=1)
    remedy = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(known)}."
    return SettingsError(f"The setting {key} is unknown. {remedy}")


def _read(source: RecipeSource) -> tuple[str, dict[str, Any]]:
    if isinstance(source, str) and (name := source.lower()) in PACKAGED:
        return name, tomllib.loads(PACKAGED[name].read_text(encoding="utf-8"))
    file = Path(source).expanduser()
    if not file.is_file():
        raise SettingsError(f"The recipe {source} is neither a file nor one of: {', '.join(sorted(PACKAGED))}.")
    try:
        values = keyed(tomllib.loads(file.read_text(encoding="utf-8-sig")).items())
    except UnicodeDecodeError:
        raise SettingsError(f"The recipe {file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"The recipe {file} cannot be read as TOML: {error}.") from None
    if tables := [key for key, value in values.items() if isinstance(value, dict)]:
        raise SettingsError(f"The recipe {file} has the table [{tables[0]}]. Write its keys at the top level.")
    if not values:
        raise SettingsError(f"The recipe {file} holds no settings. Write them as key = value, one a line.")
    return file.name, values
