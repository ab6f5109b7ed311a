"""The processes that torchrun starts for one job. Each holds the whole model, and takes a share of the images."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from evergrow.errors import SettingsError, TrainingError

Item = TypeVar("Item")
Result = TypeVar("Result")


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
            with _connected() as dist:
                dist.all_gather_object(gathered, own)
        return gathered

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Rank 0 alone does the work, and every rank gets its result."""
        own: Any = work() if self.leads else None
        return self.gather(own)[0]

    def wait(self) -> None:
        self.gather(None)

    def add_up(self, tensor: object) -> None:
        if self.size > 1:
            with _connected() as dist:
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


CURRENT = ContextVar("ranks", default=Ranks())  # noqa: B039 - it is frozen


def current_ranks() -> Ranks:
    """Outside `training.job.joined` there is one rank, so the library never joins a job that its caller runs."""
    return CURRENT.get()


@contextmanager
def _connected() -> Iterator[Any]:
    """Give `torch.distributed`. Only a job of several processes gets here, and joining it has imported that."""
    try:
        yield sys.modules["torch.distributed"]
    except RuntimeError as error:
        raise TrainingError(
            "Another process of this job has failed or stopped answering. See its output, and run the job again."
        ) from error
