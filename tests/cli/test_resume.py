"""Work that is stopped goes on, and ends as if it never had been."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from evergrow.data import labelled
from evergrow.data.images import batches
from evergrow.encoders.passes import Passes
from evergrow.encoders.session import Session
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.adapters import BottleneckAdapters
from evergrow.research.methods.base import Method
from evergrow.research.methods.ease import Ease
from evergrow.research.training import features, hardware
from evergrow.research.training.loop import Trainer
from evergrow.storage import checkpoints
from evergrow.storage.folder import ModelFolder
from support import FIRST, contents, pictures

BENCH = "bench colours --recipe convprompt --set batch_size=8 --epochs 2"
"""Its tasks have 2, 1 and 1 steps an epoch."""


class Killed(BaseException):
    pass


@pytest.fixture
def flags(small):
    return small[:-2]


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps, and kills the one after `steps.most`."""

    def step(*arguments):
        if step.count == step.most:
            raise Killed
        step.count += 1
        real(*arguments)

    real, step.count, step.most = Trainer.step, 0, None
    monkeypatch.setattr(Trainer, "step", step)
    return step


def outcome(folder):
    (run,) = json.loads(Path(folder, "results.json").read_text())["runs"]
    return (
        run["matrix"],
        run["confusions"],
        run["tasks"],
        json.loads(Path(folder, "seed-0/manifest.json").read_text())["weights"],
    )


def test_a_benchmark_killed_at_any_write_ends_the_same_and_loses_at_most_an_epoch(
    evergrow, flags, colours, steps, monkeypatch
):
    writes, fatal, replace = [], None, Path.replace

    def commit(partial, file):
        if len(writes) == fatal:
            raise Killed
        writes.append(file)
        return replace(partial, file)

    monkeypatch.setattr(Path, "replace", commit)
    evergrow(f"{BENCH} --out whole", *flags)
    assert (steps.count, len(writes)) == (8, 31)
    for number in range(31):
        writes, fatal, steps.count = [], number, 0
        with pytest.raises(Killed):
            evergrow(f"{BENCH} --out {number}", *flags)
        fatal = None
        assert evergrow(f"{BENCH} --out {number}", *flags).status == 0
        assert (outcome(str(number)), steps.count <= 8 + 2) == (outcome("whole"), True)
        assert not Path(f"{number}/.work/seed-0").exists()
        assert used(str(number)) == used("whole")


@pytest.fixture
def encoded(monkeypatch):
    """Counts the images that go through the backbone outside training, and kills the batch after `encoded.most`."""

    def counting(real, is_counted):
        def encode(engine, pixels, *others, **named):
            if is_counted():
                if counter.most is not None and counter.count >= counter.most:
                    raise Killed
                counter.count += len(pixels)
            return real(engine, pixels, *others, **named)

        return encode

    counter = SimpleNamespace(count=0, most=None)
    monkeypatch.setattr(ViT, "stem", counting(ViT.stem, lambda: not torch.is_grad_enabled()))
    monkeypatch.setattr(Session, "run", counting(Session.run, lambda: True))
    return counter


def test_with_saves_due_at_every_step_and_batch_a_kill_loses_none(
    evergrow, flags, colours, steps, encoded, monkeypatch
):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(features, "BATCH", 4)
    command = "bench colours --recipe convprompt --head ridge --set batch_size=3 --epochs 1 --out"
    evergrow(f"{command} whole", *flags)
    work = steps.count, encoded.count
    assert work == (4 + 3 + 3, 2 * 28 + 6 + 10 + 14)
    # In training; then in comparing classes, in measuring them, and in the last scoring.
    for number, (counter, most) in enumerate([(steps, 6), (encoded, 4), (encoded, 16), (encoded, 76)]):
        steps.count, encoded.count, counter.most = 0, 0, most
        with pytest.raises(Killed):
            evergrow(f"{command} {number}", *flags)
        counter.most = None
        evergrow(f"{command} {number}", *flags)
        assert (outcome(str(number)), (steps.count, encoded.count)) == (outcome("whole"), work)


