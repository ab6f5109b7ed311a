"""A model and its backbone as one ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evergrow.backbones.base import Backbone
from evergrow.data.images.synthetic import synthetic_pictures
from evergrow.errors import ModelError, SettingsError
from evergrow.export.metadata import metadata_of
from evergrow.export.session import require, session_of
from evergrow.model.answerer import UNKNOWN_ABOVE
from evergrow.model.model import Model
from evergrow.storage.folder import ModelFolder
from evergrow.training.hardware import Hardware
from evergrow.utils.files import is_exported, probe_writable, write_output, writing
from evergrow.utils.progress import Progress

log = logging.getLogger(__name__)

OPSET = 20
MOST_BYTES = 2**31 - 1
"""One ONNX file holds at most so many bytes."""
TOLERANCE = 0.01
"""A confidence may differ by this share of itself, so that saturated ones hide no fault."""
INT8_TOLERANCE = 0.2
"""In int8, a picture's confidences may differ by this on average."""
PROBES = {False: range(100, 105), True: range(100, 121)}
"""These seed the pictures that check a file, by whether it is int8. None of them helped to round its weights."""


class _Network(nn.Module):
    def __init__(self, model: Model, backbone: Backbone) -> None:
        super().__init__()
        self.learner = model.learner
        self.encode, self.judge = self.learner.method.encoder(backbone), model.predictor[1]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, novelty = self.judge(self.encode(pixels))
        return logits.softmax(1), novelty, novelty > (UNKNOWN_ABOVE if self.learner.head.tells_unknowns() else 1)


class Exported(NamedTuple):
    size: int
    difference: float
    """A confidence differed by at most this from the model's, on the probes."""
    same_labels: int
    probes: int


def export_onnx(path: Path, file: Path, backbone: str | None, progress: Progress, int8: bool = False) -> Exported:
    """Write the file once onnxruntime agrees with the model."""
    file = file.expanduser()
    if not is_exported(file):
        raise SettingsError(f"{file} does not name an ONNX file. Give one that ends in .onnx.")
    require("onnx", "onnxruntime", "onnxscript")
    with writing(file):
        probe_writable(file.parent)
    hardware = Hardware(torch.device("cpu"), torch.float32, portable=True)
    model = Model.open(ModelFolder(path), backbone, hardware, progress).load()
    extractor, own = model.extractor, _Network(model, model.extractor.backbone)
    probes = extractor.normalise(torch.from_numpy(synthetic_pictures(PROBES[int8], extractor.image_size)))
    written = _Network(model, extractor.quantised().backbone) if int8 else own
    log.info("Exporting.")
    content = _serialised(written.eval(), probes[:2], metadata_of(model, int8))
    exported = _checked(content, own, probes, int8)
    write_output(file, content)
    return exported


def _serialised(network: _Network, example: Tensor, metadata: dict[str, str]) -> bytes:
    from evergrow.export import int8  # it needs the extra

    with _quietly():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["pixels"],
            output_names=["probabilities", "novelty", "unknown"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            custom_translation_table={torch.ops.evergrow.int8_linear.default: int8.linear},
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


@torch.no_grad()
def _checked(content: bytes, network: _Network, probes: Tensor, int8: bool) -> Exported:
    session, parts = session_of(content), [probes[:1], *probes[1:].split(4)]
    runs = [session.run(["probabilities", "novelty"], {"pixels": part.numpy()}) for part in parts]
    exported, novelty = (torch.cat(list(map(torch.from_numpy, each))) for each in zip(*runs, strict=True))
    own, own_novelty, _ = map(torch.cat, zip(*map(network, parts), strict=True))
    gaps = (exported - own).abs().amax(1)
    if int8 and not gaps.mean() <= INT8_TOLERANCE:
        raise ModelError(
            f"In int8, the confidences differ from the model's by {gaps.mean():.2f} on average, "
            "so nothing was written. Leave --int8 out."
        )
    if not (int8 or (exported.allclose(own, TOLERANCE, 1e-9) and novelty.allclose(own_novelty, 0, TOLERANCE))):
        raise ModelError(
            f"In onnxruntime, the exported confidences differ from the model's by up to {gaps.max():.1g}, "
            "so nothing was written. Upgrade onnxruntime, onnxscript and torch."
        )
    return Exported(len(content), float(gaps.max()), int((exported.argmax(1) == own.argmax(1)).sum()), len(probes))


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of operators and options that this model does not use."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
