"""The errors that a user can fix, and helpers for wording them.

Every message names the cause and the remedy. A remedy is worded for the way evergrow is being used: it shows flags on
the command line, and keyword arguments in Python.
"""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

OUT_OF_MEMORY_PHRASES = (
    "out of memory",
    "outofmemoryerror",
    "invalid buffer size",
    "alloc_failed",
    "can't allocate memory",
    "not enough memory",
)

_on_command_line = ContextVar("on_command_line", default=False)


class EvergrowError(Exception):
    """The base class of all of evergrow's errors."""


class DataError(EvergrowError):
    """Images or labels are missing, or cannot be used as they are."""


class ImageError(DataError):
    """An image cannot be read."""

    def __init__(self, source: str, reason: str) -> None:
        super().__init__(source, reason)
        self.source = source
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.source} cannot be read: {self.reason}."


class NeedsPhotosError(DataError):
    """A class cannot be learned from its name alone, and needs photos."""


class SettingsError(EvergrowError):
    """A recipe, setting or argument is unknown, out of range, or contradicts the model."""


class BackboneError(EvergrowError):
    """The pretrained backbone cannot be downloaded, or is not supported."""


class LanguageError(EvergrowError):
    """A text encoder or a language model cannot be loaded, or does not answer."""


class ModelError(EvergrowError):
    """A model cannot be opened, saved or used."""


class TrainingError(EvergrowError):
    """Training failed, and the task was not learned."""


@contextmanager
def command_line_wording(enabled: bool = True) -> Iterator[None]:
    """Make the `as_...` functions below write command-line flags instead of Python arguments."""
    token = _on_command_line.set(enabled)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def as_option(name: str, value: object = None) -> str:
    """Write an option as the user would type it: `--image-size 224` in a shell, or `image_size=224` in Python."""
    if not _on_command_line.get():
        return name if value is None else f"{name}={value!r}"
    flag = "--" + name.replace("_", "-")
    if value is None or value is True:
        return flag
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{flag} {shlex.quote(text)}"


def as_setting(name: str, value: object) -> str:
    """Write a recipe setting that has no flag of its own: `--set epochs=3` in a shell, or `epochs=3` in Python."""
    if _on_command_line.get():
        return f"--set {name}={value}"
    return f"{name}={value!r}"


def as_command(name: str, model: object, **arguments: object) -> str:
    """Write an operation on a model: `evergrow undo MODEL` in a shell, or `undo()` in Python."""
    options = [as_option(key, value) for key, value in arguments.items()]
    if _on_command_line.get():
        return " ".join(["evergrow", name, as_argument(model), *options])
    return f"{name}({', '.join(options)})"


def as_argument(path: object) -> str:
    """Write a path that the user is told to pass. On the command line it is quoted, so that it can be pasted."""
    if _on_command_line.get():
        return shlex.quote(str(path))
    return str(path)


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """List up to `limit` items and count the rest, as in 'a, b and 7 more'."""
    shown = ", ".join(map(str, items[:limit]))
    if len(items) <= limit:
        return shown
    return f"{shown} and {len(items) - limit} more"


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, as in '1 class' or '2 classes'."""
    if number == 1:
        return f"{number:,} {noun}"
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{ending}"


def one_line(error: BaseException | str, max_length: int) -> str:
    """Shorten another library's message to one line, so that it can be quoted in one of ours."""
    return " ".join(str(error).split())[:max_length]


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether PyTorch failed to allocate memory.

    Only CUDA's allocator has its own error type. MPS, cuBLAS and the CPU allocator raise a plain RuntimeError, so
    the text of the error has to be searched.
    """
    if not isinstance(error, RuntimeError):
        return False
    text = f"{type(error).__name__} {error}".lower()
    return any(phrase in text for phrase in OUT_OF_MEMORY_PHRASES)
