"""Labels from CSV files, as people and programs save them, and from data frames."""

import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dataset_support import assert_has_pictures
from evergrow import DataError, SettingsError
from evergrow.data.sources.opening import open_labelled, parse_choices
from support import FIRST, write_folders

AWKWARD_NAMES = st.text("ab é'\",;|.-\u732b", min_size=1, max_size=6).map(lambda text: f"x{text}x")


@pytest.fixture
def photos(tmp_path):
    """The folder `photos`, with the images 0.png and 1.png in each of `green` and `red`."""
    return write_folders(tmp_path / "photos", FIRST, 2)


@pytest.fixture
def table(photos):
    """The path for a CSV file next to the folder of photos."""
    return photos.with_name("list.csv")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nphotos/green/0.png,green\nphotos/red/0.png,red",
        "photos/green/0.png\tgreen\nphotos/red/0.png\tred\nphotos/red/0.png\tred\n",
        "Our range\n\ngreen, photos/green/0.png\nred, photos/red/0.png\n",
        "\ufeffOur range;;\r\nId;CLASS;File name\r\n1;green;photos\\green\\0.png\r\n;;\r\n2;red;photos\\red\\0.png\r\n",
        "image,path,category,label\na,photos/green/0.png,leaf,green\nb,photos/red/0.png,fruit,red\n",
        "image_id,label\nphotos/green/0.png,green\nphotos/red/0.png,red",
        "Our range\nfilename;species\nphotos/green/0.png;green\nphotos/red/0.png;red",
        "sorte,foto\ngreen,photos/green/0.png\nred,photos/red/0.png",
        "id,x,label\n1,photos/green/0.png,green\n2,photos/red/0.png,red",
        "path,label\nphotos/green/0.png,green\npath,label\nphotos/red/0.png,red",
        "image,label\ngreen/0.png,green\nred/0.png,red",
    ],
)
def test_a_table_is_read_however_it_was_saved(table, text):
    table.write_bytes(text.encode())
    assert_has_pictures(open_labelled(table), FIRST, 1)


def test_a_column_of_full_paths_wins_and_may_be_headed_in_words(photos, table):
    table.write_text(f"Path,Label,Full Path\nelsewhere.png,red,{photos / 'red/0.png'}")
    assert_has_pictures(open_labelled(table), ["red"], 1)


def test_the_separator_is_the_one_that_finds_the_images(table):
    table.write_text("milk, sour;photos/red/0.png\nmilk, sweet;photos/green/0.png")
    assert open_labelled(table).classes == ("milk, sour", "milk, sweet")


def test_a_first_image_without_a_suffix_is_not_mistaken_for_a_header(photos, table):
    (photos / "green/0.png").rename(table.with_name("0"))
    table.write_text("0,green\nphotos/red/0.png,red")
    assert_has_pictures(open_labelled(table), FIRST, 1)


@pytest.mark.parametrize("header", ["", "path,label\n"])
def test_rows_without_a_label_are_skipped_and_counted(table, caplog, header):
    table.write_text(f"{header}photos/green/0.png,\nphotos/red/0.png,red\nphotos/red/1.png")
    assert_has_pictures(open_labelled(table), ["red"], 1)
    assert "Skipped 2 rows" in caplog.text


def test_two_of_several_columns_can_be_named(photos, table):
    table.write_text("Id,Foto,label,Species\n1,photos/red/0.png,ripe,red")
    assert_has_pictures(open_labelled(table, choices=parse_choices(["foto", "species"])), ["red"], 1)
    with pytest.raises(DataError, match="no header with foto and kind"):
        open_labelled(table, choices=parse_choices(["foto", "kind"]))
    with pytest.raises(SettingsError, match="columns"):
        open_labelled(table, choices=parse_choices("foto"))
    with pytest.raises(SettingsError, match="columns"):
        open_labelled(photos, choices=parse_choices(["a", "b"]))


def test_a_name_that_several_folders_have_is_refused(photos):
    (photos / "list.csv").write_text("0.png,a\n1.png,b")
    with pytest.raises(DataError, match=r"could be each of .*green/0.png, .*red"):
        open_labelled(photos / "list.csv")[0]


def test_a_file_is_found_when_its_accent_is_encoded_differently(photos, table):
    (photos / "red/0.png").rename(table.with_name("caf\xe9.png"))
    table.write_text("cafe\u0301.png,red", "utf-8")
    assert_has_pictures(open_labelled(table), ["red"], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,red\n,green", "Line 3 .* has no path"),
        ("path,label\nb.png,red", "None of the images .* It has no .*b.png"),
        ("id,file,species\n1,a.png,red", r"columns=\['file', 'species'\]"),
        ("path,label\na.png,cream, sour", "Line 2 .* too many cells"),
        ("path,label\na.png,red\na.png,green", "calls a.png green, and an earlier one red"),
        ('path,label\na.png,"red\nb.png,green', "never closed"),
        ("path,class,category\na.png,red,fruit", "columns class and category"),
        ("a.png,red,3", "several columns and no header"),
        ("path,label", "lists no images"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, message):
    (tmp_path / "a.png").touch()
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        open_labelled(tmp_path / "list.csv")[0]


@given(st.dictionaries(AWKWARD_NAMES, AWKWARD_NAMES, min_size=1), st.sampled_from(",;\t|"), st.booleans())
def test_any_table_that_a_csv_writer_saves_is_read_back(label_by_file, separator, has_title):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    if has_title:
        writer.writerows([["Our range"], []])
    writer.writerow(["path", "label"])
    writer.writerows(label_by_file.items())
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "list.csv")
        table.write_bytes(text.getvalue().encode())
        first_file = next(iter(label_by_file))
        Path(folder, first_file).touch()
        data = open_labelled(table)
        assert {Path(data[row]).name: data.classes[label] for row, label in enumerate(data.labels)} == label_by_file


def test_a_data_frame_is_read_as_a_table(photos):
    import pandas as pd

    paths = [photos / name for name in ("green/0.png", "red/0.png", "red/1.png")]
    text_labels = pd.DataFrame({"filename": paths, "species": [*FIRST, None]}, index=[7, 8, 9])
    assert_has_pictures(open_labelled(text_labels), FIRST, 1)
    numeric_labels = pd.DataFrame({"path": paths, "label": [1, 2, None]})
    assert open_labelled(numeric_labels).classes == ("1", "2")


def test_boxes_in_fractions_are_not_taken_for_pixels(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "shelf.png")
    (tmp_path / "boxes.csv").write_text("path,label,xmin,ymin,xmax,ymax\nshelf.png,milk,0.1,0.2,0.5,0.9\n")
    assert open_labelled(tmp_path / "boxes.csv")[0].box == pytest.approx((0.1, 0.2, 0.5, 0.9))
