"""SLCA's head: a copy of the linear one, trained again after each task on samples of a Gaussian for each class."""

import copy

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.base import FinishedTask, ReadoutHead, Scorer, frozen_parameter
from evergrow.heads.linear import Readouts
from evergrow.heads.means import MeansHead
from evergrow.utils.settings import Settings

SAMPLES, EPOCHS, RATE, MOMENTUM, TEMPERATURE = 256, 5, 0.01, 0.9, 0.1


class AlignedSettings(Settings):
    covariance_rank: int = Field(16, ge=0, le=4096)
    """A class keeps so many main directions, and the diagonal of the rest. The backbone's width keeps all, as SLCA."""


class AlignedHead(MeansHead, ReadoutHead):
    settings_type = AlignedSettings

    def __init__(self, settings: AlignedSettings, width: int) -> None:
        super().__init__(settings, width)
        self.readouts, self.aligned = Readouts(), Readouts()
        self.factors = frozen_parameter(torch.empty(0, min(settings.covariance_rank, width), width))
        self.deviations = frozen_parameter(torch.empty(0, width))

    def add_task(self, task: FinishedTask) -> None:
        if task.drift:
            self.factors = frozen_parameter(self.factors @ task.drift.matrix.float())
        super().add_task(task)
        self._pad_spreads(len(task.class_indices))
        features, labels = task.features()
        for label, index in enumerate(task.class_indices):
            own = features[labels == label] - self.means[index]
            _, lengths, directions = torch.linalg.svd(own / max(1, len(own) - 1) ** 0.5, full_matrices=False)
            main, rest = (lengths[:, None] * directions).tensor_split([self.factors.shape[1]])
            self.factors[index, : len(main)], self.deviations[index] = main, rest.norm(dim=0)
        assert task.readout
        self.readouts.append(task.readout)
        self.aligned = copy.deepcopy(self.readouts)
        self._align(task.rng)

    def restore(self, classes: int) -> None:
        super().restore(classes)
        self._pad_spreads(classes)

    def restore_readout(self, readout: nn.Module) -> None:
        self.readouts.append(readout)
        self.aligned.append(copy.deepcopy(readout))

    def scorer(self) -> Scorer:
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

    def _pad_spreads(self, classes: int) -> None:
        self.factors = frozen_parameter(F.pad(self.factors, (0, 0, 0, 0, 0, classes)))
        self.deviations = frozen_parameter(F.pad(self.deviations, (0, 0, 0, classes)))
