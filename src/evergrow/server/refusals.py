"""Errors as HTTP answers."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException

from evergrow.errors import DataError, EvergrowError, LanguageError, ModelError, NeedsPhotosError, SettingsError


class BusyError(EvergrowError):
    """The request may succeed later: a queue is full, the model is missing, or the server is stopping."""


class CancelledError(EvergrowError):
    """A job was stopped, and changed nothing."""


def refusal(error: EvergrowError | OSError) -> tuple[int, dict[str, Any]]:
    """Give the status and the body."""
    if isinstance(error, OSError):
        return 503, {"detail": f"The server's disk failed: {error.strerror or error}. Check it, and try again."}
    if isinstance(error, NeedsPhotosError):
        return 400, {"detail": str(error), "needs_photos": True}
    if isinstance(error.__cause__ or error.__context__, OSError) and not isinstance(error, DataError):
        status = 503
    elif isinstance(error, DataError | SettingsError | LanguageError):
        status = 400
    else:
        status = 409 if isinstance(error, ModelError | CancelledError) else 503
    return status, {"detail": str(error)}


def parsing_refusal(error: HTTPException) -> tuple[int, dict[str, Any]]:
    """FastAPI answers 400 to whatever stops it from reading a body, be that a full disk or one of its limits."""
    cause = error.__cause__ or error.__context__
    if isinstance(cause, OSError):
        return refusal(cause)
    if isinstance(cause, MultiPartException) and "maximum" in cause.message.lower():
        return 413, {"detail": f"{cause.message} Send less at a time."}
    return error.status_code, {"detail": error.detail}
