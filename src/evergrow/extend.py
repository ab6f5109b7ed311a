"""What a method from outside the package is written with. The names in `__all__` are public."""

import re

from evergrow.backbone.vit import ViT
from evergrow.errors import SettingsError
from evergrow.methods import METHODS
from evergrow.methods.base import Method, Step, Training
from evergrow.recipe import PARTS, ModelSettings
from evergrow.settings import Settings
from evergrow.training.settings import TrainingSettings

__all__ = ["Method", "Settings", "Step", "Training", "ViT", "register_method"]


def register_method(name: str, method: type[Method]) -> None:
    """Make `method = name` a choice in this process. A model that uses it opens only where it is registered."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise SettingsError(f"{name!a} cannot name a method. Use lower-case letters, digits, - and _.")
    if name in METHODS and METHODS[name].__module__.startswith("evergrow."):
        raise SettingsError(f"{name} is one of evergrow's own methods. Choose another name.")
    groups: list[type[Settings]] = [ModelSettings, TrainingSettings]
    groups += [entry.settings_type for part in ("guidance", "head") for entry in PARTS[part].values()]
    taken = {"name", *(key for group in groups for key in group.model_fields)}
    if clashes := sorted(taken & method.settings_type.model_fields.keys()):
        raise SettingsError(f"The method {name} has the setting {clashes[0]}, which recipes use already. Rename it.")
    METHODS[name] = method
