"""int8 through the public interface: on a model's folder, and in its file."""

import numpy as np
import pytest

from evergrow import Classifier, ModelError, SettingsError
from evergrow.encoders import int8
from support import FIRST, SECOND, pictures, save_tiny_timm

PROBES, LABELS = pictures(FIRST + SECOND, 2, start=50)


@pytest.mark.parametrize("recipe", ["default", "convprompt", "l2p"])
def test_a_model_and_its_file_answer_in_int8_whatever_the_batch(tiny, siglip, tmp_path, recipe):
    model = tiny(recipe, backbone=siglip) if recipe == "default" else tiny(recipe, head="prototype")
    model.learn(pictures(FIRST)).learn(pictures(SECOND)).save(tmp_path / "shop")
    own, rounded = model.predict(PROBES), Classifier.load(tmp_path / "shop", device="cpu", precision="int8")
    assert 0 < np.linalg.norm(rounded.embed(PROBES) - model.embed(PROBES)) < 0.05 * np.linalg.norm(model.embed(PROBES))
    assert np.array_equal(rounded.embed(PROBES)[3], rounded.embed(PROBES[3])[0])

    rounded.export(file := tmp_path / "shop.onnx", int8=True)
    assert b"MatMulInteger" in file.read_bytes()
    for found in rounded.predict(PROBES), Classifier.load(file).predict(PROBES):
        assert [best.label for best in found] == [best.label for best in own]
        assert [best.confidence for best in found] == pytest.approx([best.confidence for best in own], abs=0.05)


def test_frozen_features_are_learned_in_int8_and_training_is_refused(tiny, tmp_path):
    model = tiny("tuned", precision="int8").learn(pictures(FIRST))
    with pytest.raises(SettingsError, match="needs training, which int8 cannot do"):
        model.learn(pictures(SECOND), least_error=0)
    model.learn(pictures(SECOND)).save(tmp_path)
    assert [best.label for best in Classifier.load(tmp_path, precision="float32").predict(PROBES)] == LABELS


def test_a_convnet_is_refused_by_name(tiny, tmp_path):
    save_tiny_timm(tmp_path, "test_resnet")
    with pytest.raises(SettingsError, match="cannot run in int8"):
        tiny("fast", backbone=tmp_path, precision="int8").learn(pictures(FIRST))


def test_a_file_that_int8_spoils_is_not_written(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "MAX_WEIGHT_LEVEL", 0.1)
    with pytest.raises(ModelError, match="Leave int8 out"):
        tiny("fast").learn(pictures(FIRST + SECOND)).export(tmp_path / "shop.onnx", int8=True)
    assert not (tmp_path / "shop.onnx").exists()
