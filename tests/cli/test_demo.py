import re
from importlib.resources import files

from evergrow import Classifier
from evergrow.demo import SETTINGS


def test_the_demo_learns_on_the_real_backbone(evergrow, monkeypatch):
    monkeypatch.setitem(SETTINGS, "image_size", 56)
    ended = evergrow("demo --out demo")
    assert ended.status == 0, ended.err
    assert float(re.search(r"right on ([\d.]+) %", ended.out)[1]) > 60  # chance is 10
    info = Classifier.load("demo").info()
    assert (info["recipe"]["method"], len(info["tasks"]), len(info["classes"])) == ("none", 3, 10)
    assert len(files("evergrow.demo").joinpath("fashion_mnist/sample.npz").read_bytes()) < 10**6
