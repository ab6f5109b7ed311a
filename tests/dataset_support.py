"""Helpers for tests of data sets.

Each writer makes a tiny imitation of a published data set, and returns the folder that the real archive unpacks to.
"""

import pickle

import numpy as np
from PIL import Image

from evergrow.data.images.decoding import decode
from support import COLOURS, picture, pictures

BIRDS = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "003.Sooty_Albatross", "004.Groove_billed_Ani"]
WORDNET_IDS = ["n01443537", "n01484850", "n01494475", "n01498041"]
CIFAR_NAMES = ["apple", "aquarium_fish", "baby", "bear"]


def assert_has_pictures(data, colours, count):
    """Check that labelled images are exactly `pictures(colours, count)`, in that order."""
    images, labels = pictures(colours, count)
    assert [data.classes[label] for label in data.labels] == labels
    for row, image in enumerate(images):
        assert np.array_equal(decode(data[row], row), image)


def write_cifar100(root):
    """Write four training images and two test images per class."""
    folder = root / "cifar-100-python"
    folder.mkdir()
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": CIFAR_NAMES}, protocol=2))
    colours = list(COLOURS)[: len(CIFAR_NAMES)]
    for split, numbers in (("train", range(4)), ("test", range(4, 6))):
        rows = []
        labels = []
        for number in numbers:
            for label, colour in enumerate(colours):
                channels_first = picture(colour, number)[:32, :32].transpose(2, 0, 1)
                rows.append(channels_first.ravel())
                labels.append(label)
        table = {"data": np.stack(rows), "fine_labels": labels}
        (folder / split).write_bytes(pickle.dumps(table, protocol=2))
    return folder


def write_imagenet_r(root, count=5):
    """Write `count` images per class. The data set has no splits."""
    folder = root / "imagenet-r"
    for name, colour in zip(WORDNET_IDS, COLOURS, strict=False):
        for number in range(count):
            _save(folder / name / f"art_{number}.jpg", colour, number)
    (folder / "README.txt").write_text("n01443537 goldfish")
    return folder


def write_cub200(root):
    """Write six images per class. Those with odd numbers are in the training split."""
    folder = root / "CUB_200_2011"
    path_lines = []
    split_lines = []
    for name, colour in zip(BIRDS, COLOURS, strict=False):
        for number in range(6):
            _save(folder / "images" / name / f"{number}.jpg", colour, number)
            image_id = len(path_lines) + 1
            path_lines.append(f"{image_id} {name}/{number}.jpg\n")
            split_lines.append(f"{image_id} {number % 2}\n")
    (folder / "images.txt").write_text("".join(path_lines))
    # The order is reversed, so that a reader has to match the two files by id.
    (folder / "train_test_split.txt").write_text("".join(reversed(split_lines)))
    return folder


def _save(file, colour, number):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture(colour, number)).save(file)
