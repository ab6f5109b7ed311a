import json
import shutil
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import pytest
import torch
from torch.nn import functional as F

from evergrow import Classifier
from evergrow.data.sources.opening import open_labelled
from evergrow.encoders.passes import Passes
from evergrow.model import backbone_loader
from evergrow.research.bench.data_sets import CIFAR100
from evergrow.research.bench.protocols import PROTOCOLS, Protocol
from evergrow.research.language import encoders
from evergrow.utils.progress import Progress
from support import picture, write_parquet

METRICS = {"average_accuracy", "forgetting", "pooled_accuracy", "average_incremental_accuracy", "backward_transfer"}


def read(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def test_a_folder_with_several_seeds(evergrow, small, colours):
    status, out, _ = evergrow("bench colours --out out --seeds 0,1 --recipe convprompt", *small)
    results = read()
    assert status == 0
    assert list(map(len, results["protocol"]["classes"])) == [3, 2, 2]
    assert [run["seed"] for run in results["runs"]] == [0, 1]
    for run in results["runs"]:
        assert list(map(len, run["matrix"])) == [1, 2, 3]
        assert run["average_accuracy"] == fmean(run["matrix"][-1])
        assert run.keys() > {*METRICS, "seconds", "parameters"}
        assert run["seconds"] == run["training_seconds"] + run["prediction_seconds"]
        assert run["tasks"][0]["generators"] == 5
        assert len(Classifier.load(f"out/seed-{run['seed']}").classes) == 7
    assert results["mean"].keys() == results["std"].keys() == METRICS
    assert f"{100 * results['mean']['average_accuracy']:.1f} %" in out


def test_seeds_share_the_backbone_and_the_check_and_tasks_share_the_text_encoder(evergrow, small, colours, bert):
    with (
        patch.object(backbone_loader, "load_pretrained", wraps=backbone_loader.load_pretrained) as backbones,
        patch.object(encoders, "_load", wraps=encoders._load) as texts,
        patch.object(Passes, "check_readable", autospec=True, side_effect=Passes.check_readable) as checks,
    ):
        line = f"bench colours --out out --seeds 0,1 --recipe l2p-lgcl --set text_encoder={bert}"
        assert evergrow(line, *small).status == 0
    assert (backbones.call_count, texts.call_count, checks.call_count) == (1, 2, 1)


@pytest.mark.parametrize("recipe", ["convprompt", "l2p", "dualprompt", "coda", "fast"])
def test_the_figures_are_the_saved_models_and_come_with_what_explains_them(evergrow, small, colours, recipe):
    out = evergrow(f"bench colours --out out --recipe {recipe} --set batch_size=4", *small).out
    (run,) = read()["runs"]
    assert run["matrix"][-1] == Classifier.load("out/seed-0").evaluate("colours/test").per_task
    if recipe == "fast":
        assert (run["right_prompt"], [task["losses"] for task in run["tasks"]]) == (None, [{}] * 3)
        return
    assert [len(task["losses"]["cross_entropy"]) for task in run["tasks"]] == [3, 2, 2]
    assert ("method" in run["tasks"][1]["losses"]) == (recipe != "coda")
    shares = [task["right_prompts"] for task in run["tasks"]]
    assert (shares[0], list(map(len, shares)), run["right_prompt"]) == ([1], [1, 2, 3], fmean(shares[-1]))
    assert "their own task's prompt" in out


def test_the_right_prompt_is_the_expert_with_the_closest_key(evergrow, small, colours):
    evergrow("bench colours --out out --recipe dualprompt --set learning_rate=0.2 --precision float32", *small)
    model, shares = Classifier.load("out/seed-0", precision="float32")._loaded, []
    keys = F.normalize(torch.stack(list(model.learner.method.keys)))
    for number, task in enumerate(model.model.tasks):
        test = open_labelled("colours/test").select(task.classes)
        frozen = model.backbone.extractor.encoder("frozen", model.backbone.extractor.backbone.features)
        queries = torch.tensor(Passes(Progress()).embeddings(frozen, test, ""))
        shares.append(((queries @ keys.T).argmax(1) == number).double().mean().item())
    assert read()["runs"][0]["tasks"][-1]["right_prompts"] == shares
    assert len(set(shares)) > 1


def test_images_that_are_held_back_count_only_in_the_last_row(evergrow, small, colours, monkeypatch):
    protocol = Protocol("held", tasks=3, interim_test_per_class=1, data_set=CIFAR100)
    monkeypatch.setitem(PROTOCOLS, "held", protocol)
    shutil.copy("colours/test/white/50.png", "colours/test/black/51.png")
    out = evergrow("bench held --data colours --out out --recipe fast", *small).out
    (run,) = read()["runs"]
    assert (run["matrix"], run["interim_last_row"]) == ([[1], [1, 1], [5 / 6, 1, 1]], [1, 1, 1])
    assert (run["forgetting"], run["pooled_accuracy"]) == (0, pytest.approx(13 / 14))
    evergrow("report out --out table.md")
    for text in (out, Path("table.md").read_text("utf-8")):
        assert "rest on all 14 test images" in text
        assert "rest on 7 of them" in text


def test_an_order_that_goes_by_the_seed(evergrow, small, colours):
    command = "bench colours --out out --recipe fast --seeds 0,1"
    evergrow(f"{command} --class-order by-seed", *small)
    natural, shuffled = ([task["classes"] for task in run["tasks"]] for run in read()["runs"])
    assert read()["protocol"]["classes"] == natural != shuffled
    assert "another order" in evergrow(command, *small).err


def test_results_from_before_a_setting_existed_take_more_seeds(evergrow, small, colours):
    evergrow("bench colours --out out --recipe fast", *small)
    earlier = read()
    del earlier["recipe"]["resample"], earlier["runs"][0]["right_prompt"], earlier["protocol"]["interim_test_images"]
    del earlier["runs"][0]["environments"], earlier["protocol"]["shrunk_by"]
    Path("out/results.json").write_text(json.dumps(earlier))
    assert "resample = bicubic" in evergrow("bench colours --out out --recipe fast --set resample=bilinear", *small).err
    assert evergrow("bench colours --out out --recipe fast --seed 1", *small).status == 0


def test_a_finished_run_is_not_repeated_and_more_seeds_join_it(evergrow, small, colours):
    command = "bench colours --out out --recipe fast --seeds"
    evergrow(f"{command} 1", *small)
    (first,) = read()["runs"]
    status, _, err = evergrow(f"{command} 0,1", *small)
    assert (status, "Seed 1 is finished already" in err) == (0, True)
    assert ([run["seed"] for run in read()["runs"]], read()["runs"][1]) == ([0, 1], first)


def test_other_settings_in_the_same_folder_are_refused(evergrow, small, colours):
    command = "bench colours --out out --recipe fast --precision float32"
    evergrow(command, *small)
    before = read()
    causes = {
        "--tasks 2": "tasks = 3, not 2",
        "--set cosine_scale=2": "cosine_scale = 25.0, not 2.0",
        "--class-order 1": "another order",
        "--precision bfloat16": "results in float32",
    }
    for flags, cause in causes.items():
        status, _, err = evergrow(f"{command} {flags}", *small)
        assert (status, cause in err) == (2, True), err
    Path("colours/test/red/50.png").write_bytes(Path("colours/test/red/51.png").read_bytes())
    assert "other settings (images" in evergrow(command, *small).err
    assert read() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--backbone nowhere/a/b", "--backbone"),
        ("--image-size 33", "--image-size 32"),
        ("--set similarity=names --set similarity_encoder=nowhere/a/b", "--set similarity_encoder"),
        ("--set guidance=lgcl --set text_encoder=nowhere/a/b", "--set text_encoder"),
        ("--attributes cifar100", "no attributes for black"),
        ("--tasks 4", "yellow is its task's only class"),
        ("--reference best", "joint or frozen"),
        ("--test-list list.txt", "is for imagenet-r"),
    ],
)
def test_what_would_fail_later_is_refused_before_the_folder_is_made(evergrow, small, colours, flags, cause):
    status, _, err = evergrow("bench colours --out out --recipe convprompt", *small, *flags.split())
    assert (status, cause in err, Path("out").exists()) == (2, True, False), err