def test_a_frozen_backbone_hashes_decodes_and_encodes_each_image_once(evergrow, flags, colours, encoded, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    with (
        patch.object(batches, "decode", wraps=batches.decode) as decoded,
        patch.object(labelled, "content_of", wraps=labelled.content_of) as hashed,
    ):
        evergrow("bench colours --recipe fast --out out", *flags)
    assert hashed.call_count == decoded.call_count == encoded.count == 28 + 14


def test_ease_takes_a_test_image_through_each_tasks_adapters_once(evergrow, flags, colours, encoded, monkeypatch):
    def scored(out):
        """Give the features of the last task's scoring."""
        passes = []

        def watched(*arguments, real=Passes.embeddings):
            passes.append(real(*arguments))
            return passes[-1]

        with patch.object(Passes, "embeddings", watched):
            evergrow(f"{command} {out}", *flags)
        return np.concatenate(passes[-3:])

    def forward(adapters, vit, images, real=BottleneckAdapters.forward):
        rows = real(adapters, vit, images)
        adapted.append(0 if torch.is_grad_enabled() else len(rows))
        return rows

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(features, "BATCH", 4)
    monkeypatch.setattr(BottleneckAdapters, "forward", forward)
    command, adapted = "bench colours --recipe ease --epochs 2 --out", []
    reused = scored("reused")
    assert sum(adapted) == (12 + 2 * 8 + 3 * 8) + 3 * 14

    encoded.count, encoded.most = 0, 28 + 6 + 10 + 4  # within the first task's images, in the last scoring
    with pytest.raises(Killed):
        scored("killed")
    encoded.most = None
    assert np.array_equal(scored("killed"), reused)

    monkeypatch.setattr(Ease, "widening", Method.widening)
    assert np.array_equal(scored("anew"), reused)


def test_a_process_that_is_really_killed_goes_on(evergrow, flags, colours):
    program = """
import os
from evergrow.cli import main
from evergrow.storage.checkpoints import Checkpoint

def save(self, real=Checkpoint.save):
    real(self)
    if self._folder.name == "task-2":
        os.kill(os.getpid(), 9)

Checkpoint.save = save
main()
"""
    killed = subprocess.run([sys.executable, "-c", program, *BENCH.split(), "--out", "out", *flags])
    assert killed.returncode == -9
    status, _, err = evergrow(f"{BENCH} --out out --set drift_penalty=1", *flags)
    assert (status, "unfinished run with other settings" in err) == (2, True)
    assert "Task 2 goes on after step 1 of 2" in evergrow(f"{BENCH} --out out", *flags).err
    evergrow(f"{BENCH} --out whole", *flags)
    assert outcome("out") == outcome("whole")


@pytest.fixture
def machine(monkeypatch):
    """Moves the run to a CPU of this name, on which `auto` is this precision."""

    def move(cpu, dtype):
        monkeypatch.setattr("evergrow.research.bench.benchmark.cpu_name", lambda: cpu)
        monkeypatch.setattr(hardware, "is_native", lambda asked, _: asked == dtype)

    return move


def used(folder):
    (run,) = json.loads(Path(folder, "results.json").read_text())["runs"]
    return [(each["cpu"], each["precision"], each["tasks"]) for each in run["environments"]]


@pytest.mark.parametrize(
    ("dtype", "listed", "expected", "more_steps"),
    [
        (torch.bfloat16, True, [("old", "float32", [1]), ("new", "bfloat16", [2, 3])], 4),
        (torch.bfloat16, False, [(None, "float32", [1]), ("new", "bfloat16", [2, 3])], 4),
        (torch.float32, True, [("old", "float32", [1, 2]), ("new", "float32", [2, 3])], 3),
    ],
)
def test_a_run_goes_on_on_another_machine_and_records_both(
    evergrow, flags, colours, steps, machine, dtype, listed, expected, more_steps
):
    machine("old", torch.float32)
    steps.most = 5  # within the second task
    with pytest.raises(Killed):
        evergrow(f"{BENCH} --out out", *flags)
    if not listed:
        state = json.loads((file := Path("out/.work/seed-0/state.json")).read_text())
        file.write_text(json.dumps({key: state[key] for key in state if key != "environments"}))
    machine("new", dtype)
    steps.count, steps.most = 0, None
    status, _, err = evergrow(f"{BENCH} --out out --precision bfloat16", *flags)
    assert (status, "unfinished run in float32" in err) == (2, True)
    assert evergrow(f"{BENCH} --out out", *flags).status == 0
    assert (used("out"), steps.count) == (expected, more_steps)
    evergrow("report out --out page.html")
    assert "tasks 2, 3" in Path("page.html").read_text("utf-8")


def test_test_features_are_not_reused_in_another_precision(evergrow, flags, colours, encoded, machine):
    machine("old", torch.float32)
    encoded.most = 12 + 6
    with pytest.raises(Killed):
        evergrow("bench colours --recipe fast --out out", *flags)
    machine("new", torch.bfloat16)
    encoded.count, encoded.most = 0, None
    evergrow("bench colours --recipe fast --out out", *flags)
    assert encoded.count == 16 + 14


def test_learn_goes_on_and_leaves_the_model_as_it_was_meanwhile(evergrow, shop, steps, cache):
    command, before = "second --epochs 3 --set batch_size=9", contents(shop)
    shutil.copytree(shop, "whole")
    evergrow(f"learn whole {command}")
    steps.count, steps.most = 0, 5
    with pytest.raises(Killed):
        evergrow(f"learn shop {command}")
    assert contents(shop) == before
    steps.count, steps.most = 0, None
    evergrow(f"learn shop {command}")
    assert (steps.count, ModelFolder("shop").manifest().stamp) == (2, ModelFolder("whole").manifest().stamp)
    assert not list(cache.rglob("*.safetensors"))


@pytest.mark.parametrize("change", ["nothing", "an image", "a setting", "the checkpoint"])
def test_a_checkpoint_serves_only_the_same_work(tiny, steps, tmp_path, change):
    images, labels = pictures(FIRST)
    tiny().learn(images, labels, checkpoints=tmp_path)
    if change == "an image":
        images[3] = images[3][::-1]
    if change == "the checkpoint":
        next(tmp_path.iterdir()).write_bytes(b"damaged")
    steps.count = 0
    tiny().learn(images, labels, checkpoints=tmp_path, seed=int(change == "a setting"))
    assert steps.count == (0 if change == "nothing" else 6)


def test_a_place_that_takes_no_checkpoint_costs_only_a_warning(tiny, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert tiny().learn(pictures(FIRST), checkpoints=tmp_path / "file/inner").classes == FIRST
    assert caplog.text.count("cannot resume") == 1
