"""The ViT in PyTorch, compared with the libraries that its checkpoints come from."""

import pytest
import timm
import torch
import transformers
from timm.models._hub import save_for_hf
from torch.testing import assert_close

from evergrow import SettingsError
from support import TINY, assert_same_with_gradients, noise, open_backbone, save_tiny_vit, scrambled

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def save_tiny_timm_vit(folder, **options):
    arguments = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
    model = scrambled(timm.create_model("vit_tiny_patch16_224", **arguments, **options))
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


@pytest.mark.parametrize("size", [32, 16, 48])
def test_equals_transformers_vit(tmp_path, size):
    reference = save_tiny_vit(tmp_path)
    pixels = noise(3, 3, size, size)
    expected = reference(pixels, interpolate_pos_encoding=True).last_hidden_state[:, :1]
    assert_close(open_backbone(tmp_path, size)(pixels), expected, **CLOSE)


@pytest.mark.parametrize("size", [32, 16, 48])
def test_equals_transformers_dinov2(tmp_path, size):
    reference = scrambled(transformers.Dinov2Model(transformers.Dinov2Config(**TINY)))
    pixels = noise(3, 3, size, size)
    reference.save_pretrained(tmp_path)
    assert_close(open_backbone(tmp_path, size)(pixels), reference(pixels).last_hidden_state[:, :1], **CLOSE)


def test_reads_the_backbone_under_a_classifier_without_qkv_bias(tmp_path):
    config = transformers.ViTConfig(**TINY, intermediate_size=48, qkv_bias=False)
    reference = scrambled(transformers.ViTForImageClassification(config))
    pixels = noise(2, 3, 32, 32)
    reference.save_pretrained(tmp_path)
    assert_close(open_backbone(tmp_path)(pixels), reference.vit(pixels).last_hidden_state[:, :1], **CLOSE)


@pytest.mark.parametrize("size", [32, 16, 48])
def test_equals_timm(tmp_path, size):
    reference = save_tiny_timm_vit(tmp_path, dynamic_img_size=True)
    pixels = noise(3, 3, size, size)
    assert_close(open_backbone(tmp_path, size)(pixels), reference.forward_features(pixels)[:, :1], **CLOSE)


def test_a_training_copy_at_another_size_equals_transformers_and_leaves_the_original_unchanged(tmp_path):
    reference = save_tiny_vit(tmp_path)
    vit = open_backbone(tmp_path)
    for ours, pixels in (vit.for_training(16), noise(3, 3, 16, 16)), (vit, noise(3, 3, 32, 32)):
        assert_close(ours(pixels), reference(pixels, interpolate_pos_encoding=True).last_hidden_state[:, :1], **CLOSE)


def test_equals_a_timm_model_known_only_by_its_name(tmp_path):
    reference = timm.create_model("vit_tiny_patch16_224").eval()
    pixels = noise(1, 3, 224, 224)
    save_for_hf(reference, tmp_path, safe_serialization=True)
    assert_close(open_backbone(tmp_path, 224)(pixels), reference.forward_features(pixels)[:, :1], **CLOSE)


def test_equals_transformers_on_the_real_dinov2():
    name = "facebook/dinov2-small"
    pixels = noise(2, 3, 112, 112)
    ours = open_backbone(name, 112)(pixels)
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(pixels).last_hidden_state[:, :1]
    assert_close(ours, expected, atol=1e-3, rtol=1e-3)


def test_prompt_tokens_get_the_position_embedding_of_the_class_token(tmp_path):
    reference = save_tiny_timm_vit(tmp_path)
    pixels = noise(2, 3, 32, 32)
    prompts = noise(2, 5, 32)
    tokens = reference._pos_embed(reference.patch_embed(pixels))
    tokens = torch.cat([tokens[:, :1], prompts + reference.pos_embed[:, :1], tokens[:, 1:]], dim=1)
    assert_close(
        open_backbone(tmp_path)(pixels, prompts=prompts), reference.norm(reference.blocks(tokens))[:, :6], **CLOSE
    )


def test_adapters_equal_a_low_rank_update_and_a_layer_beside_the_mlp(tmp_path):
    reference = save_tiny_timm_vit(tmp_path)
    pixels = noise(2, 3, 32, 32)
    updates = {"qkv": noise(32, 96, seed=1) / 20, "mlp": noise(32, 32, seed=2) / 20}
    for update in updates.values():
        update.requires_grad_()
    ours = open_backbone(tmp_path)(
        pixels, adapters=lambda block, site, tokens: tokens @ updates[site] if block != 1 else None
    )

    tokens = reference._pos_embed(reference.patch_embed(pixels))
    for index, block in enumerate(reference.blocks):
        if index != 1:
            block.attn.qkv.register_forward_hook(lambda _, inputs, outputs: outputs + inputs[0] @ updates["qkv"])
        tokens = tokens + block.attn(block.norm1(tokens))
        tokens = tokens + block.mlp(block.norm2(tokens)) + (tokens @ updates["mlp"] if index != 1 else 0)
    assert_same_with_gradients(ours, reference.norm(tokens)[:, :1], list(updates.values()))


def test_the_output_and_the_gradient_in_bfloat16_are_close_to_float32(backbone):
    def run(dtype):
        prefix = noise(4, 2, 2, 3, 16).requires_grad_()
        features = open_backbone(backbone, dtype=dtype).for_training()(noise(4, 3, 32, 32), prefixes=lambda *_: prefix)
        (features * noise(4, 1, 32, seed=1)).sum().backward()
        return features, prefix.grad

    for rounded, exact in zip(run(torch.bfloat16), run(torch.float32), strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (rounded - exact).norm() / exact.norm() < 0.03


def test_an_image_size_that_is_not_a_multiple_of_the_patch_size_is_refused(backbone):
    with pytest.raises(SettingsError, match="image_size=32 or 40"):
        open_backbone(backbone, 36)
