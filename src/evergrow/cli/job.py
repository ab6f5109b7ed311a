"""Support for commands that torchrun has started in several processes."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from evergrow.cli.text import print_message
from evergrow.utils.extras import require_extra


@contextmanager
def join_job(device: str) -> Iterator[bool]:
    """Join torchrun's job, if there is one, and yield whether this process shows its output.

    Only rank 0 does. The output and the log messages of the other processes are discarded.
    """
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield True
        return
    require_extra("train", "Running in several processes")
    from evergrow.research.training.job import join_job

    may_use_gpus = device.lower() != "cpu"
    with join_job(may_use_gpus, print_message) as ranks:
        if ranks.is_leader:
            yield True
        else:
            logging.getLogger("evergrow").setLevel(logging.CRITICAL)
            with redirect_stdout(io.StringIO()):
                yield False
