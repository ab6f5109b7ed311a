"""The one training loop."""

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
from evergrow.research.training.features import FeatureExtractor
from evergrow.research.training.feed import Examples, feed
from evergrow.research.training.hardware import let_others_use
from evergrow.research.training.micro_batches import MicroBatches
from evergrow.research.training.replay import Replay
from evergrow.storage.checkpoints import Checkpoint, State
from evergrow.utils.reporting import Progress, warn

log = logging.getLogger(__name__)

STEPS_BETWEEN_CHECKS = 50
"""Reading the loss waits for the device, so it is rare."""
CURVE_POINTS = 15
MOMENTUM = 0.9

Curves = dict[str, list[float]]
"""These give each term of the loss as its mean in each of up to `CURVE_POINTS` equal spans of a task's steps."""


@dataclass(frozen=True)
class Objective:
    groups: Sequence[tuple[list[nn.Parameter], float]]
    """These are parameters, with the share of the rate at which they move: the readout's, and then the method's."""
    loss: Callable[..., Tensor]
    """Takes some `Examples` and then what `prepare` gave, and gives the mean of each term. Their sum is lowered."""
    prepare: Callable[[], Sequence[Tensor]] = tuple
    divisible: bool = True
    """A batch may go through as micro-batches."""
    terms: Sequence[str] = ("loss",)
    optimiser: Optimiser = field(default_factory=Optimiser)
    replayable: bool = False
    """Every batch of one shape launches the same kernels, so a GPU may record them once."""


class Trainer:
    """Lowers an objective. A step never waits for the device."""

    def __init__(self, extractor: FeatureExtractor, objective: Objective, settings: TrainingSettings) -> None:
        self.objective, self.settings, self.ranks = objective, settings, extractor.ranks
        groups = [{"params": group, "share": share} for group, share in objective.groups if share]
        scaled = extractor.backbone.dtype == torch.float16
        # On MPS, the fused Adam of earlier releases takes its step even where the scaled gradients have overflowed.
        fused = not (scaled and extractor.device.type == "mps")
        kind = partial(torch.optim.SGD, momentum=MOMENTUM) if objective.optimiser.kind == "sgd" else torch.optim.Adam
        self.optimiser = kind(groups, weight_decay=objective.optimiser.weight_decay, fused=fused)
        self.trained = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        # One buffer holds every gradient and then the loss's terms, so ranks exchange one message a step.
        sizes = [parameter.numel() for parameter in self.trained]
        self.sums = torch.zeros(sum(sizes) + len(objective.terms), device=extractor.device)
        self.gradients, self.losses = self.sums[: sum(sizes)], self.sums[sum(sizes) :]
        for parameter, gradient in zip(self.trained, self.gradients.split(sizes), strict=True):
            parameter.requires_grad_(True).grad = gradient.view_as(parameter)
            if objective.optimiser.kind == "sgd":  # fused SGD leaves it uninitialised if its first step overflows
                self.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.micro_batches = MicroBatches.of(extractor.backbone, settings.batch_size, objective.divisible)
        self.replay = Replay() if objective.replayable and extractor.device.type == "cuda" else None
        # float16 loses small gradients unless they are scaled up. Each overflow costs a step, so the scale starts low.
        self.scaler = torch.amp.GradScaler(extractor.device.type, 2**10, enabled=scaled)

    @torch.enable_grad()
    def step(self, examples: Examples, rate: float) -> None:
        differentiate = partial(self.replay, self._differentiate) if self.replay else self._differentiate
        self.micro_batches.run(len(examples), partial(differentiate, examples))
        self.ranks.add_up(self.sums)
        self.scaler.unscale_(self.optimiser)
        if limit := self.settings.clip_norm:
            self.gradients *= (limit / (self.gradients.square().sum().sqrt() + 1e-6)).clamp(max=1)
        for group in self.optimiser.param_groups:
            group["lr"] = group["share"] * rate
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def has_diverged(self) -> bool:
        return not all(part.isfinite().all() for part in [self.losses, *self.trained])

    def state(self) -> dict[str, Tensor]:
        """Give all that the steps so far have changed."""
        scaler = self.scaler.state_dict()
        state = {f"scaler.{key}": torch.tensor(value) for key, value in scaler.items()}
        for index, parameter in enumerate(self.trained):
            tensors = {"weight": parameter, **self.optimiser.state[parameter]}
            state |= {f"{index}.{key}": tensor.contiguous() for key, tensor in tensors.items()}
        return state

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        def part(owner: object) -> dict[str, Tensor]:
            return {key.partition(".")[2]: tensor for key, tensor in state.items() if key.startswith(f"{owner}.")}

        self.scaler.load_state_dict({key: value.item() for key, value in part("scaler").items()})
        for index, parameter in enumerate(self.trained):
            tensors = {key: tensor.to(parameter.device, copy=True) for key, tensor in part(index).items()}
            parameter.copy_(tensors.pop("weight"))
            self.optimiser.state[parameter] = tensors

    def _differentiate(self, examples: Examples, micro_batches: list[slice]) -> None:
        self.sums.zero_()
        if not micro_batches:  # this rank has no image of the batch
            self.scaler.scale(self.losses)  # the scaler starts on its first use
            return
        prepared = self.objective.prepare()
        inputs = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in prepared]
        for micro_batch in micro_batches:
            part = examples[micro_batch]
            terms = self.objective.loss(part, *inputs) * (len(part) / examples.batch_size)
            self.scaler.scale(terms.sum()).backward()
            self.losses += terms.detach()
        if used := {tensor: own.grad for tensor, own in zip(prepared, inputs, strict=True) if own.grad is not None}:
            torch.autograd.backward(list(used), list(used.values()))


