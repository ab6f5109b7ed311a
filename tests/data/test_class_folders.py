"""Which folders are the classes. Most layouts are tested both as a folder and as archives of that folder."""

import os
import shutil
import stat
import zipfile

import pytest

from evergrow import DataError, ImageError
from evergrow.data.images.decoding import decode
from evergrow.data.sources.opening import open_labelled, parse_choices
from support import FIRST, SECOND, packed, write_folders


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


@pytest.fixture(params=["folder", "zip", "tar", "tar.gz"])
def data_path(request, root):
    """A function that returns `root` itself, or a new archive of what it holds at that moment."""

    def make():
        if request.param == "folder":
            return root
        if request.param == "zip":
            return shutil.make_archive(root, "zip", root.parent, root.name)
        return packed(root, root.with_name(f"a.{request.param}"))

    return make


def class_counts(path, **options):
    data = open_labelled(path, **options)
    return dict(zip(data.classes, data.counts(), strict=True))


def test_nested_and_linked_images_count_and_other_files_do_not(root):
    write_folders(root, FIRST, 2)
    write_folders(root / "red", ["blue"], 1)
    write_folders(root / ".cache", ["blue"], 1)
    for name in ("red/._0.png", "red/Thumbs.db", "notes.txt"):
        (root / name).touch()
    (root / "red/loop").symlink_to(root / "red")
    (root / "green/0.png").rename(root / "green/0.PNG")
    (root / "green/1.png").rename(root / "green/1.download")
    (root / "green/notes.txt").write_text("P1 2 2 of a kind")  # this starts like a PPM image
    (root / "\u732b").symlink_to(root / "red/blue")
    data = open_labelled(root)
    assert data.classes == ("green", "red", "\u732b")
    assert data.counts() == [2, 3, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "absent does not exist"),
        ("empty", "no class folders"),
        ("set", "train and test folders"),
        ("other", "train and Val folders"),
        ("half", "holds only train, .* pass .*half/train"),
        ("set/train/red", "in no class folder: 0.png. To learn them as one class, add label='red'"),
        ("set/train/red/0.png", "is one photo or clip. Name its class"),
    ],
)
def test_a_path_that_is_not_a_folder_of_classes_is_refused(root, name, message):
    for split in ("set/train", "set/test", "other/train", "other/Val", "half/train"):
        write_folders(root / split, FIRST, 1)
    (root / "empty").mkdir()
    with pytest.raises(DataError, match=message):
        open_labelled(root / name)


def test_an_empty_class_is_refused_unless_it_is_left_out(root):
    write_folders(root, FIRST)
    (root / "milk").mkdir()
    with pytest.raises(DataError, match=r"milk holds no images\. Add some, or leave it out with classes\."):
        open_labelled(root).require_images()
    open_labelled(root).select(FIRST).require_images()


def test_an_empty_class_in_an_archive_is_left_out_with_a_warning(root, caplog):
    write_folders(root, FIRST, 1)
    (root / "milk").mkdir()
    assert list(class_counts(packed(root, root.with_name("a.tar")))) == FIRST
    assert "no image is in milk" in caplog.text


def test_a_single_folder_of_folders_is_ambiguous_and_can_be_settled_either_way(root, data_path):
    write_folders(root / "produce", FIRST, 2)
    with pytest.raises(DataError, match=r"look like green, red: .* add classes=\['produce'\]") as refusal:
        open_labelled(data_path())
    suggested_path = str(refusal.value).partition("for those, pass ")[2].partition(". For")[0]
    assert class_counts(suggested_path) == {"green": 2, "red": 2}
    assert class_counts(data_path(), expected=["red"]) == {"green": 2, "red": 2}
    assert class_counts(data_path(), expected=["produce"]) == {"produce": 4}


def test_a_single_folder_with_photos_of_its_own_is_a_class(root, data_path, caplog):
    write_folders(root, ["red"], 2)
    write_folders(root / "red", ["blue"], 1)
    assert class_counts(data_path()) == {"red": 3}
    assert caplog.text == ""


