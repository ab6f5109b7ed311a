"""A model and its backbone as one ONNX file."""

import json
import logging
from typing import Any

import numpy as np

from evergrow.data.images.colours import MAX_BLANK_RANGE
from evergrow.data.images.synthetic import synthetic_pictures
from evergrow.encoders.encoder import normalised_pixels
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.session import Session
from evergrow.errors import ModelError, as_option
from evergrow.heads.arrays import softmax
from evergrow.model.loaded import LoadedModel
from evergrow.model.predictor import UNKNOWN_ABOVE
from evergrow.results import Export
from evergrow.storage.records import Preprocessing
from evergrow.storage.snapshot import snapshot

log = logging.getLogger(__name__)

TOLERANCE = 0.01
"""A confidence may differ by this share of itself, so that saturated ones hide no fault."""
MOST_TIES = 1
"""Where tokens merge, so many pictures may differ by more, since rounding can decide which. A fault shows in all."""
INT8_TOLERANCE = 0.2
"""In int8, a picture's confidences may differ by this on average."""
PROBES = {False: range(100, 105), True: range(100, 121)}
"""These seed the pictures that check a file, by whether it is int8. None of them helped to round its weights."""


def checked_onnx(loaded: LoadedModel, int8: bool) -> tuple[bytes, Export]:
    """Give the file's content once ONNX Runtime agrees with the model, which must be on the CPU in float32."""
    backbone = loaded.load().backbone
    if int8:
        backbone.check_int8()
    log.info("Exporting.")
    content = _graph(loaded, int8).serialised(_metadata(loaded, int8))
    probes = synthetic_pictures(PROBES[int8], backbone.preprocessing.image_size)
    exported, novelty, _ = Session(content).run(normalised_pixels(probes, backbone.preprocessing))
    own, own_novelty = loaded.scored(loaded.encoder.encode(probes))
    gaps = np.abs(exported - own).max(1)
    if int8 and not gaps.mean() <= INT8_TOLERANCE:
        raise ModelError(
            f"In int8, the confidences differ from the model's by {gaps.mean():.2f} on average, "
            f"so nothing was written. Leave {as_option('int8')} out."
        )
    close = np.isclose(exported, own, TOLERANCE, 1e-9).all(1) & np.isclose(novelty, own_novelty, 0, TOLERANCE)
    if not int8 and (~close).sum() > (MOST_TIES if _merges(loaded) else 0):
        raise ModelError(
            f"In ONNX Runtime, the exported confidences differ from the model's by up to {gaps.max():.1g}, "
            "so nothing was written. Upgrade onnxruntime."
        )
    agreeing = int((exported.argmax(1) == own.argmax(1)).sum())
    return content, Export(len(content), len(probes), agreeing, float(gaps.max()))


def _merges(loaded: LoadedModel) -> bool:
    weights = loaded.backbone.pretrained.weights
    return bool(weights and weights.pooling and loaded.recipe.embedding_settings.get("merged_share"))


def _graph(loaded: LoadedModel, int8: bool) -> Graph:
    """A head in NumPy is recorded into the graph by running it on the graph's features."""
    graph = loaded.graph()
    graph = loaded.backbone.in_int8(graph) if int8 else graph
    take: Any = graph.take_output  # its values stand in for arrays
    if loaded.model.head:
        shares, novelty = loaded.scored(take("features"), _blank(graph, loaded.backbone.preprocessing))
    else:
        shares, novelty = softmax(take("logits")), take("doubt")
    limit = UNKNOWN_ABOVE if loaded.head_facts.tells_unknowns else 1
    outputs: dict[str, Any] = {"probabilities": shares, "novelty": novelty, "unknown": novelty > limit}
    for name, value in outputs.items():
        graph.output(name, value)
    return graph


def _blank(graph: Graph, preprocessing: Preprocessing) -> Any:
    """Give 1 for each of the graph's pictures that is one flat colour, and 0 for the others."""
    pixels = Value(graph, *graph.inputs).reshape(0, 3, -1)
    ranges = (pixels.max(2) - pixels.min(2)) * (255 * np.array(preprocessing.std))
    return np.minimum(np.maximum(np.rint(MAX_BLANK_RANGE + 1 - ranges.max(1)), 0), 1)


def _metadata(loaded: LoadedModel, int8: bool) -> dict[str, str]:
    """Give entries of JSON, of which the first three serve any program."""
    state = snapshot(loaded.state_to_save())
    return {
        "classes": json.dumps(loaded.classes.answers),
        "preprocessing": json.dumps(state.manifest.preprocessing.model_dump()),
        "precision": json.dumps("int8" if int8 else "float32"),
        "evergrow.manifest": state.manifest.to_bytes().decode(),
        "evergrow.log": state.log_content.decode(),
        "evergrow.head": json.dumps(loaded.head_facts._asdict()),
    }
