"""Recording a training step once as a CUDA graph, and replaying it for later batches.

At the papers' batch sizes, launching a step's kernels one by one takes longer than running them. A graph launches them
all with one call.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch

from evergrow.research.training.batches import TrainingBatch

StepFunction = Callable[[TrainingBatch, list[slice]], None]
"""A function of a batch and its micro-batches that can be recorded.

It must not read any value back from the device, and must write its results into tensors that outlive the call.
"""
StepShape = tuple[torch.Size, int, list[slice]]
"""What decides the kernels of a step: the shape of the pixels, the size of the whole batch, and the micro-batches."""

WARM_UP_STEPS = 3
"""The number of consecutive steps of one shape that run normally before that shape is recorded.

These steps load kernels and fill caches, which is not allowed during a recording.
"""

_recording_lock = threading.Lock()


@dataclass(frozen=True)
class RecordedStep:
    shape: StepShape
    inputs: TrainingBatch
    """The tensors that the graph reads. Each new batch is copied into them."""
    graph: torch.cuda.CUDAGraph

    @classmethod
    def record(cls, step: StepFunction, batch: TrainingBatch, micro_batches: list[slice]) -> Self:
        """Record a step's kernels without running them. Other threads can keep predicting on the same GPU meanwhile."""
        device = batch.pixels.device
        graph = torch.cuda.CUDAGraph()
        inputs = batch.clone()
        stream = _recording_stream(device, threading.get_ident())
        with (
            _recording_lock,
            torch.cuda.device(device),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            step(inputs, micro_batches)
        return cls(_step_shape(batch, micro_batches), inputs, graph)

    def replay(self, batch: TrainingBatch) -> None:
        self.inputs.copy_from(batch)
        self.graph.replay()


class StepReplayer:
    """Replays the steps that have a task's usual shape. Any other step, such as an epoch's last, runs normally."""

    def __init__(self) -> None:
        self._recorded: RecordedStep | None = None
        self._recent_shapes: list[StepShape] = []

    def run(self, step: StepFunction, batch: TrainingBatch, micro_batches: list[slice]) -> None:
        shape = _step_shape(batch, micro_batches)
        # The recording is put back only if this step succeeds, so running out of memory frees the recording's memory.
        recorded = self._recorded
        self._recorded = None
        is_warmed_up = self._recent_shapes == [shape] * WARM_UP_STEPS
        if not recorded and is_warmed_up and micro_batches:
            recorded = RecordedStep.record(step, batch, micro_batches)
        if recorded and recorded.shape == shape:
            recorded.replay(batch)
        else:
            step(batch, micro_batches)
        self._recorded = recorded
        self._recent_shapes = [*self._recent_shapes, shape][-WARM_UP_STEPS:]


def _step_shape(batch: TrainingBatch, micro_batches: list[slice]) -> StepShape:
    return batch.pixels.shape, batch.full_size, micro_batches


@cache
def _recording_stream(device: torch.device, thread_id: int) -> torch.cuda.Stream:
    """Return the one stream on which a thread records.

    cuBLAS keeps a workspace per stream. A new stream for each recording would leak memory, and a stream shared between
    threads would let their graphs overwrite each other's workspace.
    """
    return torch.cuda.Stream(device)
