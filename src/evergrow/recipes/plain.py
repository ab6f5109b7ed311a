"""The two methods that add nothing to the backbone's layers. `methods.plain` has what they do in PyTorch."""

from typing import Any, ClassVar

from pydantic import Field, PositiveInt

from evergrow.recipes.components import MethodTraits
from evergrow.recipes.settings import TrainingBudget
from evergrow.utils.settings import Settings


class PlainSettings(Settings):
    details: bool = False
    """A SigLIP's feature goes on with statistics of its patches, which show small defects. Others have none."""
    merged_share: float = Field(0, ge=0, le=0.5)
    """From its middle on, each of a SigLIP's blocks merges this share of its tokens into others. Others merge none."""


class Frozen(MethodTraits):
    """The frozen backbone's own features."""

    settings_type: ClassVar[type[Settings]] = PlainSettings
    keyed = trains = False
    is_shared = is_plain = True

    @classmethod
    def training_budget(cls, settings: Any, classes: int, share: float) -> TrainingBudget | None:
        return None


class NormsSettings(PlainSettings):
    per_task = frozenset({"least_share", "least_error", "most_views"})

    least_share: float = Field(0.18, ge=0, le=1)
    """A task with a smaller share of all images so far takes no step, and so leaves earlier classes as they are."""
    least_error: float = Field(0, ge=0, le=1)
    """A task takes no step if less than this share of its photos is wrong when each is left out. 0 always trains."""
    most_views: PositiveInt = 4500
    """A task's training sees at most so many images, repeats included. That bounds its time."""


class Norms(Frozen):
    """The backbone's normalisation layers adapt, as far as a task is a large share of all images so far."""

    settings_type, trains = NormsSettings, True

    @classmethod
    def training_budget(cls, settings: NormsSettings, classes: int, share: float) -> TrainingBudget | None:
        return TrainingBudget(share, settings.most_views) if classes > 1 and share >= settings.least_share else None
