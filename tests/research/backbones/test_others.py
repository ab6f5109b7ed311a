"""The backbones that are not a plain ViT: SigLIP, and any model of timm's."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow import BackboneError, Classifier, SettingsError
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.research.language.encoders import load_text_encoder
from evergrow.utils.reporting import Progress
from support import (
    COLOURS,
    FIRST,
    SECOND,
    export_onnx,
    noise,
    open_backbone,
    picture,
    pictures,
    save_tiny_siglip,
    save_tiny_timm,
)

CLOSE = {"atol": 2e-5, "rtol": 1e-4}
IMAGES, LABELS = pictures(FIRST + SECOND, 2, start=100)


@pytest.mark.parametrize("size", [32, 48])
def test_siglip_and_the_gradient_of_its_norms_equal_transformers(tmp_path, size):
    reference = save_tiny_siglip(tmp_path).vision_model
    ours = open_backbone(tmp_path, size)
    pixels = noise(3, 3, size, size)
    expected = reference(pixels, interpolate_pos_encoding=True).pooler_output
    assert_close(ours.features(pixels), expected, **CLOSE)

    norms = ours.norms.clone().requires_grad_()
    ours.features(pixels, norms).square().sum().backward()
    expected.square().sum().backward()
    layers = [layer for layer in reference.modules() if isinstance(layer, torch.nn.LayerNorm)]
    assert_close(norms.grad[:, 0], torch.stack([layer.weight.grad for layer in layers]), atol=1e-4, rtol=1e-3)


def test_siglips_text_tower_gives_the_checkpoints_logits(tmp_path):
    reference = save_tiny_siglip(tmp_path)
    ours = open_backbone(tmp_path)
    pixels = noise(2, 3, 32, 32)
    tower = ours.pretraining.text_tower
    texts = torch.from_numpy(tower.embed(["Green!", "a photo of red"]))
    logits = tower.scale * F.normalize(ours.features(pixels)) @ texts.T
    tokenizer = load_text_encoder(str(tmp_path), Progress()).tokenizer
    tokens = tokenizer(["green", "a photo of red"], padding="max_length", return_tensors="pt")["input_ids"]
    assert_close(logits + reference.logit_bias, reference(tokens, pixels).logits_per_image, **CLOSE)


def test_siglips_details_are_the_mean_and_spread_of_the_patches_after_two_thirds_of_the_blocks(tmp_path):
    reference = save_tiny_siglip(tmp_path).vision_model
    pixels = noise(3, 3, 32, 32)
    outputs = reference(pixels, output_hidden_states=True)
    patches = F.layer_norm(outputs.hidden_states[2], [32])
    details = 0.7 * F.normalize(patches.mean(1)) + 1.5 * patches.std(1, correction=0).log() / 32**0.5
    expected = torch.cat([F.normalize(outputs.pooler_output), details], dim=1)
    encoding = open_backbone(tmp_path).encode(pixels, EmbeddingOptions(details=True))
    assert_close(encoding.embeddings, expected, **CLOSE)


def test_siglip_sees_the_whole_frame_unless_told_to_crop(tiny, tmp_path):
    save_tiny_siglip(tmp_path)
    wide = np.hstack([picture("red"), picture("red"), picture("green"), picture("red"), picture("red")])
    labels = [
        tiny("fast", backbone=tmp_path, resize=how).learn(pictures(FIRST)).predict(wide)[0].label
        for how in ("auto", "crop")
    ]
    assert labels == ["red", "green"]


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("test_nfnet", {}),
        ("test_vit", {"img_size": 32, "global_pool": "avg"}),
    ],
)
def test_a_timm_model_returns_the_input_of_its_classifier(tmp_path, architecture, arguments):
    reference = save_tiny_timm(tmp_path, architecture, **arguments)
    pixels = noise(2, 3, 32, 32)
    state = torch.get_rng_state()
    ours = open_backbone(tmp_path)
    expected = reference.forward_head(reference.forward_features(pixels), pre_logits=True)
    assert torch.equal(state, torch.get_rng_state())
    assert_close(ours.features(pixels, ours.norms), expected, **CLOSE)
    norms_have_effect = not torch.allclose(ours.features(pixels, 2 * ours.norms), expected)
    assert norms_have_effect == (architecture != "test_nfnet")  # an NFNet has no normalisation layers
    assert_close(ours.features(pixels), expected, **CLOSE)  # the other norms were not left in the network


def test_a_timm_model_with_a_fixed_size_can_be_built_for_another_size(tmp_path):
    save_tiny_timm(tmp_path, "test_vit")
    assert open_backbone(tmp_path, 48).features(noise(1, 3, 48, 48)).shape == (1, 64)
    with pytest.raises(SettingsError, match="does not take this image size"):
        open_backbone(tmp_path, 8)


def test_the_error_names_an_architecture_that_timm_lacks(tmp_path):
    save_tiny_timm(tmp_path, "test_resnet")
    (tmp_path / "config.json").write_text((tmp_path / "config.json").read_text().replace("test_resnet", "absent"))
    with pytest.raises(BackboneError, match=r"timm cannot build .*absent"):
        open_backbone(tmp_path)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("recipe", ["tuned", "fast"])
def test_a_model_learns_two_tasks_and_predicts_the_same_after_reloading(
    tiny, other_backbone, tmp_path, recipe, precision
):
    always_train = {"least_error": 0} if recipe == "tuned" else {}
    model = tiny(recipe, backbone=other_backbone, precision=precision, **always_train)
    model.learn(pictures(FIRST)).learn(pictures(SECOND))
    model.save(tmp_path)
    reloaded = Classifier.load(tmp_path, device="cpu", precision=precision)
    together = reloaded.predict(IMAGES)
    assert together == model.predict(IMAGES)
    assert [best.label for best in together] == LABELS
    assert reloaded.predict(IMAGES[3])[0].confidence == pytest.approx(together[3].confidence, abs=1e-4)
    if recipe == "tuned":
        assert not model._loaded.learner.method.norms.equal(model._loaded.backbone.extractor.backbone.norms)


def test_an_export_contains_the_tuned_norms(tiny, other_backbone, tmp_path):
    model = tiny("tuned", backbone=other_backbone, learning_rate=0.05).learn(pictures(list(COLOURS), 2))
    model.save(tmp_path / "model")
    export_onnx(tmp_path / "model", tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    steps = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    image = Image.fromarray(picture("red") // 2 + picture("blue") // 2).resize((32, 32))
    pixels = ((np.asarray(image) / 255 - steps["mean"]) / steps["std"]).astype(np.float32).transpose(2, 0, 1)
    (confidences,) = session.run(["probabilities"], {"pixels": pixels[None]})
    assert confidences.max() == pytest.approx(model.predict(image)[0].confidence, abs=1e-3)


@pytest.mark.parametrize("recipe", ["convprompt", "l2p", "dualprompt", "coda"])
def test_a_prompt_method_refuses_the_backbone_and_names_it(tiny, other_backbone, recipe):
    with pytest.raises(SettingsError, match=f"{recipe} needs a plain ViT or DINOv2, and .*{other_backbone.name} is"):
        tiny(recipe, backbone=other_backbone).learn(pictures(FIRST))
