"""int8 through the public interface: on a model's folder, and in its file."""

import numpy as np
import pytest

from evergrow import Classifier, ModelError, SettingsError
from evergrow.encoders import int8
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


def test_a_convnet_is_refused(tiny, tmp_path):
    save_tiny_timm(tmp_path, "test_resnet")
    with pytest.raises(SettingsError, match="cannot run in int8"):
        tiny("fast", backbone=tmp_path, precision="int8").learn(pictures(FIRST))


def test_a_file_that_is_too_inexact_in_int8_is_not_written(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "MAX_WEIGHT_LEVEL", 0.1)
    with pytest.raises(ModelError, match="Leave int8 out"):
        tiny("fast").learn(pictures(FIRST + SECOND)).export(tmp_path / "shop.onnx", int8=True)
    assert not (tmp_path / "shop.onnx").exists()
