"""The command line: it parses, calls and prints."""

import io
import logging
import sys

from evergrow.cli.commands import app
from evergrow.cli.text import tell
from evergrow.errors import EvergrowError, command_line_wording, one_line

CLOSED_PIPE = 141
"""This is what a shell reports for any program that its pipe has ended."""


class _Messages(logging.Handler):
    """Says each warning once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._warned:
            tell(message)
        if record.levelno >= logging.WARNING:
            self._warned.add(message)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 when done but for some unreadable inputs, and 2 when nothing was done."""
    log, messages = logging.getLogger("evergrow"), _Messages()
    level = log.level
    log.addHandler(messages)
    log.setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):  # Windows gives a file or a pipe its legacy code page
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8" and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A write that fails then does so inside the command, and not as Python exits.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    try:
        typed = ["evergrow", *(sys.argv[1:] if arguments is None else arguments)]
        with command_line_wording():
            app(arguments, prog_name="evergrow", obj=typed)
    except SystemExit as end:
        if isinstance(end.__context__, BrokenPipeError):  # typer's status for it, 1, means something else here
            sys.exit(CLOSED_PIPE)
        raise
    except EvergrowError as error:
        tell(str(error))
        sys.exit(2)
    except MemoryError as error:
        cause = f" ({one_line(error, 300)})" if str(error) else ""
        tell(f"There is not enough memory{cause}. Free some, or give less data at a time.")
        sys.exit(2)
    except OSError as error:
        tell(f"{error.filename or 'A file or the output'} cannot be used: {error.strerror or error}.")
        sys.stdout = io.StringIO()  # what it still holds would fail again
        sys.exit(2)
    finally:
        log.removeHandler(messages)
        log.setLevel(level)
