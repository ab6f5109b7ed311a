"""What a method or a head from outside the package is written with. The names in `__all__` are public."""

from evergrow.utils.extras import require_extra

require_extra("train", "A method or a head of your own")

from evergrow.recipes.registry import HEADS, METHODS  # noqa: E402
from evergrow.research.backbones.base import Backbone  # noqa: E402
from evergrow.research.backbones.vit import ViT  # noqa: E402
from evergrow.research.heads.base import Head  # noqa: E402
from evergrow.research.methods.base import Method, Step, Training  # noqa: E402
from evergrow.utils.settings import Settings  # noqa: E402

__all__ = ["Backbone", "Head", "Method", "Settings", "Step", "Training", "ViT", "register_head", "register_method"]


def register_method(name: str, method: type[Method]) -> None:
    """Make `method = name` a choice in this process. A model that uses it opens only where it is registered.

    Raises SettingsError if the name is one of evergrow's own, or if another part of a recipe has one of its settings.
    """
    METHODS.register(name, method)


def register_head(name: str, head: type[Head]) -> None:
    """Make `head = name` a choice in this process, as `register_method` does for a method."""
    HEADS.register(name, head)
