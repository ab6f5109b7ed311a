"""The papers' head: each task's readout as training left it, side by side."""

from typing import Any

import torch
from torch import Tensor, nn

from evergrow.heads.base import FinishedTask, ReadoutHead, Scorer


class Readouts(nn.ModuleList):
    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([readout(features) for readout in self], dim=1)


class LinearHead(ReadoutHead):
    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.readouts = Readouts()

    def add_task(self, task: FinishedTask) -> None:
        assert task.readout
        self.readouts.append(task.readout)

    def restore_readout(self, readout: nn.Module) -> None:
        self.readouts.append(readout)

    def scorer(self) -> Scorer:
        return self.readouts
