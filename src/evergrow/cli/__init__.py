"""The `evergrow` command. It parses the arguments, calls the library and prints the result.

`application.py` lists the commands, and each of them is a plain function in one of this package's modules. This module
runs them, and turns their errors into messages and exit statuses.
"""

import atexit
import gc
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from evergrow.cli.application import app
from evergrow.cli.text import print_message
from evergrow.errors import EvergrowError, command_line_wording, one_line

EXIT_NOTHING_DONE = 2
EXIT_CLOSED_PIPE = 141
"""The status that a shell reports for any program that was ended by a closed pipe, as in `evergrow ... | head`."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exit with 0 on success, with 1 if some inputs failed, and with 2 if nothing was done."""
    typed_command = ["evergrow", *(sys.argv[1:] if arguments is None else arguments)]
    _configure_streams()
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Pillow warns of damaged tags without naming the file
    atexit.register(gc.freeze)  # Python then skips its last garbage collection, which would delay the exit by 0.1 s
    try:
        with _printing_log_messages(), command_line_wording():
            app(arguments, prog_name="evergrow", obj=typed_command)  # a benchmark stores the command with its results
    except SystemExit as system_exit:
        if isinstance(system_exit.__context__, BrokenPipeError):
            sys.exit(EXIT_CLOSED_PIPE)  # typer exits with 1, which would mean that some inputs failed
        raise
    except EvergrowError as error:
        _fail(str(error))
    except MemoryError as error:
        cause = f" ({one_line(error, 300)})" if str(error) else ""
        _fail(f"There is not enough memory{cause}. Free some memory, or pass less data at a time.")
    except OSError as error:
        sys.stdout = io.StringIO()  # or Python would try to write the buffered output as it exits, and fail again
        _fail(f"{error.filename or 'A file or the output'} cannot be used: {error.strerror or error}.")


def _fail(message: str) -> NoReturn:
    print_message(message)
    sys.exit(EXIT_NOTHING_DONE)


def _configure_streams() -> None:
    # On Windows, output to a file or a pipe would be in a legacy code page.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8" and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # With line buffering, a write fails inside the command, where it can be reported, and not while Python exits.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")


@contextmanager
def _printing_log_messages() -> Iterator[None]:
    """Show the library's log on standard error. The library prints no messages by itself."""
    logger = logging.getLogger("evergrow")
    previous_level = logger.level
    handler = _MessageHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


class _MessageHandler(logging.Handler):
    """Prints log records as plain messages, and leaves out any warning that it has printed before."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._printed_warnings:
            print_message(message)
        if record.levelno >= logging.WARNING:
            self._printed_warnings.add(message)
