"""More photos, undo and remove."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from support import contents, save_tiny_vit, write_folders


@pytest.fixture
def shop(evergrow, small):
    evergrow("learn shop first", *small)
    return Path("shop")


@pytest.mark.parametrize(
    ("change", "said"), [("learn shop second", "Gone: blue, cyan, yellow."), ("remove shop red", "Back: red.")]
)
def test_undo_restores_every_byte_once(evergrow, shop, change, said):
    before = contents(shop)
    assert evergrow(change).status == 0
    assert contents(shop) != before
    status, out, _ = evergrow("undo shop")
    assert (status, said in out, contents(shop)) == (0, True, before)
    assert "nothing to undo" in evergrow("undo shop").err


def test_undo_never_gives_up_a_whole_model_for_a_damaged_one(evergrow, shop):
    (earlier,) = shop.glob("weights-*")
    evergrow("learn shop second")
    earlier.write_bytes(b"damaged")
    before = contents(shop)
    status, _, err = evergrow("undo shop")
    assert (status, f"{earlier} is damaged" in err, contents(shop)) == (2, True, before)


@pytest.mark.parametrize(("flag", "kept"), [("", True), ("--no-undo", False)])
def test_remove_says_what_remains(evergrow, shop, flag, kept):
    out = evergrow(f"remove shop green {flag}").out
    assert ("To erase them" in out, "are erased" in out) == (kept, not kept)
    named = any("green" in file.read_text() for file in shop.glob("*.json"))
    assert (named, len(list(shop.glob("weights-*")))) == (kept, 1 + kept)


def test_learn_tells_new_classes_from_known_ones(evergrow, shop):
    write_folders(Path("more"), ["blue", "red"], 3, start=10)
    _, out, err = evergrow("learn shop more")
    assert out.startswith("Learned 1 new class (blue) and more of red from 6 images.")
    assert "Too few photos to be reliable: blue (3)." in err


def test_evaluate_starts_with_the_weakest_class_and_shows_its_confusions(evergrow, shop):
    Path("first/green/0.png").rename("first/red/wrong.png")
    rows = [line.split() for line in evergrow("evaluate shop first").out.splitlines()]
    assert rows[1] == ["red", "85.7", "%"]
    assert ["red", "green", "1"] in rows


@pytest.mark.parametrize("separator", [",", ";"])
def test_predictions_corrected_in_a_spreadsheet_go_back_into_learn(evergrow, small, tmp_path, monkeypatch, separator):
    evergrow("learn shop first --recipe fast", *small)
    Path("second/cyan/0.png").write_text("damaged")
    out = evergrow("predict shop second --format csv --top-k 2 --min-confidence 1 --precision float32").out
    rows = list(csv.DictReader(out.splitlines()))
    assert {row["best_guess"] for row in rows if not (row["label"] or row["error"])} <= {"green", "red"}
    assert all(row["best_guess"] or row["error"] for row in rows)
    (tmp_path / "far/away").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "far")
    with Path("away/checked.csv").open("w", encoding="utf-8-sig", newline="") as file:
        (writer := csv.DictWriter(file, list(rows[0]), delimiter=separator)).writeheader()
        writer.writerows(row | {"label": "blue" * ("blue" in row["path"])} for row in rows)
    status, out, err = evergrow("learn ../shop away/checked.csv")
    assert (status, "1 new class (blue) from 6 images" in out, "Skipped 12 rows" in err) == (0, True, True)


def test_a_doubt_is_settled_by_the_flag_and_then_by_the_model(evergrow, small):
    shutil.copytree("first", "days/mango")
    assert "--classes mango" in evergrow("learn shop days --recipe fast", *small).err
    assert evergrow("learn shop days --recipe fast --classes mango", *small).status == 0
    assert "has learned these 12 photos already" in evergrow("learn shop days").out
    assert evergrow("evaluate shop days").status == 0


def test_messages_point_the_right_way(evergrow, shop, tmp_path):
    assert "add --label blue" in evergrow("learn shop second/blue").err
    save_tiny_vit(tmp_path / "other", seed=1)
    assert "a model cannot change its backbone" in evergrow("learn shop second --backbone other").err
    status, _, err = evergrow("retire shop red")
    assert (status, "no command retire" in err, "remove" in err) == (2, True, False)
    assert "Did you mean predict?" in evergrow("predcit shop").err


def test_audit_and_similar_name_examples(evergrow, shop):
    wrong = write_folders(shop.parent / "stray", ["green"], 1, start=70) / "green"
    evergrow(f"learn shop {wrong} --label red")
    (suspect,) = json.loads(evergrow("audit shop --json").out)["suspects"]
    assert (suspect["label"], suspect["predicted"]) == ("red", "green")
    assert suspect["example"] in evergrow("audit shop").out
    line = json.loads(evergrow(f"predict shop {wrong} --similar 2 --format jsonl").out)
    assert line["similar"][0] == {key: suspect[key] for key in ("example", "name", "label")}
    assert evergrow(f"predict shop {wrong} --similar 1 --format csv").out.endswith(f",{suspect['name']} (red)\n")
    assert "similar" not in json.loads(evergrow(f"predict shop {wrong} --format jsonl").out)


def test_learning_photos_of_no_class_says_so(evergrow, shop):
    assert (
        "Learned what to call unknown from 6 images. shop now knows 2 classes."
        in evergrow("learn shop second/blue --unknown").out
    )
    assert "Removed (none of these)." in evergrow("remove shop", "(none of these)").out
