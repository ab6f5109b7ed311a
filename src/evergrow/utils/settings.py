"""The base class for groups of typed settings. Each group is defined next to the code that it configures."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from evergrow.errors import SettingsError
from evergrow.utils.files import read_text
from evergrow.utils.reporting import Progress


def _canonical_model_name(name: object) -> object:
    """Make a local model folder absolute, so that it works from any directory. A Hugging Face name is unchanged."""
    if not name or not isinstance(name, str | os.PathLike):
        return name  # pydantic reports the invalid value
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else os.fspath(name)


ModelName = Annotated[str, Field(min_length=1), BeforeValidator(_canonical_model_name)]
"""The type of a setting that names a pretrained model, on Hugging Face or in a local folder."""


class Settings(BaseModel):
    """An immutable, validated group of settings. Subclasses add the fields, and may override the hooks below."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)
    per_task: ClassVar[frozenset[str]] = frozenset()
    """The settings that only affect training, and so may differ between tasks. The others are fixed for a model."""

    def leaks(self) -> list[str]:
        """Describe each way in which these settings leak test data to the model. Only benchmarks may have leaks."""
        return []

    def reads_names(self) -> bool:
        """Return whether these settings need meaningful class names."""
        return False

    def for_data_set(self, name: str) -> dict[str, Any]:
        """Return the settings that are implied by running on the published data set with this name."""
        return {}

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        """Fail early if a model or file that a later task needs for these classes is not available."""

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build this group from the entries of `values` that belong to it. Raises SettingsError."""
        fields = {key: value for key, value in values.items() if key in cls.model_fields}
        for key, value in fields.items():
            field_type = cls.model_fields[key].annotation
            if isinstance(value, bool) and field_type is not bool:  # pydantic would accept it as 0 or 1
                raise SettingsError(f"{key} cannot be {value}. It does not take true or false.")
            if isinstance(value, str) and get_origin(field_type) is Literal:
                fields[key] = value.lower()
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise SettingsError(f"{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.") from None


def normalised_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Collect settings into a dict whose keys are in lower case, with underscores instead of dashes."""
    settings: dict[str, Any] = {}
    for raw_key, value in pairs:
        key = raw_key.strip().lower().replace("-", "_")
        if key in settings:
            raise SettingsError(f"The setting {key} is given twice. Give it once.")
        settings[key] = value
    return settings


def read_toml(file: Path, description: str) -> dict[str, Any]:
    """Read settings from a TOML file. `description` names the kind of file in errors, such as 'recipe'."""
    text = read_text(file, SettingsError)
    try:
        settings = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"The {description} {file} cannot be read as TOML: {error}.") from None
    return normalised_keys(settings.items())
