import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from evergrow import ModelError
from evergrow.encoders import convolutions
from evergrow.encoders import session as sessions
from evergrow.encoders.image_tower import image_graph
from evergrow.encoders.session import Session, usable_cores
from support import noise, open_pretrained

WATCHED_RUN = """
import os, sys

def watch(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(watch)
import numpy as np
from evergrow.encoders import class_texts, image, int8, pretrained, session
from evergrow.utils.reporting import Progress

weights, pixels = pretrained.load_pretrained(sys.argv[1], Progress()).weights, np.ones((1, 3, 32, 32), np.float32)
session.Session(int8.quantised(image.image_graph(weights, 32), pixels)).run(pixels)
class_texts.embed_classes(weights.pretraining.text_tower, ["red"], 32, False)
print(sorted(sys.modules.keys() & {"huggingface_hub", "onnx", "timm", "torch", "transformers"}))
"""


def test_telemetry_is_off_before_the_runtime_is_imported_and_nothing_heavy_is(siglip):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    said = subprocess.check_output([sys.executable, "-c", WATCHED_RUN, siglip], env=environment, text=True)
    assert said.split() == ["1", "[]"]


@pytest.mark.parametrize("share", [0, 0.2])
def test_an_answer_depends_on_no_batch_thread_or_number_of_cores(siglip, monkeypatch, share):
    graph, pixels = image_graph(open_pretrained(siglip).weights, 32, None, True, share), noise(9, 3, 32, 32).numpy()
    monkeypatch.setattr(convolutions, "LARGE_BYTES", 0)
    monkeypatch.setattr(sessions, "usable_cores", lambda: 1)
    alone = np.vstack([Session(graph).run(image[None])[0] for image in pixels])
    monkeypatch.setattr(sessions, "usable_cores", lambda: 3)
    monkeypatch.setattr(sessions, "LEAST_SIDE_BY_SIDE", 6)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(Session(graph).run, [pixels[:count] for count in range(10)]))
    assert all(np.array_equal(features, alone[:count]) for count, (features,) in enumerate(answers))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ONNX Runtime has this layout for x86")
def test_convolutions_give_the_features_of_linear_layers(siglip, monkeypatch):
    monkeypatch.setattr(convolutions, "LARGE_BYTES", 0)
    graph, pixels = image_graph(open_pretrained(siglip).weights, 32, details=True), noise(2, 3, 32, 32).numpy()
    sessions.convolution_lanes.cache_clear()  # an earlier test may have probed a stand-in for the runtime
    rewritten, weights = convolutions.with_convolutions(graph, sessions.convolution_lanes())
    assert "Gemm" not in {node.operator for node in rewritten.nodes}
    assert all(weight.ctypes.data % 64 == 0 for weight in weights.values())
    assert Session(graph).run(pixels)[0] == pytest.approx(Session(graph.to_bytes({})).run(pixels)[0], abs=1e-5)


@pytest.mark.parametrize(("module", "name", "value"), [(sessions, "LANES", [2]), (convolutions, "DOMAIN", "gone")])
def test_a_layout_that_the_runtime_does_not_have_is_not_used(monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    assert sessions.convolution_lanes.__wrapped__() is None


def test_a_file_that_is_replaced_keeps_its_answers_in_a_large_batch(siglip, tmp_path, monkeypatch):
    weights, pixels, file = open_pretrained(siglip).weights, noise(16, 3, 32, 32).numpy(), tmp_path / "shop.onnx"
    monkeypatch.setattr(sessions, "usable_cores", lambda: 2)
    file.write_bytes(image_graph(weights, 32).to_bytes({"stamp": "first"}))
    session = Session(file)
    file.write_bytes(image_graph(weights, 32, 2 * weights.stacked_norms()).to_bytes({"stamp": "second"}))
    assert np.array_equal(session.run(pixels)[0][:1], session.run(pixels[:1])[0])


def test_the_usual_variable_limits_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = usable_cores()
    for asked, expected in {"1": 1, "0": cores, "many": cores, "9999": cores}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert usable_cores() == expected


def test_a_missing_or_damaged_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"shop\.onnx does not exist"):
        Session(file := tmp_path / "shop.onnx")
    file.write_bytes(b"no model")
    with pytest.raises(ModelError, match=r"shop\.onnx cannot be opened: .* export it again"):
        Session(file)
