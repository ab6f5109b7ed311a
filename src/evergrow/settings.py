"""The base of the typed settings that stand beside the code they configure."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from evergrow.errors import SettingsError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Take and check those of `values` that belong to this group."""
        own = {key: value for key, value in values.items() if key in cls.model_fields}
        for key, value in own.items():
            if isinstance(value, str) and get_origin(cls.model_fields[key].annotation) is Literal:
                own[key] = value.lower()
        try:
            return cls.model_validate(own)
        except ValidationError as error:
            first = error.errors()[0]
            raise SettingsError(f"{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.") from None