@pytest.mark.parametrize("recipe", ["fast", "convprompt"])
def test_every_unreadable_image_is_named_and_the_same_command_runs_once_they_are_gone(evergrow, small, colours, recipe):
    damaged = [Path("colours/train/white/cut.png"), Path("colours/test/yellow/cut.png")]
    for file in damaged:
        file.write_bytes(Path("colours/test/red/50.png").read_bytes()[:60])
    command = f"bench colours --out out --recipe {recipe}"
    status, _, err = evergrow(command, *small)
    assert (status, [str(file) in err for file in damaged]) == (2, [True, True]), err
    assert Path("out").exists() == (recipe == "fast")
    for file in damaged:
        file.unlink()
    assert evergrow(command, *small).status == 0


def test_the_reference_rows(evergrow, small, colours):
    for reference in ("joint", "frozen"):
        evergrow(f"bench colours --out {reference} --recipe l2p --reference {reference}", *small)
    joint, frozen = read("joint"), read("frozen")
    assert (joint["reference"], joint["recipe"]["method"], joint["protocol"]["tasks"]) == ("joint", "l2p", 1)
    assert (frozen["recipe"]["method"], frozen["recipe"]["head"], frozen["protocol"]["tasks"]) == ("none", "ridge", 3)
    for name in ("default", "ease"):
        evergrow(f"bench colours --out {name} --recipe {name} --reference frozen --head prototype", *small)
        assert (read(name)["recipe"]["method"], read(name)["recipe"]["head"]) == ("none", "prototype")


