"""Classes from an archive, a CSV file and a Hugging Face data set."""

import csv
import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evergrow import DataError, ImageError, SettingsError
from evergrow.data.images.decode import decode
from evergrow.data.sources.opening import open_labelled
from support import FIRST, packed, pictures, write_folders, write_parquet

NAMES = st.text("ab é'\",;|.-\u732b", min_size=1, max_size=6).map(lambda text: f"x{text}x")


def assert_holds(data, colours, count):
    images, labels = pictures(colours, count)
    assert [data.classes[label] for label in data.labels] == labels
    assert all(np.array_equal(decode(data[row], row), image) for row, image in enumerate(images))


def zipped(file, members, **options):
    with zipfile.ZipFile(file, "w", **options) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file


@pytest.fixture
def members(tmp_path):
    root = write_folders(tmp_path / "photos", FIRST, 2)
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in root.glob("*/*")}


@pytest.mark.parametrize("wrapper", ["", "photos/", "photos\\"])
def test_a_zip_gives_what_its_folder_does(tmp_path, members, wrapper):
    members["red/1"] = members.pop("red/1.png")
    junk = {"__MACOSX/red/._0.png": b"x", "red/Thumbs.db": b"x", "notes.txt": b"x", "../outside/0.png": b"x"}
    wrapped = {wrapper + name: content for name, content in (members | junk).items()}
    assert_holds(open_labelled(zipped(tmp_path / "a.ZIP", wrapped, compression=zipfile.ZIP_DEFLATED)), FIRST, 2)


def test_a_tar_archive_does_too(tmp_path, members):
    assert_holds(open_labelled(packed(tmp_path / "photos", tmp_path / "a.tar.gz")), FIRST, 2)


