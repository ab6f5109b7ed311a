"""Tests of a plain install. `make core` runs this file in an environment that has none of the extras."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from evergrow import Classifier
from evergrow.cli import main

STORED = Path(__file__).parents[1] / "stored"
SMALL = f"--backbone {STORED / 'siglip'} --image-size 32"


@pytest.fixture
def evergrow(tmp_path, monkeypatch, capsys):
    """A function that runs a command, checks its exit status, and returns both of its output streams as one text.

    The working directory contains photos/, with six photos each of red, green and blue.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVERGROW_CACHE", str(tmp_path / "cache"))
    for channel, name in enumerate(["red", "green", "blue"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(6):
            pixels = np.random.default_rng([channel, number]).integers(60, size=(32, 32, 3), dtype=np.uint8)
            pixels[..., channel] += 180
            Image.fromarray(pixels).save(f"photos/{name}/{number}.png")

    def run(line, status=0):
        with pytest.raises(SystemExit) as system_exit:
            main(line.split())
        output = "".join(capsys.readouterr())
        assert system_exit.value.code == status, output
        return output

    return run


def test_no_extra_is_installed():
    assert list(filter(find_spec, ["torch", "timm", "transformers", "pyarrow", "scipy"])) == []


def test_the_demo_learns_its_sample(evergrow):
    output = evergrow("demo --out demo")
    accuracy = float(re.search(r"Accuracy on all ten classes: ([\d.]+) %", output)[1])
    assert accuracy > 70


def test_a_model_is_learned_corrected_and_exported(evergrow):
    evergrow(f"learn shop photos --classes red,green {SMALL}")
    evergrow(f"learn other photos --classes blue {SMALL}")
    evergrow("combine shop other")
    evergrow("add shop cyan")
    evergrow("forget shop photos/red/0.png")
    evergrow("remove shop cyan")
    evergrow("rebuild shop photos --out new --image-size 16")
    evergrow("export shop shop.zip")
    evergrow("export shop shop.onnx")
    evergrow("export shop small.onnx --int8")
    folders = ["shop", "shop --precision float32", "shop --precision int8", "new"]
    for model in *folders, "shop.zip", "shop.onnx", "small.onnx":
        assert json.loads(evergrow(f"predict {model} photos/red/0.png --format jsonl"))["label"] == "red"


def test_a_model_is_served_and_changed_over_http(evergrow):
    evergrow(f"learn shop photos {SMALL}")
    command = [sys.executable, "-m", "evergrow", "serve", "shop", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://[\d.:]+\d", server.stderr.readline())[0]
            body = b'{"old": "red", "new": "rose"}'
            request = urllib.request.Request(f"{address}/api/rename", body, {"content-type": "application/json"})
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answer = json.load(without_proxy.open(request, timeout=120))
        finally:
            server.kill()
    assert answer["classes"] == ["blue", "green", "rose"]


def test_a_default_model_of_format_2_predicts_as_before_and_can_learn_more(evergrow):
    folder = shutil.copytree(STORED / "format-2/default", Path("old"))
    model = Classifier.load(folder, backbone=STORED / "siglip")
    predictions = model.predict(STORED / "photos", top_k=9)
    recorded = json.loads((folder / "predictions.json").read_text())
    for prediction, expected in zip(predictions, recorded, strict=True):
        confidences = {candidate.label: candidate.confidence for candidate in prediction.top}
        assert confidences == pytest.approx(expected, rel=2e-3)
    assert model.learn("photos").info()["examples"] == 18


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        (f"learn shop photos --recipe tuned --set least_error=0 {SMALL}", "train"),
        ("learn shop photos --recipe convprompt", "train"),
        (f"learn shop photos --device cuda {SMALL}", "train"),
        ("bench cifar100 --out results", "train"),
        ("sweep papers --out results", "train"),
        ("report results --out results.html", "train"),
        ("similarity --old a --new b", "train"),
        ("describe photos --out attributes.json", "train"),
        ("learn shop photos.parquet", "data"),
    ],
)
def test_a_missing_extra_is_reported_in_one_line_with_its_install_command(evergrow, line, extra):
    Path("photos.parquet").touch()
    assert re.fullmatch(rf".* needs the extra {extra}\. .* pip install '\.\[{extra}\]'\n", evergrow(line, status=2))
