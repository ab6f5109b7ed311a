"""The linear head of the prompt papers, which keeps each task's trained readout and concatenates their logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evergrow.research.heads.base import FinishedTask, Head, LogitFunction


class Readouts(nn.ModuleList):
    """One readout per task. Calling the list returns the logits of all tasks' classes, (batch, classes)."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([readout(features) for readout in self], dim=1)


class LinearHead(Head):
    """Each task's readout, unchanged since the task was trained."""

    keeps_readouts = True

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.readouts = Readouts()

    def add_task(self, task: FinishedTask) -> None:
        assert task.readout is not None
        self.readouts.append(task.readout)

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        self.readouts.append(readout())

    def scorer(self) -> LogitFunction:
        return self.readouts
