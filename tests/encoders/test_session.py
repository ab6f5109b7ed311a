import os
import platform
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from evergrow import ModelError
from evergrow.encoders import session as session_module
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.image_tower import image_graph
from evergrow.encoders.int8 import quantise
from evergrow.encoders.session import Session, convolution_lanes, usable_cores, use_convolutions
from support import array_noise, open_pretrained

RUN_AND_REPORT_IMPORTS = """
import os, sys

def report_telemetry_setting(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(report_telemetry_setting)
import numpy as np
from evergrow.encoders import backbone, image_tower, int8, names, pretrained, session
from evergrow.utils.reporting import Progress

weights = pretrained.load_pretrained(sys.argv[1], Progress()).weights
pixels = np.ones((1, 3, 32, 32), np.float32)
graph = image_tower.image_graph(weights, 32, patch_blocks=[2])
session.Session(int8.quantise(graph, pixels)).run(pixels)
names.embed_classes(weights.pretraining.text_tower, ["red"], 32, False)
print(sorted(sys.modules.keys() & {"huggingface_hub", "onnx", "timm", "torch", "transformers"}))
"""


@pytest.fixture
def weights(siglip):
    return open_pretrained(siglip).weights


@pytest.fixture
def small_convolutions(monkeypatch):
    """Runs even the layers of a tiny backbone as convolutions."""
    monkeypatch.setattr(session_module, "MIN_CONVOLUTION_BYTES", 0)


def test_telemetry_is_off_before_the_runtime_is_imported_and_no_slow_package_is_imported(siglip):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    output = subprocess.check_output([sys.executable, "-c", RUN_AND_REPORT_IMPORTS, siglip], env=environment, text=True)

    telemetry_setting, slow_packages = output.splitlines()
    assert telemetry_setting == "1"
    assert slow_packages == "[]"


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_an_embedding_does_not_depend_on_the_batch_the_thread_or_the_number_of_cores(
    weights, small_convolutions, monkeypatch, share, precision
):
    graph = image_graph(weights, 32, EmbeddingOptions(details=True, merged_share=share), is_portable=False)
    pixels = array_noise(9, 3, 32, 32)
    if precision == "int8":
        graph = quantise(graph, pixels)
    monkeypatch.setattr(session_module, "usable_cores", lambda: 1)
    alone = np.vstack([Session(graph).run(image[None])[0] for image in pixels])

    monkeypatch.setattr(session_module, "usable_cores", lambda: 3)
    monkeypatch.setattr(session_module, "MIN_PARALLEL_IMAGES", 6)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Session(graph).run, [pixels[:count] for count in range(10)]))

    for count, (embeddings,) in enumerate(results):
        assert np.array_equal(embeddings, alone[:count])


def test_small_batches_get_a_core_per_image_once_enough_images_have_come(weights, monkeypatch):
    runs = Counter()
    start_runtime = session_module._start_runtime

    def start_counting_runtime(source, threads):
        runtime = start_runtime(source, threads)
        run = runtime.run
        runtime.run = lambda *arguments: runs.update([threads]) or run(*arguments)
        return runtime

    monkeypatch.setattr(session_module, "usable_cores", lambda: 2)
    session_module.convolution_lanes()  # its own trial run is not to be counted
    monkeypatch.setattr(session_module, "_start_runtime", start_counting_runtime)
    session = Session(image_graph(weights, 32))
    pixels = array_noise(5, 3, 32, 32)

    for _ in range(3):
        session.run(pixels)
    assert runs == {2: 15}

    session.run(pixels)
    assert runs == {2: 16, 1: 4}  # the odd image uses both cores


@pytest.mark.parametrize(("cores", "batch_size"), [(1, 16), (2, 16), (6, 18), (24, 24)])
def test_a_batch_keeps_every_core_busy(monkeypatch, cores, batch_size):
    monkeypatch.setattr(session_module, "usable_cores", lambda: cores)
    assert session_module.cpu_batch_size() == batch_size


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ONNX Runtime has the blocked layout only on x86")
def test_convolutions_compute_the_same_as_linear_layers(weights, small_convolutions):
    graph = image_graph(weights, 32, EmbeddingOptions(details=True))
    pixels = array_noise(2, 3, 32, 32)
    convolution_lanes.cache_clear()  # an earlier test may have probed a stand-in for the runtime

    rewritten, blocked_weights = use_convolutions(graph, convolution_lanes())
    (with_convolutions,) = Session(graph).run(pixels)
    (with_gemm,) = Session(graph.to_bytes({})).run(pixels)  # a file is never rewritten

    assert "Gemm" not in {node.operator for node in rewritten.nodes}
    assert all(weight.ctypes.data % 64 == 0 for weight in blocked_weights.values())
    assert with_convolutions == pytest.approx(with_gemm, abs=1e-5)


@pytest.mark.parametrize(("name", "value"), [("LANE_COUNTS", [2]), ("BLOCKED_DOMAIN", "gone")])
def test_a_layout_that_the_runtime_lacks_is_not_used(monkeypatch, name, value):
    monkeypatch.setattr(session_module, name, value)
    assert convolution_lanes.__wrapped__() is None


def test_a_large_batch_still_uses_the_opened_file_after_it_has_been_replaced(weights, tmp_path, monkeypatch):
    monkeypatch.setattr(session_module, "usable_cores", lambda: 2)
    pixels = array_noise(16, 3, 32, 32)
    file = tmp_path / "shop.onnx"
    file.write_bytes(image_graph(weights, 32).to_bytes({"stamp": "first"}))
    session = Session(file)

    file.write_bytes(image_graph(weights, 32, norms=2 * weights.stacked_norms()).to_bytes({"stamp": "second"}))
    (large_batch,) = session.run(pixels)
    (single_image,) = session.run(pixels[:1])

    assert np.array_equal(large_batch[:1], single_image)


def test_omp_num_threads_limits_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    all_cores = usable_cores()
    for setting, expected in {"1": 1, "0": all_cores, "many": all_cores, "9999": all_cores}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert usable_cores() == expected


def test_the_error_names_a_missing_file(tmp_path):
    with pytest.raises(ModelError, match=r"shop\.onnx does not exist"):
        Session(tmp_path / "shop.onnx")


def test_the_error_names_a_damaged_file(tmp_path):
    (tmp_path / "shop.onnx").write_bytes(b"no model")
    with pytest.raises(ModelError, match=r"shop\.onnx cannot be opened: .* export it again"):
        Session(tmp_path / "shop.onnx")
