"""`learn --dry-run`, and the choices about a data set's layout in each command that reads one."""

from pathlib import Path

import pytest

from evergrow import Classifier, DataError
from export_support import BOXED, YOLO_BOX, lines, photos, write, yolo


@pytest.fixture
def stall(evergrow, backbone):
    for task in "first", "second":
        assert evergrow(f"learn stall {task} --image-size 32 --backbone", backbone).status == 0


def test_a_dry_run_shows_what_would_be_learned_and_creates_no_model(evergrow, tmp_path):
    table = lines("file,label,split,site", "p{0}.png,<b>{1},train,north") + "\np6.png,red,test,north"
    write(tmp_path / "set", photos(numbers=range(7)) | {"a.csv": table})
    outcome = evergrow("learn new set/a.csv --dry-run --report a.html --backbone not-loaded")
    assert (outcome.status, outcome.err) == (0, "")
    for text in "Layout: table", "Files read: set/a.csv", "Fields not read: site", "Left out 1 row", "6 images would":
        assert text in outcome.out
    assert ["<b>blue", "2"] in map(str.split, outcome.out.splitlines())
    page = Path("a.html").read_text()
    assert page.count("data:image/jpeg") == 6
    assert "&lt;b&gt;blue" in page
    assert "Left out 1 row" in page
    assert not Path("new").exists()


def test_a_preview_agrees_with_learning_and_changes_nothing(stall, tmp_path):
    model = Classifier.load("stall")
    stamp = model.stamp
    Path("first/red/0.png").rename("first/green/moved.png")
    write(tmp_path, photos("first/red/new{}.png", numbers=[2, 5]))
    preview = model.preview("first")
    assert (preview.layout, preview.counts) == ("folders", {"green": 1, "red": 2})
    assert model.stamp == stamp
    review = model.learn("first").review
    assert (preview.moved, preview.already_learned) == (review.moved, review.already_learned) == (1, 11)

    assert model.preview(write(tmp_path / "boxes", BOXED["COCO"])).boxes == 6
    Path("first/red/bad.png").write_text("junk")
    with pytest.raises(DataError, match=r"bad\.png"):
        model.preview("first")


def test_a_report_needs_a_dry_run(evergrow):
    outcome = evergrow("learn new first --report a.html")
    assert outcome.status == 2
    assert "Add --dry-run" in outcome.err


@pytest.mark.parametrize("command", ["learn stall first", "evaluate stall first"])
def test_the_layout_settles_which_labels_count(evergrow, stall, command):
    Path("first/notes.csv").write_text("file,label\nred/0.png,ripe\nred/1.png,raw")
    assert "--layout folders" in evergrow(command).err
    assert evergrow(command, "--layout", "folders").status == 0


def test_the_layout_says_what_a_detectors_numbers_mean(evergrow, stall, tmp_path):
    write(tmp_path, photos(boxed=True) | yolo(f"{YOLO_BOX} 0.2 0.4 0.9 0.3 0.5 0.8 0.9"))
    command = "predict stall images --boxes labels --format jsonl"
    assert "--layout yolo-pose" in evergrow(command).err
    rows = evergrow(command, "--layout", "yolo-pose").json_lines()
    assert [row["box"] for row in rows] == [pytest.approx([0.1, 1 / 3, 0.5, 2 / 3], abs=1e-3)] * 6
    assert "describes --boxes" in evergrow("predict stall images --layout yolo").err


def test_evaluation_takes_the_test_rows_and_ignores_letter_case(evergrow, stall):
    rows = ["file,label,split", "red/0.png,red,train", "red/1.png,Red,test", "green/1.png,green,test"]
    Path("first/a.csv").write_text("\n".join(rows))
    result = evergrow("evaluate stall first/a.csv --json").json()
    assert (result["images"], sorted(result["per_class"]), result["unknown_classes"]) == (2, ["green", "red"], [])
