"""Running a graph or an ONNX file on the CPU. No other module imports ONNX Runtime."""

import math
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import CPU_BATCH_SIZE
from evergrow.encoders.blocks import linear
from evergrow.encoders.embeddings import Floats
from evergrow.encoders.graph import Graph, Value
from evergrow.encoders.onnx_format import Node
from evergrow.encoders.weights import Affine, location_in_file, read_unmapped
from evergrow.errors import ModelError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this once, when it is imported
import onnxruntime

onnxruntime.disable_telemetry_events()  # the tracing on Windows ignores that variable

PROVIDERS = ["CPUExecutionProvider"]
LOG_ONLY_FATAL = 4
EXTERNAL_DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"

MIN_PARALLEL_IMAGES = 16
"""Once a session has been given this many images, it pays to start a second one that gives each core its own image."""

MIN_CONVOLUTION_BYTES = 2**16
"""A linear layer with a weight of this size runs as a convolution."""
BLOCKED_DOMAIN = "com.microsoft.nchwc"
"""The domain of ONNX Runtime's own operators for its blocked layout. No exported file contains them."""
LANE_COUNTS = (16, 8)
"""The number of float32 values in a vector register, with AVX-512 and with AVX."""


def usable_cores() -> int:
    """Return the number of cores that this process may use, limited by OMP_NUM_THREADS."""
    if hasattr(os, "sched_getaffinity"):  # noqa: SIM108
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return min(cores, int(limit))
    return cores


def cpu_batch_size() -> int:
    """Return a batch size that gives every core the same number of images."""
    cores = usable_cores()
    return cores * math.ceil(CPU_BATCH_SIZE / cores)


class StoredGraph(NamedTuple):
    """The result of `Graph.to_skeleton`, which lacks the large constants, and the file that has those."""

    skeleton: bytes
    file: Path


Source = Graph | StoredGraph | Path | bytes


