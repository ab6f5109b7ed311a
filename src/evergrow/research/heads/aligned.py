"""SLCA's head: a copy of the linear one, trained again after each task on samples of a Gaussian for each class."""

import copy
from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.research.heads.base import FinishedTask, Head, Logits, frozen_parameter
from evergrow.research.heads.linear import Readouts
from evergrow.utils.settings import Settings

SAMPLES, EPOCHS, RATE, MOMENTUM, TEMPERATURE = 256, 5, 0.01, 0.9, 0.1


class AlignedSettings(Settings):
    covariance_rank: int = Field(16, ge=0, le=4096)
    """A class keeps so many main directions, and the diagonal of the rest. The backbone's width keeps all, as SLCA."""


class AlignedHead(Head):
    settings_type = AlignedSettings
    photos_given_away = 2  # it keeps each class's covariance as well as its mean
    keeps_readouts = True

    def __init__(self, settings: AlignedSettings, width: int) -> None:
        super().__init__(settings, width)
        self.readouts, self.aligned = Readouts(), Readouts()
        self.means = frozen_parameter(torch.empty(0, width))
        self.factors = frozen_parameter(torch.empty(0, min(settings.covariance_rank, width), width))
        self.deviations = frozen_parameter(torch.empty(0, width))

    def add_task(self, task: FinishedTask) -> None:
        if task.drift:
            self.means = frozen_parameter(torch.from_numpy(task.drift.of_points(self.means.numpy())))
            self.factors = frozen_parameter(self.factors @ torch.from_numpy(task.drift.matrix).float())
        sample, known = task.features(), len(self.means)
        self.restore(len(means := sample.means()))
        self.means[known:] = means
        for label, index in enumerate(range(known, len(self.means))):
            own = sample.features[sample.labels == label] - self.means[index]
            _, lengths, directions = torch.linalg.svd(own / max(1, len(own) - 1) ** 0.5, full_matrices=False)
            main, rest = (lengths[:, None] * directions).tensor_split([self.factors.shape[1]])
            self.factors[index, : len(main)], self.deviations[index] = main, rest.norm(dim=0)
        assert task.readout
        self.readouts.append(task.readout)
        self.aligned = copy.deepcopy(self.readouts)
        self._align(task.rng)

    def restore(self, classes: int) -> None:
        self.means = frozen_parameter(F.pad(self.means, (0, 0, 0, classes)))
        self.factors = frozen_parameter(F.pad(self.factors, (0, 0, 0, 0, 0, classes)))
        self.deviations = frozen_parameter(F.pad(self.deviations, (0, 0, 0, classes)))

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        self.readouts.append(readout())
        self.aligned.append(readout())

    def scorer(self) -> Logits:
        return self.aligned

    @torch.enable_grad()
    def _align(self, rng: torch.Generator) -> None:
        optimiser = torch.optim.SGD(self.aligned.requires_grad_().parameters(), RATE, MOMENTUM)
        for _ in range(EPOCHS):
            samples = self._samples(rng).flatten(0, 1)
            for batch in torch.randperm(len(samples), generator=rng).split(SAMPLES):
                logits = self.aligned(samples[batch])
                F.cross_entropy(F.normalize(logits, dim=1, eps=1e-7) / TEMPERATURE, batch // SAMPLES).backward()
                optimiser.step()
                optimiser.zero_grad()
        self.aligned.requires_grad_(False)

    def _samples(self, rng: torch.Generator) -> Tensor:
        """Draw features for each class, (classes, samples, width)."""
        classes, rank, width = self.factors.shape
        samples = torch.randn(classes, SAMPLES, width, generator=rng).mul_(self.deviations[:, None])
        return samples.add_(self.means[:, None]).baddbmm_(
            torch.randn(classes, SAMPLES, rank, generator=rng), self.factors
        )
