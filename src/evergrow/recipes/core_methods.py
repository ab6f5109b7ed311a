"""The settings and traits of the methods `none` and `norms`.

These two are the plain methods: they add no prompts or adapters to the backbone, so the core can predict with them
without PyTorch. Their PyTorch side, which training needs, is in `evergrow.research.methods.plain`.
"""

from typing import ClassVar

from pydantic import Field, PositiveInt

from evergrow.recipes.components import MethodTraits
from evergrow.recipes.settings import TrainingBudget
from evergrow.utils.settings import Settings


class PlainSettings(Settings):
    """How a plain method computes embeddings. Only SigLIP backbones have these options, and others ignore them."""

    details: bool = False
    """Whether statistics of the patch embeddings are appended to the embedding. They show small defects."""
    merged_share: float = Field(0, ge=0, le=0.5)
    """The share of its tokens that each block in the backbone's second half merges into other tokens, to save time."""


class NormsSettings(PlainSettings):
    """When a task tunes the normalisation layers, and for how long."""

    per_task = frozenset({"least_share", "least_error", "most_views"})

    least_share: float = Field(0.18, ge=0, le=1)
    """A task trains only if it has at least this share of all images so far. That protects the earlier classes."""
    least_error: float = Field(0, ge=0, le=1)
    """A task trains only if its leave-one-out error rate is at least this. With 0, the check is skipped."""
    most_views: PositiveInt = 4500
    """The maximum number of images that a task's training sees, counting repeats. It limits the training time."""


class Frozen(MethodTraits):
    """The method `none`, which uses the pretrained backbone's embeddings as they are."""

    settings_type: ClassVar[type[Settings]] = PlainSettings
    keyed = False
    trains = False
    is_shared = True
    is_plain = True


class Norms(Frozen):
    """The method `norms`, which tunes the backbone's normalisation layers.

    The learning rate is scaled by the task's share of all images so far, so that later tasks move the layers less.
    """

    settings_type = NormsSettings
    trains = True

    @classmethod
    def training_budget(cls, settings: NormsSettings, classes: int, share: float) -> TrainingBudget | None:
        if classes < 2 or share < settings.least_share:
            return None
        return TrainingBudget(rate=share, views=settings.most_views)
