"""The one training loop."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from evergrow.data.labelled import LabelledImages
from evergrow.errors import TrainingError
from evergrow.progress import Progress
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.feed import Examples, feed
from evergrow.training.heap import kept_heap
from evergrow.training.portions import Portions
from evergrow.training.settings import TrainingSettings
from evergrow.training.vision import Vision

log = logging.getLogger(__name__)

STEPS_BETWEEN_CHECKS = 50
"""Reading the loss waits for the device, so it is rare."""


@dataclass(frozen=True)
class Objective:
    groups: Sequence[tuple[list[nn.Parameter], float]]
    """Parameters, with the share of the rate at which they move."""
    loss: Callable[..., Tensor]
    """The mean over some `Examples`, given those and then what `prepare` gave."""
    prepare: Callable[[], Sequence[Tensor]] = tuple
    divisible: bool = True
    """Whether a batch may go through in portions."""


class Descent:
    """Adam on an objective. A step never waits for the device."""

    def __init__(self, vision: Vision, objective: Objective, settings: TrainingSettings) -> None:
        self.objective, self.settings, self.ranks = objective, settings, vision.ranks
        groups = [{"params": group, "share": share} for group, share in objective.groups if share]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self.trained = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        # One buffer holds every gradient and then the loss, so ranks exchange one message a step.
        sizes = [parameter.numel() for parameter in self.trained]
        self.sums = torch.zeros(sum(sizes) + 1, device=vision.device)
        for parameter, gradient in zip(self.trained, self.sums[:-1].split(sizes), strict=True):
            parameter.requires_grad_(True).grad = gradient.view_as(parameter)
        self.portions = Portions.of(vision.vit, settings.batch_size, objective.divisible)
        # float16 loses small gradients unless they are scaled up. Each overflow costs a step, so the scale starts low.
        self.scaler = torch.amp.GradScaler(vision.device.type, 2**10, enabled=vision.vit.dtype == torch.float16)

    @torch.enable_grad()
    def step(self, examples: Examples, rate: float) -> None:
        self.portions.run(len(examples), partial(self._differentiate, examples))
        self.ranks.add_up(self.sums)
        self.scaler.unscale_(self.optimiser)
        if limit := self.settings.clip_norm:
            gradients = self.sums[:-1]
            gradients *= (limit / (gradients.square().sum().sqrt() + 1e-6)).clamp(max=1)
        for group in self.optimiser.param_groups:
            group["lr"] = group["share"] * rate
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def has_diverged(self) -> bool:
        return not all(part.isfinite().all() for part in [self.sums[-1], *self.trained])

    def state(self) -> dict[str, Tensor]:
        """All that the steps so far have changed."""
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

    def _differentiate(self, examples: Examples, portions: list[slice]) -> None:
        self.sums.zero_()
        if not portions:  # this rank has no image of the batch
            self.scaler.scale(self.sums[-1])  # the scaler starts on its first use
            return
        prepared = self.objective.prepare()
        inputs = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in prepared]
        for portion in portions:
            part = examples[portion]
            loss = self.objective.loss(part, *inputs) * (len(part) / examples.batch_size)
            self.scaler.scale(loss).backward()
            self.sums[-1] += loss.detach()
        if used := {tensor: own.grad for tensor, own in zip(prepared, inputs, strict=True) if own.grad is not None}:
            torch.autograd.backward(list(used), list(used.values()))


def train(
    vision: Vision,
    objective: Objective,
    data: LabelledImages,
    settings: TrainingSettings,
    task: int,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
) -> None:
    descent = Descent(vision, objective, settings)
    done, state = checkpoint.load([parameter.shape for parameter in descent.trained]) if checkpoint else (0, {})
    if done:
        descent.restore(state)
        log.info("Task %d goes on after epoch %d of %d.", task, done, settings.epochs)
    each = settings.steps_an_epoch(len(data))
    with kept_heap(), progress.stage(f"Task {task}, training", (settings.epochs - done) * len(data)) as advance:
        for step, examples in enumerate(feed(vision, data, settings, task, done), done * each):
            descent.step(examples, settings.rate_at(step, settings.epochs * each))
            advance(examples.batch_size)
            epochs, into_next = divmod(step + 1, each)
            if (step % STEPS_BETWEEN_CHECKS == 0 or not into_next) and descent.has_diverged():
                raise TrainingError(
                    "Training diverged, and the task was not learned. "
                    f"Try a lower rate, such as --set learning_rate={settings.learning_rate / 10:g}."
                )
            if checkpoint and not into_next:
                checkpoint.save(epochs, descent.state())
    descent.optimiser.zero_grad()
