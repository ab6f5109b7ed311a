"""The training loop that every method uses.

A method describes what to minimise as an `Objective`. `Trainer` takes one optimiser step on it, and `train` runs all
the steps of a task, with checkpoints from which an interrupted task resumes.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from evergrow.data.labelled import LabelledImages
from evergrow.errors import TrainingError, as_setting
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.methods.base import Optimiser
from evergrow.research.training.batches import TrainingBatch, training_batches
from evergrow.research.training.cuda_graphs import StepReplayer
from evergrow.research.training.embeddings import EmbeddingExtractor
from evergrow.research.training.hardware import let_others_use
from evergrow.research.training.micro_batches import MicroBatches
from evergrow.storage.checkpoints import Arrays, Checkpoint
from evergrow.utils.reporting import Progress, warn

log = logging.getLogger(__name__)

STEPS_BETWEEN_CHECKS = 50
"""How often training checks for divergence. The check has to wait for the device, so it is not made at every step."""
MAX_CURVE_POINTS = 15
SGD_MOMENTUM = 0.9
INITIAL_LOSS_SCALE = 2**10
"""float16 loses small gradients unless the loss is scaled up. Each overflow wastes a step, so the scale starts low."""

Curves = dict[str, list[float]]
"""For each term of the loss, its mean over each of up to `MAX_CURVE_POINTS` equal spans of a task's steps."""


@dataclass(frozen=True)
class Objective:
    """What the training loop minimises, and which parameters it may change."""

    groups: Sequence[tuple[list[nn.Parameter], float]]
    """Pairs of a list of parameters and a multiplier for their learning rate. A multiplier of 0 freezes the group.

    The first group is the readout's, and the others are the method's.
    """
    loss: Callable[..., Tensor]
    """Called as `loss(batch, *prepare())`. It returns each term's mean over the batch, and their sum is minimised."""
    prepare: Callable[[], Sequence[Tensor]] = tuple
    """Computes the tensors that do not depend on the images, once for all micro-batches of a batch."""
    divisible: bool = True
    """Whether a batch may be split into micro-batches."""
    terms: Sequence[str] = ("loss",)
    """The names of the terms that `loss` returns."""
    optimiser: Optimiser = field(default_factory=Optimiser)
    replayable: bool = False
    """Whether all batches of one shape launch the same kernels, so that a step can be recorded as a CUDA graph."""


