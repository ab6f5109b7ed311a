"""A training step as a CUDA graph. At the papers' batch sizes, launching its kernels takes longer than running them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch

from evergrow.research.training.feed import Examples

Work = Callable[[Examples, list[slice]], None]
"""Takes a batch and its micro-batches. It reads no value, and leaves its results in tensors that outlive it."""
Shape = tuple[torch.Size, int, list[slice]]

WARM_UP = 3
"""So many steps of one shape come in a row before it is recorded. They compile and fill caches, as no recording may."""

_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Recording:
    shape: Shape
    inputs: Examples
    graph: torch.cuda.CUDAGraph

    @classmethod
    def of(cls, work: Work, examples: Examples, micro_batches: list[slice]) -> Self:
        """Nothing runs yet. Other threads can go on predicting meanwhile."""
        device, graph, inputs = examples.pixels.device, torch.cuda.CUDAGraph(), examples.clone()
        stream = _stream(device, threading.get_ident())
        with (
            _one_at_a_time,
            torch.cuda.device(device),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            work(inputs, micro_batches)
        return cls(_shape(examples, micro_batches), inputs, graph)

    def play(self, examples: Examples) -> None:
        for own, given in zip(self.inputs.tensors(), examples.tensors(), strict=True):
            own.copy_(given)
        self.graph.replay()


class Replay:
    """Replays the steps of the usual shape. Any other, such as an epoch's last, runs as it is."""

    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._latest: list[Shape] = []

    def __call__(self, work: Work, examples: Examples, micro_batches: list[slice]) -> None:
        shape = _shape(examples, micro_batches)
        recording, self._recording = self._recording, None  # so a lack of memory frees what the recording holds
        if not recording and self._latest == [shape] * WARM_UP and micro_batches:
            recording = Recording.of(work, examples, micro_batches)
        if recording and recording.shape == shape:
            recording.play(examples)
        else:
            work(examples, micro_batches)
        self._recording, self._latest = recording, [*self._latest, shape][-WARM_UP:]


def _shape(examples: Examples, micro_batches: list[slice]) -> Shape:
    return examples.pixels.shape, examples.batch_size, micro_batches


@cache
def _stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream. So a thread's recordings share one, and no other thread's use it."""
    return torch.cuda.Stream(device)
