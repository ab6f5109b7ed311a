"""Class folders in zip and tar archives, as different systems write them."""

import tempfile
import zipfile
from pathlib import Path

import pytest

from dataset_support import assert_has_pictures
from evergrow import DataError, ImageError
from evergrow.data.images.decoding import decode
from evergrow.data.sources.opening import open_labelled
from support import FIRST, packed, pictures, write_folders, write_parquet


def write_zip(file, members, **options):
    with zipfile.ZipFile(file, "w", **options) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file


@pytest.fixture
def photos(tmp_path):
    return write_folders(tmp_path / "photos", FIRST, 2)


@pytest.fixture
def members(photos):
    """The content of each photo, by its name in an archive."""
    return {file.relative_to(photos).as_posix(): file.read_bytes() for file in photos.glob("*/*")}


@pytest.mark.parametrize("wrapper", ["", "photos/", "photos\\"])
def test_a_zip_archive_is_read_like_its_folder(tmp_path, members, wrapper):
    members["red/1"] = members.pop("red/1.png")
    junk = {"__MACOSX/red/._0.png": b"x", "red/Thumbs.db": b"x", "notes.txt": b"x", "../outside/0.png": b"x"}
    wrapped = {wrapper + name: content for name, content in (members | junk).items()}
    file = write_zip(tmp_path / "a.ZIP", wrapped, compression=zipfile.ZIP_DEFLATED)
    assert_has_pictures(open_labelled(file), FIRST, 2)


def test_a_tar_archive_is_read_like_its_folder(tmp_path, photos):
    assert_has_pictures(open_labelled(packed(photos, tmp_path / "a.tar.gz")), FIRST, 2)


def test_a_zip_from_a_mac_has_one_class_for_both_encodings_of_an_accent(tmp_path):
    file = write_zip(tmp_path / "a.zip", {"caf\xe9/0.png": b"", "cafe??/1.png": b""})
    file.write_bytes(file.read_bytes().replace(b"cafe??", "cafe\u0301".encode()))  # UTF-8, with no flag to say so
    data = open_labelled(file)
    assert data.classes == ("caf\xe9",)
    assert data.counts() == [2]


def test_a_zip_from_windows_is_read_in_code_page_437(tmp_path):
    file = write_zip(tmp_path / "a.zip", {"K?se/0.png": b""})
    file.write_bytes(file.read_bytes().replace(b"K?se", "K\xe4se".encode("cp437")))
    assert open_labelled(file).classes == ("K\xe4se",)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["set/train/a/0.png", "set/test/a/0.png"], "train and test folders"),
        (["photos/0.png", "photos/a/0.png", "1.png"], "in no class folder: 1.png"),
        (["notes.txt"], "no class folders"),
    ],
)
def test_a_zip_without_class_folders_is_refused(tmp_path, names, message):
    file = write_zip(tmp_path / "a.zip", dict.fromkeys(names, b""))
    with pytest.raises(DataError, match=message):
        open_labelled(file)


def test_a_damaged_member_is_reported_as_an_unreadable_image(tmp_path, members):
    file = write_zip(tmp_path / "a.zip", members)
    photo = members["green/0.png"]
    file.write_bytes(file.read_bytes().replace(photo, bytes(len(photo))))
    with pytest.raises(ImageError, match=r"a\.zip/green/0\.png cannot be read"):
        decode(open_labelled(file)[0], 0)


def test_a_truncated_zip_is_refused(tmp_path, members):
    file = write_zip(tmp_path / "a.zip", members)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(DataError, match="cannot be read as a zip archive"):
        open_labelled(file)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no device that is always full")
def test_a_full_temporary_folder_is_not_blamed_on_the_data(tmp_path, photos, monkeypatch):
    archive = packed(photos, tmp_path / "a.tgz")
    table = write_parquet(tmp_path / "a.parquet", *pictures(FIRST))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("r+b"))  # noqa: SIM115
    for source in (archive, table):
        with pytest.raises(DataError, match=r"^The disk with the temporary folder .* is full"):
            open_labelled(source)[0]
