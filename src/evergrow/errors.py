"""Everything that a user can put right. Each message names the cause and the remedy."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_in_command = ContextVar("in_command", default=False)


class EvergrowError(Exception):
    """The base of all of evergrow's errors."""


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
    """A class cannot be known by its name alone, and can be taught with photos."""


class SettingsError(EvergrowError):
    """A recipe, setting or argument is unknown, out of range, or contradicts the model."""


class BackboneError(EvergrowError):
    """The pretrained backbone cannot be fetched, or is not one that evergrow reads."""


class LanguageError(EvergrowError):
    """A text encoder or a language model cannot be loaded, or gives no answer."""


class ModelError(EvergrowError):
    """A model cannot be opened, saved or used."""


class TrainingError(EvergrowError):
    """Training went wrong, and the task was not learned."""


@contextmanager
def naming_flags(as_flags: bool = True) -> Iterator[None]:
    """Within this, messages name the command's flags. Elsewhere they name Python's arguments."""
    token = _in_command.set(as_flags)
    try:
        yield
    finally:
        _in_command.reset(token)


def option(name: str, value: object = None) -> str:
    """Write an argument as the user would type it: `--image-size 224` in the command, `image_size=224` in Python."""
    if not _in_command.get():
        return name if value is None else f"{name}={value!r}"
    flag = f"--{name.replace('_', '-')}"
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return flag if value is None or value is True else f"{flag} {shlex.quote(text)}"


def command(name: str, model: object, **arguments: object) -> str:
    """Write a command on a model as the user would type it, or else the call of the method with that name."""
    options = [option(key, value) for key, value in arguments.items()]
    if _in_command.get():
        return " ".join(["evergrow", name, typed(model), *options])
    return f"{name}({', '.join(options)})"


def typed(path: object) -> str:
    """Write a path that a message tells the user to give, so that it can be pasted into the command."""
    return shlex.quote(str(path)) if _in_command.get() else str(path)


def setting(name: str, value: object) -> str:
    """Do as `option` does, for a recipe's setting that has no flag of its own."""
    return f"--set {name}={value}" if _in_command.get() else f"{name}={value!r}"


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an error of its own for that. MPS, cuBLAS and the CPU's raise a plain RuntimeError."""
    signs = "out of memory", "invalid buffer size", "alloc_failed", "can't allocate memory", "not enough memory"
    said = f"{type(error).__name__} {error}".lower()
    return isinstance(error, RuntimeError) and any(sign in said for sign in (*signs, "outofmemoryerror"))


def one_line(error: BaseException | str, most: int) -> str:
    """Give the first `most` characters of another library's message, to quote in one of ours."""
    return " ".join(str(error).split())[:most]


def some(names: Sequence[object], most: int = 5) -> str:
    """List the first few names for a message, and count the rest."""
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def counted(number: int, noun: str) -> str:
    """Write '1 class' or '2 classes'."""
    plural = "" if number == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{plural}"
