"""Where a model runs: the device, the processes of a distributed job, and the CPU threads."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from evergrow.errors import SettingsError, TrainingError

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    """This process's position among the processes ("ranks") that torchrun starts for one job.

    Each rank holds the whole model and takes a share of the images. All ranks must call the methods below in the same
    order. With a single rank, the methods never wait.
    """

    rank: int = 0
    size: int = 1
    """The number of ranks in the job."""
    local: int = 0
    """The rank on this machine, which is also the index of this process's GPU."""

    @property
    def is_leader(self) -> bool:
        """Whether this is rank 0, the only rank that writes files and prints."""
        return self.rank == 0

    def gather(self, value: Item) -> list[Item]:
        """Return the `value` of every rank. The call blocks until all ranks have made it."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with _distributed() as distributed:
                distributed.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Run `work` on rank 0 only, and return its result on every rank."""
        result: Any = work() if self.is_leader else None
        return self.gather(result)[0]

    def wait(self) -> None:
        """Block until all ranks have reached this point."""
        self.gather(None)

    def add_up(self, tensor: object) -> None:
        """Replace a tensor, in place, with its sum over all ranks."""
        if self.size > 1:
            with _distributed() as distributed:
                distributed.all_reduce(tensor)

    def require_same(self, **facts: object) -> None:
        """Raise SettingsError unless all ranks pass the same values."""
        first, *others = self.gather(facts)
        for rank, other in enumerate(others, 1):
            differing = [name for name in first if first[name] != other[name]]
            if differing:
                raise SettingsError(
                    f"Ranks 0 and {rank} differ in their {' and '.join(differing)}. "
                    "Give every machine the same command, the same data and the same model folder."
                )

    def spread(self, items: Sequence[Item], work: Callable[[Sequence[Item]], Iterator[Result]]) -> Iterator[Result]:
        """Run `work(items)` with the items divided among the ranks, and yield all results, in order, on every rank.

        `work` must yield exactly one result per item.
        """
        local_results = work(items[self.rank :: self.size])
        for start in range(0, len(items), self.size):
            has_item = start + self.rank < len(items)
            local_result = next(local_results) if has_item else None
            for result in self.gather(local_result):
                if result is not None:
                    yield result


@dataclass(frozen=True)
class Hardware:
    """The device, precision and processes that a model runs on."""

    device: str = "cpu"
    precision: str = "float32"
    """The data type of the backbone's matrix products, or `auto` until the model is known. Learned parameters are
    always stored in float32."""
    ranks: Ranks = Ranks()


CURRENT_RANKS = ContextVar("ranks", default=Ranks())  # noqa: B039 - Ranks is frozen


def current_ranks() -> Ranks:
    """Return the ranks of the job that evergrow has joined, or a single rank if it has joined none.

    The environment is not consulted, so the library never takes part in a distributed job that its caller runs.
    """
    return CURRENT_RANKS.get()


@contextmanager
def _distributed() -> Iterator[Any]:
    """Yield `torch.distributed`, and explain its failures. Joining the job has already imported the module."""
    try:
        yield sys.modules["torch.distributed"]
    except RuntimeError as error:
        raise TrainingError(
            "Another process of this job has failed or stopped answering. See its output, and run the job again."
        ) from error


_thread_controller = cache(ThreadpoolController)
# The thread limit applies to the whole process, so two overlapping blocks could restore it in the wrong order.
_thread_limit_lock = threading.Lock()


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Run NumPy's matrix products on one thread. Use this for small products.

    After a multi-threaded product, BLAS's worker threads busy-wait for a tenth of a second, which takes the cores away
    from encoding the next photo.
    """
    with _thread_limit_lock, _thread_controller().limit(limits=1, user_api="blas"):
        yield
