"""A model keeps working when its backbone's repository changes. A folder stands in for the Hugging Face Hub."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from safetensors.torch import load_file, save_file

from evergrow import BackboneError, Classifier
from support import FIRST, picture, pictures, save_tiny_vit

NAME = "example/vit"
OLD = "b" * 40
NEW = "a" * 40
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A repository with two commits. OLD has the backbone of the stored models, and NEW has other weights.

    `hub.main` is the commit that the main branch points to, and `hub.cache` is the repository's folder in the cache.
    """
    shutil.copytree(STORED / "backbone", tmp_path / OLD)
    save_tiny_vit(tmp_path / NEW, seed=1)
    hub = SimpleNamespace(main=OLD, cache=tmp_path / "cache/models--example--vit")

    def download(name, filename, revision, tqdm_class):
        commit = revision or hub.main
        snapshot = hub.cache / "snapshots" / commit
        snapshot.mkdir(parents=True, exist_ok=True)
        if not revision:
            (hub.cache / "refs").mkdir(exist_ok=True)
            (hub.cache / "refs/main").write_text(commit)
        return shutil.copy(tmp_path / commit / filename, snapshot)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub.cache.parent))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return hub


def save_again(file):
    """Save the same tensors differently: without the pooler, under a prefix, and with other metadata."""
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
    assert backbone["name"] == NAME
    assert backbone["revision"] == NEW
    with pytest.raises(BackboneError, match="no longer has the weights"):
        Classifier.load(tmp_path / "shop", backbone=f"{NAME}@{OLD}")


def test_the_same_tensors_saved_again_are_accepted_even_if_the_commit_is_gone(tiny, hub, tmp_path):
    tiny("fast", backbone=NAME).learn(pictures(FIRST)).save(tmp_path / "shop")
    for folder in (hub.cache, tmp_path / NEW):
        shutil.rmtree(folder)
    (tmp_path / OLD).rename(tmp_path / NEW)
    save_again(tmp_path / NEW / "model.safetensors")
    hub.main = NEW
    for backbone in (None, tmp_path / NEW):
        assert Classifier.load(tmp_path / "shop", backbone=backbone).predict(picture("red"))[0].label == "red"


def test_format_1_finds_its_backbone_among_the_cached_snapshots(tiny, hub, tmp_path):
    hub.main = NEW
    for backbone in (NAME, f"{NAME}@{OLD}"):
        tiny("fast", backbone=backbone).learn(pictures(FIRST))
    Classifier.load(STORED / "format-1/none-ridge", backbone=NAME).save(tmp_path / "shop")
    backbone = Classifier.load(tmp_path / "shop").info()["backbone"]
    assert backbone["revision"] == OLD
    assert backbone["fingerprint_of"] == "tensors"
