"""The head of EASE (Zhou et al., CVPR 2024), which goes with the method in `evergrow.research.methods.ease`.

An EASE feature has one part, or subspace, per task. Each class has a prototype in every subspace. With f[s] the part of
the feature in subspace s, the score of a class c from task t is

    cos(f[t], prototype[c, t]) + other_subspaces · (mean over s ≠ t of cos(f[s], prototype[c, s]))

For s ≤ t, the prototype is the class's mean feature. The class's images never pass through the adapters of a later task
s, so its prototype there is estimated from the classes c' of task s and later, which were measured in both subspaces:

    prototype[c, s] = Σ_c' softmax(cos(prototype[c, t], prototype[c', t])) · prototype[c', s]
"""

from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.research.heads.base import FinishedTask, Head, LogitFunction, frozen_parameter
from evergrow.utils.settings import Settings

LOGIT_SCALE = 30
"""The factor from scores to logits. It affects the confidences, but not which class wins."""


class SubspacesSettings(Settings):
    other_subspaces: NonNegativeFloat = 0.1
    """The weight of a class's mean cosine in the other tasks' subspaces. Its cosine in its own subspace weighs 1."""


class SubspacesHead(Head):
    """The class means of each task. The module's docstring has the equations."""

    settings_type = SubspacesSettings
    widens = True

    def __init__(self, settings: SubspacesSettings, width: int) -> None:
        super().__init__(settings, width)
        self.width = width
        self.other_subspaces = settings.other_subspaces
        # Entry t has task t's class means in its own subspace and all earlier ones, (classes, t + 1, width).
        self.means = nn.ParameterList()

    def add_task(self, task: FinishedTask) -> None:
        class_means = task.features().means()
        self.means.append(frozen_parameter(class_means.unflatten(1, (-1, self.width))))

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        subspaces = len(self.means) + 1
        self.means.append(frozen_parameter(torch.zeros(classes, subspaces, self.width)))

    def scorer(self) -> LogitFunction:
        task_count = len(self.means)
        class_vectors = torch.cat([self._weighted_prototypes(task) for task in range(task_count)])
        weight = LOGIT_SCALE * class_vectors.T  # (tasks * width, classes)

        def compute_logits(features: Tensor) -> Tensor:
            unit_parts = F.normalize(features.unflatten(1, (task_count, -1)), dim=2)
            return unit_parts.flatten(1) @ weight

        return compute_logits

    def _weighted_prototypes(self, task: int) -> Tensor:
        """Concatenate a task's unit prototypes in all subspaces, each times its weight: (classes, tasks * width)."""
        task_count = len(self.means)
        parts = []
        for subspace in range(task_count):
            weight = 1 if subspace == task else self.other_subspaces / (task_count - 1)
            parts.append(weight * F.normalize(self._prototypes(task, subspace), dim=1))
        return torch.cat(parts, dim=1)

    def _prototypes(self, task: int, subspace: int) -> Tensor:
        """Return the measured or estimated prototypes of a task's classes in one subspace, (classes, width)."""
        if subspace <= task:
            return self.means[task][:, subspace]
        later_tasks = list(self.means)[subspace:]
        later_in_task_subspace = torch.cat([means[:, task] for means in later_tasks])
        later_in_target_subspace = torch.cat([means[:, subspace] for means in later_tasks])
        measured = self.means[task][:, task]
        cosines = F.normalize(measured, dim=1) @ F.normalize(later_in_task_subspace, dim=1).T
        return cosines.softmax(1) @ later_in_target_subspace
