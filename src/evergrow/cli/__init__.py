"""The command line: it parses, calls and prints."""

import logging
import sys

from evergrow.cli.commands import app
from evergrow.cli.text import tell
from evergrow.errors import EvergrowError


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
    log.addHandler(messages)
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="evergrow", obj=["evergrow", *(sys.argv[1:] if arguments is None else arguments)])
    except EvergrowError as error:
        tell(str(error))
        sys.exit(2)
    finally:
        log.removeHandler(messages)
