"""The image tower as an ONNX graph, compared with the same tower in PyTorch."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from torch.nn import functional as F

from evergrow import SettingsError
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.image_tower import image_graph
from evergrow.encoders.session import Session
from evergrow.encoders.weights import resize_positions
from support import TINY, noise, open_backbone, open_pretrained, save_tiny_timm, scrambled

DETAILS = EmbeddingOptions(details=True)
MERGING = EmbeddingOptions(details=True, merged_share=0.16)


@pytest.fixture(params=["vit", "dinov2", "timm", "siglip"])
def transformer(request, backbone, siglip, tmp_path):
    """The folder of a tiny checkpoint in each format."""
    if request.param == "vit":
        return backbone
    if request.param == "siglip":
        return siglip
    if request.param == "dinov2":
        scrambled(transformers.Dinov2Model(transformers.Dinov2Config(**TINY))).save_pretrained(tmp_path)
    else:
        save_tiny_timm(tmp_path, "vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=32, depth=3, num_heads=2)
    return tmp_path


@pytest.fixture
def external_weights(monkeypatch):
    """Keeps the weights of a tiny backbone outside the serialised model, as those of a real one are."""
    monkeypatch.setattr("evergrow.encoders.graph.MIN_EXTERNAL_BYTES", 1024)


@pytest.mark.parametrize(("size", "details", "tuned"), [(32, False, False), (48, True, True), (16, True, False)])
def test_the_graph_equals_pytorch(transformer, external_weights, size, details, tuned):
    weights = open_pretrained(transformer).weights
    in_pytorch = open_backbone(transformer, size)
    options = EmbeddingOptions(details)
    norms = in_pytorch.norms + noise(*in_pytorch.norms.shape) / 5 if tuned else None
    pixels = noise(3, 3, size, size)
    expected = in_pytorch.encode(pixels, options, norms).embeddings

    graph = image_graph(weights, size, options, norms.numpy() if tuned else None)
    content = graph.to_bytes({})

    onnx.checker.check_model(content, full_check=True)
    for source in graph, content:
        (embeddings,) = Session(source).run(pixels.numpy())
        np.testing.assert_allclose(embeddings, expected, atol=2e-5)
    assert np.array_equal(weights.stacked_norms(), in_pytorch.norms)
    assert weights.embedding_width(options) == expected.shape[1]
    assert in_pytorch.embedding_width(options) == expected.shape[1]
    assert transformer.name.encode() not in content


def test_a_checkpoint_may_be_a_symbolic_link_as_in_the_hubs_cache(backbone, tmp_path, external_weights):
    snapshot = shutil.copytree(backbone, tmp_path / "snapshot")
    blob = (snapshot / "model.safetensors").rename(tmp_path / "bl\u00f6b")
    (snapshot / "model.safetensors").symlink_to(blob)
    pixels = noise(1, 3, 32, 32)

    (embeddings,) = Session(image_graph(open_pretrained(snapshot).weights, 32)).run(pixels.numpy())

    np.testing.assert_allclose(embeddings, open_backbone(backbone).features(pixels), atol=2e-5)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("side", [1, 3, 7, 16])
def test_positions_are_resized_as_in_pytorch(side, antialias):
    grid = noise(1, 5, 7, 7)
    class_position = np.ones((1, 5), np.float32)
    positions = np.vstack([class_position, grid[0].flatten(1).T])
    expected_grid = F.interpolate(grid, (side, side), mode="bicubic", antialias=antialias)

    resized = resize_positions(positions, image_size=8 * side, patch=8, antialias=antialias)

    np.testing.assert_allclose(resized, np.vstack([class_position, expected_grid[0].flatten(1).T]), atol=1e-5)


def test_an_image_size_that_is_not_a_multiple_of_the_patch_size_is_refused(backbone):
    with pytest.raises(SettingsError, match="image_size=32 or 40"):
        image_graph(open_pretrained(backbone).weights, 36)


@pytest.mark.parametrize(("size", "share"), [(32, 0.2), (56, 0.16), (56, 0.5), (16, 0.1)])
def test_both_runtimes_merge_the_same_tokens_in_any_batch(transformer, siglip, size, share):
    options = EmbeddingOptions(details=True, merged_share=share)
    pixels = noise(3, 3, size, size)
    in_pytorch = open_backbone(transformer, size)
    expected = in_pytorch.encode(pixels, options).embeddings
    content = image_graph(open_pretrained(transformer).weights, size, options).to_bytes({})

    # A Session would run one image at a time.
    (whole_batch,) = onnxruntime.InferenceSession(content).run(None, {"pixels": pixels.numpy()})

    onnx.checker.check_model(content, full_check=True)
    np.testing.assert_allclose(whole_batch, expected, atol=2e-5)
    should_merge = transformer == siglip and size > 16  # a tenth of four tokens is none
    has_merged = not torch.allclose(expected, in_pytorch.encode(pixels, DETAILS).embeddings, atol=1e-4)
    assert has_merged == should_merge


@pytest.mark.parametrize("options", [DETAILS, MERGING])
def test_fused_attention_computes_the_same_as_the_portable_graph(siglip, options):
    weights = open_pretrained(siglip).weights
    pixels = noise(3, 3, 56, 56).numpy()
    fused = image_graph(weights, 56, options, is_portable=False)
    portable = image_graph(weights, 56, options)

    assert "Attention" in {node.operator for node in fused.nodes}
    assert "Attention" not in {node.operator for node in portable.nodes}
    assert Session(fused).run(pixels)[0] == pytest.approx(Session(portable).run(pixels)[0], abs=1e-5)


def test_merging_equal_tokens_loses_nothing(siglip):
    weights = open_pretrained(siglip).weights
    # Without position embeddings, all patches in a horizontal stripe are the same token.
    weights = replace(weights, positions=np.zeros_like(weights.positions))
    stripes = noise(2, 3, 8, 1, 1).expand(-1, -1, -1, 8, 64).reshape(2, 3, 64, 64).numpy()

    (unmerged,) = Session(image_graph(weights, 64, DETAILS)).run(stripes)
    (merged,) = Session(image_graph(weights, 64, MERGING)).run(stripes)

    np.testing.assert_allclose(merged, unmerged, atol=1e-4)
