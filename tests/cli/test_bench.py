import json
import shutil
from itertools import chain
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
from evergrow.research.bench.records import unpack_flags
from evergrow.research.language import encoders
from evergrow.research.methods import dualprompt, lgcl
from evergrow.utils.reporting import Progress
from support import picture, write_parquet

METRICS = {"average_accuracy", "forgetting", "pooled_accuracy", "average_incremental_accuracy", "backward_transfer"}


@pytest.fixture
def bench(evergrow, small, colours):
    """Return a function that runs `evergrow bench` on the folder colours/, with the tiny backbone."""

    def run(flags, out="out"):
        return evergrow(f"bench colours --out {out}", *small, *flags.split())

    return run


def read_results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def read_only_run():
    (run,) = read_results()["runs"]
    return run


def lengths(lists):
    return [len(items) for items in lists]


def test_each_seed_gets_a_run_and_a_saved_model(bench):
    status, out, _ = bench("--seeds 0,1 --recipe convprompt")
    assert status == 0
    results = read_results()
    assert lengths(results["protocol"]["classes"]) == [3, 2, 2]
    assert [run["seed"] for run in results["runs"]] == [0, 1]
    for run in results["runs"]:
        assert lengths(run["matrix"]) == [1, 2, 3]
        assert run["average_accuracy"] == fmean(run["matrix"][-1])
        assert run.keys() > {*METRICS, "seconds", "parameters"}
        assert run["seconds"] == run["training_seconds"] + run["prediction_seconds"]
        assert run["tasks"][0]["generators"] == 5
        assert len(Classifier.load(f"out/seed-{run['seed']}").classes) == 7
    assert results["mean"].keys() == METRICS
    assert results["std"].keys() == METRICS
    assert f"{100 * results['mean']['average_accuracy']:.1f} %" in out


def test_loading_and_checking_are_not_repeated_needlessly(bench, bert):
    with (
        patch.object(backbone_loader, "load_pretrained", wraps=backbone_loader.load_pretrained) as load_backbone,
        patch.object(encoders, "_load", wraps=encoders._load) as load_text_encoder,
        patch.object(Passes, "check_readable", autospec=True, side_effect=Passes.check_readable) as check_images,
    ):
        assert bench(f"--seeds 0,1 --recipe l2p-lgcl --set text_encoder={bert}").status == 0
    assert load_backbone.call_count == 1
    assert check_images.call_count == 1
    assert load_text_encoder.call_count == 2  # once per seed, rather than once per task


@pytest.mark.parametrize("recipe", ["convprompt", "l2p", "dualprompt", "coda"])
def test_a_prompt_method_records_its_accuracies_losses_and_choice_of_prompts(bench, recipe):
    out = bench(f"--recipe {recipe} --set batch_size=4").out
    run = read_only_run()
    assert run["matrix"][-1] == Classifier.load("out/seed-0").evaluate("colours/test").per_task

    losses = [task["losses"] for task in run["tasks"]]
    assert lengths(task_losses["cross_entropy"] for task_losses in losses) == [3, 2, 2]
    assert ("method" in losses[1]) == (recipe != "coda")

    right_prompts = [task["right_prompts"] for task in run["tasks"]]
    assert right_prompts[0] == [1]
    assert lengths(right_prompts) == [1, 2, 3]
    assert run["right_prompt"] == fmean(right_prompts[-1])
    assert "their own task's prompt" in out


def test_a_frozen_backbone_records_its_accuracies_but_no_losses_or_prompts(bench):
    bench("--recipe fast --set batch_size=4")
    run = read_only_run()
    assert run["matrix"][-1] == Classifier.load("out/seed-0").evaluate("colours/test").per_task
    assert run["right_prompt"] is None
    assert [task["losses"] for task in run["tasks"]] == [{}, {}, {}]


