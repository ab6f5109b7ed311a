"""The setting `domain`: the same classes in one domain after another, with every domain scored after each."""

from dataclasses import dataclass
from typing import Self

from evergrow.errors import SettingsError
from evergrow.research.bench.metrics import Matrix, Metrics
from evergrow.research.bench.order import BY_SEED, NATURAL, ordered
from evergrow.research.bench.protocols import ProtocolImages, Task, TaskSequence
from evergrow.research.bench.records import DOMAIN


@dataclass(frozen=True, kw_only=True)
class DomainSequence(TaskSequence):
    domains: dict[str, Task]
    """These are what is scored. They are the tasks too, unless all are learned at once."""

    @classmethod
    def of(cls, images: ProtocolImages, order: str = NATURAL, seed: int = 0, joint: bool = False) -> Self:
        if not images.domains:
            raise SettingsError(
                f"--setting domain needs a folder of domains, each with train/ and test/, and {images.protocol.name} "
                "is one domain. Name the folder that holds them all."
            )
        names, kind = ordered(list(images.domains), order, seed, "domain")
        domains = {name: Task(*images.domains[name], images.test.subset([])) for name in names}
        tasks = [images.task(images.train.classes)] if joint else list(domains.values())
        return cls(images, tasks, kind, DOMAIN, domains=domains)

    @property
    def columns(self) -> list[str]:
        return list(self.domains)

    def for_seed(self, seed: int) -> TaskSequence:
        return self.of(self.images, BY_SEED, seed, len(self.tasks) == 1) if self.class_order == BY_SEED else self

    def scored(self, learned: int) -> list[Task]:
        return list(self.domains.values())

    def metrics(self, matrix: Matrix, interim_last_row: list[float] | None) -> Metrics:
        """A domain counts from when it has been learned."""
        return super().metrics([*(row[:count] for count, row in enumerate(matrix[:-1], 1)), matrix[-1]], None)
