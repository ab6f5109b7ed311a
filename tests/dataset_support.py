"""Small folders in the layouts of the published data sets. Each gives the folder that its archive unpacks to."""

import pickle
from itertools import product

import numpy as np
from PIL import Image

from support import COLOURS, picture

BIRDS = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "003.Sooty_Albatross", "004.Groove_billed_Ani"]
WORDNET_IDS = ["n01443537", "n01484850", "n01494475", "n01498041"]
CIFAR_NAMES = ["apple", "aquarium_fish", "baby", "bear"]


def write_cifar100(root):
    (folder := root / "cifar-100-python").mkdir()
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": CIFAR_NAMES}, protocol=2))
    for name, numbers in (("train", range(4)), ("test", range(4, 6))):
        pairs = list(product(numbers, range(4)))
        rows = [picture(list(COLOURS)[label], number)[:32, :32].transpose(2, 0, 1).ravel() for number, label in pairs]
        table = {"data": np.stack(rows), "fine_labels": [label for _, label in pairs]}
        (folder / name).write_bytes(pickle.dumps(table, protocol=2))
    return folder


def write_imagenet_r(root, count=5):
    folder = root / "imagenet-r"
    for (name, colour), number in product(zip(WORDNET_IDS, COLOURS, strict=False), range(count)):
        _save(folder / name / f"art_{number}.jpg", colour, number)
    (folder / "README.txt").write_text("n01443537 goldfish")
    return folder


def write_cub200(root):
    """Of each class's six images, the odd ones are for training."""
    folder, paths, sides = root / "CUB_200_2011", [], []
    for (name, colour), number in product(zip(BIRDS, COLOURS, strict=False), range(6)):
        _save(folder / "images" / name / f"{number}.jpg", colour, number)
        paths.append(f"{len(paths) + 1} {name}/{number}.jpg\n")
        sides.append(f"{len(paths)} {number % 2}\n")
    (folder / "images.txt").write_text("".join(paths))
    (folder / "train_test_split.txt").write_text("".join(reversed(sides)))
    return folder


def _save(file, colour, number):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture(colour, number)).save(file)