class Trainer:
    """Takes optimiser steps on an objective. A step reads no value from the device, so it never waits for a GPU.

    Attributes:
        parameters: The parameters that are trained.
        losses: The terms of the loss in the latest step, (terms,).
    """

    def __init__(self, extractor: EmbeddingExtractor, objective: Objective, settings: TrainingSettings) -> None:
        self._objective = objective
        self._settings = settings
        self._ranks = extractor.ranks
        device = extractor.device
        scales_loss = extractor.backbone.dtype == torch.float16

        # On MPS, the fused Adam of earlier releases takes its step even if the scaled gradients have overflowed.
        fused = not (scales_loss and device.type == "mps")
        self.optimiser = _make_optimiser(objective, fused)
        self.parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self._scaler = torch.amp.GradScaler(device.type, INITIAL_LOSS_SCALE, enabled=scales_loss)

        # All gradients and the terms of the loss are views of one buffer, so the ranks exchange one message per step.
        sizes = [parameter.numel() for parameter in self.parameters]
        gradient_count = sum(sizes)
        self._gradients_and_losses = torch.zeros(gradient_count + len(objective.terms), device=device)
        self._gradients = self._gradients_and_losses[:gradient_count]
        self.losses = self._gradients_and_losses[gradient_count:]
        for parameter, gradient in zip(self.parameters, self._gradients.split(sizes), strict=True):
            parameter.requires_grad_(True)
            parameter.grad = gradient.view_as(parameter)

        self.micro_batches = MicroBatches.for_backbone(extractor.backbone, settings.batch_size, objective.divisible)
        self._replayer = StepReplayer() if objective.replayable and device.type == "cuda" else None

    @torch.enable_grad()
    def step(self, batch: TrainingBatch, learning_rate: float) -> None:
        if self._replayer:
            compute_gradients = partial(self._replayer.run, self._compute_gradients, batch)
        else:
            compute_gradients = partial(self._compute_gradients, batch)
        self.micro_batches.run(len(batch), compute_gradients)
        self._ranks.add_up(self._gradients_and_losses)

        self._scaler.unscale_(self.optimiser)
        if self._settings.clip_norm:
            norm = self._gradients.square().sum().sqrt()
            self._gradients *= (self._settings.clip_norm / (norm + 1e-6)).clamp(max=1)
        for group in self.optimiser.param_groups:
            group["lr"] = group["rate_multiplier"] * learning_rate
        self._scaler.step(self.optimiser)
        self._scaler.update()

    def _compute_gradients(self, batch: TrainingBatch, micro_batches: list[slice]) -> None:
        """Fill the buffer with this rank's contribution to the gradients and the losses of the whole batch."""
        self._gradients_and_losses.zero_()
        if not micro_batches:  # the batch has fewer images than there are ranks, and this rank got none
            self._scaler.scale(self.losses)  # the scaler initialises itself on its first use
            return

        # Each micro-batch backpropagates only as far as detached copies of the prepared tensors.
        prepared = self._objective.prepare()
        detached = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in prepared]
        for micro_batch in micro_batches:
            part = batch[micro_batch]
            terms = self._objective.loss(part, *detached) * (len(part) / batch.full_size)
            self._scaler.scale(terms.sum()).backward()
            self.losses += terms.detach()

        # The gradients that the copies have collected then go through `prepare` once.
        outputs = []
        gradients = []
        for tensor, copy in zip(prepared, detached, strict=True):
            if copy.grad is not None:
                outputs.append(tensor)
                gradients.append(copy.grad)
        if outputs:
            torch.autograd.backward(outputs, gradients)

    def has_diverged(self) -> bool:
        return not all(tensor.isfinite().all() for tensor in [self.losses, *self.parameters])

    def state(self) -> dict[str, Tensor]:
        """Return everything that the steps so far have changed.

        Checkpoints store these keys: `scaler.KEY` for the loss scale, `INDEX.weight` for each parameter, and
        `INDEX.KEY` for the optimiser's state of that parameter.
        """
        state = {f"scaler.{key}": torch.tensor(value) for key, value in self._scaler.state_dict().items()}
        for index, parameter in enumerate(self.parameters):
            state[f"{index}.weight"] = parameter.contiguous()
            for key, tensor in self.optimiser.state[parameter].items():
                state[f"{index}.{key}"] = tensor.contiguous()
        return state

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Continue from what `state` returned."""

        def entries_under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}

        self._scaler.load_state_dict({key: value.item() for key, value in entries_under("scaler.").items()})
        for index, parameter in enumerate(self.parameters):
            saved = entries_under(f"{index}.")
            tensors = {key: tensor.to(parameter.device, copy=True) for key, tensor in saved.items()}
            parameter.copy_(tensors.pop("weight"))
            self.optimiser.state[parameter] = tensors


def _make_optimiser(objective: Objective, fused: bool) -> torch.optim.Optimizer:
    groups = [
        {"params": parameters, "rate_multiplier": multiplier}
        for parameters, multiplier in objective.groups
        if multiplier
    ]
    weight_decay = objective.optimiser.weight_decay
    if objective.optimiser.kind != "sgd":
        return torch.optim.Adam(groups, weight_decay=weight_decay, fused=fused)

    sgd = torch.optim.SGD(groups, momentum=SGD_MOMENTUM, weight_decay=weight_decay, fused=fused)
    # Fused SGD would leave the momentum uninitialised if its first step overflowed.
    for group in sgd.param_groups:
        for parameter in group["params"]:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def train(
    extractor: EmbeddingExtractor,
    objective: Objective,
    images: LabelledImages,
    settings: TrainingSettings,
    task: int,
    progress: Progress,
    checkpoint: Checkpoint,
    stage: int = 0,
) -> Curves:
    """Train on the images of task number `task`, continuing from `checkpoint` if it has an interrupted attempt.

    A method may train a task several times. `stage` counts those calls from 0, so that each has its own checkpoint.
    """
    trainer = Trainer(extractor, objective, settings)
    steps_per_epoch = settings.steps_per_epoch(len(images))
    step_count = settings.epochs * steps_per_epoch
    losses = torch.zeros(step_count, len(objective.terms), device=extractor.device)
    steps_done = 0
    # The weights are copied before a checkpoint is restored, so that the checkpoint's steps count as a change.
    initial_weights = _copy_method_weights(objective)

    checkpoint_name = ("training", stage, [parameter.shape for parameter in trainer.parameters])
    saved = {key: torch.tensor(array) for key, array in checkpoint.load(checkpoint_name).items()}
    if saved:
        trainer.restore(saved)
        steps_done = len(saved["losses"])
        losses[:steps_done].copy_(saved["losses"])
        log.info("Task %d resumes after step %d of %d.", task, steps_done, step_count)

    def current_state() -> Arrays:
        tensors = trainer.state() | {"losses": losses[:steps_done]}
        return {key: tensor.detach().cpu().numpy() for key, tensor in tensors.items()}

    epochs_done, steps_into_epoch = divmod(steps_done, steps_per_epoch)
    images_left = (settings.epochs - epochs_done) * len(images) - steps_into_epoch * settings.batch_size
    with progress.stage(f"Task {task}, training", images_left) as advance:
        for step, batch in enumerate(training_batches(extractor, images, settings, task, steps_done), steps_done):
            trainer.step(batch, settings.rate_at(step, steps_per_epoch))
            losses[step] = trainer.losses
            steps_done = step + 1
            advance(batch.full_size)
            let_others_use(extractor.device)

            ends_epoch = steps_done % steps_per_epoch == 0
            if (ends_epoch or step % STEPS_BETWEEN_CHECKS == 0) and trainer.has_diverged():
                raise _divergence_error(settings)
            checkpoint.keep(checkpoint_name, current_state)
            if ends_epoch:
                checkpoint.save()
    trainer.optimiser.zero_grad()
    # The method may change these weights again, and later saves must still have them as this stage left them.
    final_state = {key: array.copy() for key, array in current_state().items()}
    checkpoint.keep(checkpoint_name, lambda: final_state)

    if initial_weights and all(weight.equal(initial) for weight, initial in initial_weights):
        warn("Training did not change the method's weights. %s", _why_unchanged(len(images.classes), step_count))
    return _loss_curves(losses.cpu(), objective.terms)


def _copy_method_weights(objective: Objective) -> list[tuple[nn.Parameter, Tensor]]:
    """Return each trained parameter apart from the readout's, with a copy of its current value."""
    _, *method_groups = objective.groups
    trained = [parameter for parameters, multiplier in method_groups if multiplier for parameter in parameters]
    return [(parameter, parameter.detach().clone()) for parameter in trained]


