import json
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from evergrow import ModelError, SettingsError
from evergrow.data.images.transforms import centre_view
from evergrow.encoders.session import Session
from evergrow.encoders.text_tower import SiglipText
from support import EACH_PART, FIRST, SECOND, export_onnx, picture, pictures

AWKWARD_NAME = 'caf\xe9 "noir"'
MANUAL = Path(__file__).parents[1] / "docs/how-to/export.md"


@pytest.fixture
def shop(tiny, tmp_path):
    """A model in the folder `shop`. One class has a name that JSON has to escape."""
    images, _ = pictures(FIRST)
    model = tiny("fast").learn(images, [AWKWARD_NAME] * 6 + ["red"] * 6).learn(pictures(SECOND))
    model.save(tmp_path / "shop")
    return model


@pytest.mark.parametrize(("method", "head"), EACH_PART)
def test_the_file_predicts_as_the_model_at_any_batch_size(tiny, tmp_path, method, head):
    model = tiny(method=method, head=head, learning_rate=0.02).learn(pictures(FIRST)).learn(pictures(SECOND))
    model.save(tmp_path / "shop")
    export_onnx(tmp_path / "shop", tmp_path / "out/shop.onnx")
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["shop.onnx"]
    assert b"evergrow/" not in (tmp_path / "out/shop.onnx").read_bytes()

    session = onnxruntime.InferenceSession(tmp_path / "out/shop.onnx")
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    images = pictures(FIRST + SECOND, 2, start=50)[0]
    steps = metadata["preprocessing"]
    sides = steps["image_size"], steps["short_side"]
    pixels = np.stack([centre_view(Image.fromarray(image), *sides) for image in images]) / 255
    pixels = ((pixels - steps["mean"]) / steps["std"]).transpose(0, 3, 1, 2).astype(np.float32)
    assert metadata["classes"] == model.classes
    expected = model.predict_proba(images)
    for count in (1, 3, 10):
        (exported,) = session.run(["probabilities"], {"pixels": pixels[:count]})
        np.testing.assert_allclose(exported, expected[:count], rtol=1e-3)


@pytest.mark.parametrize("with_photos", [[], ["red"], FIRST])
def test_the_file_scores_name_only_classes_and_novelty_without_the_text_tower(
    tiny, siglip, tmp_path, monkeypatch, with_photos
):
    model = tiny("default", backbone=siglip).add("blue", "cyan")
    if with_photos:
        model.learn(pictures(with_photos))
    model.save(tmp_path / "shop")
    monkeypatch.delattr(SiglipText, "embed")
    export_onnx(tmp_path / "shop", tmp_path / "shop.onnx")
    images = [Image.fromarray(image).resize((32, 32)) for image in pictures(FIRST + SECOND, 1, start=50)[0]]
    pixels = (np.stack(images).transpose(0, 3, 1, 2) / 127.5 - 1).astype(np.float32)
    probabilities, novelty, unknown = onnxruntime.InferenceSession(tmp_path / "shop.onnx").run(None, {"pixels": pixels})
    expected = model.predict(images)
    assert probabilities.max(1) == pytest.approx([best.confidence for best in expected], abs=1e-3)
    assert novelty == pytest.approx([best.novelty for best in expected], abs=1e-3)
    assert unknown.tolist() == [best.unknown for best in expected]


def test_the_manuals_example_runs_without_torch(shop, tmp_path):
    command = [sys.executable, "-m", "evergrow", "export", "shop", "shop.onnx"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.stderr == "Exporting.\n"
    assert process.returncode == 0
    Image.fromarray(picture("green", 9)).save(tmp_path / "shelf.jpg")
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    program = f"import sys; sys.modules.update(torch=None, evergrow=None)\n{example[1]}"
    printed = subprocess.check_output([sys.executable, "-Xutf8", "-c", program], cwd=tmp_path, encoding="utf-8")
    label, _, confidence = printed.rpartition(" ")
    (best,) = shop.predict(tmp_path / "shelf.jpg")
    assert label == AWKWARD_NAME
    assert best.label == AWKWARD_NAME
    assert float(confidence) == pytest.approx(best.confidence, abs=1e-3)


def test_a_file_that_disagrees_with_the_model_is_not_written(shop, tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: [output**1.01 for output in run(*given)])
    (tmp_path / "shop.onnx").write_text("earlier")
    with pytest.raises(ModelError, match="nothing was written"):
        export_onnx(tmp_path / "shop", tmp_path / "shop.onnx")
    assert (tmp_path / "shop.onnx").read_text() == "earlier"


@pytest.mark.parametrize(("share", "differing", "written"), [(0.16, 1, True), (0.16, 2, False), (0, 1, False)])
def test_one_test_image_may_differ_only_if_tokens_merge(tiny, siglip, tmp_path, monkeypatch, share, differing, written):
    tiny("default", backbone=siglip, merged_share=share).learn(pictures(FIRST)).save(tmp_path / "shop")

    class Inexact(Session):
        def run(self, pixels):
            confidences, *others = super().run(pixels)
            confidences[:differing] *= 0.9
            return [confidences, *others]

    monkeypatch.setattr("evergrow.export.onnx_file.Session", Inexact)
    outcome = nullcontext() if written else pytest.raises(ModelError, match="nothing was written")
    with outcome:
        export_onnx(tmp_path / "shop", tmp_path / "shop.onnx")
    assert (tmp_path / "shop.onnx").exists() == written


@pytest.mark.parametrize(
    ("name", "message"), [("shop/manifest.json", r"ends in \.onnx"), ("shop/manifest.json/a.onnx", "cannot be written")]
)
def test_an_unusable_destination_is_refused(shop, tmp_path, name, message):
    with pytest.raises(SettingsError, match=message):
        export_onnx(tmp_path / "shop", tmp_path / name)
