"""Work that is interrupted resumes, and ends with the same result as if it had never been interrupted."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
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
from evergrow.research.training import embeddings, hardware
from evergrow.research.training.loop import Trainer
from evergrow.storage import checkpoints
from evergrow.storage.model_folder import ModelFolder
from support import FIRST, contents, forget_shared_backbones, pictures

# The three tasks of the fixture `colours` have 12, 8 and 8 training images, and 6, 4 and 4 test images.
TRAINING_IMAGES = 28
TEST_IMAGES = 14

BENCH = "bench colours --recipe convprompt --set batch_size=8 --epochs 2"
"""The tasks of this benchmark take 4, 2 and 2 steps."""


class Killed(BaseException):
    """Stands for a kill, which no handler in evergrow catches."""


@dataclass
class Counter:
    """Counts units of work, and kills the first attempt to do more once `limit` is reached."""

    count: int = 0
    limit: int | None = None

    def add(self, amount=1):
        if self.limit is not None and self.count >= self.limit:
            raise Killed
        self.count += amount

    def reset(self, limit=None):
        self.count = 0
        self.limit = limit


@pytest.fixture
def flags(backbone):
    return ["--backbone", str(backbone), "--image-size", "32"]


@pytest.fixture
def steps(monkeypatch):
    """A counter of training steps."""
    counter = Counter()
    step = Trainer.step

    def counted_step(*args):
        counter.add()
        step(*args)

    monkeypatch.setattr(Trainer, "step", counted_step)
    return counter


@pytest.fixture
def encoded(monkeypatch):
    """A counter of the images that go through the backbone outside training, in PyTorch or in ONNX Runtime."""
    counter = Counter()
    pytorch_stem = ViT.stem
    onnx_run = Session.run

    def counted_stem(vit, pixels, *args, **kwargs):
        if not torch.is_grad_enabled():
            counter.add(len(pixels))
        return pytorch_stem(vit, pixels, *args, **kwargs)

    def counted_run(session, pixels, *args, **kwargs):
        counter.add(len(pixels))
        return onnx_run(session, pixels, *args, **kwargs)

    monkeypatch.setattr(ViT, "stem", counted_stem)
    monkeypatch.setattr(Session, "run", counted_run)
    return counter


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    """Save a checkpoint after every step and every batch, and embed only four images per batch in PyTorch."""
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(embeddings, "CPU_BATCH_SIZE", 4)


def only_run(folder):
    (run,) = json.loads(Path(folder, "results.json").read_text())["runs"]
    return run


def outcome(folder):
    """Return the parts of a benchmark's results that an interruption must not change."""
    run = only_run(folder)
    weights = json.loads(Path(folder, "seed-0/manifest.json").read_text())["weights"]
    return {"matrix": run["matrix"], "confusions": run["confusions"], "tasks": run["tasks"], "weights": weights}


def machines(folder):
    return [(machine["cpu"], machine["precision"], machine["tasks"]) for machine in only_run(folder)["environments"]]


def test_a_benchmark_killed_at_any_write_ends_the_same_and_loses_at_most_an_epoch(
    evergrow, flags, colours, steps, cache, monkeypatch
):
    writes = Counter()
    replace = Path.replace  # every write ends by renaming a temporary file

    def counted_replace(temporary, file):
        if not file.is_relative_to(cache):
            writes.add()
        return replace(temporary, file)

    monkeypatch.setattr(Path, "replace", counted_replace)
    evergrow(f"{BENCH} --out whole", *flags)
    assert steps.count == 8
    assert writes.count == 31

    for writes_before_kill in range(31):
        out = f"killed-{writes_before_kill}"
        steps.reset()
        writes.reset(limit=writes_before_kill)
        with pytest.raises(Killed):
            evergrow(f"{BENCH} --out {out}", *flags)
        writes.reset()
        assert evergrow(f"{BENCH} --out {out}", *flags).status == 0
        assert outcome(out) == outcome("whole")
        assert machines(out) == machines("whole")
        assert steps.count <= 8 + 2
        assert not Path(out, ".work/seed-0").exists()


