"""A class has one name, whichever way it comes in or goes round."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evergrow import DataError
from evergrow.cli import predictions
from evergrow.data.filing import folder_name
from evergrow.data.labelled import class_name, known_name, require_distinct
from evergrow.data.sources.opening import open_labelled, open_task
from evergrow.data.spelling import cleaned
from evergrow.results import Candidate, Prediction

TWINS = ["mi\u200blk", "\ufeffmilk", "\uff4d\uff49\uff4c\uff4b", " milk\xa0", "\u202amilk\u200e ", "mi\xadlk"]
FLAGS = [f"\U0001f3f4{''.join(chr(0xE0000 + ord(c)) for c in land)}\U000e007f" for land in ("gbeng", "gbsct")]
REAL = [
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
    *FLAGS,
]


def folders(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        (root / name / "0.png").touch()
    return root


def test_every_reader_gives_twins_one_class(tmp_path):
    (table := tmp_path / "a.csv").write_text("".join(f"{row}.png,{name}\n" for row, name in enumerate(TWINS)), "utf-8")
    for data in (table, folders(tmp_path / "photos", TWINS), (TWINS, TWINS), list(zip(TWINS, TWINS, strict=True))):
        assert open_labelled(data).classes == ("milk",)
        assert open_task(data, None, ["milk\u200b "], ["milk"]).classes == ("milk\u200b ",)


def test_real_names_are_kept_and_are_distinct():
    assert list(map(class_name, REAL)) == REAL
    require_distinct(REAL, set())


@given(st.text("ae \u0301\u200b\u200d\u200e\u2000\u3000\uff45\u1100\u1161"))
def test_a_clean_name_stays_as_it_is(text):
    assert cleaned(cleaned(text)) == cleaned(text)


@pytest.mark.parametrize("name", ["\u200b", "\ufeff ", "\u200d \u200c", "\u3164", "\ufe0f", "\U000e0041"])
def test_what_cannot_be_seen_is_no_name(name):
    with pytest.raises(DataError, match="cannot name a class"):
        class_name(name)


@pytest.mark.parametrize("name", ["fi\u200dg's", "fig's\ufe0f", "\ufb01g's", "fig\u2019s", "fig\uff07s", "f\u0456g's"])
def test_what_only_looks_the_same_is_refused_and_spelled_out(name):
    with pytest.raises(DataError, match=r"look alike \(.*\\u"):
        require_distinct([class_name(name)], {"fig's"})


def test_each_stored_class_can_be_named():
    known = ["milk", "milk\u200b", " tea", "\u200b"]
    assert [known_name(name, known) for name in [*known, "milk ", "tea", " jam"]] == [*known, "milk", " tea", "jam"]


@pytest.mark.parametrize("packed", [False, True])
def test_the_folders_that_we_write_are_read_as_their_classes(tmp_path, packed):
    ours, own = ["Fruit/Veg", "Fruit%2FVeg", "Misc.", ".5 l", "CON"], ["100%25", "50%AB", "a%2fb", "a%0Ab", "%20"]
    root = folders(tmp_path / "photos", [*map(folder_name, ours), *own])
    path = shutil.make_archive(root, "zip", root) if packed else root
    for known in ([], ours):
        assert sorted(open_labelled(path, expected=known).classes) == sorted(ours + own)
    assert open_task(path, None, [], ["Misc."]).counts() == [1]


def test_a_stored_model_goes_on_with_its_own_names(tmp_path):
    known = ["Fruit%2FVeg", "é" * 200, "tea "]
    root = folders(tmp_path, ["Fruit%2FVeg", *map(folder_name, known[1:])])
    assert sorted(open_task(root, None, known, None).classes) == known[:1] + sorted(known[1:])


def test_any_name_comes_back_from_predictions_and_from_a_data_frame(tmp_path, capsys):
    import pandas as pd

    names = sorted(["'=quoted", "=quoted", "''+1", "' @a", "'tis", "'", "-", "\uff1d1", '"a", b;', "label", *REAL])
    paths = [f"{row}.png" for row in range(len(names))]
    answers = [Prediction(path, name, 1, [Candidate(name, 1)]) for path, name in zip(paths, names, strict=True)]
    predictions.write(answers, predictions.Format.csv, 1)
    (tmp_path / "a.csv").write_text(text := capsys.readouterr().out, "utf-8")
    assert not any(f",{start}" in text for start in "=+-@\uff1d")
    for data in (tmp_path / "a.csv", pd.DataFrame({"path": paths, "label": names})):
        assert list(open_labelled(data).classes) == names
