"""The processes that torchrun starts for one job. Each holds the whole model, and takes a share of the images."""

import importlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from evergrow.errors import EvergrowError, SettingsError, TrainingError

Item = TypeVar("Item")
Result = TypeVar("Result")

SECONDS_FOR_RANK_0 = 10
"""This is how long a failed rank waits for rank 0 to report the same failure, before it reports its own."""


@dataclass(frozen=True)
class Ranks:
    """Every rank must call these methods in the same order. With one rank, they wait for nothing."""

    rank: int = 0
    size: int = 1
    local: int = 0
    """This is the rank on this machine, which is also the number of its GPU."""

    @property
    def leads(self) -> bool:
        """Only this rank writes and prints."""
        return self.rank == 0

    def gather(self, own: Item) -> list[Item]:
        """Give what each rank gave. No rank gets past this before all have reached it."""
        gathered: list[Any] = [own] * self.size
        if self.size > 1:
            with _connected():
                dist.all_gather_object(gathered, own)
        return gathered

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Rank 0 alone does the work, and every rank gets its result."""
        own: Any = work() if self.leads else None
        return self.gather(own)[0]

    def wait(self) -> None:
        self.gather(None)

    def add_up(self, tensor: Tensor) -> None:
        if self.size > 1:
            with _connected():
                dist.all_reduce(tensor)

    def require_same(self, **facts: object) -> None:
        first, *others = self.gather(facts)
        for rank, other in enumerate(others, 1):
            if differing := [name for name in first if first[name] != other[name]]:
                raise SettingsError(
                    f"Ranks 0 and {rank} differ in their {' and '.join(differing)}. "
                    "Give every machine the same command, the same data and the same model folder."
                )

    def spread(self, items: Sequence[Item], work: Callable[[Sequence[Item]], Iterator[Result]]) -> Iterator[Result]:
        """Give what `work(items)` gives, a result for each item, with the items dealt out to the ranks in turn."""
        results = work(items[self.rank :: self.size])
        for start in range(0, len(items), self.size):
            own = next(results) if start + self.rank < len(items) else None
            yield from (result for result in self.gather(own) if result is not None)


_current = ContextVar("ranks", default=Ranks())  # noqa: B039 - it is frozen


def current_ranks() -> Ranks:
    """Outside `joined` there is one rank, so the library never joins a job that its caller runs for other ends."""
    return _current.get()


@contextmanager
def joined(gpus: bool, report: Callable[[str], None]) -> Iterator[Ranks]:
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
    backend = "cpu:gloo,cuda:nccl" if gpus and dist.is_nccl_available() else "gloo"
    if gpus and ranks.local < torch.cuda.device_count():
        torch.cuda.set_device(ranks.local)
    dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size)
    token = _current.set(ranks)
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
        _current.reset(token)
    dist.destroy_process_group()


def _reported(store: Any, now: bool = False) -> bool:
    try:
        return store.add("reported", int(now)) > 0
    except dist.DistError:  # the store has gone with the first machine, which said why
        return False


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TrainingError(
            "Another process of this job has failed or stopped answering. See its output, and run the job again."
        ) from error
