"""What a plain install does. `make core` runs this in an environment that has none of the extras."""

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
    """Runs a command beside the folder photos/, and gives all that it says."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVERGROW_CACHE", str(tmp_path / "cache"))
    for channel, name in enumerate(["red", "green", "blue"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(6):
            pixels = np.random.default_rng([channel, number]).integers(60, size=(32, 32, 3), dtype=np.uint8)
            pixels[..., channel] += 180
            Image.fromarray(pixels).save(f"photos/{name}/{number}.png")

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        said = "".join(capsys.readouterr())
        assert ended.value.code == status, said
        return said

    return run


def test_no_extra_is_installed():
    assert list(filter(find_spec, ["torch", "timm", "transformers", "pyarrow", "scipy"])) == []


def test_the_demo(evergrow):
    assert float(re.search(r"right on ([\d.]+) % of the test images of all", evergrow("demo --out demo"))[1]) > 70


def test_a_model_is_learned_corrected_and_handed_on(evergrow):
    evergrow(f"learn shop photos --classes red,green {SMALL}")
    evergrow(f"learn other photos --classes blue {SMALL}")
    evergrow("combine shop other")
    evergrow("add shop cyan")
    evergrow("forget shop photos/red/0.png")
    evergrow("remove shop cyan")
    evergrow("rebuild shop photos --out new --image-size 16")
    for line in "export shop shop.zip", "export shop shop.onnx", "export shop small.onnx --int8":
        evergrow(line)
    for model in "shop", "shop --precision int8", "new", "shop.zip", "shop.onnx", "small.onnx":
        assert json.loads(evergrow(f"predict {model} photos/red/0.png --format jsonl"))["label"] == "red"


def test_it_serves(evergrow):
    evergrow(f"learn shop photos {SMALL}")
    command = [sys.executable, "-m", "evergrow", "serve", "shop", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://[\d.:]+\d", server.stderr.readline())[0]
            body, kind = b'{"old": "red", "new": "rose"}', {"content-type": "application/json"}
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answer = json.load(direct.open(urllib.request.Request(f"{address}/api/rename", body, kind), timeout=120))
        finally:
            server.kill()
    assert answer["classes"] == ["blue", "green", "rose"]


def test_a_default_model_of_format_2_answers_as_it_did_and_goes_on(evergrow):
    folder = shutil.copytree(STORED / "format-2/default", Path("old"))
    model = Classifier.load(folder, backbone=STORED / "siglip")
    answers = [{top.label: top.confidence for top in best.top} for best in model.predict(STORED / "photos", top_k=9)]
    assert answers == [pytest.approx(row, rel=2e-3) for row in json.loads((folder / "predictions.json").read_text())]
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
def test_what_needs_an_extra_gives_one_line_with_its_install(evergrow, line, extra):
    Path("photos.parquet").touch()
    assert re.fullmatch(rf".* needs the extra {extra}\. .* pip install '\.\[{extra}\]'\n", evergrow(line, status=2))