def _divergence_error(settings: TrainingSettings) -> TrainingError:
    lower_rate = float(f"{settings.learning_rate / 10:g}")  # the format drops the division's rounding error
    return TrainingError(
        f"Training diverged, and the task was not learned. Try a lower rate: {as_setting('learning_rate', lower_rate)}."
    )


def _why_unchanged(class_count: int, step_count: int) -> str:
    if class_count == 1:
        return "A task with only one class gives the weights no gradient. Teach two or more classes together."
    if step_count == 1:
        return (
            "The task had only one step. The readout starts at zero, "
            "so the weights get no gradient until the second step. "
            f"Use more images, a smaller batch or more epochs, such as {as_setting('epochs', 5)}."
        )
    return "Every step either overflowed in float16 or was too small. Train in float32, or at a higher learning rate."


def _loss_curves(losses: Tensor, terms: Sequence[str]) -> Curves:
    """Summarise the losses, (steps, terms). A term that was always 0 is left out."""
    spans = losses.tensor_split(min(MAX_CURVE_POINTS, len(losses)))
    means = torch.stack([span.mean(0) for span in spans])  # (points, terms)
    curves = {}
    for term, curve in zip(terms, means.T.tolist(), strict=True):
        if any(curve):
            curves[term] = [round(mean, 4) for mean in curve]
    return curves
