"""The papers' head: each task's readout as training left it, side by side."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evergrow.research.heads.base import FinishedTask, Head, Logits


class Readouts(nn.ModuleList):
    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([readout(features) for readout in self], dim=1)


class LinearHead(Head):
    keeps_readouts = True

    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.readouts = Readouts()

    def add_task(self, task: FinishedTask) -> None:
        assert task.readout
        self.readouts.append(task.readout)

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        self.readouts.append(readout())

    def scorer(self) -> Logits:
        return self.readouts
