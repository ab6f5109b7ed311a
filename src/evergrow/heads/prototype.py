"""The class whose mean feature has the highest cosine (SimpleCIL)."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.base import FinishedTask, Head, Readout
from evergrow.settings import Settings


class PrototypeSettings(Settings):
    cosine_scale: PositiveFloat = 30
    """Cosines times this are the logits. It moves the confidences, and never the label."""


class PrototypeHead(Head):
    settings_type = PrototypeSettings

    def __init__(self, settings: PrototypeSettings, width: int) -> None:
        super().__init__(settings, width)
        self.scale = settings.cosine_scale
        self.means = nn.Parameter(torch.empty(0, width), requires_grad=False)

    def add_task(self, task: FinishedTask) -> None:
        self.means = nn.Parameter(torch.cat([self.means, task.class_means()]), requires_grad=False)

    def restore_task(self, readout: Readout) -> None:
        self.means = nn.Parameter(F.pad(self.means, (0, 0, 0, len(readout.bias))), requires_grad=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features, dim=1) @ F.normalize(self.means, dim=1).T
