"""A class has the same name whichever reader it comes from, and after being written out and read back."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evergrow import DataError
from evergrow.cli import predictions
from evergrow.data.class_names import class_name, clean_name, folder_name, known_name, require_distinct
from evergrow.data.sources.opening import open_labelled, open_task
from evergrow.results import Candidate, Prediction


def flag_emoji(region):
    tags = "".join(chr(0xE0000 + ord(letter)) for letter in region)
    return f"\U0001f3f4{tags}\U000e007f"


SPELLINGS_OF_MILK = [
    "mi\u200blk",
    "\ufeffmilk",
    "\uff4d\uff49\uff4c\uff4b",
    " milk\xa0",
    "\u202amilk\u200e ",
    "mi\xadlk",
]
UNUSUAL_BUT_VALID_NAMES = [
    "m²",
    "m2",
    "½ litre",
    "केला",
    "कल",
    "سیب\u200cزمینی",
    "👩\u200d🔬",
    "❤\ufe0f",
    "りんご\uff08赤\uff09",
    "ｶﾞﾑ",
    flag_emoji("gbeng"),
    flag_emoji("gbsct"),
]


def write_class_folders(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        (root / name / "0.png").touch()
    return root


def test_every_reader_merges_spellings_that_differ_invisibly(tmp_path):
    table = tmp_path / "a.csv"
    table.write_text("".join(f"{row}.png,{name}\n" for row, name in enumerate(SPELLINGS_OF_MILK)), "utf-8")
    folder = write_class_folders(tmp_path / "photos", SPELLINGS_OF_MILK)
    images = ["a.png"] * len(SPELLINGS_OF_MILK)
    lists = (images, SPELLINGS_OF_MILK)
    pairs = list(zip(images, SPELLINGS_OF_MILK, strict=True))
    stored_name = "milk\u200b "
    for data in (table, folder, lists, pairs):
        assert open_labelled(data).classes == ("milk",)
        assert open_task(data, None, known=[stored_name], classes=["milk"]).classes == (stored_name,)


def test_unusual_names_are_kept_and_are_distinct():
    assert [class_name(name) for name in UNUSUAL_BUT_VALID_NAMES] == UNUSUAL_BUT_VALID_NAMES
    require_distinct(UNUSUAL_BUT_VALID_NAMES, set())


@given(st.text("ae \u0301\u200b\u200d\u200e\u2000\u3000\uff45\u1100\u1161"))
def test_cleaning_a_name_twice_changes_nothing_more(text):
    assert clean_name(clean_name(text)) == clean_name(text)


@pytest.mark.parametrize("name", ["\u200b", "\ufeff ", "\u200d \u200c", "\u3164", "\ufe0f", "\U000e0041"])
def test_an_invisible_name_is_refused(name):
    with pytest.raises(DataError, match="cannot name a class"):
        class_name(name)


@pytest.mark.parametrize("name", ["fi\u200dg's", "fig's\ufe0f", "\ufb01g's", "fig\u2019s", "fig\uff07s", "f\u0456g's"])
def test_a_look_alike_name_is_refused_and_shown_with_escapes(name):
    with pytest.raises(DataError, match=r"look alike \(.*\\u"):
        require_distinct([class_name(name)], {"fig's"})


def test_each_stored_class_can_be_named_even_if_its_name_is_not_clean():
    known = ["milk", "milk\u200b", " tea", "\u200b"]
    assert [known_name(name, known) for name in known] == known
    assert known_name("milk ", known) == "milk"
    assert known_name("tea", known) == " tea"
    assert known_name(" jam", known) == "jam"


@pytest.mark.parametrize("zipped", [False, True])
def test_only_folder_names_that_evergrow_escaped_are_unescaped(tmp_path, zipped):
    need_escaping = ["Fruit/Veg", "Fruit%2FVeg", "Misc.", ".5 l", "CON"]
    only_look_escaped = ["100%25", "50%AB", "a%2fb", "a%0Ab", "%20"]
    root = write_class_folders(tmp_path / "photos", [*map(folder_name, need_escaping), *only_look_escaped])
    path = shutil.make_archive(root, "zip", root) if zipped else root
    for known in ([], need_escaping):
        assert sorted(open_labelled(path, expected=known).classes) == sorted(need_escaping + only_look_escaped)
    assert open_task(path, None, known=[], classes=["Misc."]).counts() == [1]


def test_folders_are_matched_to_a_models_stored_names(tmp_path):
    long_name = "é" * 200
    known = ["Fruit%2FVeg", "tea ", long_name]
    root = write_class_folders(tmp_path, ["Fruit%2FVeg", folder_name("tea "), folder_name(long_name)])
    assert sorted(open_task(root, None, known, classes=None).classes) == known


def test_any_name_survives_a_table_of_predictions_and_a_data_frame(tmp_path, capsys):
    import pandas as pd

    awkward_in_csv = ["'=quoted", "=quoted", "''+1", "' @a", "'tis", "'", "-", "\uff1d1", '"a", b;', "label"]
    names = sorted(awkward_in_csv + UNUSUAL_BUT_VALID_NAMES)
    paths = [f"{row}.png" for row in range(len(names))]
    results = [Prediction(path, name, 1, [Candidate(name, 1)]) for path, name in zip(paths, names, strict=True)]
    predictions.print_predictions(results, predictions.Format.csv, 1)
    text = capsys.readouterr().out
    for formula_start in "=+-@\uff1d":
        assert f",{formula_start}" not in text

    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert list(open_labelled(tmp_path / "a.csv").classes) == names
    assert list(open_labelled(pd.DataFrame({"path": paths, "label": names})).classes) == names
