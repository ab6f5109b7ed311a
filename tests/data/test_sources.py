import sys

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision.datasets import ImageFolder

from evergrow import DataError, ImageError, SettingsError
from evergrow.data.images.decode import decode
from evergrow.data.sources.opening import open_labelled, open_split
from support import COLOURS, FIRST, SECOND, picture, pictures, write_folders, write_parquet


def test_folders_pass_over_what_is_no_image_and_follow_nesting(tmp_path):
    write_folders(tmp_path, FIRST, 2)
    write_folders(tmp_path / "red", ["blue"], 1)
    write_folders(tmp_path / ".cache", ["blue"], 1)
    for name in ("red/._0.png", "red/Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "red/loop").symlink_to(tmp_path / "red")
    (tmp_path / "green/0.png").rename(tmp_path / "green/0.PNG")
    (tmp_path / "green/1.png").rename(tmp_path / "green/1.download")
    (tmp_path / "green/notes.txt").write_text("P1 2 2 of a kind")
    (tmp_path / "\u732b").symlink_to(tmp_path / "red/blue")
    data = open_labelled(tmp_path)
    assert (data.classes, data.counts()) == (("green", "red", "\u732b"), [2, 3, 1])


def test_what_is_not_a_folder_of_classes_is_named(tmp_path):
    write_folders(tmp_path / "set/train", FIRST, 1)
    write_folders(tmp_path / "set/test", FIRST, 1)
    write_folders(tmp_path / "other/train", FIRST, 1)
    write_folders(tmp_path / "other/Val", FIRST, 1)
    write_folders(tmp_path / "half/train", FIRST, 1)
    (tmp_path / "empty").mkdir()
    messages = {
        "absent": "absent does not exist",
        "empty": "no class folders",
        "set": "train and test folders",
        "other": "train and Val folders",
        "half": "holds only train, .* give .*half/train",
        "set/train/red": "in no class folder: 0.png. To learn them as one class, add label='red'",
        "set/train/red/0.png": "is one photo or clip. Name its class",
    }
    for name, message in messages.items():
        with pytest.raises(DataError, match=message):
            open_labelled(tmp_path / name)


def test_an_empty_class_can_be_left_out(tmp_path):
    (write_folders(tmp_path, FIRST) / "milk").mkdir()
    with pytest.raises(DataError, match=r"milk holds no images\. Add some, or leave it out with classes\."):
        open_labelled(tmp_path).require_images()
    open_labelled(tmp_path).select(FIRST).require_images()


def test_selection_keeps_the_named_order_and_the_first_images():
    data = open_labelled(list("abcdef"), ["x", "y", "z", "z", "x", "z"])
    chosen = data.select(["z", "x"], 2)
    assert ([chosen[row] for row in range(4)], chosen.labels.tolist()) == (list("cdae"), [0, 0, 1, 1])
    with pytest.raises(DataError, match=r"no class named w\. It has x, y, z"):
        data.select(["w"])
    for arguments in ({"classes": ["x", "x"]}, {"classes": []}, {"per_class": 0}):
        with pytest.raises(SettingsError):
            data.select(**arguments)


def test_labels_may_be_numbers_and_accents_have_one_spelling():
    assert open_labelled(list("abc"), torch.tensor([10, 9, 10])).classes == ("9", "10")
    assert open_labelled(list("ab"), ["caf\u00e9", "cafe\u0301"]).counts() == [2]


def test_a_torchvision_data_set_gives_its_class_names(tmp_path):
    assert open_labelled(ImageFolder(write_folders(tmp_path, SECOND))).classes == tuple(SECOND)


@pytest.mark.parametrize(
    ("data", "message"),
    [((["a"], ["x", "y"]), "1 images and 2 labels"), (["a.png"], "not a pair"), ([], "no images"), (3, "not a list")],
)
def test_what_is_not_pairs_is_named(data, message):
    with pytest.raises(DataError, match=message):
        open_labelled(data)


def test_parquet_rows_are_found_in_any_order_across_files_and_groups(tmp_path):
    images, labels = pictures(SECOND, 5)
    numbers = list(map(SECOND.index, labels))
    write_parquet(tmp_path / "train-00000-of-00002.parquet", images[:9], numbers[:9], SECOND, "fine_label")
    write_parquet(tmp_path / "train-00001-of-00002.parquet", images[9:], numbers[9:], SECOND, "fine_label")
    write_parquet(tmp_path / "test-00000-of-00001.parquet", [b"junk"], [0], SECOND, "fine_label")
    data = open_split(tmp_path, "train")
    assert (data.classes, data.labels.tolist()) == (tuple(SECOND), numbers)
    for row in np.random.default_rng(0).permutation(15):
        assert np.array_equal(decode(data[row], row), images[row])
    with pytest.raises(ImageError, match=r"Row 0 of .*test-00000"):
        decode(open_split(tmp_path, "test")[0], 0)
    with pytest.raises(DataError, match=r"holds the splits train, test\. Name one of them, such as .*train"):
        open_labelled(tmp_path)


def test_parquet_that_cannot_serve_is_named(tmp_path):
    file, image = tmp_path / "data.parquet", [picture("red")]
    assert open_labelled(write_parquet(file, image, ["red"])).classes == ("red",)
    with pytest.raises(DataError, match="It has img, colour"):
        open_labelled(write_parquet(file, image, ["red"], column="colour"))
    with pytest.raises(DataError, match="no valid label in 1"):
        open_labelled(write_parquet(file, image, [-1], ["red"]))
    file.write_text("junk")
    with pytest.raises(DataError, match="cannot be read as Parquet"):
        open_labelled(file)


def test_parts_and_joins_of_data_sets_keep_their_names(tmp_path):
    first, second = (ImageFolder(write_folders(tmp_path / str(len(names)), names, 2)) for names in (FIRST, SECOND))
    part, _ = random_split(ConcatDataset([first, Subset(second, [5, 0])]), [6, 0], torch.Generator().manual_seed(0))
    data = open_labelled(part)
    assert data.classes == (*FIRST, "blue", "yellow")
    for row, label in enumerate(data.labels):
        assert np.asarray(data[row]).mean((0, 1)) == pytest.approx(COLOURS[data.classes[label]], abs=5)


def test_a_generator_that_reuses_its_buffer_gives_each_image():
    def frames(buffer):
        for image, label in zip(*pictures(FIRST, 1), strict=True):
            buffer[:] = image
            yield buffer, label

    data = open_labelled(frames(picture("blue")))
    assert np.array_equal([data[0], data[1]], pictures(FIRST, 1)[0])


def test_the_root_of_a_data_set_from_the_hub(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").touch()
    names = [*map(str, range(25)), "couch", "cra", "crocodile"]
    for shard in range(2):
        write_parquet(tmp_path / f"data/train-0000{shard}-of-00002.parquet", [picture("red")], [25 + shard], names)
    assert open_labelled(tmp_path).classes == ("couch", "crab")
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [picture("red")], [27], names)
    assert (len(open_labelled(tmp_path / "train")), open_split(tmp_path, "test").classes) == (2, ("crocodile",))


def test_pairs_need_no_extra_and_parquet_names_its_own(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").touch()
    for module in ("pyarrow", "torch.utils.data"):
        monkeypatch.setitem(sys.modules, module, None)
    assert open_labelled([("a.png", "red")]).classes == ("red",)
    with pytest.raises(SettingsError, match="Reading Parquet needs the extra data"):
        open_labelled(tmp_path / "a.parquet")
