"""Exporting a PyTorch function to ONNX, for the methods and backbones that have no ONNX graph of their own."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from evergrow.encoders.graph import Graph
from evergrow.encoders.onnx_format import PORTABLE_OPSET


class _FunctionModule(nn.Module):
    """Wraps a function, because the exporter accepts only modules."""

    def __init__(self, function: Callable[[Tensor], Any], weights: nn.Module | None) -> None:
        super().__init__()
        self.function = function
        self.weights = weights

    def forward(self, pixels: Tensor) -> Any:
        return self.function(pixels)


def trace_to_onnx(
    function: Callable[[Tensor], Any], image_size: int, outputs: Sequence[str], weights: nn.Module | None = None
) -> Graph:
    """Trace a float32 function of normalised pixels into a graph whose input is `pixels`.

    Args:
        function: Takes pixels, (batch, 3, image_size, image_size), and returns one tensor or several.
        image_size: The side of an image in pixels. Only the batch size stays variable in the graph.
        outputs: A name for each tensor that the function returns.
        weights: The module that owns any parameters which the function uses.
    """
    logging.disable(logging.WARNING)  # the exporter warns about operators and options that our models never use
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                _FunctionModule(function, weights).eval(),
                (torch.zeros(2, 3, image_size, image_size),),
                input_names=["pixels"],
                output_names=list(outputs),
                dynamic_shapes=({0: "batch"},),
                opset_version=PORTABLE_OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    return Graph.from_model_proto(program.model_proto)
