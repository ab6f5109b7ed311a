"""What a method or a head from outside the package is written with. The names in `__all__` are public."""

import re
from collections.abc import MutableMapping
from typing import Any

from evergrow.backbones.base import Backbone
from evergrow.backbones.vit import ViT
from evergrow.errors import SettingsError
from evergrow.heads import HEADS
from evergrow.heads.base import Head
from evergrow.methods import METHODS
from evergrow.methods.base import Method, Step, Training
from evergrow.model.recipe import PARTS, ModelSettings
from evergrow.training.settings import TrainingSettings
from evergrow.utils.settings import Settings

__all__ = ["Backbone", "Head", "Method", "Settings", "Step", "Training", "ViT", "register_head", "register_method"]


REPLACEABLE = ("ranpac", "ease", "inflora")
"""A program may have given these names to methods of its own before evergrow had them, and its own then count."""


def register_method(name: str, method: type[Method]) -> None:
    """Make `method = name` a choice in this process. A model that uses it opens only where it is registered.

    Raises SettingsError if the name is one of evergrow's own, or if another part of a recipe has one of its settings.
    """
    _register("method", METHODS, name, method)


def register_head(name: str, head: type[Head]) -> None:
    """Make `head = name` a choice in this process, as `register_method` does for a method."""
    _register("head", HEADS, name, head)


def _register(part: str, registry: MutableMapping[str, Any], name: str, kind: type[Method | Head]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise SettingsError(f"{name!a} cannot name a {part}. Use lower-case letters, digits, - and _.")
    if name in registry and name not in REPLACEABLE and registry[name].__module__.startswith("evergrow."):
        raise SettingsError(f"{name} is one of evergrow's own {part}s. Choose another name.")
    groups: list[type[Settings]] = [ModelSettings, TrainingSettings]
    groups += [entry.settings_type for other in PARTS if other != part for entry in PARTS[other].values()]
    taken = {"name", *(key for group in groups for key in group.model_fields)}
    if clashes := sorted(taken & kind.settings_type.model_fields.keys()):
        raise SettingsError(f"The {part} {name} has the setting {clashes[0]}, which recipes use already. Rename it.")
    registry[name] = kind
