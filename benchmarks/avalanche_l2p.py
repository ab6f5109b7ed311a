"""Avalanche's L2P step, for `speed.py`. It runs in an environment of its own, which has no evergrow."""

from typing import Any

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.training.plugins import EvaluationPlugin, SupervisedPlugin
from avalanche.training.supervised.l2p import LearningToPrompt

from jobs import Setup, serve


class Clock(SupervisedPlugin):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup, self.started, self.steps = setup, 0.0, list[float]()

    def before_training_iteration(self, *_: Any, **__: Any) -> None:
        self.started = self.setup.now()

    def after_training_iteration(self, *_: Any, **__: Any) -> None:
        self.steps.append(self.setup.now() - self.started)


def start(setup: Setup) -> dict[str, Any]:
    """With random weights, and on pixels that are ready: it does no decoding or augmentation."""
    images = torch.utils.data.TensorDataset(torch.rand(setup.batch, 3, 224, 224), torch.arange(setup.batch) % 2)
    (task,) = nc_benchmark(images, images, 1, task_labels=False).train_stream
    clock = Clock(setup)
    strategy = LearningToPrompt(
        model_name="vit_base_patch16_224",
        pretrained=False,
        pool_size=10,
        prompt_length=5,
        top_k=5,
        num_classes=2,
        train_mb_size=setup.batch,
        train_epochs=2,
        device=setup.device,
        plugins=[clock],
        evaluator=EvaluationPlugin(loggers=[]),
    )

    def train() -> float:
        strategy.train(task)
        return clock.steps[-1]

    return {"train": train}


if __name__ == "__main__":
    serve(start)