@pytest.mark.parametrize("splits", [("Training", "Testing"), ("seg_train", "seg_test"), ("train2017", "val2017")])
def test_splits_are_not_classes(root, data_path, splits):
    for split in splits:
        write_folders(root / split, FIRST, 1)
    with pytest.raises(DataError, match=f"{' and '.join(splits)} folders, which look like splits"):
        open_labelled(data_path())
    assert sorted(class_counts(data_path(), choices=parse_choices(layout="folders"))) == sorted(splits)


def test_names_that_only_begin_like_splits_are_classes(root, data_path):
    write_folders(root, SECOND, 1)
    for colour, name in zip(SECOND, ["train", "test tube", "valve"], strict=True):
        (root / colour).rename(root / name)
    assert list(class_counts(data_path())) == ["test tube", "train", "valve"]


def test_folders_that_may_be_groups_of_classes_get_a_warning_unless_they_are_expected(root, data_path, caplog):
    write_folders(root / "week1", FIRST, 1)
    write_folders(root / "week2", SECOND, 1)
    assert class_counts(data_path(), expected=["week1"]) == {"week1": 2, "week2": 3}
    assert caplog.text == ""
    class_counts(data_path())
    assert "If you mean blue, cyan, green, red, yellow instead" in caplog.text


def test_a_single_folder_next_to_its_labels_is_not_a_class_unless_the_user_says_so(root, data_path):
    write_folders(root, ["red"], 2)
    (root / "red").rename(root / "images")
    (root / "labels.csv").write_text("image,label\n0.png,apple\n1.png,bean")
    assert class_counts(data_path()) == {"apple": 1, "bean": 1}
    assert class_counts(root / "labels.csv") == {"apple": 1, "bean": 1}
    with pytest.raises(DataError, match="layout='folders'"):
        open_labelled(data_path(), expected=["images"])
    assert class_counts(data_path(), choices=parse_choices(layout="folders")) == {"images": 2}


def test_a_hidden_folder_of_images_gets_a_warning_only_if_it_could_be_a_class(root, data_path, caplog):
    write_folders(root, FIRST, 1)
    for name in (".5 litre", ".ipynb_checkpoints", "green/.previews"):
        shutil.copytree(root / "red", root / name)
    assert list(class_counts(data_path())) == FIRST
    assert len(caplog.messages) == 1
    assert ".5 litre is left out" in caplog.text


@pytest.mark.parametrize("suffix", ["", ".tar", ".tgz"])
def test_links_are_followed_unless_they_loop_or_are_broken(root, caplog, suffix):
    write_folders(root, FIRST, 2)
    os.link(root / "red/0.png", root / "red/hard.png")
    links = {"red/soft.png": "1.png", "red/up": "..", "red/further": "../..", "blue": "nowhere"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    data = open_labelled(packed(root, root.with_suffix(suffix)) if suffix else root)
    assert data.counts() == [2, 4]
    assert "blue is left out: it is a link" in caplog.text
    distinct_images = {decode(data[row], row).tobytes() for row in range(len(data))}
    assert len(distinct_images) == 4


def test_a_link_that_leaves_an_archive_is_reported_and_never_followed(root, tmp_path):
    outside = write_folders(tmp_path / "outside", ["red"], 1) / "red/0.png"
    (root / "red").mkdir(parents=True)
    (root / "red/0.png").symlink_to(outside)
    link = zipfile.ZipInfo("red/0.png")
    link.external_attr = stat.S_IFLNK << 16
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(link, str(outside))
    for path in (tmp_path / "a.zip", packed(root, tmp_path / "a.tar")):
        with pytest.raises(ImageError, match=r"red/0\.png .* a link to .*outside.* not a file in the archive"):
            decode(open_labelled(path)[0], 0)


def test_a_missing_folder_in_an_archive_is_refused(root):
    archive = packed(write_folders(root, FIRST, 1), root.with_name("a.tar"))
    with pytest.raises(DataError, match="holds no folder photos/absent"):
        open_labelled(archive / "photos/absent")
