"""Labelled images from Python lists, generators and PyTorch data sets."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset, random_split
from torchvision.datasets import ImageFolder

from evergrow import DataError, SettingsError
from evergrow.data.sources.opening import open_labelled
from support import COLOURS, FIRST, SECOND, picture, pictures, write_folders


@pytest.fixture
def letters():
    """Six stand-ins for images, which are never decoded, in the classes x, y and z."""
    return open_labelled(list("abcdef"), ["x", "y", "z", "z", "x", "z"])


def test_selection_keeps_the_named_order_and_the_first_images(letters):
    chosen = letters.select(["z", "x"], per_class=2)
    assert [chosen[row] for row in range(len(chosen))] == list("cdae")
    assert chosen.labels.tolist() == [0, 0, 1, 1]


def test_selecting_a_missing_class_is_refused(letters):
    with pytest.raises(DataError, match=r"no class named w\. It has x, y, z"):
        letters.select(["w"])


@pytest.mark.parametrize("arguments", [{"classes": ["x", "x"]}, {"classes": []}, {"per_class": 0}])
def test_an_invalid_selection_is_refused(letters, arguments):
    with pytest.raises(SettingsError):
        letters.select(**arguments)


def test_numeric_labels_are_sorted_as_numbers():
    assert open_labelled(list("abc"), torch.tensor([10, 9, 10])).classes == ("9", "10")


def test_both_encodings_of_an_accent_are_one_class():
    assert open_labelled(list("ab"), ["caf\u00e9", "cafe\u0301"]).counts() == [2]


@pytest.mark.parametrize(
    ("data", "message"),
    [((["a"], ["x", "y"]), "1 images and 2 labels"), (["a.png"], "not a pair"), ([], "no images"), (3, "not a list")],
)
def test_data_of_the_wrong_shape_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        open_labelled(data)


def test_a_generator_that_reuses_its_buffer_gives_each_image():
    images, labels = pictures(FIRST, 1)

    def pairs():
        buffer = picture("blue")
        for image, label in zip(images, labels, strict=True):
            buffer[:] = image
            yield buffer, label

    data = open_labelled(pairs())
    assert np.array_equal([data[0], data[1]], images)


def test_a_torchvision_data_set_gives_its_class_names(tmp_path):
    assert open_labelled(ImageFolder(write_folders(tmp_path, SECOND))).classes == tuple(SECOND)


def test_subsets_and_concatenations_of_data_sets_keep_their_class_names(tmp_path):
    first = ImageFolder(write_folders(tmp_path / "first", FIRST, 2))
    second = ImageFolder(write_folders(tmp_path / "second", SECOND, 2))
    combined = ConcatDataset([first, Subset(second, [5, 0])])
    shuffled, _ = random_split(combined, [6, 0], torch.Generator().manual_seed(0))
    data = open_labelled(shuffled)
    assert data.classes == (*FIRST, "blue", "yellow")
    for row, label in enumerate(data.labels):
        mean_colour = np.asarray(data[row]).mean(axis=(0, 1))
        assert mean_colour == pytest.approx(COLOURS[data.classes[label]], abs=5)


def test_an_iterable_data_set_that_knows_its_length_is_read_by_iterating():
    class Stream(IterableDataset):
        def __len__(self):
            return 2

        def __iter__(self):
            return ((np.zeros((8, 8, 3), np.uint8), label) for label in ["red", "green"])

    assert open_labelled(Stream()).classes == ("green", "red")


def test_a_target_transform_may_give_names_but_not_other_numbers(tmp_path):
    root = write_folders(tmp_path, SECOND, 2)
    renumbered = ImageFolder(root, target_transform=lambda number: number - 2)
    with pytest.raises(DataError, match="target_transform gives yellow the number 0"):
        open_labelled(Subset(renumbered, [4, 5]))
    named = ImageFolder(root, target_transform=lambda number: SECOND[number])
    assert open_labelled(Subset(named, [4, 5])).classes == ("yellow",)
