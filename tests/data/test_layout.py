"""Which folders are the classes. Each layout is tried as a folder, and as the archives that pack it."""

import os
import shutil
import stat
import zipfile

import pytest

from evergrow import DataError, ImageError
from evergrow.data.images.decode import decode
from evergrow.data.sources.opening import open_labelled
from support import FIRST, SECOND, packed, write_folders


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


@pytest.fixture(params=["folder", "zip", "tar", "tar.gz"])
def given(request, root):
    """The path to give for `root`, as it is by then."""

    def path():
        if request.param == "zip":
            return shutil.make_archive(root, "zip", root.parent, root.name)
        return root if request.param == "folder" else packed(root, root.with_name(f"a.{request.param}"))

    return path


def counts(path, *expected):
    data = open_labelled(path, expected=expected)
    return dict(zip(data.classes, data.counts(), strict=True))


def test_a_folder_that_is_alone_is_a_doubt_that_can_be_settled_either_way(root, given):
    write_folders(root / "produce", FIRST, 2)
    with pytest.raises(DataError, match=r"look like green, red: .* add classes=\['produce'\]") as doubt:
        open_labelled(given())
    suggested = str(doubt.value).partition("for those, give ")[2].partition(". For")[0]
    assert counts(suggested) == counts(given(), "red") == {"green": 2, "red": 2}
    assert counts(given(), "produce") == {"produce": 4}


def test_one_class_is_no_doubt(root, given, caplog):
    write_folders(root, ["red"], 2)
    write_folders(root / "red", ["blue"], 1)
    assert (counts(given()), caplog.text) == ({"red": 3}, "")


@pytest.mark.parametrize("splits", [("Training", "Testing"), ("seg_train", "seg_test"), ("train2017", "val2017")])
def test_splits_are_no_classes(root, given, splits):
    for split in splits:
        write_folders(root / split, FIRST, 1)
    with pytest.raises(DataError, match=f"{' and '.join(splits)} folders, which are not classes"):
        open_labelled(given())


def test_classes_whose_names_only_begin_like_splits(root, given):
    for old, new in zip(SECOND, ["train", "test tube", "valve"], strict=True):
        (write_folders(root, [old], 1) / old).rename(root / new)
    assert list(counts(given())) == ["test tube", "train", "valve"]


def test_folders_that_may_be_groups_of_classes_get_a_warning(root, given, caplog):
    write_folders(root / "week1", FIRST, 1)
    write_folders(root / "week2", SECOND, 1)
    assert (counts(given(), "week1"), caplog.text) == ({"week1": 2, "week2": 3}, "")
    counts(given())
    assert "If you mean blue, cyan, green, red, yellow instead" in caplog.text


def test_one_folder_beside_its_labels_is_no_class(root, given):
    (write_folders(root, ["red"], 2) / "red").rename(root / "images")
    (root / "labels.csv").write_text("image,label\n0.png,apple\n1.png,bean")
    assert counts(given()) == counts(root / "labels.csv") == {"apple": 1, "bean": 1}
    assert counts(given(), "images") == {"images": 2}


def test_a_hidden_folder_of_images_is_named_unless_a_tool_made_it(root, given, caplog):
    write_folders(root, FIRST, 1)
    for name in (".5 litre", ".ipynb_checkpoints", "green/.previews"):
        shutil.copytree(root / "red", root / name)
    assert list(counts(given())) == FIRST
    assert (len(caplog.messages), ".5 litre is left out" in caplog.text) == (1, True)


def test_an_empty_class_in_an_archive_is_named(root, caplog):
    (write_folders(root, FIRST, 1) / "milk").mkdir()
    assert list(counts(packed(root, root.with_name("a.tar")))) == FIRST
    assert "no image is in milk" in caplog.text


@pytest.mark.parametrize("suffix", ["", ".tar", ".tgz"])
def test_links(root, caplog, suffix):
    write_folders(root, FIRST, 2)
    os.link(root / "red/0.png", root / "red/hard.png")
    links = {"red/soft.png": "1.png", "red/up": "..", "red/further": "../..", "blue": "nowhere"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    path = packed(root, root.with_suffix(suffix)) if suffix else root
    data = open_labelled(path)
    assert (data.counts(), "blue is left out: it is a link" in caplog.text) == ([2, 4], True)
    assert len({decode(data[row], row).tobytes() for row in range(6)}) == 4


def test_a_link_that_leaves_an_archive_is_named_and_never_followed(root, tmp_path):
    outside = write_folders(tmp_path / "outside", ["red"], 1) / "red/0.png"
    (root / "red").mkdir(parents=True)
    (root / "red/0.png").symlink_to(outside)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        (link := zipfile.ZipInfo("red/0.png")).external_attr = stat.S_IFLNK << 16
        archive.writestr(link, str(outside))
    for path in (tmp_path / "a.zip", packed(root, tmp_path / "a.tar")):
        with pytest.raises(ImageError, match=r"red/0\.png .* a link to .*outside.* no file of the archive"):
            decode(open_labelled(path)[0], 0)


def test_a_folder_that_an_archive_lacks_is_named(root):
    with pytest.raises(DataError, match="holds no folder photos/absent"):
        open_labelled(packed(write_folders(root, FIRST, 1), root.with_name("a.tar")) / "photos/absent")
