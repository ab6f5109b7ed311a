"""Joining the processes that torchrun has started for one job."""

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
"""This is how long a failed rank waits for rank 0 to report the same failure, before it reports its own."""


@contextmanager
def joined(may_use_gpus: bool, report: Callable[[str], None]) -> Iterator[Ranks]:
    """Join torchrun's job. An error is reported once, by rank 0 if it has it too, and ends in exit status 2."""
    if not dist.is_available():
        raise SettingsError(
            f"torch {torch.__version__} was built without distributed. Run one process, without torchrun."
        )
    # An optimiser imports this module, which holds for good any process group that exists by then. That group's threads
    # would outlive `destroy_process_group`, and one of them can abort the process while Python shuts down.
    importlib.import_module("torch.distributed.nn.functional")
    from torch.distributed.distributed_c10d import PrefixStore  # a build without distributed has neither
    from torch.distributed.rendezvous import rendezvous

    ranks = Ranks(*(int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    try:
        store, _, _ = next(rendezvous("env://"))
    except ValueError as error:
        raise SettingsError(f"WORLD_SIZE is {ranks.size}, and no job was found. Use torchrun, or unset it.") from error
    store = PrefixStore(f"evergrow/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    gpus = may_use_gpus and torch.cuda.is_available()
    backend = "cpu:gloo,cuda:nccl" if gpus and dist.is_nccl_available() else "gloo"
    if gpus and ranks.local < torch.cuda.device_count():
        torch.cuda.set_device(ranks.local)
    dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size)
    token = CURRENT_RANKS.set(ranks)
    try:
        yield ranks
        ranks.wait()
    except EvergrowError as error:
        deadline = time.monotonic() + (0 if ranks.leads else SECONDS_FOR_RANK_0)
        while not (reported := _reported(store)) and time.monotonic() < deadline:
            time.sleep(0.05)
        if not reported:
            report(str(error) if ranks.leads else f"Rank {ranks.rank}: {error}")
            _reported(store, now=True)
        if backend == "gloo":  # NCCL would wait for work that another rank may never finish
            dist.destroy_process_group()
        raise SystemExit(2) from error
    finally:
        CURRENT_RANKS.reset(token)
    dist.destroy_process_group()


def _reported(store: Any, now: bool = False) -> bool:
    try:
        return store.add("reported", int(now)) > 0
    except dist.DistError:  # the store has gone with the first machine, which said why
        return False
