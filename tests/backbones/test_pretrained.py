import json
import shutil
import socket

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from evergrow import BackboneError
from evergrow.backbones.pretrained import load_pretrained
from evergrow.utils.progress import Progress
from support import open_backbone


def load(name):
    return load_pretrained(str(name), Progress())


@pytest.fixture
def copy(backbone, tmp_path):
    return shutil.copytree(backbone, tmp_path / "copy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("layernorm.bias"), "lacks the weight layernorm.bias"),
        (lambda weights: weights.update(registers=torch.zeros(4)), "does not know: registers"),
        (lambda weights: weights.update({"layernorm.bias": torch.zeros(3)}), r"layernorm.bias has the shape \(3,\)"),
    ],
)
def test_wrong_weights_are_refused(copy, change, message):
    weights = {name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()}
    change(weights)
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(BackboneError, match=message):
        load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "resnet"}, "model type resnet"),
        ({"hidden_act": "relu"}, "activation relu"),
        ({"num_hidden_layers": 2}, "does not know: encoder.layer.2"),
        ({"num_attention_heads": 5}, "5 heads"),
        ({"patch_size": "big"}, "patch_size"),
    ],
)
def test_a_configuration_that_computes_something_else_is_refused(copy, change, message):
    file = copy / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(BackboneError, match=message):
        load(copy)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_refused(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:40])
    with pytest.raises(BackboneError, match=r"not valid JSON|cannot be read"):
        load(copy)
    (copy / name).unlink()
    with pytest.raises(BackboneError, match=f"has no {name}"):
        load(copy)


def test_statistics_come_from_the_checkpoint(backbone):
    pretraining = open_backbone(backbone).pretraining
    assert (pretraining.mean, pretraining.std) == ((0.5, 0.4, 0.3), (0.5, 0.3, 0.4))


def test_a_cached_backbone_needs_no_network(monkeypatch):
    first = load("facebook/dinov2-small")
    attempts = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *arguments, **_: attempts.append(arguments))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    assert load("facebook/dinov2-small").fingerprint == first.fingerprint
    assert not attempts


def test_a_backbone_that_cannot_be_fetched_names_the_remedy(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(BackboneError, match=r"example/absent .* could not be fetched .* --backbone"):
        load("example/absent")


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(BackboneError, match="neither a folder nor"):
        load(tmp_path / "absent")
