"""The commands that correct a model, and `sort`, whose folders are corrected and then learned."""

import shutil
from pathlib import Path

import pytest

from evergrow.data.class_names import classes_of_folders, folder_name
from support import FIRST, contents, write_folders


@pytest.fixture
def shop(evergrow, siglip):
    """A default model that knows black by name, and has learned first/."""
    assert evergrow("add shop black --image-size 32 --backbone", siglip).out.startswith("Added black by name.")
    assert "Estimated accuracy: 100 %, from validating 12 photos" in evergrow("learn shop first").out


def test_a_series_of_corrections_is_listed_by_history_and_can_be_undone(evergrow, shop):
    evergrow("learn shop second/blue --label red")
    assert "Moved 1 photo from another class." in evergrow("learn shop second/blue/0.png --label blue").out
    forgotten = evergrow("forget shop second/blue").out.splitlines()
    assert forgotten[0] == "Forgot 6 photos of red, blue. shop now knows 3 classes. It no longer has blue."
    assert "names, paths and embeddings are kept" in forgotten[1]
    evergrow("rename shop black white")
    evergrow("merge shop red green --into yellow")
    assert evergrow("info shop --json").json()["images"] == {"white": 0, "yellow": 12}

    history = evergrow("history shop").out.splitlines()[1:]
    changes_and_sources = [" ".join(line.split()[3:]) for line in history]  # without the steps, date and time
    assert changes_and_sources == [
        "Merged red, green into yellow. -",
        "Renamed black to white. -",
        "Forgot 6 photos of red, blue. second/blue",
        "Learned 1 photo of blue. 1 moved from another class. second/blue/0.png",
        "Learned 6 photos of red. second/blue",
        "Learned 12 photos of green, red. first",
        "Added black by name. -",
    ]

    assert "Took back the last 5 changes." in evergrow("undo shop --steps 5").out
    assert evergrow("info shop --json").json()["images"] == {"black": 0, "green": 6, "red": 6}


def test_add_says_whether_it_saved_or_removed_a_description(evergrow, shop):
    assert evergrow("add shop red --looks-like", "a red square").out == "Saved the description of red.\n"
    assert evergrow("add shop red --looks-like", "").out == "Removed the description of red.\n"
    assert evergrow("add shop red --looks-like", "").out == "Nothing has changed.\n"


def test_every_format_shows_that_a_photo_is_unknown(evergrow, small):
    evergrow("learn shop first", *small)
    command = "predict shop second/blue/0.png --reject-unknown"

    prediction = evergrow(f"{command} --format jsonl").json()
    assert prediction["label"] is None
    assert prediction["unknown"] is True
    assert prediction["novelty"] > 0.5

    header, row = evergrow(f"{command} --format csv").out.splitlines()
    assert header.endswith(",novelty,unknown")
    assert row.endswith(",true")

    assert "(unknown; nearest: " in evergrow(command).out


def test_evaluate_warns_of_photos_that_were_learned(evergrow, shop):
    outcome = evergrow("evaluate shop first --json")
    assert outcome.json()["already_learned"] == 12
    assert "has already learned 12 of these 12 photos" in outcome.err


def test_a_report_must_be_an_html_file(evergrow, shop):
    assert "does not name an HTML file" in evergrow("evaluate shop first --report first/red/0.png").err


def test_sort_copies_photos_into_folders_that_can_be_learned(evergrow, small):
    evergrow("learn shop first", *small)
    evergrow("rename shop red", "../a/b")  # a name that cannot be a folder's
    write_folders(Path("inbox"), [*FIRST, "blue"], 2, start=0)
    write_folders(Path("inbox/more"), ["red"], 1, start=9)
    Path("inbox/more/red/9.png").rename("inbox/more/0.png")  # a second red photo that is named 0.png
    Path("inbox/broken.jpg").write_bytes(b"no image")
    inbox = contents("inbox")

    outcome = evergrow("sort shop inbox --out sorted")
    assert outcome.status == 1
    assert "broken.jpg" in outcome.err
    assert "Copied 7 photos to sorted: 5 sure, 0 unsure, 2 unknown." in outcome.out
    assert sorted(file.name for file in Path("sorted/sure/%2E.%2Fa%2Fb").iterdir()) == ["0-2.png", "0.png", "1.png"]
    assert contents("inbox") == inbox

    # Sorting again does not bring back photos that the user has moved.
    for file in Path("sorted/sure/green").iterdir():
        shutil.move(file, f"sorted/unknown/green {file.name}")
    corrected = contents("sorted")
    assert "Skipped 7 photos" in evergrow("sort shop inbox --out sorted").out
    assert contents("sorted") == corrected

    assert "more of ../a/b from 1 image" in evergrow("learn shop sorted/sure").out
    assert "count as new photos" in evergrow("sort shop inbox --out inbox/sorted").err


def test_every_class_gets_a_safe_folder_name_of_its_own():
    names = ["a/b", "a%2Fb", "..", ".hidden", "@eaDir", "CON", "nul.txt", "end.", " a", "a\\b", "é" * 200, "é" * 201]
    folders = [folder_name(name) for name in names]
    assert len(set(folders)) == len(names)
    for folder in folders:
        assert "/" not in folder
        assert "\\" not in folder
        assert not folder.startswith((".", "@", " "))
        assert len(folder.encode()) <= 200


@pytest.mark.parametrize("name", ["a/b", "a%2Fb", "50%de/off", ".hidden"])
def test_a_folder_name_is_read_back_as_its_class(name):
    assert classes_of_folders([folder_name(name)]) == [name]


@pytest.mark.parametrize("name", ["Milk 3 %", "café noir"])
def test_a_harmless_name_is_its_own_folder_name(name):
    assert folder_name(name) == name


def test_learning_a_folder_again_reports_the_corrections_that_it_keeps(evergrow, shop):
    evergrow("learn shop first")
    evergrow("rename shop red rose")
    evergrow("forget shop first/green/0.png")

    out = evergrow("learn shop first").out
    assert "Skipped 7 photos to keep your corrections" in out
    assert "--again" in out
    assert "from 7 images" in evergrow("learn shop first --again").out


def test_an_example_is_listed_and_erased_by_its_id(evergrow, shop):
    evergrow("learn shop second/blue/0.png --label blue")
    example_id, label, name = evergrow("info shop --examples").out.splitlines()[-1].split()
    assert label == "blue"
    assert name == "0.png"
    assert evergrow("info shop --examples --json").json()[-1]["example"] == example_id

    assert "are erased" in evergrow(f"forget shop --example {example_id} --no-undo").out
    assert "second" not in evergrow("history shop").out
    assert evergrow("undo shop").status == 2


def test_a_snapshot_must_be_unpacked_to_learn_and_then_warns_of_repeated_photos(evergrow, shop):
    evergrow("learn shop first")
    evergrow("export shop copy.zip")
    assert "or unpack this one" in evergrow("learn copy.zip first").err
    shutil.unpack_archive("copy.zip")
    assert "any that come again count twice" in evergrow("learn copy first").err
