"""Errors as HTTP answers."""

from typing import Any

from evergrow.errors import DataError, EvergrowError, LanguageError, ModelError, NeedsPhotosError, SettingsError


class BusyError(EvergrowError):
    """A queue is full."""


class CancelledError(EvergrowError):
    """A job was stopped, and changed nothing."""


def refusal(error: EvergrowError) -> tuple[int, dict[str, Any]]:
    """Give the status and the body."""
    if isinstance(error, NeedsPhotosError):
        return 400, {"detail": str(error), "needs_photos": True}
    if isinstance(error.__cause__ or error.__context__, OSError) and not isinstance(error, DataError):
        status = 503
    elif isinstance(error, DataError | SettingsError | LanguageError):
        status = 400
    else:
        status = 409 if isinstance(error, ModelError | CancelledError) else 503
    return status, {"detail": str(error)}
