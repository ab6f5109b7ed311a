"""Connecting the processes ("ranks") that torchrun has started for one distributed job."""

import importlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed as dist

from evergrow.errors import EvergrowError, SettingsError
from evergrow.utils.hardware import CURRENT_RANKS, Ranks

SECONDS_FOR_RANK_0 = 10
"""How long a rank that has failed waits for rank 0 to report the same failure, before it reports its own."""
REPORTS_KEY = "reported"
"""The key in the job's store that counts the errors that have been reported."""


@contextmanager
def join_job(may_use_gpus: bool, report: Callable[[str], None]) -> Iterator[Ranks]:
    """Join torchrun's job for the duration of the block, and yield this process's position in it.

    An `EvergrowError` ends the process with exit status 2. Usually every rank meets the same error, so only one of them
    passes the message to `report`.
    """
    if not dist.is_available():
        raise SettingsError(
            f"torch {torch.__version__} was built without distributed. Run one process, without torchrun."
        )
    # Creating an optimiser imports this module, which keeps a permanent reference to any process group that exists by
    # then. That group's threads would outlive `destroy_process_group`, and could abort Python while it shuts down.
    # Importing the module before there is a group prevents that.
    importlib.import_module("torch.distributed.nn.functional")

    ranks = Ranks(
        rank=int(os.environ.get("RANK", 0)),
        size=int(os.environ.get("WORLD_SIZE", 0)),
        local=int(os.environ.get("LOCAL_RANK", 0)),
    )
    store = _connect_to_store(ranks)
    uses_gpus = may_use_gpus and torch.cuda.is_available()
    backend = "cpu:gloo,cuda:nccl" if uses_gpus and dist.is_nccl_available() else "gloo"
    if uses_gpus and ranks.local < torch.cuda.device_count():
        torch.cuda.set_device(ranks.local)
    dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size)

    token = CURRENT_RANKS.set(ranks)
    try:
        yield ranks
        ranks.wait()
    except EvergrowError as error:
        _report_once(error, ranks, store, report)
        if backend == "gloo":  # NCCL would wait for work that another rank may never finish
            dist.destroy_process_group()
        raise SystemExit(2) from error
    finally:
        CURRENT_RANKS.reset(token)
    dist.destroy_process_group()


def _connect_to_store(ranks: Ranks) -> Any:
    """Return the key-value store that the job's ranks share. Each restart of the job gets its own keys."""
    # A build of PyTorch without distributed has neither of these modules.
    from torch.distributed.distributed_c10d import PrefixStore
    from torch.distributed.rendezvous import rendezvous

    try:
        store, _, _ = next(rendezvous("env://"))
    except ValueError as error:
        raise SettingsError(f"WORLD_SIZE is {ranks.size}, but no job was found. Use torchrun, or unset it.") from error
    restart_count = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return PrefixStore(f"evergrow/{restart_count}", store)


def _report_once(error: EvergrowError, ranks: Ranks, store: Any, report: Callable[[str], None]) -> None:
    """Report an error unless another rank has reported one. The other ranks give rank 0 time to go first."""
    deadline = time.monotonic() + (0 if ranks.is_leader else SECONDS_FOR_RANK_0)
    while _add_to_report_count(store, 0) == 0:
        if time.monotonic() >= deadline:
            report(str(error) if ranks.is_leader else f"Rank {ranks.rank}: {error}")
            _add_to_report_count(store, 1)
            return
        time.sleep(0.05)


def _add_to_report_count(store: Any, amount: int) -> int:
    """Return the new count. Adding 0 reads the count without waiting for its key to exist."""
    try:
        return store.add(REPORTS_KEY, amount)
    except dist.DistError:  # the store runs on the first machine, which may have exited already
        return 0
