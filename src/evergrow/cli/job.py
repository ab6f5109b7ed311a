"""A command that torchrun has started in several processes."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from evergrow.cli.text import tell


@contextmanager
def job(device: str) -> Iterator[bool]:
    """Gives whether this process shows progress. In the others, output and messages are dropped."""
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield True
        return
    import torch

    from evergrow.training.ranks import joined

    with joined(device.lower() != "cpu" and torch.cuda.is_available(), tell) as ranks:
        if ranks.leads:
            yield True
        else:
            logging.getLogger("evergrow").setLevel(logging.CRITICAL)
            with redirect_stdout(io.StringIO()):
                yield False
