"""The commands with --find and --normal, their result files, and --draw."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from locating_support import HEIGHT, WIDTH, overlap, table, write_boxed, write_tables


@pytest.fixture
def tiny_flags(siglip, backbone, monkeypatch):
    monkeypatch.setattr("evergrow.encoders.hardware.is_x86", lambda: False)  # a tiny random backbone needs float32
    return ["--backbone", siglip, "--image-size", "32", "--locator", backbone]


@pytest.fixture
def stall(evergrow, tiny_flags, light_penalties):
    """A model that finds, and the folder new/ with one red square in 50.png and none in sub/51.png."""
    write_boxed("boxed", range(8))
    learned = evergrow("learn stall boxed --find", *tiny_flags)
    assert "now locates objects like those in 8 photos with boxes" in learned.out
    write_tables("new", [50], ["red"])
    write_tables("new/sub", [51])


def test_tables_and_json_have_a_row_per_region_or_empty_photo(evergrow, stall):
    found, nothing = evergrow("predict stall new --find --format jsonl").json_lines()
    assert (found["label"], nothing["label"]) == ("red", None)
    assert {"box", "score"} <= found.keys() - nothing.keys()
    assert "(nothing found)" in evergrow("predict stall new --find").out
    rows = list(csv.DictReader(evergrow("predict stall new --find --format csv").out.splitlines()))
    assert [bool(row["score"]) for row in rows] == [True, False]
    assert "AP50 100.0 %" in evergrow("evaluate stall boxed --find").out


def test_coco_results_are_in_pixels_and_can_be_read_again(evergrow, stall):
    written = evergrow("predict stall new --find --max-novelty 1 --format coco")
    (detection,) = written.json()
    assert (detection["image_id"], detection["file_name"], detection["category_name"]) == (50, "50.png", "red")
    x, y, width, height = np.array(detection["bbox"]) / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    assert overlap((x, y, x + width, y + height), table(50, ["red"], 50)[1][0]) > 0.5

    del detection["file_name"]
    Path("results.json").write_text(json.dumps([detection]))
    (again,) = evergrow("predict stall new --boxes results.json --format jsonl").json_lines()
    assert again["box"] == pytest.approx([x, y, x + width, y + height])
    assert again["score"] == detection["score"]


def test_megadetector_results_list_every_photo_and_can_be_read_again(evergrow, stall):
    Path("new/torn.png").write_text("no image")
    written = evergrow("predict stall new --find --max-novelty 1 --format megadetector")
    results = written.json()
    found, empty, torn = results["images"]
    assert (written.status, found["file"], "failure" in torn) == (1, "50.png", True)
    assert empty == {"file": "sub/51.png", "detections": []}
    (detection,) = found["detections"]
    assert results["detection_categories"][detection["category"]] == "animal"
    assert results["classification_categories"][detection["classifications"][0][0]] == "red"

    found["detections"].append({"category": "1", "conf": 0.05, "bbox": [0, 0, 0.3, 0.3]})
    Path("results.json").write_text(json.dumps(results))
    read = evergrow("predict stall new/50.png --boxes results.json --format jsonl")
    assert [line["label"] for line in read.json_lines()] == ["red"]
    assert "Skipped 1 box with a score below 0.2" in read.err
    assert len(evergrow("predict stall new/50.png --boxes results.json --min-score 0 --format jsonl").json_lines()) == 2


def test_a_searched_box_in_which_nothing_is_found_is_no_detection(evergrow, stall):
    (image,) = evergrow("predict stall new/sub --find --box 0,0,1,0.9 --format megadetector").json()["images"]
    assert image["detections"] == []
    Path("none.json").write_text(evergrow("predict stall new/sub --find --grid 1x1 --format coco").out)
    assert "has no box for any of these photos" in evergrow("predict stall new --boxes none.json").err


def test_a_result_file_needs_boxes_and_drawing_stays_out_of_the_photos_folder(evergrow, stall):
    assert "Add --find or --boxes" in evergrow("predict stall new --format coco").err
    assert "Choose another --draw" in evergrow("predict stall new --find --draw new/drawn").err


def test_drawn_copies_show_the_anomaly_and_nothing_is_overwritten(evergrow, tiny_flags):
    write_tables("good", range(100, 110))
    assert evergrow("learn line good --label good --normal", *tiny_flags).status == 0
    assert "whatever differs from 10 normal photos of good" in evergrow("info line").out
    write_tables("new", [1], ["blue"])
    write_tables("new/sub", [1])
    assert "anomaly" in evergrow("predict line new --find --draw drawn").out

    def reddish_share(file):
        pixels = np.asarray(Image.open(file), int)
        return (pixels[..., 0] - pixels[..., 1] > 60).mean()

    assert reddish_share("drawn/1.jpg") > 0.03
    assert reddish_share("drawn/1-2.jpg") < 0.02
    evergrow("predict line new --grid 2x2 --draw cells")
    assert len(list(Path("cells").iterdir())) == 2


def test_learn_does_not_say_that_nothing_has_changed_when_a_known_photo_gains_a_known_box(
    evergrow, tiny_flags, light_penalties
):
    write_boxed("boxed", range(3))
    evergrow("learn stall boxed", *tiny_flags[:4])
    evergrow("learn stall boxed --find --classes red", *tiny_flags)
    assert "has learned more" in evergrow("learn stall boxed --find").out
    assert "Nothing has changed" in evergrow("learn stall boxed --find").out