def test_dualprompts_right_prompt_is_the_expert_with_the_closest_key(bench):
    bench("--recipe dualprompt --set learning_rate=0.2 --precision float32")
    model = Classifier.load("out/seed-0", precision="float32")._loaded
    keys = F.normalize(torch.stack(list(model.learner.method.keys)))
    extractor = model.backbone.extractor
    frozen_encoder = extractor.encoder("frozen", extractor.backbone.features)

    expected = []
    for index, task in enumerate(model.model.tasks):
        test = open_labelled("colours/test").select(task.classes)
        queries = torch.tensor(Passes(Progress()).embeddings(frozen_encoder, test, ""))
        closest_keys = (queries @ keys.T).argmax(1)
        expected.append((closest_keys == index).double().mean().item())
    assert read_only_run()["tasks"][-1]["right_prompts"] == expected
    assert len(set(expected)) > 1  # otherwise a constant would pass


def test_images_that_are_held_back_count_only_in_the_last_row(evergrow, small, colours, monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "held", Protocol("held", tasks=3, interim_test_per_class=1, data_set=CIFAR100))
    shutil.copy("colours/test/white/50.png", "colours/test/black/51.png")  # the only mistake, and it is held back
    printed = evergrow("bench held --data colours --out out --recipe fast", *small).out
    run = read_only_run()
    assert run["matrix"] == [[1], [1, 1], [5 / 6, 1, 1]]
    assert run["interim_last_row"] == [1, 1, 1]
    assert run["forgetting"] == 0
    assert run["pooled_accuracy"] == pytest.approx(13 / 14)

    evergrow("report out --out table.md")
    for text in (printed, Path("table.md").read_text("utf-8")):
        assert "use all 14 test images" in text
        assert "use 7 of them" in text


def test_the_class_order_can_depend_on_the_seed(bench):
    bench("--recipe fast --seeds 0,1 --class-order by-seed")
    results = read_results()
    orders = [[task["classes"] for task in run["tasks"]] for run in results["runs"]]
    assert orders[0] == results["protocol"]["classes"]
    assert orders[1] != orders[0]
    assert "another order" in bench("--recipe fast --seeds 0,1").err


def test_results_from_before_a_key_existed_accept_more_seeds(bench):
    bench("--recipe fast")
    older = read_results()
    del older["recipe"]["resample"]
    del older["protocol"]["interim_test_images"]
    del older["protocol"]["shrunk_by"]
    del older["runs"][0]["right_prompt"]
    del older["runs"][0]["environments"]
    Path("out/results.json").write_text(json.dumps(older, indent=2))
    assert "resample = bicubic" in bench("--recipe fast --set resample=bilinear").err
    assert bench("--recipe fast --seed 1").status == 0


def test_a_finished_run_is_not_repeated_and_more_seeds_can_be_added(bench):
    bench("--recipe fast --seeds 1")
    first_run = read_only_run()
    status, _, err = bench("--recipe fast --seeds 0,1")
    assert status == 0
    assert "Seed 1 is finished already" in err
    runs = read_results()["runs"]
    assert [run["seed"] for run in runs] == [0, 1]
    assert runs[1] == first_run


def test_other_settings_or_images_in_the_same_folder_are_refused(bench):
    original_flags = "--recipe fast --precision float32"
    bench(original_flags)
    before = read_results()
    messages = {
        "--tasks 2": "tasks = 3, not 2",
        "--set cosine_scale=2": "cosine_scale = 25.0, not 2.0",
        "--class-order 1": "another order",
        "--precision int8": "results in float32",
    }
    for flags, message in messages.items():
        status, _, err = bench(f"{original_flags} {flags}")
        assert status == 2
        assert message in err

    shutil.copy("colours/test/red/51.png", "colours/test/red/50.png")
    assert "other settings (images" in bench(original_flags).err
    assert read_results() == before


