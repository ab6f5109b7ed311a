"""The server's own errors, and the HTTP status of every error."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException

from evergrow.errors import DataError, EvergrowError, LanguageError, ModelError, NeedsPhotosError, SettingsError


class UnavailableError(EvergrowError):
    """The request may succeed later: a queue is full, the model is missing, or the server is stopping."""


class CancelledError(EvergrowError):
    """A job was stopped, and has changed nothing."""


def message_of(error: EvergrowError | OSError) -> str:
    if isinstance(error, OSError):
        return f"The server's disk failed: {error.strerror or error}. Check it, and try again."
    return str(error)


def error_response(error: EvergrowError | OSError) -> tuple[int, dict[str, Any]]:
    """Return the status and the body of the response to an error."""
    body: dict[str, Any] = {"detail": message_of(error)}
    if isinstance(error, NeedsPhotosError):
        return 400, body | {"needs_photos": True}
    if isinstance(error, DataError):
        return 400, body
    if isinstance(error.__cause__ or error.__context__, OSError):
        return 503, body  # whatever its type, an error that a disk or network fault has caused may pass
    if isinstance(error, SettingsError | LanguageError):
        return 400, body
    if isinstance(error, ModelError | CancelledError):
        return 409, body
    return 503, body


def body_error_response(error: HTTPException) -> tuple[int, dict[str, Any]]:
    """Correct the status 400 that FastAPI gives to anything that stops it reading a body, even to a full disk."""
    cause = error.__cause__ or error.__context__
    if isinstance(cause, OSError):
        return error_response(cause)
    if isinstance(cause, MultiPartException) and "maximum" in cause.message.lower():
        return 413, {"detail": f"{cause.message} Send less at a time."}
    return error.status_code, {"detail": error.detail}
