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
    """What a recipe needs to know of any method."""

    settings_type: ClassVar[type[Settings]] = Settings
    keyed: ClassVar[bool] = True
    """Its steps give keys. Guidance then acts on them, beside the features."""
    trains: ClassVar[bool] = True
    """It has weights that training moves."""
    widens: ClassVar[bool] = False
    """Its feature has `feature_width` numbers for each task so far. A step gives only the last task's."""
    is_shared: ClassVar[bool] = False
    """All tasks share its weights. It keeps nothing of a class, which can then be revised or removed."""
    is_plain: ClassVar[bool] = False
    """It adds nothing to the backbone's layers, so it runs on any backbone, and needs PyTorch only to train."""

    @classmethod
    def needs_vit(cls) -> bool:
        return False

    @classmethod
    def training_budget(cls, settings: Any, classes: int, share: float) -> TrainingBudget | None:
        """Say how to train a task of so many classes that holds this share of all images so far. None takes no step."""
        return TrainingBudget()


class Guidance:
    """No guidance, and what any other offers. One is made for each task, from the class names of all tasks so far."""

    settings_type: ClassVar[type[Settings]] = Settings
    guides: ClassVar[bool] = False

    def __init__(self, settings: Any, tasks: Sequence[Sequence[str]], progress: Progress, keyed: bool = True) -> None:
        """`keyed` says whether the method has keys."""

    def loss(self, features: Any, keys: Any, labels: Any, draws: Any) -> Any:
        """`labels` count within the last task. Any `keys` are (batch or 1, count, width). `draws` are two an image."""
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
