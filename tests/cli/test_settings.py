"""The splits and the settings of a benchmark, and its log."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision.datasets import ImageFolder

from evergrow import Classifier
from evergrow.model.task import Task
from evergrow.research.bench.sequences import si_blurry
from support import COLOURS, FIRST, internals, write_folders


def read(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


@pytest.fixture
def domains(tmp_path):
    """In the domain odd, the two classes look as blue and yellow do elsewhere."""
    for split, start in ("train", 0), ("test", 50):
        write_folders(tmp_path / "domains/usual" / split, FIRST, 4, start)
        odd = write_folders(tmp_path / "domains/odd" / split, ["blue", "yellow"], 3, start)
        (odd / "blue").rename(odd / "red")
        (odd / "yellow").rename(odd / "green")


def stop_at(monkeypatch, call):
    """Interrupt a benchmark when it learns for this time. Return the images of each time."""
    calls = []
    real_fit = Task.fit

    def fit(task):
        calls.append(task.images)
        if len(calls) == call:
            raise KeyboardInterrupt
        return real_fit(task)

    monkeypatch.setattr(Task, "fit", fit)
    return calls


def test_a_report_tells_runs_apart_by_their_first_task(evergrow, small, colours):
    evergrow("bench colours --out runs/even --recipe fast --tasks 3", *small)
    evergrow("bench colours --out runs/large --recipe fast --tasks 3 --first-task 5", *small)
    assert evergrow("report runs --out report.md").status == 0
    assert "| fast, first\\_task = 5 | fast | 1 |" in Path("report.md").read_text()


def test_a_large_first_task_under_an_order_that_differs_by_seed(evergrow, small, colours):
    line = "bench colours --out out --recipe fast --seeds 0,1 --class-order by-seed --tasks 4 --first-task"
    assert evergrow(line, 4, *small).status == 0
    first, second = ([task["classes"] for task in run["tasks"]] for run in read()["runs"])
    assert list(map(len, first)) == [4, 1, 1, 1]
    assert list(map(len, second)) == [4, 1, 1, 1]
    assert first != second
    assert "another order or split" in evergrow(line, 3, *small).err
    assert "100 in 6 tasks, of which the first has 50" in evergrow("bench cifar100 --first-task 50 --dry-run").out


def test_pilots_folders_come_in_pilots_order(evergrow, small, tmp_path):
    names = ["10", "2", "Zebra", "apple", "n01498041", "n01531178", "_odd"]
    for split in ("train", "test"):
        root = write_folders(tmp_path / "vtab" / split, COLOURS, 1)
        for colour, name in zip(COLOURS, names, strict=True):
            (root / colour).rename(root / name)
    assert evergrow("bench vtab --out out --recipe fast --class-order 1993 --first-task 3", *small).status == 0
    theirs = np.array(ImageFolder(tmp_path / "vtab/train").classes)[np.random.RandomState(1993).permutation(7)].tolist()
    assert read()["protocol"]["classes"] == [theirs[:3], theirs[3:]]


def test_every_domain_is_scored_after_each(evergrow, small, domains):
    status, out, _ = evergrow("bench domains --setting domain --class-order usual,odd --out out", *small)
    (run,) = read()["runs"]
    model = Classifier.load("out/seed-0")
    assert status == 0
    assert [task["domain"] for task in run["tasks"]] == ["usual", "odd"]
    assert model.classes == FIRST
    assert model.info()["images"] == {"green": 7, "red": 7}
    first = Classifier(backbone=small[1], image_size=32).learn("domains/usual/train")
    for each, row in zip((first, model), run["matrix"], strict=True):
        assert row == [each.evaluate(f"domains/{name}/test").accuracy for name in ("usual", "odd")]
    assert run["matrix"][0][1] < run["matrix"][1][1]
    assert run["average_incremental_accuracy"] == fmean([run["matrix"][0][0], fmean(run["matrix"][1])])
    assert "after usual" in out

    line = "bench domains --setting DOMAIN --out joint --reference joint --recipe l2p"
    assert evergrow(line, *small).status == evergrow("report out joint --out page.html").status == 0
    assert np.shape(read("joint")["runs"][0]["matrix"]) == (1, 2)
    assert "2 classes in 2 domains" in Path("page.html").read_text("utf-8")


def test_half_of_a_streams_classes_stay_in_one_task_and_a_tenth_of_the_others_images_stray():
    labels = np.arange(4000) % 20
    sizes = set()
    for seed in range(5):
        tasks = si_blurry(labels, 5, np.random.default_rng(seed))
        assert sorted(np.concatenate(tasks)) == list(range(4000))
        counts = np.array([np.bincount(labels[task], minlength=20) for task in tasks])
        assert ((counts > 0).sum(0) == 1).sum() == 10
        assert 100 < 4000 - counts.max(0).sum() <= 200  # some are dealt to their own task again
        sizes.add(tuple(map(len, tasks)))
    assert len(sizes) == 5


def test_a_stream_is_one_pass_in_batches_and_goes_on_where_it_stopped(evergrow, small, tmp_path, bert, monkeypatch):
    write_folders(tmp_path / "long/train", list(COLOURS)[:5], 20)
    write_folders(tmp_path / "long/test", list(COLOURS)[:5], 2, start=50)
    line = "bench long --setting stream --recipe classic --set batch_size=3 --set least_share=0 --set guidance=lgcl"
    line += f" --set text_encoder={bert} --out"
    batches = stop_at(monkeypatch, 60)
    status, out, _ = evergrow(line, "out", *small[:4])
    assert status == 0
    assert sorted(row for batch in batches for row in batch.rows) == list(range(100))
    assert list(map(len, batches)) == [3, 2] * 20
    (run,) = read()["runs"]
    model = Classifier.load("out/seed-0")
    assert read()["recipe"]["epochs"] == 1
    assert np.shape(run["matrix"]) == (20, 1)
    assert run["forgetting"] is None
    assert run["average_accuracy"] == model.evaluate("long/test").accuracy
    assert run["average_incremental_accuracy"] == pytest.approx(np.mean(run["matrix"]))
    assert any("guidance" in task["losses"] for task in run["tasks"])
    assert "accuracy at any time" in out

    assert [evergrow(line, "stopped", *small[:4]).status for _ in range(2)] == [130, 0]
    assert len(batches) == 82
    assert Classifier.load("stopped/seed-0")._loaded.state.weights == internals(model).state.weights
    assert evergrow("report out --out page.html").status == 0
    assert "Any time" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("colours --first-task 7", "--first-task must take some of the 7 classes"),
        ("colours --first-task 0", "--first-task must take some"),
        ("colours --first-task 5 --tasks 4", "cannot make 4 tasks, of which the first has 5"),
        ("colours --first-task 1 --recipe l2p", "or change --first-task"),
        ("colours --setting online", "one of: class, domain, stream"),
        ("colours --setting domain", "needs a folder of domains"),
        ("colours --setting stream --recipe l2p", "cannot be learned by a model of the recipe l2p"),
        ("colours --setting stream --class-order 3", "--class-order does not go with --setting stream"),
        ("domains", "holds the domains odd, usual. Use --setting domain"),
        ("domains --setting domain --recipe ease", "cannot be learned by a model of the recipe ease"),
        ("domains --setting domain --tasks 3", "--tasks does not go with"),
        ("domains --setting domain --class-order odd,even", "entries that are not a domain: even"),
        ("colours --log first/red/0.png", "cannot be written"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(evergrow, small, colours, domains, line, message):
    status, _, err = evergrow(f"bench {line} --out out", *small)
    assert status == 2
    assert not Path("out").exists()
    assert message in " ".join(err.split())


def test_domains_must_share_their_classes(evergrow, small, domains):
    for split in ("train", "test"):
        shutil.move(f"domains/odd/{split}/red", f"domains/odd/{split}/pink")
    assert "odd and usual has pink, red" in evergrow("bench domains --setting domain --dry-run", *small).err


def test_tensorboard_reads_the_log_of_a_run_that_was_stopped_or_had_finished(evergrow, small, colours, monkeypatch):
    stop_at(monkeypatch, 3)
    line = "bench colours --recipe l2p --set batch_size=4 --out out --log"
    assert [evergrow(line, folder, *small).status for folder in ("log", "log", "later")] == [130, 0, 0]
    (run,) = read()["runs"]
    for folder in "log", "later":
        events = EventAccumulator(f"{folder}/out/seed-0").Reload()
        assert [each.step for each in events.Scalars("accuracy/average")] == [12, 20, 28]
        for tag, expected in {
            "accuracy/average": list(map(fmean, run["matrix"])),
            "accuracy_on/task_2": [row[1] for row in run["matrix"][1:]],
            "loss/cross_entropy": [loss for task in run["tasks"] for loss in task["losses"]["cross_entropy"]],
        }.items():
            assert [each.value for each in events.Scalars(tag)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("source", "images"), [("colours", 2), ("colours --setting stream", 2), ("domains --setting domain", 4)]
)
def test_any_protocol_can_be_shrunk_and_says_so(evergrow, small, colours, domains, source, images):
    flags = f"{source} --recipe fast --classes 2 --per-class 1"
    Path("mine.toml").write_text("[grid]\ncosine_scale = [1]")
    lines = f"bench {flags}", f"sweep mine.toml --protocol {flags}"
    texts = [evergrow(f"{line} {end}", *small).out for line in lines for end in ("--dry-run", f"--out {line[:5]}")]
    protocol = json.loads(Path("bench/results.json").read_text())["protocol"]
    assert protocol["train_images"] == images
    assert protocol["test_images"] == images
    for form in ("md", "csv", "html"):
        evergrow(f"report bench --out report.{form}")
        texts.append(Path(f"report.{form}").read_text("utf-8"))
    assert all(protocol["shrunk_by"] == "--classes 2 --per-class 1" in text for text in texts)
    assert "Lower --classes" in evergrow(f"bench {source} --classes 50 --dry-run").err
