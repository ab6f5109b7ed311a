"""The hashes and the quantised graphs that are kept on disk, through the public interface."""

import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

from evergrow import BackboneError, Classifier
from evergrow.encoders import backbone as backbone_module
from evergrow.encoders import cache as cache_module
from evergrow.encoders.pretrained import Pretrained
from support import FIRST, pictures

IMAGES, _ = pictures(FIRST, 2, start=50)


@pytest.fixture
def checkpoint(backbone, tmp_path):
    """A copy of the tiny ViT that a test may change."""
    return shutil.copytree(backbone, tmp_path / "checkpoint")


@pytest.fixture
def embed(checkpoint, monkeypatch):
    """A function that starts a new model in int8 and embeds some images. It counts the quantisations."""
    monkeypatch.setattr("evergrow.encoders.graph.MIN_EXTERNAL_BYTES", 512)  # so that even tiny weights are external
    monkeypatch.setattr("evergrow.encoders.session.MIN_CONVOLUTION_BYTES", 0)  # as for a real backbone
    quantise = backbone_module.quantise

    def counting_quantise(*arguments):
        start_and_embed.quantisations += 1
        return quantise(*arguments)

    def start_and_embed(image_size=32):
        return Classifier("fast", backbone=checkpoint, image_size=image_size, precision="int8").embed(IMAGES)

    start_and_embed.quantisations = 0
    monkeypatch.setattr(backbone_module, "quantise", counting_quantise)
    return start_and_embed


def change_a_weight(checkpoint):
    """Rewrite the checkpoint in place, with its size and its time of modification unchanged."""
    file = checkpoint / "model.safetensors"
    before = file.stat()
    tensors = safetensors.numpy.load(file.read_bytes())
    name = next(name for name in sorted(tensors) if tensors[name].ndim == 2)
    content = file.read_bytes().replace(tensors[name].tobytes(), (2 * tensors[name]).tobytes())
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_weights_are_quantised_once_and_give_the_same_embeddings_afterwards(embed):
    assert np.array_equal(embed(), embed())
    assert embed.quantisations == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: bytes(8),
        lambda content: content[: len(content) // 2],
        lambda content: content[:100] + bytes([content[100] ^ 1]) + content[101:],
    ],
    ids=["empty", "zeros", "cut off", "one bit"],
)
def test_a_damaged_file_is_not_used(embed, cache, damage):
    expected = embed()
    (file,) = (cache / "int8").iterdir()
    content = file.read_bytes()
    file.unlink()
    file.write_bytes(damage(content))

    assert np.array_equal(embed(), expected)
    assert np.array_equal(embed(), expected)
    assert embed.quantisations == 2
    assert not file.exists()


def test_other_weights_or_another_configuration_are_quantised_again(embed, checkpoint):
    original = embed()
    change_a_weight(checkpoint)
    with_other_weights = embed()
    config = checkpoint / "config.json"
    config.write_text(config.read_text().replace('"layer_norm_eps": ', '"layer_norm_eps": 0.1, "unused": '))

    assert not np.array_equal(with_other_weights, original)
    assert not np.array_equal(embed(), with_other_weights)


def test_another_version_of_evergrow_does_not_use_the_file(embed, monkeypatch):
    embed()
    monkeypatch.setattr(cache_module, "_code_digest", lambda: "other")
    embed()
    assert embed.quantisations == 2


def test_only_the_most_recently_used_graphs_are_kept(embed, cache, monkeypatch):
    monkeypatch.setattr(cache_module, "MAX_GRAPHS", 2)
    for image_size in 32, 48, 32, 64, 32:
        embed(image_size)
    assert embed.quantisations == 3
    assert len(list((cache / "int8").iterdir())) == 2


def test_a_cache_that_cannot_be_written_causes_only_a_warning(embed, tmp_path, monkeypatch, caplog):
    expected = embed()
    (tmp_path / "a file").touch()
    monkeypatch.setenv("EVERGROW_CACHE", str(tmp_path / "a file" / "cache"))

    assert np.array_equal(embed(), expected)
    assert "int8 weights cannot be stored" in caplog.text


def test_trained_weights_are_not_cached(tiny, cache, tmp_path):
    tiny("tuned", least_error=0).learn(pictures(FIRST)).save(tmp_path / "shop")
    Classifier.load(tmp_path / "shop", precision="int8").embed(IMAGES)
    assert not (cache / "int8").exists()


def test_a_checkpoint_is_hashed_again_only_after_it_has_changed(tiny, checkpoint, tmp_path, monkeypatch):
    tiny("fast", backbone=checkpoint).learn(pictures(FIRST)).save(tmp_path / "shop")
    with monkeypatch.context() as patch:
        patch.setattr(Pretrained, "_hash_tensors", None)
        Classifier.load(tmp_path / "shop")

    change_a_weight(checkpoint)
    with pytest.raises(BackboneError, match="no longer has the weights"):
        Classifier.load(tmp_path / "shop")
