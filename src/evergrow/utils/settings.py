"""The base of the typed settings that stand beside the code they configure."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from evergrow.errors import SettingsError
from evergrow.utils.files import read_text
from evergrow.utils.progress import Progress


def canonical_name(name: object) -> object:
    """Give a model's name on Hugging Face, or its folder in a form that holds from any working directory."""
    if not name or not isinstance(name, str | os.PathLike):
        return name
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else os.fspath(name)


ModelName = Annotated[str, Field(min_length=1), BeforeValidator(canonical_name)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)
    per_task: ClassVar[frozenset[str]] = frozenset()
    """These are the settings that only steer training, so that each task may have its own. A model keeps the others."""

    def leaks(self) -> list[str]:
        """Give the ways in which these settings tell the model of the test data. Only a benchmark may have any."""
        return []

    def reads_names(self) -> bool:
        """Say whether these settings need class names that mean something."""
        return False

    def for_data_set(self, name: str) -> dict[str, Any]:
        """Give the settings that follow from running on the published data set of this name."""
        return {}

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        """Raise now what a later task would, if a model or file that it needs for these classes cannot be had."""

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


def normalised_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Give settings under one spelling of their keys, whatever the letter case or dashes they were typed with."""
    settings: dict[str, Any] = {}
    for typed, value in pairs:
        key = typed.strip().lower().replace("-", "_")
        if key in settings:
            raise SettingsError(f"The setting {key} is given twice. Give it once.")
        settings[key] = value
    return settings


def read_toml(file: Path, what: str) -> dict[str, Any]:
    try:
        return normalised_keys(tomllib.loads(read_text(file, SettingsError)).items())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"The {what} {file} cannot be read as TOML: {error}.") from None
