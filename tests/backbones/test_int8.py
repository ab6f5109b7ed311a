import copy
import platform

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from evergrow import Classifier, ModelError, SettingsError
from evergrow.backbones import int8, kernels
from evergrow.backbones.weights import Affine
from evergrow.export import runtime
from evergrow.export.onnx import export_onnx
from evergrow.export.runtime import ExportedModel
from evergrow.export.session import session_of
from evergrow.model import answers
from evergrow.utils.progress import Progress
from support import FIRST, SECOND, noise, pictures, save_tiny_timm

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="int8 needs an x86 CPU")

PROBES, LABELS = pictures(FIRST + SECOND, 2, start=50)


def errors(weight, samples, inputs):
    """Each token's, as a share of its output."""
    layer = kernels.Linear(Affine(weight, noise(len(weight))), torch.device("cpu"), torch.float32)
    return (int8.Linear(layer, samples)(inputs[None]) - layer(inputs))[0].norm(dim=1) / layer(inputs).norm(dim=1)


def test_a_huge_channel_costs_the_others_no_precision():
    sizes, weight = torch.ones(128), noise(32, 128)
    sizes[7], weight[:, 7] = 1000, 0.001
    assert errors(weight, F.gelu(noise(50, 128, seed=1)) * sizes, F.gelu(noise(9, 128, seed=2)) * sizes).max() < 0.02


def test_tokens_far_outside_the_samples_are_not_clipped():
    assert errors(noise(32, 128), noise(50, 128, seed=1), noise(3, 128) * torch.tensor([[0], [1], [500]])).max() < 0.02


def test_the_largest_inputs_and_weights_do_not_overflow():
    assert errors(torch.ones(32, 128), torch.ones(5, 128), torch.ones(3, 128)).max() < 0.01


@pytest.mark.parametrize("recipe", ["default", "convprompt", "l2p"])
def test_a_model_and_its_file_answer_in_int8_whatever_the_batch(tiny, siglip, backbone, tmp_path, recipe):
    model = tiny(recipe, backbone=siglip) if recipe == "default" else tiny(recipe, head="prototype")
    model.learn(pictures(FIRST)).learn(pictures(SECOND)).save(tmp_path / "shop")
    own, rounded = model.predict(PROBES), Classifier.load(tmp_path / "shop", device="cpu", precision="int8")
    assert 0 < np.linalg.norm(rounded.embed(PROBES) - model.embed(PROBES)) < 0.05 * np.linalg.norm(model.embed(PROBES))
    assert np.array_equal(rounded.embed(PROBES)[3], copy.deepcopy(rounded).embed(PROBES[3])[0])

    export_onnx(tmp_path / "shop", file := tmp_path / "shop.onnx", None, Progress(), int8=True)
    assert b"MatMulInteger" in file.read_bytes()
    for found in (
        rounded.predict(PROBES),
        list(answers.predict(ExportedModel(file), PROBES, answers.Question(), Progress())),
    ):
        assert [best.label for best in found] == [best.label for best in own]
        assert [best.confidence for best in found] == pytest.approx([best.confidence for best in own], abs=0.05)
    pixels, session = (noise(3, 3, 32, 32) * torch.tensor([0.1, 1, 30])[:, None, None, None]).numpy(), session_of(file)
    together, alone = (session.run(["probabilities"], {"pixels": part})[0][0] for part in (pixels, pixels[:1]))
    assert together == pytest.approx(alone, abs=1e-3)


def test_a_full_batch_gets_the_same_answers_on_a_thread_for_each_image(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "CORES", 2)
    tiny("fast").learn(pictures(FIRST + SECOND)).save(tmp_path / "shop")
    export_onnx(tmp_path / "shop", file := tmp_path / "shop.onnx", None, Progress(), int8=True)
    photos, model, opened_earlier = pictures(FIRST, 8, start=70)[0], ExportedModel(file), ExportedModel(file)

    def predicted(model, photos):
        return [best.confidence for best in answers.predict(model, photos, answers.Question(), Progress())]

    alone = [confidence for photo in photos for confidence in predicted(model, [photo])]
    assert (predicted(model, photos), bool(model._one_thread)) == (alone, True)
    file.write_bytes(file.read_bytes().replace(b'"green"', b'"other"'))
    assert (predicted(opened_earlier, photos), opened_earlier._one_thread) == (alone, None)


@pytest.mark.parametrize("recipe", ["default", "convprompt"])
def test_a_folder_gives_each_image_of_a_batch_a_thread_and_the_same_feature(
    tiny, siglip, tmp_path, monkeypatch, two_threads, recipe
):
    model = tiny(recipe, backbone=siglip) if recipe == "default" else tiny(recipe)
    model.learn(pictures(FIRST)).save(tmp_path / "shop")
    photos, rounded = (
        pictures(FIRST, 8, start=70)[0],
        Classifier.load(tmp_path / "shop", device="cpu", precision="int8"),
    )
    alone, product, seen = np.vstack([rounded.embed(photo) for photo in photos]), int8._packed_product, set()

    def watched(*operands):
        seen.add((torch.get_num_threads(), torch.is_grad_enabled()))
        return product(*operands)

    monkeypatch.setattr(int8, "_packed_product", watched)
    assert np.array_equal(rounded.embed(photos), alone)
    assert seen == {(1, False), (2, False)}


def test_frozen_features_are_learned_in_int8_and_training_is_refused(tiny, tmp_path):
    model = tiny("default", precision="int8").learn(pictures(FIRST))
    with pytest.raises(SettingsError, match="needs training, which int8 cannot do"):
        model.learn(pictures(SECOND), least_error=0)
    model.learn(pictures(SECOND)).save(tmp_path)
    assert [best.label for best in Classifier.load(tmp_path, precision="float32").predict(PROBES)] == LABELS


def test_a_convnet_and_a_changed_operator_are_refused_by_name(tiny, tmp_path, monkeypatch):
    save_tiny_timm(tmp_path, "test_resnet")
    with pytest.raises(SettingsError, match="cannot run in int8"):
        tiny("fast", backbone=tmp_path, precision="int8").learn(pictures(FIRST))
    monkeypatch.setattr(int8, "_packed_product", lambda *_: torch.zeros(1))
    with pytest.raises(SettingsError, match=r"int8 does not run .*products are wrong"):
        tiny("fast", precision="int8")


def test_a_file_that_int8_spoils_is_not_written(tiny, tmp_path, monkeypatch):
    tiny("fast").learn(pictures(FIRST + SECOND)).save(tmp_path / "shop")
    monkeypatch.setattr(int8, "LARGEST_WEIGHT", 0.1)
    with pytest.raises(ModelError, match="Leave --int8 out"):
        export_onnx(tmp_path / "shop", tmp_path / "shop.onnx", None, Progress(), int8=True)
    assert not (tmp_path / "shop.onnx").exists()
