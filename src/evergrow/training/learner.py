"""A method and a head together: all that a model has learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.backbone.vit import ViT
from evergrow.data.labelled import LabelledImages
from evergrow.heads.base import CosineReadout, FinishedTask, Head, Readout, Sample
from evergrow.heads.drift import Drift
from evergrow.language.guidance import Guidance
from evergrow.methods.base import Effort, Method, NewTask, Notes, PastTask
from evergrow.progress import Progress
from evergrow.settings import Settings
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.feed import Examples
from evergrow.training.loop import Curves, Objective, train
from evergrow.training.passes import Passes
from evergrow.training.seeds import torch_rng
from evergrow.training.settings import TrainingSettings, cap
from evergrow.training.vision import Vision, check_readable
from evergrow.weights import serialised

COMPILE_FROM = 100_000
"""A task that shows a GPU so many images has its blocks compiled. A shorter one would mostly wait for that."""
ANCHORS = 1000
"""So many of a task's images are measured before training, for a method that asks for it."""
TERMS = ("cross_entropy", "method", "guidance")


class Plan(Protocol):
    """The part of a recipe that one task is learned by."""

    @property
    def training(self) -> TrainingSettings: ...
    @property
    def method(self) -> Settings: ...
    def guide(self, tasks: Sequence[Sequence[str]], progress: Progress) -> Guidance: ...


@dataclass(frozen=True)
class Outcome:
    notes: Notes
    lookalikes: dict[str, str]
    """New classes that look like a known one, each with that one."""
    losses: Curves


class Learner(nn.Module):
    def __init__(self, method: Method, head: Head, width: int) -> None:
        super().__init__()
        self.method, self.head, self.width = method, head, width

    def learn(
        self,
        vision: Vision,
        data: LabelledImages,
        earlier: Sequence[PastTask],
        plan: Plan,
        effort: Effort | None,
        progress: Progress,
        checkpoint: Checkpoint,
    ) -> Outcome:
        """Add a task. An error can leave it half added, so call this on a copy."""
        number, rng = len(earlier) + 1, torch_rng(plan.training.seed, len(earlier) + 1)
        tasks = [*(task.classes for task in earlier), data.classes]
        names = list(dict.fromkeys(name for task in tasks for name in task))
        if effort:
            check_readable(data, vision.ranks, progress, f"Task {number}, checking")

        passes = Passes(vision, progress, checkpoint)

        def measured(images: LabelledImages) -> Sample:
            return passes.sample(self.method, images, f"Task {number}, measuring classes")

        guidance = plan.guide(tasks, progress)
        readout, sample, drift = self.readout(len(data.classes), rng), cache(partial(measured, data)), None
        means = partial(passes.frozen_means, data, f"Task {number}, comparing classes")
        notes = self.method.add_task(NewTask(data.classes, means, earlier, progress), plan.method, rng)
        self.to(vision.device).requires_grad_(False)
        losses: Curves = {}
        if effort:
            anchors = data.thinned(cap(data.counts(), ANCHORS))
            before = measured(anchors) if self.method.anchored else None
            if before and isinstance(readout, CosineReadout):
                readout.start_from(before.means())
            settings, per_class = plan.training.under(effort, data.counts())
            shown = data.thinned(per_class)
            long = vision.device.type == "cuda" and settings.epochs * len(shown) >= COMPILE_FROM
            vit = vision.vit.at_size(settings.view_size(vision.image_size, vision.vit.patch)).for_training(long)
            objective = self.objective(vit, readout.to(vision.device), guidance, plan.method)
            losses = train(vision, objective, shown, settings, number, progress, checkpoint)
            self.requires_grad_(False)
            if before and earlier:
                drift = Drift.between(
                    before.features, sample().features[torch.tensor(np.isin(data.rows, anchors.rows))]
                )

        places = list(map(names.index, data.classes))
        task = FinishedTask(places, readout.requires_grad_(False).cpu(), sample, rng, drift)
        lookalikes = self.head.cpu().lookalikes(task)
        self.head.add_task(task)
        self.to(vision.device)
        return Outcome(notes, {names[new]: names[known] for new, known in lookalikes.items()}, losses)

    def objective(self, vit: ViT, readout: nn.Module, guidance: Guidance, settings: Settings) -> Objective:
        """What the latest task lowers. The cross-entropy is over that task's classes only."""
        training = self.method.start_training(vit, settings)

        def loss(examples: Examples, *prepared: Tensor) -> Tensor:
            step = training.step(examples.pixels, *prepared)
            guided = guidance.loss(step.features, step.keys, examples.labels, examples.draws)
            entropy = F.cross_entropy(readout(step.features), examples.labels)
            return torch.stack([entropy.new_zeros(()) + term for term in (entropy, step.loss, guided)])

        groups = [(list(readout.parameters()), 1.0), *training.groups]
        return Objective(groups, loss, training.prepare, not self.method.batch_vote, TERMS)

    def to_bytes(self) -> bytes:
        return serialised(self)

    def restore(self, tasks: Sequence[PastTask], weights: bytes) -> None:
        """Take the state that `to_bytes` gave after `tasks`."""
        known: set[str] = set()
        for task in tasks:
            new = len(set(task.classes) - known)
            known.update(task.classes)
            self.method.restore_task(task)
            self.head.restore_task(new, self.readout(new, torch.Generator()))
        self.load_state_dict(safetensors.torch.load(weights))
        self.requires_grad_(False)

    def size(self) -> int:
        """The number of learned parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def readout(self, classes: int, rng: torch.Generator) -> nn.Module:
        if self.method.anchored and not self.head.keeps_readout:
            return CosineReadout(self.width, classes)
        return Readout(self.width, classes, self.method.readout_norm, self.method.readout_spread, rng)
