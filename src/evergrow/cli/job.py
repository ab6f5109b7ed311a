"""A command that torchrun has started in several processes."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from evergrow.cli.text import tell
from evergrow.utils.extras import require_extra


@contextmanager
def job(device: str) -> Iterator[bool]:
    """Gives whether this process shows progress. In the others, output and messages are dropped."""
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield True
        return
    require_extra("train", "Running in several processes")
    from evergrow.research.training.job import joined

    with joined(device.lower() != "cpu", tell) as ranks:
        if ranks.leads:
            yield True
        else:
            logging.getLogger("evergrow").setLevel(logging.CRITICAL)
            with redirect_stdout(io.StringIO()):
                yield False
