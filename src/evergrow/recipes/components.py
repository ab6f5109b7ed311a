"""The methods, guidance and heads that a recipe chooses from. A part is imported only when it is chosen."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, TypeVar

from evergrow import registry
from evergrow.errors import SettingsError
from evergrow.heads.base import HeadTraits
from evergrow.recipes.settings import ModelSettings, TrainingBudget, TrainingSettings
from evergrow.utils.extras import has_extra, require_extra
from evergrow.utils.reporting import Progress
from evergrow.utils.settings import Settings

Notes = dict[str, Any]
"""What a method decided for one task, as JSON values. It is stored with the task, and `info` shows it."""


@dataclass(frozen=True)
class PastTask:
    classes: Sequence[str]
    notes: Notes


class MethodTraits:
    """What a recipe needs to know about any method."""

    settings_type: ClassVar[type[Settings]] = Settings
    """The method's settings. Each field becomes a key of the recipe."""
    keyed: ClassVar[bool] = True
    """Whether each training step returns prompt keys, on which LGCL's task loss acts."""
    selects_keys: ClassVar[bool] = True
    """Whether those keys are the few that each image selected. LGCL sums its task loss over selected keys.

    A method that mixes any number of prompts sets this to False, and LGCL then averages over its keys.
    """
    trains: ClassVar[bool] = True
    """Whether the method has weights to train."""
    widens: ClassVar[bool] = False
    """Whether each task appends `feature_width` columns to the feature. A step returns only the last task's columns."""
    is_shared: ClassVar[bool] = False
    """Whether all tasks share all weights. Nothing then belongs to one class, so classes can be revised or removed."""
    is_plain: ClassVar[bool] = False
    """Whether the method adds nothing to the backbone's layers, so that it can predict without PyTorch."""

    @classmethod
    def needs_vit(cls) -> bool:
        """Return whether the method works only on a plain ViT."""
        return False

    @classmethod
    def training_budget(cls, settings: Any, classes: int, share: float) -> TrainingBudget | None:
        """Return how much to train a task, or None to take no step.

        `classes` is the task's number of classes, and `share` is its share of all images so far.
        """
        return TrainingBudget() if cls.trains else None


@dataclass(frozen=True)
class GuidedTask:
    """What a guidance is told about the task that is about to be trained."""

    classes_by_task: Sequence[Sequence[str]]
    """The class names of each task so far. The last task is the one being learned."""
    planned_classes: Sequence[str] = ()
    """The classes of all tasks, including the later ones. Only a benchmark knows them."""
    method: type[MethodTraits] = MethodTraits
    seed: int = 0


class Guidance:
    """The base class of guidance, which adds a loss to any method. One is created for each task.

    This class itself is the guidance `none`.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    guides: ClassVar[bool] = False

    def __init__(self, settings: Any, task: GuidedTask, progress: Progress) -> None:
        """Prepare the loss for one task."""

    def loss(self, features: Any, keys: Any, labels: Any, draws: Any) -> Any:
        """Return the loss for a batch. `LGCL.loss` describes the arguments."""
        return 0


Part = TypeVar("Part", bound=MethodTraits | Guidance | HeadTraits)


class Registry(Mapping[str, type[Part]], Generic[Part]):
    """evergrow's own parts of one kind, those registered in this process, and those that packages declare."""

    def __init__(self, kind: str, own: Mapping[str, str]) -> None:
        """`own` is one of the tables in `evergrow.registry`."""
        self.kind = kind
        self._own = own
        self._core = [name for name, target in own.items() if not registry.needs_pytorch(target)]
        self.registered: dict[str, type[Part]] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._own or name in self.registered or name in self._declared

    def __iter__(self) -> Iterator[str]:
        return iter({**self._own, **self.registered, **self._declared})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> type[Part]:
        if name not in self._core and name in self:
            require_extra("train", f"The {self.kind} {name}")
        if name in self._own:
            return resolve_name(self._own[name])
        if name not in self.registered:
            self.register(name, self._declared[name].load())
        return self.registered[name]

    def is_own(self, name: str) -> bool:
        return name in self._own

    def installed(self) -> list[tuple[str, type[Part]]]:
        """Return the parts that can be imported with this install. Entry points that are not loaded are left out."""
        return [(name, self[name]) for name in (*(self._own if has_extra("train") else self._core), *self.registered)]

    def register(self, name: str, part: type[Part]) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise SettingsError(f"{name!a} cannot name a {self.kind}. Use lower-case letters, digits, - and _.")
        if name in self._own:
            raise SettingsError(f"{name} is one of evergrow's own {self.kind}s. Choose another name.")
        groups: list[type[Settings]] = [ModelSettings, TrainingSettings]
        groups += [each.settings_type for other in PARTS.values() if other is not self for _, each in other.installed()]
        taken = {"name", *(key for group in groups for key in group.model_fields)}
        if clashes := sorted(taken & part.settings_type.model_fields.keys()):
            raise SettingsError(
                f"The {self.kind} {name} has the setting {clashes[0]}, which recipes use already. Rename it."
            )
        self.registered[name] = part

    @cached_property
    def _declared(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in entry_points(group=f"evergrow.{self.kind}s")}


METHODS = Registry[MethodTraits]("method", registry.METHODS)
GUIDANCE = Registry[Guidance]("guidance", registry.GUIDANCE)
HEADS = Registry[HeadTraits]("head", registry.HEADS)
PARTS: dict[str, Registry[Any]] = {"method": METHODS, "guidance": GUIDANCE, "head": HEADS}