class Session:
    """A graph, an ONNX file or its content, loaded into ONNX Runtime. Several threads may share a session.

    Each image runs on its own, so its result never depends on the rest of the batch.

    Raises:
        ModelError: The file is missing or damaged.
    """

    def __init__(self, source: Source) -> None:
        self._weight_inputs: dict[str, Floats] = {}
        # int8 magnifies any change in rounding, so a quantised graph must run alike whether or not it was stored.
        if isinstance(source, Graph) and not source.is_quantised:
            lanes = convolution_lanes()
            if lanes:
                source, self._weight_inputs = use_convolutions(source, lanes)
        self._source = source
        self._cores = usable_cores()
        self._image_count = 0
        self._runtime = _start_runtime(source, self._cores)
        self._input_name: str = self._runtime.get_inputs()[0].name
        self._output_names: list[str] = [output.name for output in self._runtime.get_outputs()]
        self.metadata: dict[str, str] = self._runtime.get_modelmeta().custom_metadata_map

    def run(self, pixels: NDArray[Any]) -> list[NDArray[Any]]:
        """Return all outputs for a batch, in the graph's order."""
        count = len(pixels)
        if not count:
            pixels = np.zeros((1, *pixels.shape[1:]))  # one image is run, to learn the shapes of the empty outputs
        images = np.ascontiguousarray(pixels, np.float32)
        feeds = [{self._input_name: image[None], **self._weight_inputs} for image in images]

        self._image_count += count
        parallel_count = self._parallel_count(count)
        runtime = self._single_threaded_runtime if parallel_count else None
        results: list[list[NDArray[Any]]] = []
        if runtime:
            with ThreadPoolExecutor(self._cores) as pool:
                results += pool.map(lambda feed: runtime.run(None, feed), feeds[:parallel_count])
        results += [self._runtime.run(None, feed) for feed in feeds[len(results) :]]
        return [np.concatenate(output)[:count] for output in zip(*results, strict=True)]

    def run_named(self, pixels: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return all outputs for a batch, by their names."""
        return dict(zip(self._output_names, self.run(pixels), strict=True))

    def _parallel_count(self, count: int) -> int:
        """Return how many images of a batch get a core of their own. The others use all cores, one after another."""
        if self._cores == 1 or self._image_count < MIN_PARALLEL_IMAGES:
            return 0
        left_over = count % self._cores
        # We assume that n cores run one image sqrt(n) times as fast as one core does. Up to sqrt(n) left-over images
        # are then done sooner one after another than on a core each.
        return count - left_over if left_over <= math.isqrt(self._cores) else count

    @cached_property
    def _single_threaded_runtime(self) -> Any:
        """A second session for batches, or None if the file was deleted or replaced since it was opened.

        Small operators do not scale over several cores, so one image per core is faster. The price is a second copy of
        the weights, except those of convolutions.
        """
        try:
            runtime = _start_runtime(self._source, threads=1)
        except ModelError:
            return None
        return runtime if runtime.get_modelmeta().custom_metadata_map == self.metadata else None


def run_unprepared(graph: Graph, inputs: Floats) -> Floats:
    """Run a graph in batches, and return its one output. Unlike a `Session`, this takes almost no time to start."""
    options = _session_options(usable_cores())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    runtime = _load_graph(graph, options)
    (input_name,) = graph.inputs
    batches = np.split(inputs, range(CPU_BATCH_SIZE, len(inputs), CPU_BATCH_SIZE))
    return np.concatenate([runtime.run(None, {input_name: batch})[0] for batch in batches])


def _session_options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the head needs the cores after each run
    options.log_severity_level = LOG_ONLY_FATAL  # any other error is raised, so it need not be logged too
    return options


def _start_runtime(source: Source, threads: int) -> Any:
    """Return an `onnxruntime.InferenceSession`."""
    options = _session_options(threads)
    if isinstance(source, Graph):
        return _load_graph(source, options)
    if isinstance(source, StoredGraph):
        # Such a graph has its fused operators already, so optimising it would only take time.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(EXTERNAL_DATA_FOLDER_KEY, str(source.file.parent))
        return _load_file(source.skeleton, options)
    return _load_file(source, options)


def _load_graph(graph: Graph, options: Any) -> Any:
    """Start a session that reads its weights directly from the checkpoint where possible.

    ONNX Runtime repacks each weight. It reads those in a file one at a time, but first copies all that are in memory.
    """
    checkpoint: Path | None = None
    in_memory = {}

    def locate(name: str, array: NDArray[Any]) -> dict[str, object]:
        nonlocal checkpoint
        location = location_in_file(array)
        if location and checkpoint in (None, location.file):  # a session has only one folder for external data
            checkpoint = location.file
            return {"location": checkpoint.name, "offset": location.offset, "length": array.nbytes}
        in_memory[name] = onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
        return {"location": "memory"}

    model = graph.to_skeleton(locate)
    if checkpoint:
        options.add_session_config_entry(EXTERNAL_DATA_FOLDER_KEY, str(checkpoint.parent))
    if in_memory:
        options.add_external_initializers(list(in_memory), list(in_memory.values()))
    return onnxruntime.InferenceSession(model, options, PROVIDERS)


def _load_file(source: Path | bytes, options: Any) -> Any:
    if isinstance(source, Path) and not source.is_file():
        raise ModelError(f"{source} does not exist. Check the path, or write it with `evergrow export`.")
    try:
        return onnxruntime.InferenceSession(source, options, PROVIDERS)
    except Exception as error:  # ONNX Runtime's errors have no common base class
        name = source if isinstance(source, Path) else "The ONNX file"
        first_line = str(error).strip().splitlines()[0]
        cause = first_line.rpartition("failed:")[2].strip().rstrip(".")
        raise ModelError(f"{name} cannot be opened: {cause}. Copy or export it again.") from error


# On x86, large linear layers run as 1 x 1 convolutions in ONNX Runtime's blocked layout. That kernel is faster than
# Gemm's. It also reads its weight in place, so sessions share one copy where Gemm would pack one for each.


@cache
def convolution_lanes() -> int | None:
    """Return the number of channels that the blocked layout keeps together on this CPU, or None if it has none.

    The layout is private to ONNX Runtime, so each size is tried on a small layer and compared with NumPy.
    """
    rng = np.random.default_rng(0)
    rows = rng.random((3, 128), np.float32)
    layer = Affine(rng.random((128, 128), np.float32), rng.random(128, np.float32))
    expected = rows @ layer.weight.T + layer.bias
    graph = Graph()
    graph.output("product", linear(graph.input("rows", rows.shape), layer))
    for lanes in LANE_COUNTS:
        rewritten, weights = use_convolutions(graph, lanes)
        with suppress(Exception):  # ONNX Runtime's errors have no common base class
            (product,) = _start_runtime(rewritten, threads=1).run(None, {"rows": rows, **weights})
            if np.allclose(product, expected):
                return lanes
    return None


def use_convolutions(graph: Graph, lanes: int) -> tuple[Graph, dict[str, Floats]]:
    """Rewrite large linear layers as convolutions over blocks of `lanes` channels.

    Returns:
        A graph that computes the same up to rounding, and the weights that it takes as further inputs.
    """
    result = graph.copy()
    result.nodes = []
    weights: dict[str, Floats] = {}
    blocked: dict[str, Value] = {}  # the values that also exist in the blocked layout, by their original names
    for node in graph.nodes:
        if node.operator == "Gelu" and node.inputs[0] in blocked:
            # The GELU works in any layout, so an MLP stays blocked between its two layers. Unused nodes are pruned.
            blocked[node.outputs[0]] = blocked[node.inputs[0]].op("Gelu", **node.attributes)
        if not _is_large_linear_layer(node, graph, lanes):
            result.nodes.append(node)
            continue

        rows_name, weight_name, *bias_names = node.inputs
        output_width, input_width = graph.constants[weight_name].shape
        if rows_name not in blocked:
            as_image = Value(result, rows_name).reshape(1, -1, 1, input_width)
            blocked[rows_name] = as_image.op(f"{BLOCKED_DOMAIN}.ReorderInput", channels_last=1)
        input_name = f"{weight_name}.blocked"
        if input_name not in weights:
            weights[input_name] = _block_weight(read_unmapped(graph.constants[weight_name]), lanes)
        weight = result.input(input_name, weights[input_name].shape)
        biases = [Value(result, name) for name in bias_names]

        product = blocked[rows_name].op(f"{BLOCKED_DOMAIN}.Conv", weight, *biases)
        blocked[node.outputs[0]] = product
        unblocked = product.op(f"{BLOCKED_DOMAIN}.ReorderOutput", channels=output_width, channels_last=1)
        output_rows = unblocked.reshape(-1, output_width)
        result.nodes.append(Node("Identity", [output_rows.name], node.outputs))
    return result, weights


def _is_large_linear_layer(node: Node, graph: Graph, lanes: int) -> bool:
    if node.operator != "Gemm" or node.attributes != {"transB": 1}:
        return False
    if not all(name in graph.constants for name in node.inputs[1:]):
        return False
    weight, *biases = (graph.constants[name] for name in node.inputs[1:])
    return (
        weight.dtype == np.float32
        and weight.nbytes >= MIN_CONVOLUTION_BYTES
        and all(length % lanes == 0 for length in weight.shape)
        and all(bias.shape == (len(weight),) for bias in biases)
    )


def _block_weight(weight: Floats, lanes: int) -> Floats:
    """Reorder a weight, (outputs, inputs), so that each input's weights for `lanes` outputs are adjacent in memory."""
    outputs, inputs = weight.shape
    # An anonymous mapping starts on a page boundary, so no block straddles two cache lines.
    aligned = np.frombuffer(mmap.mmap(-1, weight.nbytes, access=mmap.ACCESS_COPY), np.float32)
    aligned.reshape(-1, inputs, lanes)[:] = weight.reshape(-1, lanes, inputs).transpose(0, 2, 1)
    return aligned.reshape(outputs, inputs, 1, 1)
