"""Writing a model and its backbone as one ONNX file, and checking that the file predicts as the model does."""

import json
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from evergrow.data.images.colours import MAX_BLANK_RANGE
from evergrow.data.images.synthetic import synthetic_pictures
from evergrow.encoders.encoder import normalise_pixels
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.image_tower import EMBEDDING_OUTPUT, PIXELS_INPUT
from evergrow.encoders.session import Session
from evergrow.errors import ModelError, as_option
from evergrow.export.exported_model import (
    CONFIDENCES_OUTPUT,
    HEAD_KEY,
    LOG_KEY,
    MANIFEST_KEY,
    NOVELTY_OUTPUT,
    UNKNOWN_OUTPUT,
    run_export,
)
from evergrow.heads.arrays import softmax
from evergrow.model.loaded import LoadedModel
from evergrow.model.predictor import UNKNOWN_ABOVE, Scores
from evergrow.results import Export
from evergrow.storage.schema import Preprocessing
from evergrow.storage.snapshot import make_snapshot
from evergrow.utils.hardware import Hardware

log = logging.getLogger(__name__)

FLOAT32_TEST_SEEDS = range(100, 105)
INT8_TEST_SEEDS = range(100, 121)
"""The seeds of the synthetic images that a file is checked on. Quantisation is calibrated on other seeds."""

FLOAT32_TOLERANCE = 0.01
"""The tolerance for novelty scores, and for confidences as a share of their value. An absolute tolerance would hide a
fault in confidences that are all near 0 or 1."""
MAX_DIFFERING_WITH_MERGING = 1
"""With token merging, one test image may differ by more, because rounding can change which tokens merge. A real fault
shows in all of them."""
INT8_TOLERANCE = 0.2
"""The tolerance for the mean, over the test images, of the largest difference in a confidence."""


def build_onnx_file(loaded: LoadedModel, int8: bool) -> tuple[bytes, Export]:
    """Return the content of the file and its report. Raises ModelError if the file disagrees with the model."""
    loaded = _on_cpu_in_float32(loaded).load()
    backbone = loaded.backbone
    if int8:
        backbone.check_int8()
    log.info("Exporting.")
    content = _build_graph(loaded, int8).to_bytes(_metadata(loaded, int8))

    seeds = INT8_TEST_SEEDS if int8 else FLOAT32_TEST_SEEDS
    images = synthetic_pictures(seeds, backbone.preprocessing.image_size)
    exported = run_export(Session(content), normalise_pixels(images, backbone.preprocessing))
    expected = loaded.score(loaded.encoder.encode(images).embeddings)
    if int8:
        _check_int8(exported, expected)
    else:
        _check_float32(exported, expected, backbone.merges_tokens(loaded.recipe.embedding_options))

    same_labels = int((exported.confidences.argmax(1) == expected.confidences.argmax(1)).sum())
    return content, Export(len(content), len(images), same_labels, float(_differences(exported, expected).max()))


def _on_cpu_in_float32(loaded: LoadedModel) -> LoadedModel:
    if loaded.loader.hardware == Hardware():
        return loaded
    loader = replace(loaded.loader, hardware=Hardware(), expected=loaded.loader.known, shared=False)
    return type(loaded)(loaded.model, loader)


def _build_graph(loaded: LoadedModel, int8: bool) -> Graph:
    graph = loaded.graph()
    if int8:
        graph = loaded.backbone.quantise(graph)

    take_output: Any = graph.take_output  # the graph's values stand in for NumPy arrays
    if loaded.model.head:
        # Running a NumPy head on the graph's values records it into the graph.
        blank = _is_blank(Value(graph, PIXELS_INPUT), loaded.backbone.preprocessing)
        confidences, novelty = loaded.score(take_output(EMBEDDING_OUTPUT), blank)
    else:
        # A PyTorch head has been traced into the graph already.
        confidences = softmax(take_output("logits"))
        novelty = take_output("doubt")

    threshold = UNKNOWN_ABOVE if loaded.head_facts.tells_unknowns else 1  # no novelty score is above 1
    outputs: dict[str, Any] = {
        CONFIDENCES_OUTPUT: confidences,
        NOVELTY_OUTPUT: novelty,
        UNKNOWN_OUTPUT: novelty > threshold,
    }
    graph.outputs.update(outputs)
    return graph


def _is_blank(pixels: Value, preprocessing: Preprocessing) -> Any:
    """Return 1 for each image that is one flat colour, and 0 for the others. `pixels` are normalised."""
    by_channel = pixels.reshape(0, 3, -1)  # in ONNX, 0 keeps the length of that axis
    ranges = (by_channel.max(2) - by_channel.min(2)) * (255 * np.array(preprocessing.std))  # in levels from 0 to 255
    # This is `ranges.max(1) <= MAX_BLANK_RANGE` in arithmetic, because the head needs a float.
    return np.minimum(np.maximum(np.rint(MAX_BLANK_RANGE + 1 - ranges.max(1)), 0), 1)


def _metadata(loaded: LoadedModel, int8: bool) -> dict[str, str]:
    """Return the file's metadata. The first three entries are documented JSON, and only evergrow reads the others."""
    state = make_snapshot(loaded.state_to_save())
    return {
        "classes": json.dumps(loaded.classes.predictable_names),
        "preprocessing": json.dumps(state.manifest.preprocessing.model_dump()),
        "precision": json.dumps("int8" if int8 else "float32"),
        MANIFEST_KEY: state.manifest.to_bytes().decode(),
        LOG_KEY: state.log_content.decode(),
        HEAD_KEY: json.dumps(loaded.head_facts._asdict()),
    }


def _check_float32(exported: Scores, expected: Scores, merges_tokens: bool) -> None:
    same_confidences = np.isclose(exported.confidences, expected.confidences, rtol=FLOAT32_TOLERANCE, atol=1e-9).all(1)
    same_novelty = np.isclose(exported.novelty, expected.novelty, rtol=0, atol=FLOAT32_TOLERANCE)
    differing = np.count_nonzero(~(same_confidences & same_novelty))
    max_differing = MAX_DIFFERING_WITH_MERGING if merges_tokens else 0
    if differing > max_differing:
        largest = _differences(exported, expected).max()
        raise ModelError(
            f"In ONNX Runtime, the exported confidences differ from the model's by up to {largest:.1g}, "
            "so nothing was written. Upgrade onnxruntime."
        )


def _check_int8(exported: Scores, expected: Scores) -> None:
    mean = _differences(exported, expected).mean()
    if np.isnan(mean) or mean > INT8_TOLERANCE:
        raise ModelError(
            f"In int8, the confidences differ from the model's by {mean:.2f} on average, "
            f"so nothing was written. Leave {as_option('int8')} out."
        )


def _differences(exported: Scores, expected: Scores) -> Any:
    """Return the largest difference in a confidence for each image, (images,)."""
    return np.abs(exported.confidences - expected.confidences).max(1)
