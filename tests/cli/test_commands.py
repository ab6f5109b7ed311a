"""The main commands: their output formats, their help, and how they report a user's mistakes."""

import csv
import shutil
from pathlib import Path

import pytest

from support import FIRST, SECOND, contents, write_folders


def test_a_model_grows_without_its_first_photos(evergrow, shop, tmp_path):
    shutil.rmtree("first")
    learned = evergrow("learn shop second --classes yellow,blue --per-class 4 --set learning-rate=0.001")
    assert learned.status == 0
    assert learned.out == "Learned 2 new classes (yellow, blue) from 8 images. shop now knows 4 classes.\n"

    info = evergrow("info shop --json").json()
    assert info["format"] == 4
    assert info["classes"] == [*FIRST, "yellow", "blue"]
    first_task, second_task = info["tasks"]
    assert first_task["images"] == 12
    assert first_task["generators"] == 5
    assert first_task["similarity"] is None
    assert second_task["images"] == 8
    assert -1 <= second_task["similarity"] <= 1

    write_folders(tmp_path / "test", FIRST + SECOND, 2, start=50)
    evaluated = evergrow("evaluate shop test --json")
    expected = {"images": 8, "accuracy": 1, "average_accuracy": 1, "per_task": [1, 1], "unknown_classes": ["cyan"]}
    assert evaluated.status == 0
    assert evaluated.json().items() >= expected.items()
    assert "has not learned: cyan" in evaluated.err
    assert "Accuracy: 100.0 % of 8 images." in evergrow("evaluate shop test").out


def test_technical_figures_are_shown_only_with_details(evergrow, shop):
    parameters = evergrow("info shop --json").json()["parameters"]
    details = evergrow("info shop --details").out
    assert f"{parameters:,}" in details
    assert "head" in details
    assert "head" not in evergrow("info shop").out
    assert "Average over tasks" in evergrow("evaluate shop first --details").out
    assert "Average over tasks" not in evergrow("evaluate shop first").out


def test_info_names_the_classes_that_its_estimate_leaves_out(evergrow, shop, backbone):
    evergrow("learn stall first --image-size 32 --precision float32 --backbone", str(backbone))
    assert "not in the estimate" not in evergrow("info stall").out
    evergrow("learn stall second/blue/0.png --label blue")
    assert "not in the estimate blue" in " ".join(evergrow("info stall").out.split())


def test_the_three_formats_agree(evergrow, shop):
    command = "predict shop first/red/0.png first/green --top-k 5 --format"
    predictions = evergrow(command, "jsonl").json_lines()
    csv_rows = list(csv.DictReader(evergrow(command, "csv").out.splitlines()))
    table_lines = evergrow(command, "table").out.splitlines()[1:]

    assert [prediction["label"] for prediction in predictions] == ["red"] + ["green"] * 6
    for prediction, row, line in zip(predictions, csv_rows, table_lines, strict=True):
        assert row["path"] == prediction["path"]
        assert row["label"] == prediction["label"]
        assert row["label_2"] == prediction["top"][1]["label"]
        assert float(row["confidence"]) == pytest.approx(prediction["confidence"], abs=1e-6)
        assert line.split()[:3] == [prediction["path"], prediction["label"], f"{100 * prediction['confidence']:.1f}"]


def test_an_unsure_prediction_has_no_label(evergrow, small):
    evergrow("learn shop first --recipe fast --set cosine_scale=0.1", *small)
    prediction = evergrow("predict shop first/red/0.png --min-confidence 0.9 --format jsonl").json()
    assert prediction["label"] is None


def test_unreadable_images_do_not_stop_the_others(evergrow, shop):
    Path("first/red/3.png").write_text("no image")
    predicted = evergrow("predict shop first/red absent.jpg --format jsonl")
    assert predicted.status == 1
    assert ["error" in line for line in predicted.json_lines()] == [False, False, False, True, False, False, True]
    assert "3.png cannot be read" in predicted.err

    evaluated = evergrow("evaluate shop first --json")
    assert evaluated.status == 1
    assert evaluated.json()["images"] == 11
    assert "3.png cannot be read" in evaluated.err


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
    shutil.copytree("second", "empty")
    Path("empty/milk").mkdir()
    shutil.copytree("second", "damaged")
    Path("damaged/blue/0.png").write_text("no image")
    before = contents(tmp_path)

    outcome = evergrow(command)
    assert outcome.status == 2
    assert outcome.out == ""
    assert message in outcome.err
    unindented_lines = [line for line in outcome.err.splitlines() if not line.startswith(" ")]
    assert len(unindented_lines) == 1  # a message may list files on further, indented lines
    assert contents(tmp_path) == before
    assert not Path("new").exists()


def test_a_command_is_suggested_only_for_a_typo(evergrow):
    assert "Did you mean predict?" in evergrow("predcit shop").err
    for command in ("retire", "restore"):
        outcome = evergrow(f"{command} shop red")
        assert outcome.status == 2
        assert f"no command {command}" in outcome.err
        assert "remove" not in outcome.err


def test_help_groups_the_commands_under_headings(evergrow):
    text = evergrow("--help").out
    in_order = ["Teach a model", "rebuild", "Use a model", "export", "Correct a model", "undo", "Research", "sweep"]
    positions = [text.index(words) for words in in_order]
    assert positions == sorted(positions)


@pytest.mark.parametrize("repeat_flags", [True, False])
def test_the_first_recipe_may_be_named_again(evergrow, small, repeat_flags):
    evergrow("learn shop first --recipe convprompt", *small)
    flags = small if repeat_flags else []
    assert evergrow("learn shop second --recipe convprompt", *flags).status == 0


def test_names_are_never_printed_as_formulas_markup_or_terminal_commands(evergrow, small):
    Path("first/red").rename("first/=SUM(1,2)")
    Path("first/green").rename("first/[bold]green")
    Path("first/[bold]green/0.png").rename("first/[bold]green/\x1b[2J.png")
    assert evergrow("learn shop first --recipe fast --classes", '"=SUM(1,2)", [bold]green', *small).status == 0

    rows = csv.DictReader(evergrow("predict shop first --format csv").out.splitlines())
    assert {row["label"] for row in rows} == {"'=SUM(1,2)", "[bold]green"}
    assert r"first/[bold]green/\x1b[2J.png" in evergrow("predict shop first").out


def test_the_table_shows_the_novelty_and_no_confidence_for_an_unknown_photo(evergrow, backbone):
    evergrow("learn stall first --image-size 32 --set details=false --backbone", backbone)
    header, *rows = evergrow("predict stall second/blue").out.splitlines()
    assert header.split() == ["image", "class", "confidence", "novelty"]
    assert all("(unknown; nearest: " in row and "%" not in row for row in rows)
    assert "unknown" not in evergrow("predict stall second/blue --max-novelty 1").out


def test_suggest_lists_photos_or_copies_them_for_learning(evergrow, backbone, tmp_path):
    evergrow("learn stall first --image-size 32 --set details=false --backbone", backbone)
    assert len(evergrow("suggest stall second --count 4 --format jsonl").json_lines()) == 4
    assert "evergrow learn stall picked" in evergrow("suggest stall second --count 4 --out picked").out
    assert len(list(tmp_path.glob("picked/*/*"))) == 4