def train(
    extractor: FeatureExtractor,
    objective: Objective,
    data: LabelledImages,
    settings: TrainingSettings,
    task: int,
    progress: Progress,
    checkpoint: Checkpoint,
) -> Curves:
    trainer, each = Trainer(extractor, objective, settings), settings.steps_an_epoch(len(data))
    losses = torch.zeros(settings.epochs * each, len(objective.terms), device=extractor.device)
    name, done = ("training", [parameter.shape for parameter in trainer.trained]), 0
    # The copies are made before a checkpoint is restored, so that its steps count as a change.
    initial = {weight: weight.detach().clone() for group, share in objective.groups[1:] if share for weight in group}
    if kept := {key: torch.tensor(array) for key, array in checkpoint.load(name).items()}:
        done = len(kept["losses"])
        trainer.restore(kept)
        losses[:done].copy_(kept["losses"])
        log.info("Task %d goes on after step %d of %d.", task, done, len(losses))

    def state() -> State:
        tensors = trainer.state() | {"losses": losses[:done]}
        return {key: tensor.detach().cpu().numpy() for key, tensor in tensors.items()}

    seen = done // each * len(data) + done % each * settings.batch_size
    with progress.stage(f"Task {task}, training", settings.epochs * len(data) - seen) as advance:
        for step, examples in enumerate(feed(extractor, data, settings, task, done), done):
            trainer.step(examples, settings.rate_at(step, each))
            losses[step], done = trainer.losses, step + 1
            advance(examples.batch_size)
            let_others_use(extractor.device)
            if (step % STEPS_BETWEEN_CHECKS == 0 or done % each == 0) and trainer.has_diverged():
                lower = as_setting("learning_rate", float(f"{settings.learning_rate / 10:g}"))
                raise TrainingError(f"Training diverged, and the task was not learned. Try a lower rate: {lower}.")
            checkpoint.keep(name, state)
            if done % each == 0:
                checkpoint.save()
    trainer.optimiser.zero_grad()
    if initial and all(weight.equal(before) for weight, before in initial.items()):
        warn("Training left the method's weights as they were. %s", _why_unchanged(len(data.classes), len(losses)))
    return _curves(losses.cpu(), objective.terms)


def _why_unchanged(classes: int, steps: int) -> str:
    if classes == 1:
        return "A task of one class gives them no gradient. Teach two or more classes together."
    if steps == 1:
        return (
            "The task had one step, and a readout that starts at zero gives them no gradient until the second. "
            f"Give it more images, a smaller batch or more epochs, such as {as_setting('epochs', 5)}."
        )
    return "Each step overflowed in float16, or was too small. Train in float32, or at a higher learning rate."


def _curves(losses: Tensor, terms: Sequence[str]) -> Curves:
    """`losses` are (steps, terms). A term that was always 0 is left out."""
    means = torch.stack([span.mean(0) for span in losses.tensor_split(min(CURVE_POINTS, len(losses)))])
    curves = zip(terms, means.T.tolist(), strict=True)
    return {term: [round(mean, 4) for mean in curve] for term, curve in curves if any(curve)}
