"""What only PyTorch can compute, traced into an ONNX graph."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from evergrow.encoders.graph import Graph
from evergrow.encoders.onnx_format import OPSET
from evergrow.research.training.learner import Learner


class _Network(nn.Module):
    def __init__(self, learner: Learner, with_head: bool) -> None:
        super().__init__()
        self.learner, self.encode = learner, learner.method.encoder(learner.extractor.backbone)
        self.judge = learner.head.judge() if learner.head and with_head else None

    def forward(self, pixels: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return self.judge(self.encode(pixels)) if self.judge else self.encode(pixels)


def traced(learner: Learner, with_head: bool = False) -> Graph:
    """Give a graph from `pixels` to `features`, or `with_head` to `logits` and `doubt`. It must be in float32."""
    size = learner.extractor.image_size
    logging.disable(logging.WARNING)  # the exporter warns of operators and options that no model of ours uses
    try:
        with learner.extractor.working("the export"), warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                _Network(learner, with_head).eval(),
                (torch.zeros(2, 3, size, size),),
                input_names=["pixels"],
                output_names=["logits", "doubt"] if with_head else ["features"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    return Graph.of(program.model_proto)
