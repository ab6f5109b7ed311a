import hashlib
import json
import shutil
import socket
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from evergrow import BackboneError
from support import open_pretrained, save_tiny_timm

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def copy(backbone, tmp_path):
    """A copy of the tiny ViT's folder, which a test may change."""
    return shutil.copytree(backbone, tmp_path / "copy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("layernorm.bias"), "lacks the weight layernorm.bias"),
        (lambda weights: weights.update(registers=torch.zeros(4)), "unknown weights: registers"),
        (lambda weights: weights.update({"layernorm.bias": torch.zeros(3)}), r"layernorm.bias has the shape \(3,\)"),
    ],
)
def test_wrong_weights_are_refused(copy, change, message):
    weights = {name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()}
    change(weights)
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(BackboneError, match=message):
        open_pretrained(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "resnet"}, "model type resnet"),
        ({"hidden_act": "relu"}, "activation relu"),
        ({"num_hidden_layers": 2}, "unknown weights: encoder.layer.2"),
        ({"num_attention_heads": 5}, "5 heads"),
        ({"patch_size": "big"}, "patch_size"),
    ],
)
def test_an_unsupported_configuration_is_refused(copy, change, message):
    file = copy / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(BackboneError, match=message):
        open_pretrained(copy)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_refused(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:40])
    with pytest.raises(BackboneError, match=r"not valid JSON|cannot be read"):
        open_pretrained(copy)
    (copy / name).unlink()
    with pytest.raises(BackboneError, match=f"has no {name}"):
        open_pretrained(copy)


@pytest.mark.parametrize(("name", "model"), [("backbone", "none-ridge"), ("siglip", "default")])
def test_the_fingerprints_are_those_of_stored_models(name, model):
    manifest = (STORED / "format-2" / model / "manifest.json").read_text()
    assert open_pretrained(STORED / name).fingerprint in manifest


def test_the_fingerprint_of_a_convnet_covers_all_tensors_except_the_classifier(tmp_path):
    sha256 = hashlib.sha256()
    for name, tensor in sorted(save_tiny_timm(tmp_path, "test_resnet").state_dict().items()):
        if not name.startswith("fc."):
            sha256.update(repr(tuple(tensor.shape)).encode() + tensor.float().numpy().tobytes())

    pretrained = open_pretrained(tmp_path)

    assert pretrained.weights is None
    assert pretrained.fingerprint == sha256.hexdigest()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_read_exactly(copy, dtype):
    file = copy / "model.safetensors"
    halves = {name: tensor.to(dtype) for name, tensor in load_file(file).items()}
    save_file(halves, file)
    from_halves = open_pretrained(copy).fingerprint

    save_file({name: tensor.float() for name, tensor in halves.items()}, file)

    assert open_pretrained(copy).fingerprint == from_halves


def test_pixel_statistics_come_from_the_checkpoint(backbone):
    pretraining = open_pretrained(backbone).pretraining
    assert pretraining.mean == (0.5, 0.4, 0.3)
    assert pretraining.std == (0.5, 0.3, 0.4)


def test_a_cached_backbone_needs_no_network(monkeypatch):
    first = open_pretrained("facebook/dinov2-small")
    attempts = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *arguments, **_: attempts.append(arguments))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    assert open_pretrained("facebook/dinov2-small").fingerprint == first.fingerprint
    assert not attempts


def test_the_error_for_a_failed_download_names_the_remedy(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(BackboneError, match=r"example/absent .* could not be fetched .* with backbone"):
        open_pretrained("example/absent")


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(BackboneError, match="neither a folder nor"):
        open_pretrained(tmp_path / "absent")
