"""Checks for the optional dependencies ("extras") that a plain install leaves out."""

from importlib.util import find_spec

from evergrow.errors import SettingsError

PACKAGES_BY_EXTRA = {
    "train": ("torch", "timm", "transformers"),
    "data": ("pyarrow", "av"),
}


def has_extra(extra: str) -> bool:
    """Return whether an extra's packages are installed, without importing them."""
    return all(find_spec(package) for package in PACKAGES_BY_EXTRA[extra])


def require_extra(extra: str, purpose: str) -> None:
    """Raise SettingsError unless an extra is installed. `purpose` starts the message, as in 'Reading Parquet'."""
    if not has_extra(extra):
        raise SettingsError(f"{purpose} needs the extra {extra}. In evergrow's folder, run: pip install '.[{extra}]'")
