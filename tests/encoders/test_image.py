import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch.nn import functional as F

from evergrow import SettingsError
from evergrow.encoders import graph as graphs
from evergrow.encoders.image_tower import image_graph
from evergrow.encoders.positions import resized_positions
from evergrow.encoders.session import Session
from support import TINY, noise, open_backbone, open_pretrained, save_tiny_timm, scrambled


@pytest.fixture(params=["vit", "dinov2", "timm", "siglip"])
def transformer(request, backbone, siglip, tmp_path):
    if request.param == "dinov2":
        scrambled(transformers.Dinov2Model(transformers.Dinov2Config(**TINY))).save_pretrained(tmp_path)
    elif request.param == "timm":
        save_tiny_timm(tmp_path, "vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=32, depth=3, num_heads=2)
    return {"vit": backbone, "siglip": siglip}.get(request.param, tmp_path)


@pytest.mark.parametrize(("size", "details", "tuned"), [(32, False, False), (48, True, True), (16, True, False)])
def test_the_graph_equals_pytorch(transformer, monkeypatch, size, details, tuned):
    monkeypatch.setattr(graphs, "LARGE_BYTES", 1024)  # so that the weights stay outside the model, as real ones do
    weights, theirs = open_pretrained(transformer).weights, open_backbone(transformer, size)
    assert np.array_equal(weights.stacked_norms(), theirs.norms)
    norms, pixels = theirs.norms + noise(*theirs.norms.shape) / 5 if tuned else None, noise(3, 3, size, size)
    expected = (theirs.detailed_features if details else theirs.features)(pixels, norms)
    graph = image_graph(weights, size, norms.numpy() if tuned else None, details)
    onnx.checker.check_model(content := graph.to_bytes({}), full_check=True)
    for source in graph, content:
        np.testing.assert_allclose(Session(source).run(pixels.numpy())[0], expected, atol=2e-5)
    assert embedding_width(weights, details) == expected.shape[1]
    assert transformer.name.encode() not in content


def test_a_checkpoint_may_be_a_link_as_in_the_hubs_cache(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "LARGE_BYTES", 1024)
    file = shutil.copytree(backbone, tmp_path / "snapshot") / "model.safetensors"
    file.symlink_to(file.rename(tmp_path / "bl\u00f6b"))
    session, pixels = Session(image_graph(open_pretrained(file.parent).weights, 32)), noise(1, 3, 32, 32)
    np.testing.assert_allclose(session.run(pixels.numpy())[0], open_backbone(backbone).features(pixels), atol=2e-5)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("side", [1, 3, 7, 16])
def test_positions_are_resized_as_pytorch_does(side, antialias):
    grid = noise(1, 5, 7, 7)
    expected = F.interpolate(grid, (side, side), mode="bicubic", antialias=antialias)[0].flatten(1).T
    positions = torch.cat([torch.ones(1, 5), grid[0].flatten(1).T]).numpy()
    resized = resized_positions(positions, 8 * side, 8, antialias)
    np.testing.assert_allclose(resized, np.vstack([np.ones(5), expected]), atol=1e-5)


def test_a_size_that_the_patch_does_not_divide_is_refused(backbone):
    with pytest.raises(SettingsError, match="image_size=32 or 40"):
        image_graph(open_pretrained(backbone).weights, 36)


@pytest.mark.parametrize(("size", "share"), [(32, 0.2), (56, 0.16), (56, 0.5), (16, 0.1)])
def test_both_engines_merge_the_same_tokens_whatever_the_batch(transformer, size, share):
    weights, pixels = open_pretrained(transformer).weights, noise(3, 3, size, size)
    backbone = open_backbone(transformer, size)
    expected = backbone.merging(share).detailed_features(pixels)
    content = image_graph(weights, size, None, True, share).to_bytes({})
    onnx.checker.check_model(content, full_check=True)
    (together,) = Session(content)._session.run(None, {"pixels": pixels.numpy()})
    np.testing.assert_allclose(together, expected, atol=2e-5)
    merges = bool(weights.pooling) and size > 16
    assert torch.allclose(expected, backbone.detailed_features(pixels), atol=1e-4) != merges
    if merges:
        assert torch.equal(backbone.merging(share).detailed_features(pixels[1:2]), expected[1:2])


@pytest.mark.parametrize("has_amx", [False, True])
def test_merging_in_bfloat16_ignores_the_batch(siglip, monkeypatch, has_amx):
    if has_amx:
        monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: True)
    backbone, pixels = open_backbone(siglip, 56, dtype=torch.bfloat16).merging(0.16), noise(5, 3, 56, 56)
    assert not (has_amx and backbone.rounds_alike)
    alone = torch.cat([backbone.detailed_features(image[None]) for image in pixels])
    assert torch.equal(backbone.detailed_features(pixels)[:, backbone.width :], alone[:, backbone.width :])


def test_equal_tokens_merge_without_loss(siglip):
    """Without positions, each stripe's patches are the same."""
    weights = open_pretrained(siglip).weights
    weights = replace(weights, positions=0 * weights.positions)
    pixels = noise(2, 3, 8, 1, 1).expand(-1, -1, -1, 8, 64).reshape(2, 3, 64, 64).numpy()
    plain, merged = (Session(image_graph(weights, 64, None, True, share)).run(pixels)[0] for share in (0, 0.16))
    np.testing.assert_allclose(merged, plain, atol=1e-4)
