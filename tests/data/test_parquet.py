"""Hugging Face's image tables, as Parquet files and as data sets."""

import sys

import numpy as np
import pytest

from dataset_support import assert_has_pictures
from evergrow import DataError, ImageError, SettingsError
from evergrow.data.images.decoding import decode
from evergrow.data.sources.opening import open_labelled, open_split, parse_choices
from support import FIRST, SECOND, picture, pictures, write_folders, write_parquet


def test_rows_are_found_in_any_order_across_files_and_row_groups(tmp_path):
    images, labels = pictures(SECOND, 5)
    numbers = [SECOND.index(label) for label in labels]
    write_parquet(tmp_path / "train-00000-of-00002.parquet", images[:9], numbers[:9], SECOND, "fine_label")
    write_parquet(tmp_path / "train-00001-of-00002.parquet", images[9:], numbers[9:], SECOND, "fine_label")
    write_parquet(tmp_path / "test-00000-of-00001.parquet", [b"junk"], [0], SECOND, "fine_label")

    data = open_split(tmp_path, "train")
    assert data.classes == tuple(SECOND)
    assert data.labels.tolist() == numbers
    for row in np.random.default_rng(0).permutation(len(images)):
        assert np.array_equal(decode(data[row], row), images[row])
    with pytest.raises(ImageError, match=r"Row 0 of .*test-00000"):
        decode(open_split(tmp_path, "test")[0], 0)
    with pytest.raises(DataError, match=r"holds the splits train, test\. Name one of them, such as .*train"):
        open_labelled(tmp_path)


def test_labels_may_be_text(tmp_path):
    file = write_parquet(tmp_path / "data.parquet", [picture("red")], ["red"])
    assert open_labelled(file).classes == ("red",)


def test_an_unusable_file_is_refused(tmp_path):
    file = tmp_path / "data.parquet"
    images = [picture("red")]
    with pytest.raises(DataError, match="It has img, colour"):
        open_labelled(write_parquet(file, images, ["red"], column="colour"))
    with pytest.raises(DataError, match=r"has no column color\. It has img, colour"):
        open_labelled(file, choices=parse_choices(["img", "color"]))
    with pytest.raises(DataError, match="no valid label in 1"):
        open_labelled(write_parquet(file, images, [-1], ["red"]))
    file.write_text("junk")
    with pytest.raises(DataError, match="cannot be read as Parquet"):
        open_labelled(file)


def test_a_download_from_the_hub_is_read_from_its_root(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").touch()
    cifar_names = [*map(str, range(25)), "couch", "cra", "crocodile"]
    for shard in range(2):
        file = tmp_path / f"data/train-0000{shard}-of-00002.parquet"
        write_parquet(file, [picture("red")], [25 + shard], cifar_names)
    assert open_labelled(tmp_path).classes == ("couch", "crab")

    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [picture("red")], [27], cifar_names)
    assert len(open_labelled(tmp_path / "train")) == 2
    assert open_split(tmp_path, "test").classes == ("crocodile",)


def test_a_hugging_face_data_set_gives_its_class_names_and_its_selected_rows(tmp_path):
    import datasets

    colours = ["blue", *FIRST]
    files = sorted(write_folders(tmp_path, colours, 2).glob("*/*"), reverse=True)
    # Half of the rows hold an image's content, and the other half only its path.
    images = [{"bytes": file.read_bytes() if file.stem == "0" else None, "path": str(file)} for file in files]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=colours))
    dataset = datasets.Dataset.from_dict({"image": images, "label": [2, 2, 1, 1, 0, 0]}, features)
    selection = dataset.select([3, 2, 1, 0])
    assert_has_pictures(open_labelled(selection.with_format("torch")), FIRST, 2)

    selection.to_parquet(tmp_path / "paths.parquet")
    assert_has_pictures(open_labelled(tmp_path / "paths.parquet"), FIRST, 2)

    with pytest.raises(DataError, match="splits train"):
        open_labelled(datasets.DatasetDict(train=dataset))
    with pytest.raises(DataError, match="stream"):
        open_labelled(dataset.to_iterable_dataset())


def test_parquet_needs_the_data_extra_but_pairs_need_none(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").touch()
    for module in ("pyarrow", "torch.utils.data"):
        monkeypatch.setitem(sys.modules, module, None)
    assert open_labelled([("a.png", "red")]).classes == ("red",)
    with pytest.raises(SettingsError, match="Reading Parquet needs the extra data"):
        open_labelled(tmp_path / "a.parquet")
