import re
from importlib.resources import files

from evergrow import Classifier
from evergrow.demo import SETTINGS


def test_the_demo_learns_on_the_real_backbone(evergrow, monkeypatch):
    monkeypatch.setitem(SETTINGS, "image_size", 56)
    outcome = evergrow("demo --out demo")
    assert outcome.status == 0, outcome.err
    accuracy = float(re.search(r"Accuracy on all ten classes: ([\d.]+) %", outcome.out)[1])
    assert accuracy > 60  # guessing would get 10

    info = Classifier.load("demo").info()
    assert info["recipe"]["method"] == "none"
    assert len(info["tasks"]) == 3
    assert len(info["classes"]) == 10


def test_the_packaged_sample_is_smaller_than_a_megabyte():
    assert len(files("evergrow.demo").joinpath("fashion_mnist/sample.npz").read_bytes()) < 10**6
