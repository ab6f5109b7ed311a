"""Learning a folder again does not undo what was corrected since."""

import shutil

import pytest
from PIL import Image

from evergrow import DataError
from support import FIRST, SECOND, picture, pictures, write_folders

CORRECTED = {"rose": 6, "green": 5, "blue": 5, "cyan": 7}


@pytest.fixture
def photos(tmp_path):
    return write_folders(tmp_path / "photos", FIRST + SECOND)


@pytest.fixture
def model(tiny, photos):
    model = tiny("default").learn(photos).rename("red", "rose").remove("yellow")
    return model.forget(photos / "green/0.png").learn(photos / "blue/0.png", label="cyan")


def counts(model):
    return model.info()["images"]


@pytest.mark.parametrize(("folder", "name"), [("green", "green"), ("red", "rose")])
def test_only_the_new_photo_is_learned(model, photos, folder, name):
    Image.fromarray(picture(folder, 50)).save(photos / folder / "new.png")
    review = model.learn(photos).review
    assert (review.images, review.moved, review.corrected, review.already_learned) == (1, 0, 14, 16)
    assert counts(model) == CORRECTED | {name: CORRECTED[name] + 1}


def test_again_relearns_the_folder_as_it_is(model, photos):
    assert counts(model.learn(photos, again=True)) == dict.fromkeys(FIRST + SECOND, 6)
    assert (model.learn(photos).review.corrected, model.review.already_learned) == (0, 30)


def test_they_stay_in_a_copy_or_an_archive_of_the_folder_and_after_an_erasure(model, photos, tmp_path):
    model.save(tmp_path / "shop", keep_undo=False)
    for source in photos, shutil.copytree(photos, tmp_path / "copy"), shutil.make_archive(photos, "zip", photos):
        assert counts(model.learn(source)) == CORRECTED


def test_a_merge_stays_and_takes_new_photos_where_the_old_ones_are_deleted(tiny, photos):
    model = tiny("default").learn(photos).merge("cyan", "blue", into="cold")
    assert model.learn(photos).review.corrected == 12
    shutil.rmtree(photos)
    assert counts(model.learn(write_folders(photos, ["cyan", "red"], 2, start=50)))["cold"] == 14


@pytest.mark.parametrize("file", ["green/1.png", "green/0.png", "blue/0.png", "yellow/0.png"])
def test_a_file_that_is_moved_to_another_folder_moves_there_and_back(model, photos, file):
    (photos / file).rename(photos / "red/moved.png")
    assert (model.learn(photos).review.images, counts(model)["rose"]) == (1, 7)
    (photos / "red/moved.png").rename(photos / file)
    assert (model.learn(photos).review.moved, counts(model)["rose"]) == (1, 6)
    assert model.examples()[-1].label == file.partition("/")[0]


def test_a_correction_by_another_folder_stays_too(tiny, photos, tmp_path):
    (tmp_path / "fixes/green").mkdir(parents=True)
    shutil.copy(photos / "red/0.png", tmp_path / "fixes/green")
    model = tiny("default").learn(photos).learn(tmp_path / "fixes").learn(photos)
    assert (model.review.corrected, counts(model)["green"]) == (1, 7)


def test_what_is_named_on_purpose_is_learned(model, photos):
    model.learn(photos / "green/0.png", label="green").learn(photos / "blue/0.png", label="blue")
    assert counts(model.learn(photos / "yellow", label="yellow")) == dict.fromkeys(["rose", "green", *SECOND], 6)


def test_two_classes_that_swapped_names_stay_so_whether_or_not_their_folders_follow(tiny, photos):
    model = tiny("default").learn(photos).rename("red", "other").rename("green", "red").rename("other", "green")
    assert (model.learn(photos).review.images, model.review.corrected) == (0, 12)
    for old, new in ("red", "other"), ("green", "red"), ("other", "green"):
        (photos / old).rename(photos / new)
    assert (model.learn(photos).review.images, model.review.corrected) == (0, 0)


def test_undoing_a_correction_takes_back_its_record(tiny, photos):
    model = tiny("default").learn(photos).forget(photos / "red/0.png").undo()
    assert (model.learn(photos).review.already_learned, model.review.corrected) == (30, 0)


def test_they_stay_in_a_moved_folder_all_of_whose_classes_were_renamed(tiny, tmp_path):
    model = tiny("default").learn(write_folders(tmp_path / "old", ["red", "green"]))
    model.rename("red", "rose").rename("green", "leaf")
    Image.fromarray(picture("red", 50)).save(tmp_path / "old/red/new.png")
    assert counts(model.learn((tmp_path / "old").rename(tmp_path / "new"))) == {"rose": 7, "leaf": 6}


def test_a_label_that_is_edited_back_in_its_table_moves_back(tiny, photos, tmp_path):
    model = tiny("default").learn(photos)
    for label in "green", "red":
        (tmp_path / "fix.csv").write_text(f"path,label\nphotos/red/0.png,{label}\n")
        assert (model.learn(tmp_path / "fix.csv").review.moved, model.examples()[-1].label) == (1, label)


@pytest.mark.parametrize("change", [lambda m: m.rename("red", "rose"), lambda m: m.merge("red", "blue", into="rose")])
def test_new_photos_under_a_former_name_join_their_class_and_a_warning_says_so(tiny, photos, tmp_path, change):
    model = change(tiny("default").learn(photos))
    before = counts(model)
    model.learn(write_folders(tmp_path / "later", ["red"], 2, start=50))
    model.learn(picture("red", 60), label="red")
    assert counts(model) == before | {"rose": before["rose"] + 3}
    assert any("labelled red join rose" in warning for warning in model.warnings)


def test_again_starts_a_separate_class_under_a_former_name(model):
    model.learn(picture("red", 60), label="red", again=True).learn(picture("red", 61), label="red")
    assert counts(model) == CORRECTED | {"red": 2}


def test_a_model_that_takes_only_new_classes_refuses_a_former_name(tiny):
    model = tiny().learn(pictures(FIRST)).rename("red", "rose")
    with pytest.raises(DataError, match="red is now called rose"):
        model.learn(pictures(["red", "blue"], start=50))
    assert model.learn(pictures(["red", "blue"], start=50), again=True).classes == ["green", "rose", "blue", "red"]
