"""The worker that times a training step of Avalanche's L2P for `speed.py --avalanche PYTHON`.

It runs in an environment of its own, which has avalanche-lib 0.6.0 and timm 0.6.13, but not evergrow.
"""

from typing import Any

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.training.plugins import EvaluationPlugin, SupervisedPlugin
from avalanche.training.supervised.l2p import LearningToPrompt

from workers import Jobs, Setup, serve


class StepTimer(SupervisedPlugin):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.latest_seconds = 0.0
        self._setup = setup
        self._started = 0.0

    def before_training_iteration(self, *args: Any, **kwargs: Any) -> None:
        self._started = self._setup.now()

    def after_training_iteration(self, *args: Any, **kwargs: Any) -> None:
        self.latest_seconds = self._setup.now() - self._started


def prepare_jobs(setup: Setup) -> Jobs:
    """The backbone has random weights and gets ready pixels, with no decoding or cropping."""
    images = torch.utils.data.TensorDataset(torch.rand(setup.batch, 3, 224, 224), torch.arange(setup.batch) % 2)
    (task,) = nc_benchmark(images, images, 1, task_labels=False).train_stream
    timer = StepTimer(setup)
    strategy = LearningToPrompt(
        model_name="vit_base_patch16_224",
        pretrained=False,
        pool_size=10,
        prompt_length=5,
        top_k=5,
        num_classes=2,
        train_mb_size=setup.batch,
        train_epochs=2,  # one step to warm up, and one that is timed
        device=setup.device,
        plugins=[timer],
        evaluator=EvaluationPlugin(loggers=[]),
    )

    def train() -> float:
        strategy.train(task)
        return timer.latest_seconds

    return {"train": train}


if __name__ == "__main__":
    serve(prepare_jobs)
