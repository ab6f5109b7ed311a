"""int8 through the public interface: on a model's folder, and in its file."""

import subprocess
import sys

import numpy as np
import pytest

from evergrow import Classifier, ModelError, SettingsError
from evergrow.encoders import int8_layers
from evergrow.encoders.hardware import is_x86
from support import FIRST, SECOND, pictures, save_tiny_timm

IMAGES, LABELS = pictures(FIRST + SECOND, 2, start=50)


@pytest.mark.parametrize("recipe", ["default", "convprompt", "l2p"])
def test_a_model_and_its_file_predict_in_int8_as_in_float32(tiny, siglip, tmp_path, recipe):
    model = tiny(recipe, backbone=siglip) if recipe == "default" else tiny(recipe, head="prototype")
    model.learn(pictures(FIRST)).learn(pictures(SECOND)).save(tmp_path / "shop")
    quantised = Classifier.load(tmp_path / "shop", device="cpu", precision="int8")

    exact = model.embed(IMAGES)
    rounded = quantised.embed(IMAGES)
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
    assert np.array_equal(quantised.embed(IMAGES[3])[0], rounded[3])  # the batch has no effect

    file = tmp_path / "shop.onnx"
    quantised.export(file, int8=True)
    assert b"MatMulInteger" in file.read_bytes()
    expected = model.predict(IMAGES)
    for found in quantised.predict(IMAGES), Classifier.load(file).predict(IMAGES):
        assert [best.label for best in found] == [best.label for best in expected]
        assert [best.confidence for best in found] == pytest.approx([best.confidence for best in expected], abs=0.05)


def test_a_model_learns_in_int8_unless_the_task_needs_training(tiny, tmp_path):
    model = tiny("tuned", precision="int8").learn(pictures(FIRST))
    with pytest.raises(SettingsError, match="needs training, which int8 cannot do"):
        model.learn(pictures(SECOND), least_error=0)
    model.learn(pictures(SECOND)).save(tmp_path)
    assert [best.label for best in Classifier.load(tmp_path, precision="float32").predict(IMAGES)] == LABELS


@pytest.mark.skipif(not is_x86(), reason="int8 is the default only on x86")
@pytest.mark.parametrize(
    ("recipe", "is_quantised"),
    [("default", True), ("fast", True), ("classic-fast", True), ("tuned", False), ("l2p", False), ("ranpac", False)],
)
def test_only_frozen_recipes_run_in_int8_by_default(tiny, tmp_path, recipe, is_quantised):
    tiny(recipe).learn(pictures(FIRST)).save(tmp_path)
    by_default = Classifier.load(tmp_path).embed(IMAGES)
    in_int8 = Classifier.load(tmp_path, precision="int8").embed(IMAGES)
    assert np.array_equal(by_default, in_int8) == is_quantised


def test_rebuilding_with_a_recipe_that_trains_does_not_inherit_int8(tiny, backbone):
    images, labels = pictures(FIRST)
    frozen = tiny("fast", precision="auto").learn(images, labels)
    rebuilt = frozen.rebuild((images, labels), "l2p", backbone=backbone, image_size=32, epochs=1)
    assert rebuilt.info()["recipe"]["method"] == "l2p"


@pytest.mark.parametrize("precision", ["auto", "float32", "bfloat16"])
def test_a_frozen_model_on_a_cpu_never_imports_pytorch(tiny, siglip, tmp_path, precision):
    tiny("default", backbone=siglip).learn(pictures(FIRST)).save(tmp_path)
    program = f"""
import sys
from PIL import Image
from evergrow import Classifier
from evergrow.encoders import hardware

hardware._cpu_info = lambda: "avx512_bf16"
model = Classifier.load(sys.argv[1], device="cpu", precision="{precision}")
model.learn([Image.new("RGB", (32, 32), "pink")], ["pink"]).predict(Image.new("RGB", (32, 32)))
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "False\n"


def test_a_tuned_model_that_merges_tokens_does_not_depend_on_the_batch_in_bfloat16(tiny, siglip):
    settings = {"backbone": siglip, "image_size": 56, "merged_share": 0.2}
    embeddings = tiny("tuned", precision="bfloat16", **settings).embed(IMAGES)
    assert np.array_equal(embeddings[3:4], tiny("tuned", **settings).embed(IMAGES[3]))


def test_a_frozen_convnet_is_not_quantised_by_default(tiny, tmp_path):
    save_tiny_timm(tmp_path, "test_resnet")
    model = tiny("fast", backbone=tmp_path, precision="auto").learn(pictures(FIRST + SECOND))
    assert len(model.predict(IMAGES)) == len(IMAGES)


def test_a_convnet_is_refused(tiny, tmp_path):
    save_tiny_timm(tmp_path, "test_resnet")
    with pytest.raises(SettingsError, match="cannot run in int8"):
        tiny("fast", backbone=tmp_path, precision="int8").learn(pictures(FIRST))


def test_a_file_that_is_too_inexact_in_int8_is_not_written(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(int8_layers, "MAX_WEIGHT_LEVEL", 0.1)
    with pytest.raises(ModelError, match="Leave int8 out"):
        tiny("fast").learn(pictures(FIRST + SECOND)).export(tmp_path / "shop.onnx", int8=True)
    assert not (tmp_path / "shop.onnx").exists()
