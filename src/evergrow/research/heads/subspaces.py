"""EASE's head (Zhou et al., CVPR 2024): a class has a prototype in the subspace of each task's adapters.

An earlier class's images never pass through later adapters. Its prototype there is a mix of later classes', by how
alike they are in its own subspace.
"""

from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.research.heads.base import FinishedTask, Head, Logits, frozen_parameter
from evergrow.utils.settings import Settings

LOGIT_SCALE = 30
"""This turns cosines into logits, and moves no label."""


class SubspacesSettings(Settings):
    other_subspaces: NonNegativeFloat = 0.1
    """A class's cosine in its own task's subspace counts 1, and its mean cosine in the others counts so much."""


class SubspacesHead(Head):
    settings_type = SubspacesSettings
    widens = True

    def __init__(self, settings: SubspacesSettings, width: int) -> None:
        super().__init__(settings, width)
        self.width, self.others = width, settings.other_subspaces
        self.means = nn.ParameterList()
        """Each task has its classes' means in its own and all earlier subspaces, (classes, tasks then, width)."""

    def add_task(self, task: FinishedTask) -> None:
        self.means.append(frozen_parameter(task.features().means().unflatten(1, (-1, self.width))))

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        self.means.append(frozen_parameter(torch.zeros(classes, len(self.means) + 1, self.width)))

    def scorer(self) -> Logits:
        tasks, directions = len(self.means), []
        for task in range(tasks):
            weights = [1 if space == task else self.others / (tasks - 1) for space in range(tasks)]
            parts = [weight * F.normalize(self._prototypes(task, space), dim=1) for space, weight in enumerate(weights)]
            directions.append(torch.cat(parts, dim=1))
        scaled = LOGIT_SCALE * torch.cat(directions).T
        return lambda features: F.normalize(features.unflatten(1, (tasks, -1)), dim=2).flatten(1) @ scaled

    def _prototypes(self, task: int, space: int) -> Tensor:
        """Give a task's prototypes in a subspace. All classes that were measured in it have a say in missing ones."""
        if space <= task:
            return self.means[task][:, space]
        at_home, there = (torch.cat([means[:, each] for means in list(self.means)[space:]]) for each in (task, space))
        cosines = F.normalize(self.means[task][:, task], dim=1) @ F.normalize(at_home, dim=1).T
        return cosines.softmax(1) @ there