def test_with_a_checkpoint_after_every_step_and_batch_a_kill_loses_no_work(
    evergrow, flags, colours, steps, encoded, frequent_checkpoints
):
    command = "bench colours --recipe convprompt --head ridge --set batch_size=3 --epochs 1"
    step_count = 4 + 3 + 3
    # Each training image is encoded to compare the classes and again to fit the head. Three scorings follow.
    image_count = 2 * TRAINING_IMAGES + 6 + 10 + 14
    evergrow(f"{command} --out whole", *flags)
    assert steps.count == step_count
    assert encoded.count == image_count

    kills = {"training": (steps, 6), "comparing": (encoded, 4), "fitting": (encoded, 16), "scoring": (encoded, 76)}
    for stage, (counter, limit) in kills.items():
        steps.reset()
        encoded.reset()
        counter.limit = limit
        with pytest.raises(Killed):
            evergrow(f"{command} --out {stage}", *flags)
        counter.limit = None
        evergrow(f"{command} --out {stage}", *flags)
        assert outcome(stage) == outcome("whole")
        assert steps.count == step_count
        assert encoded.count == image_count


def test_a_frozen_backbone_hashes_decodes_and_encodes_each_image_once(evergrow, flags, colours, encoded, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    with (
        patch.object(batches, "decode", wraps=batches.decode) as decoded,
        patch.object(labelled, "content_of", wraps=labelled.content_of) as hashed,
    ):
        evergrow("bench colours --recipe fast --precision float32 --out out", *flags)  # int8 would calibrate too
    assert hashed.call_count == decoded.call_count == encoded.count == TRAINING_IMAGES + TEST_IMAGES


def test_ease_takes_a_test_image_through_each_tasks_adapters_once(
    evergrow, flags, colours, encoded, frequent_checkpoints, monkeypatch
):
    embed = Passes.embeddings
    adapt = BottleneckAdapters.forward
    adapted = Counter()

    def final_test_features(out):
        """Run the benchmark, and return the features from its last three passes, which score the three tasks."""
        results = []

        def watched_embed(*args):
            results.append(embed(*args))
            return results[-1]

        with patch.object(Passes, "embeddings", watched_embed):
            evergrow(f"bench colours --recipe ease --epochs 2 --out {out}", *flags)
        return np.concatenate(results[-3:])

    def counted_adapt(adapters, vit, images):
        rows = adapt(adapters, vit, images)
        if not torch.is_grad_enabled():
            adapted.add(len(rows))
        return rows

    monkeypatch.setattr(BottleneckAdapters, "forward", counted_adapt)
    expected = final_test_features("whole")
    training_passes = 12 + 2 * 8 + 3 * 8  # the images of task t go through t sets of adapters
    assert adapted.count == training_passes + 3 * TEST_IMAGES

    encoded.reset(limit=TRAINING_IMAGES + 6 + 10 + 4)  # in the last scoring, among the first task's images
    with pytest.raises(Killed):
        final_test_features("killed")
    encoded.reset()
    assert np.array_equal(final_test_features("killed"), expected)

    monkeypatch.setattr(Ease, "widening", Method.widening)
    assert np.array_equal(final_test_features("without-reuse"), expected)


def test_a_process_that_is_really_killed_resumes(evergrow, flags, colours):
    program = """
import os
from evergrow.cli import main
from evergrow.storage.checkpoints import Checkpoint

save = Checkpoint.save

def save_and_die_in_task_2(checkpoint):
    save(checkpoint)
    if checkpoint._folder.name == "task-2":
        os.kill(os.getpid(), 9)

Checkpoint.save = save_and_die_in_task_2
main()
"""
    killed = subprocess.run([sys.executable, "-c", program, *BENCH.split(), "--out", "out", *flags])
    assert killed.returncode == -9

    refused = evergrow(f"{BENCH} --out out --set drift_penalty=1", *flags)
    assert refused.status == 2
    assert "unfinished run with other settings" in refused.err

    assert "Task 2 resumes after step 1 of 2" in evergrow(f"{BENCH} --out out", *flags).err
    evergrow(f"{BENCH} --out whole", *flags)
    assert outcome("out") == outcome("whole")


@pytest.fixture
def move_to_machine(monkeypatch):
    """Return a function that fakes a CPU with a given name, on which the precision `auto` is a given dtype."""

    def move(cpu, native_dtype):
        forget_shared_backbones()
        monkeypatch.setattr("evergrow.research.bench.benchmark.cpu_name", lambda: cpu)
        monkeypatch.setattr(hardware, "is_native", lambda dtype, device: dtype == native_dtype)

    return move


@pytest.mark.parametrize(
    ("new_dtype", "state_lists_machines", "expected_machines", "steps_left"),
    [
        (torch.bfloat16, True, [("old", "float32", [1]), ("new", "bfloat16", [2, 3])], 4),
        (torch.bfloat16, False, [(None, "float32", [1]), ("new", "bfloat16", [2, 3])], 4),
        (torch.float32, True, [("old", "float32", [1, 2]), ("new", "float32", [2, 3])], 3),
    ],
)
def test_a_run_resumes_on_another_machine_and_records_both(
    evergrow, flags, colours, steps, move_to_machine, new_dtype, state_lists_machines, expected_machines, steps_left
):
    move_to_machine("old", torch.float32)
    steps.limit = 5  # within the second task
    with pytest.raises(Killed):
        evergrow(f"{BENCH} --out out", *flags)
    if not state_lists_machines:  # as an older version wrote it
        state_file = Path("out/.work/seed-0/state.json")
        state = json.loads(state_file.read_text())
        del state["environments"]
        state_file.write_text(json.dumps(state))

    move_to_machine("new", new_dtype)
    steps.reset()
    refused = evergrow(f"{BENCH} --out out --precision bfloat16", *flags)
    assert refused.status == 2
    assert "unfinished run in float32" in refused.err

    with patch.object(Trainer, "__init__", autospec=True, side_effect=Trainer.__init__) as new_trainer:
        assert evergrow(f"{BENCH} --out out", *flags).status == 0
    _, extractor, *_ = new_trainer.call_args.args
    assert extractor.backbone.dtype == new_dtype
    assert machines("out") == expected_machines
    assert steps.count == steps_left
    evergrow("report out --out page.html")
    assert "tasks 2, 3" in Path("page.html").read_text("utf-8")


def test_test_features_are_not_reused_in_another_precision(evergrow, flags, colours, encoded, monkeypatch):
    command = "bench colours --recipe fast"
    monkeypatch.setattr("evergrow.encoders.hardware.is_x86", lambda: True)
    evergrow(f"{command} --out first", *flags)  # this calibrates int8, whose images are not to be counted
    encoded.reset(limit=12 + 6)  # the first task's training and test images
    with pytest.raises(Killed):
        evergrow(f"{command} --out out", *flags)
    monkeypatch.setattr("evergrow.encoders.hardware.is_x86", lambda: False)
    forget_shared_backbones()
    encoded.reset()
    evergrow(f"{command} --out out", *flags)
    assert encoded.count == (TRAINING_IMAGES - 12) + TEST_IMAGES


def test_learn_resumes_and_leaves_the_model_unchanged_until_then(evergrow, shop, steps, cache):
    arguments = "second --epochs 3 --set batch_size=9"
    before = contents(shop)
    shutil.copytree(shop, "whole")
    evergrow(f"learn whole {arguments}")

    steps.reset(limit=5)
    with pytest.raises(Killed):
        evergrow(f"learn shop {arguments}")
    assert contents(shop) == before

    steps.reset()
    evergrow(f"learn shop {arguments}")
    assert steps.count == 2  # the last epoch
    assert ModelFolder("shop").manifest().stamp == ModelFolder("whole").manifest().stamp
    assert not list(cache.rglob("*.safetensors"))


@pytest.mark.parametrize("change", ["nothing", "an image", "a setting", "the checkpoint"])
def test_a_checkpoint_is_used_only_for_the_same_work(tiny, steps, tmp_path, change):
    images, labels = pictures(FIRST)
    tiny().learn(images, labels, checkpoints=tmp_path)
    if change == "an image":
        images[3] = images[3][::-1]
    if change == "the checkpoint":
        next(tmp_path.iterdir()).write_bytes(b"damaged")
    seed = 1 if change == "a setting" else 0

    steps.reset()
    tiny().learn(images, labels, checkpoints=tmp_path, seed=seed)
    assert steps.count == (0 if change == "nothing" else 6)


def test_a_checkpoint_folder_that_cannot_be_written_gives_only_a_warning(tiny, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert tiny().learn(pictures(FIRST), checkpoints=tmp_path / "file/inner").classes == FIRST
    assert caplog.text.count("cannot resume") == 1