@pytest.mark.parametrize(
    ("flags", "message"),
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
def test_a_run_that_would_fail_later_is_refused_before_its_folder_is_made(bench, flags, message):
    status, _, err = bench(f"--recipe convprompt {flags}")
    assert status == 2
    assert message in err
    assert not Path("out").exists()


@pytest.mark.parametrize(("recipe", "checks_first"), [("fast", False), ("convprompt", True)])
def test_every_unreadable_image_is_named_and_the_same_command_runs_once_they_are_gone(bench, recipe, checks_first):
    damaged_files = [Path("colours/train/white/cut.png"), Path("colours/test/yellow/cut.png")]
    for file in damaged_files:
        file.write_bytes(Path("colours/test/red/50.png").read_bytes()[:60])
    status, _, err = bench(f"--recipe {recipe}")
    assert status == 2
    assert Path("out").exists() != checks_first
    for file in damaged_files:
        assert str(file) in err
        file.unlink()
    assert bench(f"--recipe {recipe}").status == 0


def test_the_joint_reference_learns_all_classes_as_one_task(bench):
    bench("--recipe l2p --reference joint")
    results = read_results()
    assert results["reference"] == "joint"
    assert results["recipe"]["method"] == "l2p"
    assert results["protocol"]["tasks"] == 1


@pytest.mark.parametrize(
    ("flags", "head"),
    [
        ("--recipe l2p", "ridge"),
        ("--recipe default --head prototype", "prototype"),
        ("--recipe ease --head prototype", "prototype"),
    ],
)
def test_the_frozen_reference_removes_the_method_and_keeps_the_tasks(bench, flags, head):
    bench(f"--reference frozen {flags}")
    results = read_results()
    assert results["recipe"]["method"] == "none"
    assert results["recipe"]["head"] == head
    assert results["protocol"]["tasks"] == 3


@pytest.mark.parametrize(
    ("recipe_flags", "steps_per_run"),
    [("--recipe convprompt", 7), ("--recipe tuned --set least_share=0.3 --set least_error=0", 5)],
)
def test_a_dry_run_counts_the_steps_that_the_real_run_takes(bench, recipe_flags, steps_per_run):
    flags = f"--set batch_size=5 --seeds 0,1 {recipe_flags}"
    status, out, _ = bench(f"{flags} --dry-run")
    assert status == 0
    assert "clip_norm" in out
    assert f"{steps_per_run} per run, {2 * steps_per_run} in all" in out
    assert not Path("out").exists()

    with patch("evergrow.research.training.loop.Trainer.step", return_value=None) as step:
        bench(flags)
    assert step.call_count == 2 * steps_per_run


@pytest.mark.parametrize("flags", ["--seeds 0,0", "--seeds a", "--seeds 1 --seed 2"])
def test_invalid_seeds_are_refused(bench, flags):
    status, _, err = bench(flags)
    assert status == 2
    assert "--seeds" in err


def test_flags_override_the_protocol_which_overrides_the_recipe(evergrow, backbone, tmp_path):
    data = tmp_path / "cifar"
    data.mkdir()
    labels = list(range(21)) * 31  # one class and one image per class more than the protocol takes
    names = [f"class {label}" for label in range(21)]
    images = [picture("red")[:4, :4]] * len(labels)
    for split in ("train", "test"):
        write_parquet(data / f"{split}-0.parquet", images, labels, names, group=200)

    evergrow("bench cifar100-tiny --data cifar --out out --recipe fast --backbone", backbone)
    results = read_results()
    assert results["recipe"]["method"] == "none"  # from the recipe
    assert results["recipe"]["image_size"] == 112  # from the protocol
    assert results["recipe"]["backbone"] == str(backbone)  # from the flag
    assert results["protocol"]["tasks"] == 5
    assert results["protocol"]["train_images"] == 600
    assert results["protocol"]["test_images"] == 500


@pytest.mark.parametrize("recipe", ["l2p", "dualprompt"])
def test_the_batch_vote_is_reported_as_a_leak(bench, recipe):
    status, out, err = bench(f"--recipe {recipe} --set batch_vote=true")
    assert status == 0
    assert "leak" in out
    assert "leak" in err
    assert "leak" in read_results()["leaks"][0]
    assert "not a fair test" in out
    assert "not a fair test" not in bench(f"--recipe {recipe}", out="fair").out


def test_one_run_reports_the_accuracy_with_and_without_the_vote(bench, evergrow, monkeypatch):
    choosing_encoder = dualprompt.DualPrompt.choosing_encoder

    def ruined_by_the_vote(method, vit):
        """The tiny backbone's answers hardly depend on the expert, so the vote gets a larger effect here."""
        encode = choosing_encoder(method, vit)
        return lambda pixels: encode(-pixels if method.batch_vote else pixels)

    monkeypatch.setattr(dualprompt.DualPrompt, "choosing_encoder", ruined_by_the_vote)
    flags = "--recipe dualprompt --set batch_size=2"  # the vote does not affect training, so the models are the same
    printed = bench(flags, out="runs/fair").out
    bench(f"{flags} --set batch_vote=true", out="runs/voted")
    (fair,) = read_results("runs/fair")["runs"]
    (voted,) = read_results("runs/voted")["runs"]

    assert fair["average_accuracy"] > voted["average_accuracy"] + 0.2
    for run in fair, voted:
        assert run["accuracy_without_vote"] == fair["average_accuracy"]
        assert run["accuracy_with_vote_leak"] == voted["average_accuracy"]
    assert f"{100 * voted['average_accuracy']:.1f} % with it. The vote leaks" in printed
    evergrow("report runs/fair --out report.md")
    assert "| Accuracy, % | With vote (leak), % | Avg." in Path("report.md").read_text()


def test_a_vote_is_taken_in_batches_of_the_recipes_size_within_one_task(bench):
    with patch.object(dualprompt, "select_prompts", wraps=dualprompt.select_prompts) as select:
        bench("--recipe dualprompt --tasks 2 --set batch_size=5")
    voters = [len(scores) for (scores, _, batch_vote), _ in select.call_args_list if batch_vote]
    assert voters == [5, 3, 5, 1]  # the tasks have eight and six test images


@pytest.mark.parametrize("batch_vote", ["true", "false"])
def test_a_vote_takes_its_batches_in_the_order_of_the_test_set(evergrow, small, tmp_path, monkeypatch, batch_vote):
    colours = ["red", "blue", "blue", "red", "red", "red", "blue", "red"]
    images = [picture(colour, number) for number, colour in enumerate(colours)]
    (tmp_path / "mixed").mkdir()
    for split in ("train", "test"):
        write_parquet(tmp_path / f"mixed/{split}-0.parquet", images, colours)
    choosing_encoder = dualprompt.DualPrompt.choosing_encoder
    voters = []

    def recording_the_voters(method, vit):
        encode = choosing_encoder(method, vit)

        def record_and_encode(pixels):
            if method.batch_vote:
                voters.append(["red" if red > blue else "blue" for red, _, blue in pixels.mean((2, 3))])
            return encode(pixels)

        return record_and_encode

    monkeypatch.setattr(dualprompt.DualPrompt, "choosing_encoder", recording_the_voters)
    flags = f"--recipe dualprompt --tasks 1 --set batch_size=4 --set batch_vote={batch_vote}"
    evergrow(f"bench mixed --out out {flags}", *small)
    assert voters == [colours[:4], colours[4:]]


def test_each_images_answer_is_recorded_in_an_order_that_does_not_depend_on_the_tasks(bench):
    shutil.copy("colours/train/red/0.png", "colours/test/blue/wrong.png")
    recorded = []
    for order in "natural", "1993":
        bench(f"--recipe fast --class-order {order}", out=order)
        (run,) = read_results(order)["runs"]
        recorded.append(unpack_flags(run["right_images"], 15).tolist())
    images = open_labelled("colours/test")
    assert recorded[0] == recorded[1] == ["wrong" not in images.path(index) for index in range(15)]


def test_a_benchmark_shuffles_the_names_of_all_its_classes(bench, bert):
    with patch.object(lgcl, "embed_task", wraps=lgcl.embed_task) as embed_task:
        status, _, err = bench(f"--recipe dualprompt-lgcl --set shuffled_names=true --set text_encoder={bert}")
    assert status == 0
    assert "only within a task" not in err
    true_names = read_results()["protocol"]["classes"]
    used_names = [names for (_, names), _ in embed_task.call_args_list[-len(true_names) :]]
    assert sorted(chain(*used_names)) == sorted(chain(*true_names))
    assert list(map(set, used_names)) != list(map(set, true_names))


@pytest.mark.parametrize("recipe", ["l2p", "dualprompt"])
def test_the_batch_vote_is_refused_outside_benchmarks(evergrow, small, recipe):
    status, _, err = evergrow(f"learn shop first --recipe {recipe} --set batch_vote=true", *small)
    assert status == 2
    assert "leaks the task" in err