@pytest.mark.parametrize(
    ("flags", "count"), [("--recipe convprompt", 7), ("--recipe tuned --set least_share=0.3 --set least_error=0", 5)]
)
def test_a_dry_run_counts_the_steps_that_a_run_takes(evergrow, small, colours, monkeypatch, flags, count):
    command = f"bench colours --out out --set batch_size=5 --seeds 0,1 {flags}"
    status, out, _ = evergrow(f"{command} --dry-run", *small)
    assert (status, "clip_norm" in out, Path("out").exists()) == (0, True, False)
    assert f"{count} a run, {2 * count} in all" in out
    steps = []
    monkeypatch.setattr("evergrow.research.training.loop.Trainer.step", lambda *_: steps.append(1))
    evergrow(command, *small)
    assert len(steps) == 2 * count


@pytest.mark.parametrize("seeds", ["--seeds 0,0", "--seeds a", "--seeds 1 --seed 2"])
def test_unclear_seeds_are_refused(evergrow, colours, seeds):
    status, _, err = evergrow(f"bench colours --out out {seeds}")
    assert (status, "--seeds" in err) == (2, True)


def test_flags_override_the_protocol_which_overrides_the_recipe(evergrow, backbone, tmp_path):
    (data := tmp_path / "cifar").mkdir()
    for name in ("train", "test"):
        labels = list(range(21)) * 31
        names = [f"class {label}" for label in range(21)]
        write_parquet(data / f"{name}-0.parquet", [picture("red")[:4, :4]] * len(labels), labels, names, group=200)
    evergrow("bench cifar100-tiny --data cifar --out out --recipe fast --backbone", backbone)
    recipe, protocol = read()["recipe"], read()["protocol"]
    assert (recipe["method"], recipe["image_size"], recipe["backbone"]) == ("none", 112, str(backbone))
    assert (protocol["tasks"], protocol["train_images"], protocol["test_images"]) == (5, 600, 500)


@pytest.mark.parametrize("recipe", ["l2p", "dualprompt"])
def test_the_batch_vote_is_for_benchmarks_only_and_named_as_a_leak(evergrow, small, colours, recipe):
    status, out, err = evergrow(f"bench colours --out out --recipe {recipe} --set batch_vote=true", *small)
    assert (status, "leak" in out, "leak" in err, "leak" in read()["leaks"][0]) == (0, True, True, True)
    assert "leak" not in evergrow(f"bench colours --out fair --recipe {recipe}", *small).out
    status, _, err = evergrow(f"learn shop first --recipe {recipe} --set batch_vote=true", *small)
    assert (status, "leaks the task" in err) == (2, True)