def test_a_zip_from_a_mac_has_one_class_for_both_spellings(tmp_path):
    file = zipped(tmp_path / "a.zip", {"caf\xe9/0.png": b"", "cafe??/1.png": b""})
    file.write_bytes(file.read_bytes().replace(b"cafe??", "cafe\u0301".encode()))  # UTF-8, with no flag to say so
    assert (open_labelled(file).classes, open_labelled(file).counts()) == (("caf\xe9",), [2])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["set/train/a/0.png", "set/test/a/0.png"], "train and test folders"),
        (["photos/0.png", "photos/a/0.png", "1.png"], "in no class folder: 1.png"),
        (["notes.txt"], "no class folders"),
    ],
)
def test_a_zip_that_is_not_of_classes_is_named(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        open_labelled(zipped(tmp_path / "a.zip", dict.fromkeys(names, b"")))


def test_a_damaged_zip_or_member_is_named(tmp_path, members):
    whole = zipped(file := tmp_path / "a.zip", members).read_bytes()
    file.write_bytes(whole.replace(members["green/0.png"], bytes(len(members["green/0.png"]))))
    with pytest.raises(ImageError, match=r"a\.zip/green/0\.png cannot be read"):
        decode(open_labelled(file)[0], 0)
    file.write_bytes(whole[:-30])
    with pytest.raises(DataError, match="cannot be read as a zip archive"):
        open_labelled(file)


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
def test_a_list_as_people_save_it(tmp_path, members, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert_holds(open_labelled(tmp_path / "list.csv"), FIRST, 1)


def test_the_column_of_whole_paths_may_be_headed_in_words(tmp_path, members):
    (tmp_path / "list.csv").write_text(f"Path,Label,Full Path\nelsewhere.png,red,{tmp_path / 'photos/red/0.png'}")
    assert_holds(open_labelled(tmp_path / "list.csv"), ["red"], 1)


def test_the_separator_is_the_one_that_finds_the_images(tmp_path, members):
    (tmp_path / "list.csv").write_text("milk, sour;photos/red/0.png\nmilk, sweet;photos/green/0.png")
    assert open_labelled(tmp_path / "list.csv").classes == ("milk, sour", "milk, sweet")


def test_a_list_without_a_header_keeps_a_first_image_that_has_no_suffix(tmp_path, members):
    (tmp_path / "photos/green/0.png").rename(tmp_path / "0")
    (tmp_path / "list.csv").write_text("0,green\nphotos/red/0.png,red")
    assert_holds(open_labelled(tmp_path / "list.csv"), FIRST, 1)


@pytest.mark.parametrize("header", ["", "path,label\n"])
def test_rows_without_a_label_are_skipped_and_counted(tmp_path, members, caplog, header):
    (tmp_path / "list.csv").write_text(f"{header}photos/green/0.png,\nphotos/red/0.png,red\nphotos/red/1.png")
    assert_holds(open_labelled(tmp_path / "list.csv"), ["red"], 1)
    assert "Skipped 2 rows" in caplog.text


def test_two_of_several_columns_can_be_named(tmp_path, members):
    (file := tmp_path / "list.csv").write_text("Id,Foto,label,Species\n1,photos/red/0.png,ripe,red")
    assert_holds(open_labelled(file, columns=["foto", "species"]), ["red"], 1)
    with pytest.raises(DataError, match="no header with foto and kind"):
        open_labelled(file, columns=["foto", "kind"])
    for data, columns in ((file, "foto"), (tmp_path / "photos", ["a", "b"])):
        with pytest.raises(SettingsError, match="columns"):
            open_labelled(data, columns=columns)


def test_names_that_several_folders_have_are_not_guessed(tmp_path, members):
    (tmp_path / "photos/list.csv").write_text("0.png,a\n1.png,b")
    with pytest.raises(DataError, match=r"could be each of .*green/0.png, .*red"):
        open_labelled(tmp_path / "photos/list.csv")[0]


def test_a_data_frame_is_read_as_a_list(tmp_path, members):
    import pandas as pd

    paths = [tmp_path / "photos" / name for name in ("green/0.png", "red/0.png", "red/1.png")]
    assert_holds(open_labelled(pd.DataFrame({"filename": paths, "species": [*FIRST, None]}, [7, 8, 9])), FIRST, 1)
    assert open_labelled(pd.DataFrame({"path": paths, "label": [1, 2, None]})).classes == ("1", "2")


def test_a_zip_from_windows_has_its_own_encoding(tmp_path):
    file = zipped(tmp_path / "a.zip", {"K?se/0.png": b""})
    file.write_bytes(file.read_bytes().replace(b"K?se", "K\xe4se".encode("cp437")))
    assert open_labelled(file).classes == ("K\xe4se",)


def test_no_temporary_space_is_not_blamed_on_the_data(tmp_path, members, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("this system has no device that is always full")
    archive, table = (
        packed(tmp_path / "photos", tmp_path / "a.tgz"),
        write_parquet(tmp_path / "a.parquet", *pictures(FIRST)),
    )
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("r+b"))  # noqa: SIM115
    for source in (archive, table):
        with pytest.raises(DataError, match=r"^The disk with the temporary folder .* is full"):
            open_labelled(source)[0]


def test_a_list_finds_a_file_whose_accent_is_spelt_the_other_way(tmp_path, members):
    (tmp_path / "photos/red/0.png").rename(tmp_path / "caf\xe9.png")
    (tmp_path / "list.csv").write_text("cafe\u0301.png,red", "utf-8")
    assert_holds(open_labelled(tmp_path / "list.csv"), ["red"], 1)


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
        ("a.png,red,3", "no column of image paths"),
        ("path,label", "lists no images"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, text, message):
    (tmp_path / "a.png").touch()
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        open_labelled(tmp_path / "list.csv")[0]


@given(st.dictionaries(NAMES, NAMES, min_size=1), st.sampled_from(",;\t|"), st.booleans())
def test_any_list_that_a_csv_writer_saves_is_read_back(labels, separator, title):
    rows = [["Our range"], []] * title + [["path", "label"], *labels.items()]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "list.csv")).write_bytes(text.getvalue().encode())
        Path(folder, next(iter(labels))).touch()
        data = open_labelled(file)
        assert {Path(data[row]).name: data.classes[label] for row, label in enumerate(data.labels)} == labels


def test_a_hugging_face_data_set_gives_its_names_and_its_selected_rows(tmp_path):
    import datasets

    files = sorted(write_folders(tmp_path, ["blue", *FIRST], 2).glob("*/*"))
    images = [{"bytes": file.read_bytes() if file.stem == "0" else None, "path": str(file)} for file in files]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["blue", *FIRST]))
    whole = datasets.Dataset.from_dict({"image": images[::-1], "label": [2, 2, 1, 1, 0, 0]}, features)
    assert_holds(open_labelled(whole.select([3, 2, 1, 0]).with_format("torch")), FIRST, 2)
    whole.select([3, 2, 1, 0]).to_parquet(tmp_path / "paths.parquet")
    assert_holds(open_labelled(tmp_path / "paths.parquet"), FIRST, 2)
    for data, message in ((datasets.DatasetDict(train=whole), "splits train"), (whole.to_iterable_dataset(), "stream")):
        with pytest.raises(DataError, match=message):
            open_labelled(data)
