"""Learning a folder again does not undo the corrections that were made since it was first learned."""

import shutil

import pytest
from PIL import Image

from evergrow import DataError
from support import FIRST, SECOND, picture, pictures, write_folders

CORRECTED_COUNTS = {"rose": 6, "green": 5, "blue": 5, "cyan": 7}


@pytest.fixture
def photos(tmp_path):
    """Five class folders with six photos each."""
    return write_folders(tmp_path / "photos", FIRST + SECOND)


@pytest.fixture
def model(tiny, photos):
    return tiny("default").learn(photos)


@pytest.fixture
def corrected(model, photos):
    """The model after four corrections, which affect 14 of its 30 photos."""
    model.rename("red", "rose")
    model.remove("yellow")
    model.forget(photos / "green/0.png")
    model.learn(photos / "blue/0.png", label="cyan")
    return model


def photo_counts(model):
    return model.info()["images"]


@pytest.mark.parametrize(("folder", "class_name"), [("green", "green"), ("red", "rose")])
def test_only_a_new_photo_is_learned(corrected, photos, folder, class_name):
    Image.fromarray(picture(folder, 50)).save(photos / folder / "new.png")
    review = corrected.learn(photos).review
    assert review.images == 1
    assert review.moved == 0
    assert review.corrected == 14
    assert review.already_learned == 16
    assert photo_counts(corrected) == CORRECTED_COUNTS | {class_name: CORRECTED_COUNTS[class_name] + 1}


def test_again_learns_the_folder_as_it_is_and_clears_the_corrections(corrected, photos):
    corrected.learn(photos, again=True)
    assert photo_counts(corrected) == dict.fromkeys(FIRST + SECOND, 6)

    review = corrected.learn(photos).review
    assert review.corrected == 0
    assert review.already_learned == 30


def test_corrections_survive_an_erasure_and_apply_to_a_copy_or_archive_of_the_folder(corrected, photos, tmp_path):
    corrected.save(tmp_path / "shop", keep_undo=False)
    copy = shutil.copytree(photos, tmp_path / "copy")
    archive = shutil.make_archive(photos, "zip", photos)
    for source in (photos, copy, archive):
        corrected.learn(source)
        assert photo_counts(corrected) == CORRECTED_COUNTS


def test_a_merge_also_applies_to_new_photos_after_the_old_ones_are_deleted(model, photos):
    model.merge("cyan", "blue", into="cold")
    assert model.learn(photos).review.corrected == 12

    shutil.rmtree(photos)
    write_folders(photos, ["cyan", "red"], 2, start=50)
    model.learn(photos)
    assert photo_counts(model)["cold"] == 14


@pytest.mark.parametrize("file", ["green/1.png", "green/0.png", "blue/0.png", "yellow/0.png"])
def test_a_photo_follows_its_file_to_another_folder_and_back(corrected, photos, file):
    original = photos / file
    moved = original.rename(photos / "red/moved.png")
    assert corrected.learn(photos).review.images == 1
    assert photo_counts(corrected)["rose"] == 7

    moved.rename(original)
    assert corrected.learn(photos).review.moved == 1
    assert photo_counts(corrected)["rose"] == 6
    assert corrected.examples()[-1].label == original.parent.name


def test_learning_a_photo_from_another_folder_counts_as_a_correction(model, photos, tmp_path):
    (tmp_path / "fixes/green").mkdir(parents=True)
    shutil.copy(photos / "red/0.png", tmp_path / "fixes/green")
    model.learn(tmp_path / "fixes")
    assert model.learn(photos).review.corrected == 1
    assert photo_counts(model)["green"] == 7


def test_an_explicit_label_overrides_a_correction(corrected, photos):
    corrected.learn(photos / "green/0.png", label="green")
    corrected.learn(photos / "blue/0.png", label="blue")
    corrected.learn(photos / "yellow", label="yellow")
    assert photo_counts(corrected) == dict.fromkeys(["rose", "green", *SECOND], 6)


def test_two_classes_keep_their_swapped_names_whether_or_not_their_folders_are_renamed(model, photos):
    swap = [("red", "other"), ("green", "red"), ("other", "green")]
    for old, new in swap:
        model.rename(old, new)
    review = model.learn(photos).review
    assert review.images == 0
    assert review.corrected == 12

    for old, new in swap:
        (photos / old).rename(photos / new)
    review = model.learn(photos).review
    assert review.images == 0
    assert review.corrected == 0


def test_a_correction_that_was_undone_has_no_effect(model, photos):
    model.forget(photos / "red/0.png").undo()
    review = model.learn(photos).review
    assert review.already_learned == 30
    assert review.corrected == 0


def test_renames_apply_to_a_moved_folder_even_if_all_its_classes_were_renamed(tiny, tmp_path):
    folder = write_folders(tmp_path / "old", ["red", "green"])
    model = tiny("default").learn(folder).rename("red", "rose").rename("green", "leaf")
    Image.fromarray(picture("red", 50)).save(folder / "red/new.png")
    model.learn(folder.rename(tmp_path / "new"))
    assert photo_counts(model) == {"rose": 7, "leaf": 6}


def test_a_photo_follows_its_label_in_a_table_to_another_class_and_back(model, tmp_path):
    table = tmp_path / "fix.csv"
    for label in ("green", "red"):
        table.write_text(f"path,label\nphotos/red/0.png,{label}\n")
        assert model.learn(table).review.moved == 1
        assert model.examples()[-1].label == label


@pytest.mark.parametrize("change", ["rename", "merge"])
def test_new_photos_under_a_former_name_join_their_class_with_a_warning(model, tmp_path, change):
    if change == "rename":
        model.rename("red", "rose")
    else:
        model.merge("red", "blue", into="rose")
    before = photo_counts(model)
    model.learn(write_folders(tmp_path / "later", ["red"], 2, start=50))
    model.learn(picture("red", 60), label="red")
    assert photo_counts(model) == before | {"rose": before["rose"] + 3}
    assert any("labelled red join rose" in warning for warning in model.warnings)


def test_again_starts_a_separate_class_under_a_former_name(corrected):
    corrected.learn(picture("red", 60), label="red", again=True)
    corrected.learn(picture("red", 61), label="red")
    assert photo_counts(corrected) == CORRECTED_COUNTS | {"red": 2}


def test_a_model_that_takes_only_new_classes_needs_again_to_reuse_a_former_name(tiny):
    model = tiny().learn(pictures(FIRST)).rename("red", "rose")
    task = pictures(["red", "blue"], start=50)
    with pytest.raises(DataError, match="red is now called rose"):
        model.learn(task)
    assert model.learn(task, again=True).classes == ["green", "rose", "blue", "red"]
