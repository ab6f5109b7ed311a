"""The parts of evergrow that a plain install leaves out."""

from importlib.util import find_spec

from evergrow.errors import SettingsError

PACKAGES = {"train": ("torch", "timm", "transformers"), "data": ("pyarrow", "av")}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, PACKAGES[extra]))


def require_extra(extra: str, purpose: str) -> None:
    """`purpose` starts the message, as in 'Reading Parquet'."""
    if not has_extra(extra):
        raise SettingsError(f"{purpose} needs the extra {extra}. In evergrow's folder, run: pip install '.[{extra}]'")
