import json
import shutil
from pathlib import Path

import pytest

from evergrow.data.class_names import folder_name
from support import FIRST, contents, write_folders


@pytest.fixture
def shop(evergrow, siglip):
    assert evergrow("add shop black --image-size 32 --backbone", siglip).out.startswith("Added black by name.")
    assert "Estimated accuracy: 100 %, from leaving out each of 12 photos" in evergrow("learn shop first").out


def test_a_catalogue_is_corrected_and_its_history_tells_how(evergrow, shop):
    said = [
        evergrow(line).out
        for line in (
            "learn shop second/blue --label red",
            "learn shop second/blue/0.png --label blue",
            "forget shop second/blue",
            "rename shop black white",
            "merge shop red green --into yellow",
        )
    ]
    assert "Moved 1 photo from another class." in said[1]
    assert said[2].startswith(
        "Forgot 6 photos of red, blue. Gone: blue. shop now knows 3 classes.\nTheir names, paths and"
    )
    assert json.loads(evergrow("info shop --json").out)["images"] == {"white": 0, "yellow": 12}
    changes = [" ".join(line.split()[3:]) for line in evergrow("history shop").out.splitlines()[1:]]
    assert changes == [
        "Merged red, green into yellow. -",
        "Renamed black to white. -",
        "Forgot 6 photos of red, blue. second/blue",
        "Learned 1 photo of blue. 1 moved from another class. second/blue/0.png",
        "Learned 6 photos of red. second/blue",
        "Learned 12 photos of green, red. first",
        "Added black by name. -",
    ]
    assert "Took back the last 5 changes." in evergrow("undo shop --steps 5").out
    assert json.loads(evergrow("info shop --json").out)["images"] == {"black": 0, "green": 6, "red": 6}


def test_a_prediction_says_how_novel_it_is_in_every_format(evergrow, small):
    evergrow("learn shop first", *small)
    line = "predict shop second/blue/0.png --reject-unknown"
    best = json.loads(evergrow(line, "--format", "jsonl").out)
    assert (best["label"], best["unknown"], best["novelty"] > 0.5) == (None, True, True)
    header, row = evergrow(line, "--format", "csv").out.splitlines()
    assert (header.endswith(",novelty,unknown"), row.endswith(",true")) == (True, True)
    assert "(unknown; nearest: " in evergrow(line).out


def test_evaluate_warns_of_photos_that_were_learned(evergrow, shop):
    _, out, err = evergrow("evaluate shop first --json")
    assert (json.loads(out)["already_learned"], "has learned 12 of these 12 photos" in err) == (12, True)
    assert "does not name an HTML file" in evergrow("evaluate shop first --report first/red/0.png").err


def test_sort_copies_into_folders_that_learn_takes_back(evergrow, small):
    evergrow("learn shop first", *small)
    evergrow("rename shop red", "../a/b")
    write_folders(Path("inbox"), [*FIRST, "blue"], 2, start=0)
    write_folders(Path("inbox/more"), ["red"], 1, start=9).joinpath("red/9.png").rename("inbox/more/0.png")
    Path("inbox/broken.jpg").write_bytes(b"no image")
    before = contents("inbox")
    status, out, err = evergrow("sort shop inbox --out sorted")
    assert (status, "broken.jpg" in err, contents("inbox")) == (1, True, before)
    assert "Copied 7 photos to sorted: 5 sure, 0 unsure, 2 unknown." in out
    assert sorted(file.name for file in Path("sorted/sure/%2E.%2Fa%2Fb").iterdir()) == ["0-2.png", "0.png", "1.png"]

    for file in Path("sorted/sure/green").iterdir():  # as if they had been wrong
        shutil.move(file, f"sorted/unknown/green {file.name}")
    copies = contents("sorted")
    assert ("Left out 7 photos" in evergrow("sort shop inbox --out sorted").out, contents("sorted")) == (True, copies)
    assert "more of ../a/b from 1 image" in evergrow("learn shop sorted/sure").out
    assert "would be sorted again" in evergrow("sort shop inbox --out inbox/sorted").err


def test_every_class_gets_a_folder_of_its_own():
    names = ["a/b", "a%2Fb", "..", ".hidden", "@eaDir", "CON", "nul.txt", "end.", " a", "a\\b", "é" * 200, "é" * 201]
    folders = list(map(folder_name, names))
    assert len(set(folders)) == len(names)
    assert not any(set(each) & set("/\\") or each[0] in ".@ " or len(each.encode()) > 200 for each in folders)
    assert [folder_name(name) for name in ("Milk 3 %", "café noir")] == ["Milk 3 %", "café noir"]


def test_learning_a_folder_again_says_what_it_left_as_corrected(evergrow, shop):
    for line in "learn shop first", "rename shop red rose", "forget shop first/green/0.png":
        evergrow(line)
    assert "Left 7 photos as corrected" in (out := evergrow("learn shop first").out)
    assert ("--again" in out, "from 7 images" in evergrow("learn shop first --again").out) == (True, True)


def test_an_example_is_listed_and_erased_by_its_id(evergrow, shop):
    evergrow("learn shop second/blue/0.png --label blue")
    example, label, name = evergrow("info shop --examples").out.splitlines()[-1].split()
    assert (label, name, json.loads(evergrow("info shop --examples --json").out)[-1]["example"]) == (
        "blue",
        "0.png",
        example,
    )
    assert "are erased" in evergrow(f"forget shop --example {example} --no-undo").out
    assert ("second" in evergrow("history shop").out, evergrow("undo shop").status) == (False, 2)


def test_a_snapshot_is_not_changed_in_place_and_warns_that_it_knows_no_photo(evergrow, shop):
    evergrow("learn shop first")
    evergrow("export shop copy.zip")
    assert "or unpack this one" in evergrow("learn copy.zip first").err
    shutil.unpack_archive("copy.zip")
    assert "any that come again count twice" in evergrow("learn copy first").err
