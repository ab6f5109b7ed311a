"""A model outlives changes to its backbone's repository. The Hub is a folder here, and is never asked."""

import shutil
from pathlib import Path

import huggingface_hub
import pytest
from safetensors.torch import load_file, save_file

from evergrow import BackboneError, Classifier
from support import FIRST, picture, pictures, save_tiny_vit

NAME, OLD, NEW = "example/vit", "b" * 40, "a" * 40
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It has the stored models' backbone as its old commit, and another as its new one. `hub.main` moves."""
    shutil.copytree(STORED / "backbone", tmp_path / OLD)
    save_tiny_vit(tmp_path / NEW, seed=1)
    cached = tmp_path / "cache/models--example--vit"

    def download(name, filename, revision, tqdm_class):
        commit = revision or download.main
        (target := cached / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        if not revision:
            (cached / "refs").mkdir(exist_ok=True)
            (cached / "refs/main").write_text(commit)
        return shutil.copy(tmp_path / commit / filename, target)

    download.main, download.cache = OLD, cached
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return download


def save_again(file):
    """The same tensors in another file: without the pooler, under a prefix, and with other metadata."""
    tensors = {f"vit.{name}": tensor.clone() for name, tensor in load_file(file).items() if "pooler" not in name}
    save_file(tensors, file, {"saved": "again"})


def test_the_recorded_revision_is_fetched_on_a_machine_that_has_only_a_later_one(tiny, hub, tmp_path):
    model = tiny("fast", backbone=NAME).learn(pictures(FIRST))
    model.save(tmp_path / "shop")
    assert model.info()["backbone"]["revision"] == OLD
    shutil.rmtree(hub.cache)
    hub.main = NEW
    assert tiny("fast", backbone=NAME).learn(pictures(FIRST)).info()["backbone"]["revision"] == NEW
    loaded = Classifier.load(tmp_path / "shop", device="cpu", precision="float32")
    assert loaded.predict(picture("red")) == model.predict(picture("red"))


def test_a_revision_can_be_named(tiny, hub, tmp_path):
    tiny("fast", backbone=f"{NAME}@{NEW}").learn(pictures(FIRST)).save(tmp_path / "shop")
    backbone = Classifier.load(tmp_path / "shop").info()["backbone"]
    assert (backbone["name"], backbone["revision"]) == (NAME, NEW)
    with pytest.raises(BackboneError, match="no longer has the weights"):
        Classifier.load(tmp_path / "shop", backbone=f"{NAME}@{OLD}")


def test_the_same_tensors_saved_again_serve_even_if_the_commit_is_gone(tiny, hub, tmp_path):
    tiny("fast", backbone=NAME).learn(pictures(FIRST)).save(tmp_path / "shop")
    for folder in (hub.cache, tmp_path / NEW):
        shutil.rmtree(folder)
    save_again((tmp_path / OLD).rename(tmp_path / NEW) / "model.safetensors")
    hub.main = NEW
    for backbone in (None, tmp_path / NEW):
        assert Classifier.load(tmp_path / "shop", backbone=backbone).predict(picture("red"))[0].label == "red"


def test_format_1_finds_its_backbone_among_the_cached_snapshots(tiny, hub, tmp_path):
    hub.main = NEW
    for backbone in (NAME, f"{NAME}@{OLD}"):
        tiny("fast", backbone=backbone).learn(pictures(FIRST))
    Classifier.load(STORED / "format-1/none-ridge", backbone=NAME).save(tmp_path / "shop")
    backbone = Classifier.load(tmp_path / "shop").info()["backbone"]
    assert (backbone["revision"], backbone["fingerprint_of"]) == (OLD, "tensors")
