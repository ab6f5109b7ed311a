"""Teaching a default model more photos, and taking changes back with `undo` and `remove`."""

import csv
import shutil
from pathlib import Path

import pytest

from support import contents, save_tiny_vit, write_folders


@pytest.fixture
def shop(evergrow, small):
    """A default model that has learned first/."""
    evergrow("learn shop first", *small)
    return Path("shop")


@pytest.mark.parametrize(
    ("change", "message"),
    [("learn shop second", "It no longer has blue, cyan, yellow."), ("remove shop red", "It has red again.")],
)
def test_undo_can_be_redone_and_with_no_redo_restores_every_byte_of_the_folder(evergrow, shop, change, message):
    before = contents(shop)
    assert evergrow(change).status == 0
    assert contents(shop) != before

    outcome = evergrow("undo shop")
    assert outcome.status == 0
    assert message in outcome.out
    assert "Brought back what was last undone" in evergrow("redo shop").out
    assert "nothing to redo" in evergrow("redo shop").err
    evergrow("undo shop --no-redo")
    assert contents(shop) == before
    assert "nothing to undo" in evergrow("undo shop").err


def test_undo_refuses_to_restore_a_damaged_state(evergrow, shop):
    (earlier_weights,) = shop.glob("weights-*")
    evergrow("learn shop second")
    earlier_weights.write_bytes(b"damaged")
    before = contents(shop)

    outcome = evergrow("undo shop")
    assert outcome.status == 2
    assert f"{earlier_weights} is damaged" in outcome.err
    assert contents(shop) == before


def test_remove_keeps_the_earlier_state_and_says_how_to_erase_it(evergrow, shop):
    out = evergrow("remove shop green").out
    assert "To erase them" in out
    assert "are erased" not in out
    assert any("green" in file.read_text() for file in shop.glob("*.json"))
    assert len(list(shop.glob("weights-*"))) == 2


def test_remove_with_no_undo_erases_the_class(evergrow, shop):
    out = evergrow("remove shop green --no-undo").out
    assert "are erased" in out
    assert "To erase them" not in out
    assert not any("green" in file.read_text() for file in shop.glob("*.json"))
    assert len(list(shop.glob("weights-*"))) == 1


def test_learn_reports_new_and_known_classes_separately(evergrow, shop):
    write_folders(Path("more"), ["blue", "red"], 3, start=10)
    outcome = evergrow("learn shop more")
    assert outcome.out.startswith("Learned 1 new class (blue) and more of red from 6 images.")
    assert "Too few photos to be reliable: blue (3)." in outcome.err


def test_evaluate_starts_with_the_weakest_class_and_shows_its_confusions(evergrow, shop):
    Path("first/green/0.png").rename("first/red/wrong.png")
    rows = [line.split() for line in evergrow("evaluate shop first").out.splitlines()]
    assert rows[1] == ["red", "85.7", "%"]
    assert ["red", "green", "1"] in rows


@pytest.mark.parametrize("separator", [",", ";"])
def test_predictions_corrected_in_a_spreadsheet_can_be_learned(evergrow, small, tmp_path, monkeypatch, separator):
    evergrow("learn shop first --recipe fast", *small)
    Path("second/cyan/0.png").write_text("damaged")
    out = evergrow("predict shop second --format csv --top-k 2 --min-confidence 1 --precision float32").out
    rows = list(csv.DictReader(out.splitlines()))
    for row in rows:
        assert row["error"] or row["best_guess"] in ("green", "red")

    # The user labels the blue photos, and saves the table in another folder, where its relative paths are wrong.
    for row in rows:
        row["label"] = "blue" if "blue" in row["path"] else ""
    (tmp_path / "far/away").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "far")
    with Path("away/checked.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)

    outcome = evergrow("learn ../shop away/checked.csv")
    assert outcome.status == 0
    assert "1 new class (blue) from 6 images" in outcome.out
    assert "Skipped 12 rows" in outcome.err


def test_an_ambiguous_folder_needs_a_flag_only_until_its_class_is_known(evergrow, small):
    shutil.copytree("first", "days/mango")
    assert "--classes mango" in evergrow("learn shop days --recipe fast", *small).err
    assert evergrow("learn shop days --recipe fast --classes mango", *small).status == 0
    assert "Skipped 12 photos that the model has already learned" in evergrow("learn shop days").out
    assert evergrow("evaluate shop days").status == 0


def test_learning_a_folder_without_subfolders_suggests_a_label(evergrow, shop):
    assert "add --label blue" in evergrow("learn shop second/blue").err


def test_another_backbone_is_refused(evergrow, shop, tmp_path):
    save_tiny_vit(tmp_path / "other", seed=1)
    assert "a model cannot change its backbone" in evergrow("learn shop second --backbone other").err


def test_audit_and_similar_name_the_mislabelled_example(evergrow, shop):
    stray = write_folders(shop.parent / "stray", ["green"], 1, start=70) / "green"
    evergrow(f"learn shop {stray} --label red")

    (suspect,) = evergrow("audit shop --json").json()["suspects"]
    assert suspect["label"] == "red"
    assert suspect["predicted"] == "green"
    assert suspect["example"] in evergrow("audit shop").out

    prediction = evergrow(f"predict shop {stray} --similar 2 --format jsonl").json()
    assert prediction["similar"][0] == {key: suspect[key] for key in ("example", "name", "label")}
    assert evergrow(f"predict shop {stray} --similar 1 --format csv").out.endswith(f",{suspect['name']} (red)\n")
    assert "similar" not in evergrow(f"predict shop {stray} --format jsonl").json()


def test_photos_learned_as_unknown_do_not_count_as_a_class(evergrow, shop):
    out = evergrow("learn shop second/blue --unknown").out
    assert "Learned what to call unknown from 6 images. shop now knows 2 classes." in out
    assert "Removed (none of these)." in evergrow("remove shop", "(none of these)").out
