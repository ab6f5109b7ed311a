"""The head of SLCA: Zhang et al., ICCV 2023.

The paper is "SLCA: Slow Learner with Classifier Alignment for Continual Learning on a Pre-trained Model".

Each task's readout is trained on that task's classes alone, so the logits of different tasks are not comparable. SLCA
aligns them without old images. It models each class's features as a Gaussian, and after every task it trains a copy of
all the readouts together on samples from those Gaussians, with the loss

    cross_entropy(logits / (0.1 · ‖logits‖), class)

SLCA stores a full covariance matrix per class. We store a low-rank approximation plus a diagonal:

    covariance = factorsᵀ · factors + diag(deviations²)
"""

import copy
from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.heads.drift import Drift
from evergrow.research.heads.base import FinishedTask, Head, LogitFunction, frozen_parameter
from evergrow.research.heads.linear import Readouts
from evergrow.utils.settings import Settings

SAMPLES_PER_CLASS = 256
"""How many features are drawn from each class's Gaussian per epoch of alignment."""
BATCH_SIZE = 256
EPOCHS = 5
LEARNING_RATE = 0.01
MOMENTUM = 0.9
TEMPERATURE = 0.1
"""The normalised logits are divided by this in the alignment loss."""


class AlignedSettings(Settings):
    covariance_rank: int = Field(16, ge=0, le=4096)
    """How many principal directions each class keeps. The backbone's width keeps the full covariance, as SLCA does."""


class AlignedHead(Head):
    """The trained `readouts`, a Gaussian per class, and the `aligned` copy of the readouts that makes predictions."""

    settings_type = AlignedSettings
    max_exposed_photos = 2  # a mean and a covariance together reveal the features of a class with two photos
    keeps_readouts = True

    def __init__(self, settings: AlignedSettings, width: int) -> None:
        super().__init__(settings, width)
        rank = min(settings.covariance_rank, width)
        self.readouts = Readouts()
        self.aligned = Readouts()
        # The first axis of these three tensors is the class.
        self.means = frozen_parameter(torch.empty(0, width))
        self.factors = frozen_parameter(torch.empty(0, rank, width))
        self.deviations = frozen_parameter(torch.empty(0, width))

    def add_task(self, task: FinishedTask) -> None:
        assert task.readout is not None
        if task.drift:
            self._follow_drift(task.drift)
        self._fit_gaussians(task)
        self.readouts.append(task.readout)
        self.aligned = copy.deepcopy(self.readouts)
        self._align(task.rng)

    def restore(self, classes: int) -> None:
        self._add_empty_classes(classes)

    def restore_task(self, classes: int, readout: Callable[[], nn.Module]) -> None:
        self.readouts.append(readout())
        self.aligned.append(readout())

    def scorer(self) -> LogitFunction:
        return self.aligned

    def sample_features(self, rng: torch.Generator) -> Tensor:
        """Draw features from each class's Gaussian, (classes, SAMPLES_PER_CLASS, width)."""
        classes, rank, width = self.factors.shape
        samples = torch.randn(classes, SAMPLES_PER_CLASS, width, generator=rng)
        samples.mul_(self.deviations[:, None])
        samples.add_(self.means[:, None])
        coefficients = torch.randn(classes, SAMPLES_PER_CLASS, rank, generator=rng)
        return samples.baddbmm_(coefficients, self.factors)  # samples += coefficients @ factors

    def _follow_drift(self, drift: Drift) -> None:
        """Move the earlier classes' Gaussians in the way that training has moved the features."""
        moved_means = drift.of_points(self.means.numpy())
        self.means = frozen_parameter(torch.from_numpy(moved_means))
        self.factors = frozen_parameter(self.factors @ torch.from_numpy(drift.matrix).float())

    def _fit_gaussians(self, task: FinishedTask) -> None:
        """Add a Gaussian for each of the task's classes."""
        data = task.features()
        class_means = data.means()
        first_index = len(self.means)
        rank = self.factors.shape[1]
        self._add_empty_classes(len(class_means))

        for label, mean in enumerate(class_means):
            centred = data.features[data.labels == label] - mean
            degrees_of_freedom = max(1, len(centred) - 1)
            _, spreads, directions = torch.linalg.svd(centred / degrees_of_freedom**0.5, full_matrices=False)
            components = spreads[:, None] * directions  # covariance = componentsᵀ · components
            principal = components[:rank]  # a class with few images has fewer than `rank` of them
            index = first_index + label
            self.means[index] = mean
            self.factors[index, : len(principal)] = principal
            self.deviations[index] = components[rank:].norm(dim=0)

    def _add_empty_classes(self, count: int) -> None:
        self.means = frozen_parameter(F.pad(self.means, (0, 0, 0, count)))
        self.factors = frozen_parameter(F.pad(self.factors, (0, 0, 0, 0, 0, count)))
        self.deviations = frozen_parameter(F.pad(self.deviations, (0, 0, 0, count)))

    @torch.enable_grad()
    def _align(self, rng: torch.Generator) -> None:
        """Train `aligned` on samples of all classes so far."""
        self.aligned.requires_grad_(True)
        optimiser = torch.optim.SGD(self.aligned.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM)
        for _ in range(EPOCHS):
            samples = self.sample_features(rng).flatten(0, 1)
            for indices in torch.randperm(len(samples), generator=rng).split(BATCH_SIZE):
                labels = indices // SAMPLES_PER_CLASS  # the samples are ordered by class
                unit_logits = F.normalize(self.aligned(samples[indices]), dim=1, eps=1e-7)
                loss = F.cross_entropy(unit_logits / TEMPERATURE, labels)
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
        self.aligned.requires_grad_(False)
