"""Parts of photos: boxes that are learned and corrected, and `--box`, `--grid` and `--boxes`."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from evergrow import Classifier
from evergrow.data.images import decoding
from evergrow.data.images.boxes import Box, regions_of
from export_support import BOXED, ROWS, photo, write
from support import FIRST, SECOND, picture

CELLS = [["red", "blue", "green"], ["cyan", "yellow", "red"]]
ORDER = [colour for row in CELLS for colour in row]


@pytest.fixture
def stall(evergrow, backbone):
    for task in "first", "second":
        command = f"learn stall {task} --image-size 32 --device cpu --precision float32 --backbone"
        assert evergrow(command, backbone).status == 0
    Image.fromarray(np.vstack([np.hstack([picture(colour, 50) for colour in row]) for row in CELLS])).save("tray.png")
    return Classifier.load("stall", device="cpu", precision="float32")


def answers(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_each_cell_gets_the_answer_of_its_own_photo_from_one_decoding(stall, monkeypatch):
    singly = stall.predict([picture(colour, 50) for colour in ORDER])
    decoded = []
    real = decoding._decode_photo
    monkeypatch.setattr(decoding, "_decode_photo", lambda *given: decoded.append(given[0]) or real(*given))
    cells = stall.predict(map(Path, ["tray.png"] * 20), grid=(2, 3))
    assert [cell.confidence for cell in cells] == pytest.approx([each.confidence for each in singly] * 20, abs=1e-5)
    assert [cell.label for cell in cells] == ORDER * 20
    assert len(decoded) == 20
    assert cells[1].path == "tray.png"
    assert cells[1].box == pytest.approx((1 / 3, 0, 2 / 3, 0.5))
    assert [cell.label for cell in stall.predict("tray.png", box=(0, 0.5, 1, 1), grid="1x3")] == CELLS[1]


def test_a_small_part_of_a_large_photo_is_cut_out_at_full_resolution(tmp_path):
    file = tmp_path / "a.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (2400, 2400, 3), np.uint8)).save(file)
    (part,) = regions_of(file, [Box(0.5, 0.5, 0.55, 0.55)])
    assert np.array_equal(decoding.decode(part, 0, 32), Image.open(file).crop((1200, 1200, 1320, 1320)))


def test_an_unreadable_photo_is_reported_once(evergrow, stall):
    Path("bad.png").write_text("junk")
    outcome = evergrow("predict stall bad.png tray.png --grid 2x3 --format jsonl")
    lines = answers(outcome)
    assert outcome.status == 1
    assert [line.get("label") for line in lines] == [None, *ORDER]
    assert "box" not in answers(evergrow("predict stall tray.png --format jsonl"))[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("found.csv", "path,xmin,ymin,xmax,ymax,score\ntray.png,44,0,88,36,0.9\ntray.png,0,36,44,72,0.8"),
        ("found.jsonl", '{"image": "/a/tray.png", "x1": 44, "y1": 0, "x2": 88, "y2": 36}\n'
         '{"image": "/a/tray.png", "x1": 0, "y1": 36, "x2": 44, "y2": 72}'),
        ("found/tray.txt", "7 0.5 0.25 0.33333 0.5 0.9\n7 0.16667 0.75 0.33333 0.5 0.9 3"),
    ],
)  # fmt: skip
def test_each_box_of_a_detector_gets_an_answer(evergrow, stall, name, content):
    write(Path(), {name: content})
    outcome = evergrow("predict stall tray.png first/red --format jsonl --boxes", Path(name).parts[0])
    lines = answers(outcome)
    assert [line["label"] for line in lines] == ["blue", "cyan"]
    assert lines[0]["box"] == pytest.approx([1 / 3, 0, 2 / 3, 0.5], abs=1e-4)
    assert "no box for 6 photos" in outcome.err


def test_a_part_is_taught_corrected_in_a_table_and_forgotten(evergrow, stall):
    def images():
        return Classifier.load("stall").info()["images"]

    assert evergrow("learn stall tray.png --label green --box 0,0,0.3333,0.5").status == 0
    assert images()["green"] == 7
    Path("cells.csv").write_text(evergrow("predict stall tray.png --grid 2x3 --format csv").out)
    assert [row["label"] for row in csv.DictReader(io.StringIO(Path("cells.csv").read_text()))] == ORDER
    assert evergrow("learn stall cells.csv").status == 0
    assert images() == dict.fromkeys(FIRST + SECOND, 7) | {"red": 8}
    assert evergrow("forget stall tray.png --box 0,0,0.3333,0.5").status == 0
    assert images()["red"] == 7
    assert evergrow("forget stall tray.png").status == 0
    assert images() == dict.fromkeys(FIRST + SECOND, 6)


def test_sorting_by_a_part_copies_the_whole_photo_also_from_an_archive(evergrow, stall):
    shutil.make_archive("trays", "zip", ".", "tray.png")
    assert evergrow("sort stall trays.zip --out done --box 0.34,0,0.66,0.5 --min-confidence 0").status == 0
    assert [(file.parent.name, file.read_bytes()) for file in Path("done").rglob("*.png")] == [
        ("blue", Path("tray.png").read_bytes())
    ]


def test_a_model_from_boxes_equals_one_from_the_same_crops_and_finds_them_again(tiny, tmp_path):
    root = write(tmp_path / "export", BOXED["COCO"])
    boxed = tiny("default").learn(root)
    cropped = tiny("default").learn(
        [photo(n, True).crop((8, 19, 52, 41)) for n, _ in ROWS[:3]], [c for _, c in ROWS[:3]]
    )
    probes = [picture(colour) for colour in FIRST]
    assert boxed.examples()[0].name == "p0.png#0.1,0.3333,0.5,0.6667"
    assert boxed.evaluate(root).already_learned == 6
    assert boxed.rebuild(root).info()["images"] == boxed.info()["images"]
    boxed.forget(example=[each.example for each in boxed.examples()[1::2]])
    assert boxed.predict_proba(probes) == pytest.approx(cropped.predict_proba(probes), abs=1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict stall tray.png --box 10,10,50,50", "as fractions"),
        ("predict stall tray.png --box 0.5,0,0.5,1", "as fractions"),
        ("predict stall tray.png --grid 3", "rows and columns"),
        ("predict stall tray.png --grid 999x999", "1,000 cells"),
        ("predict stall tray.png --grid 2x2 --boxes a.csv", "leave --box and --grid out"),
        ("predict stall tray.png --boxes a.csv", "a.csv does not exist"),
        ("predict stall tray.png --boxes first", "no box for any"),
        ("learn stall first --box 0,0,1,1", "Name it with --label"),
    ],
)
def test_an_invalid_box_or_grid_is_refused(evergrow, stall, line, message):
    outcome = evergrow(line)
    assert outcome.status == 2
    assert message in outcome.err


def test_an_archive_and_a_data_frame_give_photos_without_labels(evergrow, stall):
    shutil.make_archive("samples", "zip", "first/red")
    assert {best.path: best.label for best in stall.predict("samples.zip")} == {
        f"samples.zip/{n}.png": "red" for n in range(6)
    }
    assert stall.learn("samples.zip", label="red").review.already_learned == 6
    frame = pd.DataFrame({"id": [1, 2], "path": ["first/red/0.png", "second/blue/0.png"]})
    assert [best.label for best in stall.predict(frame)] == ["red", "blue"]


def test_a_benchmark_without_a_test_split_says_that_it_takes_val(evergrow, colours, backbone):
    Path("colours/test").rename("colours/val")
    outcome = evergrow("bench colours --tasks 2 --out results --image-size 32 --backbone", backbone)
    assert outcome.status == 0, outcome.err
    assert "so the split val is scored" in outcome.err, outcome.err
