"""The whole life of a model on the stand-in device. test_stand_in.py runs these tests, in a process of their own."""

import json

import pytest
import torch

from evergrow import Classifier
from evergrow.cli import main
from evergrow.recipes.components import METHODS
from evergrow.research.training import feed, hardware
from evergrow.research.training.loop import Trainer
from stand_in import DEVICE, NAME, RefusedError
from support import COLOURS, EACH_PART, FIRST, PAIRS, SECOND, SMALL_HEADS, THIRD, assert_alike, pictures, write_folders


@pytest.fixture(autouse=True)
def known(monkeypatch):
    """evergrow takes the device's name, and holds a task's images on it as it does on a GPU."""
    real = hardware._device
    monkeypatch.setattr(hardware, "_device", lambda name, ranks: DEVICE if name == NAME else real(name, ranks))
    monkeypatch.setattr("evergrow.encoders.hardware.DEVICES", f"cpu|{NAME}")
    for kind in (NAME, "cpu"):
        monkeypatch.setitem(feed.HELD_BYTES, kind, 10**6)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda here: here + torch.ones(2), "two devices"),
        (lambda here: torch.cat([torch.ones(2), here]), "two devices"),
        (lambda here: torch.ones(2)[here.long()], "two devices"),
        (lambda here: here.uniform_(generator=torch.Generator()), "CPU generator"),
        (lambda here: here.double(), "float64"),
        (lambda _: torch.ones(2, dtype=torch.float64).to(DEVICE), "float64"),
    ],
)
def test_the_device_refuses_what_a_gpu_would(fault, message):
    with pytest.raises(RefusedError, match=message):
        fault(torch.ones(2, device=DEVICE))


@pytest.mark.parametrize(("method", "head"), PAIRS)
def test_learn_save_load_learn_and_predict(tiny, tmp_path, bert, method, head):
    guided = {"guidance": "lgcl", "text_encoder": bert} if METHODS[method].trains and head == "linear" else {}

    def life(device):
        model = tiny(method=method, head=head, epochs=1, device=device, **guided)
        model.learn(pictures(FIRST, 2)).learn(pictures(SECOND, 2)).save(tmp_path / device)
        model = Classifier.load(tmp_path / device, device=device, precision="float32").learn(pictures(THIRD, 2))
        return model.learn(pictures(FIRST[:1], 2, start=2)).remove("blue") if model._loaded.recipe.grows() else model

    there, here = life(NAME), life("cpu")
    assert {tensor.device for tensor in there._loaded.learner.state_dict().values()} <= {DEVICE}
    assert there._loaded.backbone.extractor.backbone.norms.device == DEVICE
    assert_alike(there, here, within=0.01)
    assert there.evaluate(pictures(FIRST, 2)).images == 4


def test_the_other_backbones(tiny, other_backbone):
    there, here = (tiny("classic", backbone=other_backbone, device=device, epochs=1) for device in (NAME, "cpu"))
    assert_alike(there.learn(pictures(FIRST, 2)), here.learn(pictures(FIRST, 2)), within=0.05)


def test_names_and_corrections(tiny, siglip):
    def life(device):
        model = tiny("tuned", backbone=siglip, device=device, least_error=0, epochs=1).add("black", "red")
        model.learn(pictures(FIRST, 3)).learn(pictures(SECOND, 3)).learn(pictures(["red"], 1)[0], label="blue")
        return model.forget(pictures(["cyan"], 1)[0]).rename("cyan", "white").merge("yellow", into="green")

    assert_alike(life(NAME), life("cpu"), within=0.05)


@pytest.mark.parametrize(("method", "head"), EACH_PART)
def test_a_benchmark_that_is_stopped_and_goes_on(backbone, tmp_path, monkeypatch, method, head):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "test"):
        write_folders(tmp_path / "colours" / split, list(COLOURS)[:4], 1)
    line = f"bench colours --out out --recipe convprompt --set method={method} --head {head} --epochs 2"
    line += f" --backbone {backbone} --image-size 32 --device {NAME}"
    line += "".join(f" --set {key}={value}" for key, value in SMALL_HEADS.get(head, {}).items())
    steps, real = [], Trainer.step

    def step(*given):
        steps.append(1)
        if len(steps) == 4:  # after the second task's first epoch
            raise KeyboardInterrupt
        real(*given)

    monkeypatch.setattr(Trainer, "step", step)
    statuses = []
    for _ in range(2):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        statuses.append(ended.value.code)
    (run,) = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert (statuses, len(steps)) == (([130, 0], 5) if len(steps) > 2 else ([0, 0], 2 * (method == "ranpac")))
    assert (run["environment"]["device"], len(run["matrix"])) == (str(DEVICE), 2)
