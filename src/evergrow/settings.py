"""The base of the typed settings that stand beside the code they configure."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from evergrow.errors import SettingsError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    per_task: ClassVar[frozenset[str]] = frozenset()
    """The settings that only steer training, so that each task may have its own. A model keeps the others."""

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Take and check those of `values` that belong to this group."""
        own = {key: value for key, value in values.items() if key in cls.model_fields}
        for key, value in own.items():
            kind = cls.model_fields[key].annotation
            if isinstance(value, bool) and kind is not bool:  # pydantic would take it for 0 or 1
                raise SettingsError(f"{key} cannot be {value}. It is not a switch.")
            if isinstance(value, str) and get_origin(kind) is Literal:
                own[key] = value.lower()
        try:
            return cls.model_validate(own)
        except ValidationError as error:
            first = error.errors()[0]
            raise SettingsError(f"{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.") from None


def keyed(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Settings under one spelling of their keys, whatever the letter case or dashes they were typed with."""
    settings: dict[str, Any] = {}
    for typed, value in pairs:
        key = typed.strip().lower().replace("-", "_")
        if key in settings:
            raise SettingsError(f"The setting {key} is given twice. Give it once.")
        settings[key] = value
    return settings
