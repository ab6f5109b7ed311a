"""The public interface for writing your own method or head. docs/how-to/extend.md has an example of each.

Subclass `Method` or `Head`, and register the class under a name with `register_method` or `register_head`. A recipe can
then choose it by that name. Only the names in `__all__` are public.
"""

from evergrow.utils.extras import require_extra

# This check comes before the imports below, so that a missing PyTorch gives an error that says what to install.
require_extra("train", "A method or a head of your own")

from evergrow.recipes.components import HEADS, METHODS  # noqa: E402
from evergrow.recipes.settings import TrainingBudget  # noqa: E402
from evergrow.research.backbones.base import Backbone  # noqa: E402
from evergrow.research.backbones.vit import ViT  # noqa: E402
from evergrow.research.heads.base import Head  # noqa: E402
from evergrow.research.methods.base import Method, Optimiser, Step, Training  # noqa: E402
from evergrow.utils.settings import Settings  # noqa: E402

__all__ = [
    "Backbone",
    "Head",
    "Method",
    "Optimiser",
    "Settings",
    "Step",
    "Training",
    "TrainingBudget",
    "ViT",
    "register_head",
    "register_method",
]


def register_method(name: str, method: type[Method]) -> None:
    """Register a subclass of `Method`, so that the setting `method` can choose it by `name`.

    The registration lasts for this process. A saved model contains no code, so a model that uses the method can only
    be loaded in a process where the method is registered.

    Args:
        name: A lower-case letter, followed by any lower-case letters, digits, hyphens and underscores.
        method: The class itself, not an instance.

    Raises:
        SettingsError: If the name is invalid or belongs to one of evergrow's own methods, or if one of the method's
            settings has the same key as a setting of another part of a recipe, such as a head.
    """
    METHODS.register(name, method)


def register_head(name: str, head: type[Head]) -> None:
    """Register a subclass of `Head`, so that the setting `head` can choose it by `name`.

    The rules and errors are the same as for `register_method`.
    """
    HEADS.register(name, head)
