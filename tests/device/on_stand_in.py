"""Every method and head on the stand-in device. test_stand_in.py runs these tests in a process of their own."""

import json

import pytest
import torch

from evergrow import Classifier
from evergrow.cli import main
from evergrow.encoders import views
from evergrow.recipes.components import METHODS
from evergrow.research.models import TrainedModel
from evergrow.research.training import batches, hardware
from evergrow.research.training.loop import Trainer
from stand_in import DEVICE, NAME, RefusedError
from support import (
    COLOURS,
    EACH_PART,
    FIRST,
    PAIRS,
    SECOND,
    SMALL_HEADS,
    THIRD,
    assert_alike,
    internals,
    pictures,
    write_folders,
)


@pytest.fixture(autouse=True)
def accept_stand_in(monkeypatch):
    """Make evergrow accept the device's name, and keep a task's images on the device as it does on a GPU."""
    choose_device = hardware._choose_device

    def choose_stand_in(name, ranks):
        return DEVICE if name == NAME else choose_device(name, ranks)

    monkeypatch.setattr(hardware, "_choose_device", choose_stand_in)
    monkeypatch.setattr("evergrow.encoders.hardware.DEVICES", f"cpu|{NAME}")
    for device_type in (NAME, "cpu"):
        monkeypatch.setitem(batches.MAX_DEVICE_BYTES, device_type, 10**6)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda tensor: tensor + torch.ones(2), "two devices"),
        (lambda tensor: torch.cat([torch.ones(2), tensor]), "two devices"),
        (lambda tensor: torch.ones(2)[tensor.long()], "two devices"),
        (lambda tensor: tensor.uniform_(generator=torch.Generator()), "CPU generator"),
        (lambda tensor: tensor.double(), "float64"),
        (lambda _: torch.ones(2, dtype=torch.float64).to(DEVICE), "float64"),
    ],
)
def test_the_device_refuses_what_a_gpu_would(fault, message):
    with pytest.raises(RefusedError, match=message):
        fault(torch.ones(2, device=DEVICE))


@pytest.mark.parametrize(("method", "head"), PAIRS)
def test_learn_save_load_learn_and_predict(tiny, tmp_path, bert, method, head):
    guided = {"guidance": "lgcl", "text_encoder": bert} if METHODS[method].trains and head == "linear" else {}

    def model_on(device):
        model = tiny(method=method, head=head, epochs=1, device=device, **guided)
        model.learn(pictures(FIRST, 2)).learn(pictures(SECOND, 2)).save(tmp_path / device)
        model = Classifier.load(tmp_path / device, device=device, precision="float32").learn(pictures(THIRD, 2))
        if internals(model).recipe.is_revisable():
            model.learn(pictures(FIRST[:1], 2, start=2)).remove("blue")
        return model

    model = model_on(NAME)
    if isinstance(internals(model), TrainedModel):
        assert {tensor.device for tensor in internals(model).learner.state_dict().values()} <= {DEVICE}
    assert internals(model).backbone.extractor.backbone.norms.device == DEVICE
    assert_alike(model, model_on("cpu"), within=0.01)
    assert model.evaluate(pictures(FIRST, 2)).images == 4


def test_the_other_backbones(tiny, other_backbone):
    def model_on(device):
        return tiny("classic", backbone=other_backbone, device=device, epochs=1).learn(pictures(FIRST, 2))

    assert_alike(model_on(NAME), model_on("cpu"), within=0.05)


def test_names_and_corrections(tiny, siglip):
    def model_on(device):
        model = tiny("tuned", backbone=siglip, device=device, least_error=0, epochs=1).add("black", "red")
        model.learn(pictures(FIRST, 3)).learn(pictures(SECOND, 3)).learn(pictures(["red"], 1)[0], label="blue")
        return model.forget(pictures(["cyan"], 1)[0]).rename("cyan", "white").merge("yellow", into="green")

    assert_alike(model_on(NAME), model_on("cpu"), within=0.05)


@pytest.mark.parametrize(("method", "head"), EACH_PART)
def test_a_benchmark_resumes_after_an_interruption(backbone, tmp_path, monkeypatch, method, head):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "test"):
        write_folders(tmp_path / "colours" / split, list(COLOURS)[:4], 1)
    line = f"bench colours --out out --recipe convprompt --set method={method} --head {head} --epochs 2"
    line += f" --backbone {backbone} --image-size 32 --device {NAME}"
    line += "".join(f" --set {key}={value}" for key, value in SMALL_HEADS.get(head, {}).items())
    take_step = Trainer.step
    step_count = 0

    def step(*args):
        nonlocal step_count
        step_count += 1
        if step_count == 4:  # after the second task's first epoch
            raise KeyboardInterrupt
        take_step(*args)

    monkeypatch.setattr(Trainer, "step", step)
    statuses = []
    for _ in range(2):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        statuses.append(ended.value.code)

    if step_count > 2:
        assert statuses == [130, 0]
        assert step_count == 5  # four steps, and the one that was interrupted
    else:  # RanPAC trains only on its first task, and some recipes never train
        assert statuses == [0, 0]
        assert step_count == (2 if method == "ranpac" else 0)
    (run,) = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert run["environment"]["device"] == str(DEVICE)
    assert len(run["matrix"]) == 2


def test_a_benchmark_prepares_each_test_image_once(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "colours/train", list(COLOURS)[:4], 1)
    write_folders(tmp_path / "colours/test", list(COLOURS)[:4], 3)
    make_views = views.make_views
    prepared_images = []

    def counting_make_views(images, groups, preprocessing):
        prepared_images.extend(images[index] for group in groups for index in group)
        return make_views(images, groups, preprocessing)

    monkeypatch.setattr(views, "make_views", counting_make_views)
    line = f"bench colours --out out --recipe convprompt --set method=l2p --epochs 1 --backbone {backbone}"
    with pytest.raises(SystemExit, match="0"):
        main(f"{line} --image-size 32 --device {NAME}".split())
    assert len(prepared_images) == 12
