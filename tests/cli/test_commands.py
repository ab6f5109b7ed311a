import csv
import json
import shutil
from pathlib import Path

import pytest

from support import FIRST, SECOND, contents, write_folders


def test_a_model_grows_without_its_first_photos(evergrow, shop, tmp_path):
    shutil.rmtree("first")
    learned = evergrow("learn shop second --classes yellow,blue --per-class 4 --set learning-rate=0.001")
    said = "Learned 2 new classes (yellow, blue) from 8 images. shop now knows 4 classes.\n"
    assert learned[:2] == (0, said)

    info = json.loads(evergrow("info shop --json").out)
    assert (info["format"], info["classes"]) == (3, [*FIRST, "yellow", "blue"])
    assert [task["images"] for task in info["tasks"]] == [12, 8]
    assert (info["tasks"][0]["generators"], info["tasks"][0]["similarity"]) == (5, None)
    assert -1 <= info["tasks"][1]["similarity"] <= 1
    assert f"{info['parameters']:,}" in evergrow("info shop --details").out
    for command, word in (("info shop", "head"), ("evaluate shop second", "Average over tasks")):
        assert [word in evergrow(f"{command} {flag}").out for flag in ("", "--details")] == [False, True]

    write_folders(tmp_path / "test", FIRST + SECOND, 2, start=50)
    status, out, err = evergrow("evaluate shop test --json")
    expected = {"images": 8, "accuracy": 1, "average_accuracy": 1, "per_task": [1, 1], "unknown_classes": ["cyan"]}
    assert status == 0
    assert json.loads(out).items() >= expected.items()
    assert "has not learned: cyan" in err
    assert "Accuracy: 100.0 % of 8 images." in evergrow("evaluate shop test").out


def test_the_three_formats_agree(evergrow, shop):
    command = "predict shop first/red/0.png first/green --top-k 5 --format"
    lines = list(map(json.loads, evergrow(command, "jsonl").out.splitlines()))
    rows = list(csv.DictReader(evergrow(command, "csv").out.splitlines()))
    shown = evergrow(command, "table").out.splitlines()[1:]
    assert [line["label"] for line in lines] == ["red"] + ["green"] * 6
    for line, row, text in zip(lines, rows, shown, strict=True):
        assert (row["path"], row["label"], row["label_2"]) == (line["path"], line["label"], line["top"][1]["label"])
        assert float(row["confidence"]) == pytest.approx(line["confidence"], abs=1e-6)
        assert text.split()[:3] == [line["path"], line["label"], f"{100 * line['confidence']:.1f}"]


def test_an_unsure_prediction_has_no_label(evergrow, small):
    evergrow("learn shop first --recipe fast --set cosine_scale=0.1", *small)
    assert json.loads(evergrow("predict shop first/red/0.png --min-confidence 0.9 --format jsonl").out)["label"] is None


def test_unreadable_images_do_not_stop_the_others(evergrow, shop):
    Path("first/red/3.png").write_text("no image")
    status, out, err = evergrow("predict shop first/red absent.jpg --format jsonl")
    assert status == 1
    assert ["error" in json.loads(line) for line in out.splitlines()] == [0, 0, 0, 1, 0, 0, 1]
    assert "3.png cannot be read" in err
    status, out, err = evergrow("evaluate shop first --json")
    assert (status, json.loads(out)["images"]) == (1, 11)
    assert "3.png cannot be read" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn shop absent", "absent does not exist"),
        ("learn shop empty", "empty/milk holds no images"),
        ("learn shop damaged", "damaged/blue/0.png"),
        ("learn shop first", "already knows green, red"),
        ("learn shop second --classes blue,pink", "no class named pink"),
        ("learn shop second --set epoch=1", "Did you mean epochs?"),
        ("learn shop second --set epochs", "KEY=VALUE"),
        ("learn shop second --epochs 1 --set EPOCHS=2", "given twice"),
        ("learn shop second --recipe fast", "cannot change to"),
        ("learn shop second --image-size 16", "cannot change to image_size = 16"),
        ("learn shop second --backbone ./absent/vit", "./absent/vit"),
        ("learn shop second --device cuda:99", "no device cuda:99"),
        ("learn new second --backbone ./absent/vit", "./absent/vit"),
        ("learn new second --set device=cpu", "device is unknown"),
        ("learn new empty", "empty/milk holds no images"),
        ("learn first second", "first is not a model"),
        ("learn second/new second", "inside second"),
        ("predict absent first", "absent is not a model"),
        ("predict shop absent.jpg", "absent.jpg does not exist"),
        ("evaluate shop second", "no image of a class that the model knows"),
        ("undo shop", "nothing to undo"),
        ("undo absent", "absent is not a model"),
        ("remove shop red", "default and fast can do that"),
        ("info first", "has no manifest.json"),
        ("demo --out shop", "holds a model already"),
        ("bench cifar100-tiny --out new --data nowhere", "nowhere does not exist"),
        ("bench cifar --out new", "cifar100-mini, cifar100-tiny"),
        ("bench first --out new", "no train split"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(evergrow, shop, tmp_path, command, message):
    (shutil.copytree("second", tmp_path / "empty") / "milk").mkdir()
    (shutil.copytree("second", tmp_path / "damaged") / "blue/0.png").write_text("no image")
    before = contents(tmp_path)
    status, out, err = evergrow(command)
    assert (status, out) == (2, "")
    assert message in err
    assert len([line for line in err.splitlines() if not line.startswith(" ")]) == 1
    assert contents(tmp_path) == before
    assert not Path("new").exists()


@pytest.mark.parametrize("repeat_flags", [True, False])
def test_the_first_recipe_may_be_named_again(evergrow, small, repeat_flags):
    evergrow("learn shop first --recipe convprompt", *small)
    assert evergrow("learn shop second --recipe convprompt", *(small if repeat_flags else [])).status == 0


def test_names_stay_text(evergrow, small):
    Path("first/red").rename("first/=SUM(1,2)")
    Path("first/green").rename("first/[bold]green")
    Path("first/[bold]green/0.png").rename("first/[bold]green/\x1b[2J.png")
    assert evergrow("learn shop first --recipe fast --classes", '"=SUM(1,2)", [bold]green', *small).status == 0
    rows = csv.DictReader(evergrow("predict shop first --format csv").out.splitlines())
    assert {row["label"] for row in rows} == {"'=SUM(1,2)", "[bold]green"}
    assert r"first/[bold]green/\x1b[2J.png" in evergrow("predict shop first").out
