"""A model and its backbone as one ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.errors import ModelError, SettingsError
from evergrow.export.metadata import metadata_of
from evergrow.export.runtime import is_exported, require, session_of
from evergrow.model.answerer import UNKNOWN_ABOVE
from evergrow.model.model import Model
from evergrow.storage.folder import ModelFolder
from evergrow.training.hardware import Hardware
from evergrow.utils.files import probe_writable, write_output, writing
from evergrow.utils.progress import Progress

log = logging.getLogger(__name__)

OPSET = 18
MOST_BYTES = 2**31 - 1
"""One ONNX file holds at most so many bytes."""
TOLERANCE = 0.01
"""A confidence may differ by this share of itself, so that saturated ones hide no fault."""


class _Network(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.learner = model.learner
        self.encode, self.judge = model.predictor

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, novelty = self.judge(self.encode(pixels))
        return logits.softmax(1), novelty, novelty > (UNKNOWN_ABOVE if self.learner.head.tells_unknowns() else 1)


def export_onnx(path: Path, file: Path, backbone: str | None, progress: Progress) -> tuple[int, float]:
    """Write the file once onnxruntime agrees with the model. Gives its size, and their largest difference."""
    file = file.expanduser()
    if not is_exported(file):
        raise SettingsError(f"{file} does not name an ONNX file. Give one that ends in .onnx.")
    require("onnx", "onnxruntime", "onnxscript")
    with writing(file):
        probe_writable(file.parent)
    hardware = Hardware(torch.device("cpu"), torch.float32, portable=True)
    model = Model.open(ModelFolder(path), backbone, hardware, progress).load()
    network, probes = _Network(model).eval(), _probes(model)
    log.info("Exporting.")
    content = _serialised(network, probes[:2], metadata_of(model))
    difference = _checked(content, network, probes)
    write_output(file, content)
    return len(content), difference


def _probes(model: Model) -> Tensor:
    """Give smooth random pictures, which differ enough to choose different prompts."""
    coarse = torch.rand(5, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    return model.extractor.normalise(255 * F.interpolate(coarse, model.extractor.image_size, mode="bilinear"))


def _serialised(network: _Network, example: Tensor, metadata: dict[str, str]) -> bytes:
    with _quietly():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["pixels"],
            output_names=["probabilities", "novelty", "unknown"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph: Any = program.model.graph
    if sum(value.const_value.nbytes for value in graph.initializers.values()) > MOST_BYTES - 10**7:
        raise ModelError("The model and its backbone pass the 2 GB that one ONNX file holds. Use a smaller backbone.")
    for part in (graph, *graph.all_nodes(), *graph.inputs, *graph.outputs, *graph.initializers.values()):
        part.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def _checked(content: bytes, network: _Network, probes: Tensor) -> float:
    session = session_of(content)
    runs = [session.run(["probabilities", "novelty"], {"pixels": part.numpy()}) for part in (probes[:1], probes[1:])]
    exported, novelty = (torch.cat(list(map(torch.from_numpy, parts))) for parts in zip(*runs, strict=True))
    own, own_novelty, _ = network(probes)
    difference = (exported - own).abs().max().item()
    if not (torch.allclose(exported, own, TOLERANCE, 1e-9) and torch.allclose(novelty, own_novelty, 0, TOLERANCE)):
        raise ModelError(
            f"In onnxruntime, the exported confidences differ from the model's by up to {difference:.1g}, "
            "so nothing was written. Upgrade onnxruntime, onnxscript and torch."
        )
    return difference


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of operators and options that this model does not use."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
