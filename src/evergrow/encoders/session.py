"""Running a graph or an ONNX file on the CPU. No other module imports ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evergrow.encoders.blocks import linear
from evergrow.encoders.convolutions import with_convolutions
from evergrow.encoders.graph import Graph
from evergrow.encoders.mapped import place_in_file
from evergrow.encoders.pretraining import Floats
from evergrow.encoders.weights import Affine
from evergrow.errors import ModelError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read once, as the library starts
import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' own tracing ignores the variable

FATAL_ONLY, PROVIDERS = 4, ["CPUExecutionProvider"]
LEAST_SIDE_BY_SIDE = 16
"""A smaller batch does not repay starting a second session."""
LANES = 16, 8
"""A vector register holds so many numbers with AVX-512, and with AVX."""


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


class Session:
    """Each image runs alone, so no other has a part in its answer. Several threads may share a session."""

    def __init__(self, source: Graph | Path | bytes) -> None:
        """Raises ModelError."""
        self._weights: dict[str, Floats] = {}
        if isinstance(source, Graph) and (lanes := convolution_lanes()):
            source, self._weights = with_convolutions(source, lanes)
        self._source, self._cores = source, usable_cores()
        self._session = _started(source, self._cores)
        self._input: str = self._session.get_inputs()[0].name
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, pixels: NDArray[Any]) -> list[NDArray[Any]]:
        """Give all outputs, in their order."""
        images = np.ascontiguousarray(pixels if len(pixels) else np.zeros((1, *pixels.shape[1:])), np.float32)
        inputs = [{self._input: image[None], **self._weights} for image in images]
        if self._cores > 1 and len(images) >= max(LEAST_SIDE_BY_SIDE, 2 * self._cores) and self._one_thread:
            with ThreadPoolExecutor(self._cores) as pool:
                answers = list(pool.map(partial(self._one_thread.run, None), inputs))
        else:
            answers = [self._session.run(None, each) for each in inputs]
        return [np.concatenate(output)[: len(pixels)] for output in zip(*answers, strict=True)]

    @cached_property
    def _one_thread(self) -> Any:
        """Small operators share out badly, so in a large batch each core takes an image of its own.

        That needs a second session, which holds any weights again that are not those of convolutions.
        """
        with suppress(ModelError):  # a file may have gone, or been replaced, since it was opened
            session = _started(self._source, 1)
            return session if session.get_modelmeta().custom_metadata_map == self.metadata else None
        return None


@cache
def convolution_lanes() -> int | None:
    """Find the layout in which ONNX Runtime's convolution gives a linear layer's product on this CPU, if any."""
    rng, graph = np.random.default_rng(0), Graph()
    rows, weight, bias = (rng.random(shape, np.float32) for shape in [(3, 128), (128, 128), (128,)])
    graph.output("product", linear(graph.input("rows", rows.shape), Affine(weight, bias)))
    for lanes in LANES:
        rewritten, weights = with_convolutions(graph, lanes)
        with suppress(Exception):  # ONNX Runtime's errors have no common kind
            if np.allclose(_started(rewritten, 1).run(None, {"rows": rows, **weights})[0], rows @ weight.T + bias):
                return lanes
    return None


def _started(source: Graph | Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the head needs the cores next
    options.log_severity_level = FATAL_ONLY  # what fails is raised as well
    return _built(source, options) if isinstance(source, Graph) else _opened(source, options)


def _built(graph: Graph, options: Any) -> Any:
    """ONNX Runtime packs each weight in its own layout. It reads a file's one by one, but copies any others first."""
    files, in_memory = [], {}

    def place(name: str, array: NDArray[Any]) -> dict[str, object]:
        if found := place_in_file(array):
            files.append(found[0])
            if found[0] == files[0]:
                return {"location": found[0].name, "offset": found[1], "length": array.nbytes}
        in_memory[name] = onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
        return {"location": "memory"}

    model = graph.skeleton(place)
    if files:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(files[0].parent))
    if in_memory:
        options.add_external_initializers(list(in_memory), list(in_memory.values()))
    return onnxruntime.InferenceSession(model, options, PROVIDERS)


def _opened(source: Path | bytes, options: Any) -> Any:
    if isinstance(source, Path) and not source.is_file():
        raise ModelError(f"{source} does not exist. Check the path, or write it with `evergrow export`.")
    try:
        return onnxruntime.InferenceSession(source, options, PROVIDERS)
    except Exception as error:  # ONNX Runtime's errors have no common kind
        name = source if isinstance(source, Path) else "The ONNX file"
        cause = str(error).strip().splitlines()[0].rpartition("failed:")[2].strip().rstrip(".")
        raise ModelError(f"{name} cannot be opened: {cause}. Copy or export it again.") from error
