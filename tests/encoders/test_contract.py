"""Every encoder returns the same named outputs: in ONNX Runtime, in PyTorch, and from an exported file."""

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional as F

from evergrow import SettingsError
from evergrow.data.images.batches import CPU_BATCH_SIZE
from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.encoder import normalise_pixels
from evergrow.export.exported_model import ExportedModel
from evergrow.storage.schema import Preprocessing
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import Progress
from support import FIRST, TINY, open_pretrained, pictures, save_tiny_timm, scrambled

PLAIN = EmbeddingOptions()
DETAILS = EmbeddingOptions(details=True)


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov2")
    scrambled(transformers.Dinov2Model(transformers.Dinov2Config(**TINY))).save_pretrained(folder)
    return folder


@pytest.fixture(params=["backbone", "dinov2", "siglip"])
def transformer(request):
    return request.getfixturevalue(request.param)


def load(source, size=32, precision="float32"):
    pretrained = open_pretrained(source)
    mean = pretrained.pretraining.mean
    std = pretrained.pretraining.std
    steps = Preprocessing(image_size=size, short_side=size, resize="squash", resample="bicubic", mean=mean, std=std)
    return LoadedBackbone(pretrained, steps, Hardware("cpu", precision))


def make_encoder(backbone, runtime, options, patch_blocks=()):
    """Return an encoder in the runtime "onnx" or "pytorch". A backbone in float32 would always choose the first."""
    if runtime == "onnx":
        return backbone.encoder(options, patch_blocks=patch_blocks)
    return backbone.extractor.plain_encoder("test", options, None, patch_blocks, backbone.pretrained.text_width)


def random_pixels(count, size=32):
    return np.random.default_rng(0).integers(0, 256, (count, 3, size, size), np.uint8)


def run_in_transformers(source, backbone, pixels):
    model = transformers.AutoModel.from_pretrained(source)
    tower = getattr(model, "vision_model", model)
    normalised = torch.from_numpy(normalise_pixels(pixels, backbone.preprocessing))
    with torch.no_grad():
        return tower(normalised, output_hidden_states=True, interpolate_pos_encoding=True)


def patch_grid(hidden_state, side):
    patches = hidden_state[:, -side * side :]
    return F.layer_norm(patches, patches.shape[2:]).unflatten(1, (side, side)).numpy()


@pytest.mark.parametrize("runtime", ["onnx", "pytorch"])
@pytest.mark.parametrize(("size", "blocks"), [(32, [2]), (48, [1, 3])])
def test_patch_embeddings_are_the_normalised_hidden_states_of_transformers(transformer, runtime, size, blocks):
    backbone = load(transformer, size)
    pixels = random_pixels(3, size)
    hidden_states = run_in_transformers(transformer, backbone, pixels).hidden_states

    patches = make_encoder(backbone, runtime, PLAIN, blocks).encode(pixels).patches

    assert list(patches) == blocks
    for block in blocks:
        assert patches[block].shape == (3, size // 8, size // 8, 32)
        np.testing.assert_allclose(patches[block], patch_grid(hidden_states[block], size // 8), atol=2e-5)


def test_patch_embeddings_of_the_real_dinov2_equal_those_of_transformers():
    name = "facebook/dinov2-small"
    backbone = load(name, 112)
    pixels = random_pixels(1, 112)
    hidden_states = run_in_transformers(name, backbone, pixels).hidden_states

    patches = backbone.encoder(PLAIN, patch_blocks=(8, 11)).encode(pixels).patches

    for block in 8, 11:
        np.testing.assert_allclose(patches[block], patch_grid(hidden_states[block], side=8), atol=1e-3)


@pytest.mark.parametrize("runtime", ["onnx", "pytorch"])
def test_asking_for_patches_does_not_change_the_embeddings(transformer, runtime):
    backbone = load(transformer)
    pixels = random_pixels(2)

    without_patches = make_encoder(backbone, runtime, DETAILS).encode(pixels)
    with_patches = make_encoder(backbone, runtime, DETAILS, [2, 3]).encode(pixels)

    assert without_patches.patches == {}
    np.testing.assert_allclose(with_patches.embeddings, without_patches.embeddings, atol=1e-5)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_patch_embeddings_in_a_lower_precision_are_close(dinov2, precision):
    pixels = random_pixels(2)
    exact = load(dinov2).encoder(PLAIN, patch_blocks=[3]).encode(pixels).patches[3]

    rounded = load(dinov2, precision=precision).encoder(PLAIN, patch_blocks=[3]).encode(pixels).patches[3]

    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)


def test_batches_have_one_grid_per_readable_photo(dinov2):
    photos = [b"not an image", *pictures(["red"], CPU_BATCH_SIZE)[0]]
    encoder = load(dinov2).encoder(PLAIN, patch_blocks=[2])

    first, second = encoder.batches(photos, Progress(), "Encoding")

    assert list(first.errors) == [0]
    assert first.encoding.patches[2].shape == (CPU_BATCH_SIZE - 1, 4, 4, 32)
    assert second.encoding.patches[2].shape == (1, 4, 4, 32)


@pytest.mark.parametrize("block", [0, -1, 4])
def test_a_block_that_does_not_exist_is_refused(backbone, block):
    with pytest.raises(SettingsError, match=f"no block {block}. Choose blocks from 1 to 3"):
        load(backbone).encoder(PLAIN, patch_blocks=[block])


def test_patches_are_refused_only_if_tokens_really_merge(backbone, siglip):
    merging = EmbeddingOptions(merged_share=0.16)
    with pytest.raises(SettingsError, match="set merged_share to 0"):
        load(siglip).encoder(merging, patch_blocks=[1])
    assert 1 in load(backbone).encoder(merging, patch_blocks=[1]).encode(random_pixels(1)).patches


def test_a_convnet_has_no_patch_embeddings(tmp_path):
    save_tiny_timm(tmp_path, "test_resnet")
    with pytest.raises(SettingsError, match="has no patch embeddings"):
        load(tmp_path).encoder(PLAIN, patch_blocks=[1])


@pytest.mark.parametrize("runtime", ["onnx", "pytorch"])
def test_the_text_aligned_part_is_the_pooled_output_of_transformers(siglip, runtime):
    backbone = load(siglip)
    pixels = random_pixels(2)
    pooled = run_in_transformers(siglip, backbone, pixels).pooler_output

    encoding = make_encoder(backbone, runtime, DETAILS).encode(pixels)

    assert encoding.embeddings.shape == (2, 64)
    np.testing.assert_allclose(encoding.text_aligned, F.normalize(pooled), atol=2e-5)


def test_without_a_text_tower_nothing_is_text_aligned(backbone):
    assert load(backbone).encoder(DETAILS).encode(random_pixels(2)).text_aligned.shape == (2, 0)


def test_an_opened_export_scores_any_rows_of_a_batch(tiny, tmp_path):
    model = tiny("fast").learn(pictures(FIRST))
    model.export(tmp_path / "shop.onnx")
    photos, _ = pictures(FIRST, 2, start=50)
    exported = ExportedModel(tmp_path / "shop.onnx")

    (batch,) = exported.encoder.batches(photos, Progress(), "Predicting")
    scores = exported.score(batch.embeddings[[3, 0]])

    expected = [photos[3], photos[0]]
    np.testing.assert_allclose(scores.confidences, model.predict_proba(expected), atol=1e-4)
    assert scores.novelty == pytest.approx([prediction.novelty for prediction in model.predict(expected)], abs=1e-3)
    assert batch.encoding.text_aligned.shape == (4, 0)
