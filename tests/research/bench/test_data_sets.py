import hashlib
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from dataset_support import BIRDS, WORDNET_IDS, write_cifar100, write_cub200, write_imagenet_r
from evergrow import DataError, SettingsError
from evergrow.data.sources import archives
from evergrow.research.bench.data_sets import CIFAR100, CUB200, IMAGENET_R
from support import contents, packed, picture


def file_names(images):
    """Return each image's `class/file`."""
    return ["/".join(Path(images[index]).parts[-2:]) for index in range(len(images))]


@pytest.mark.parametrize(
    ("data_set", "write", "train_images", "test_images"),
    [(CIFAR100, write_cifar100, 16, 8), (IMAGENET_R, write_imagenet_r, 16, 4), (CUB200, write_cub200, 12, 12)],
)
def test_the_archive_its_folder_and_their_parents_give_the_same_images_and_are_not_modified(
    tmp_path, data_set, write, train_images, test_images
):
    (tmp_path / "unpacked").mkdir()
    (tmp_path / "packed").mkdir()
    folder = write(tmp_path / "unpacked")
    (folder / "._litter.jpg").write_bytes(b"no image")
    archive = packed(folder, tmp_path / "packed" / data_set.download.file.name)
    before = contents(tmp_path)

    expected = data_set.open(folder)
    assert len(expected.train) == train_images
    assert len(expected.test) == test_images
    assert len(expected.train.classes) == 4
    for path in (folder.parent, archive, archive.parent):
        splits = data_set.open(path)
        assert splits.train.fingerprint() == expected.train.fingerprint()
        assert splits.test.fingerprint() == expected.test.fingerprint()
    assert contents(tmp_path) == before


def test_cifar_images_are_upright_and_have_their_labels(tmp_path):
    train = CIFAR100.open(write_cifar100(tmp_path)).train
    assert train.classes[train.labels[5]] == "aquarium_fish"
    np.testing.assert_array_equal(train[5], picture("green", 1)[:32, :32])


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = write_cifar100(tmp_path)
    (folder / "meta").write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(DataError, match="asks to run"):
        CIFAR100.open(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_cub_is_split_as_its_lists_say(tmp_path):
    train = CUB200.open(write_cub200(tmp_path)).train
    assert file_names(train)[:3] == [f"{BIRDS[0]}/{number}.jpg" for number in (1, 3, 5)]


def test_a_missing_cub_image_is_named(tmp_path):
    folder = write_cub200(tmp_path)
    (folder / "images" / BIRDS[2] / "0.jpg").unlink()
    with pytest.raises(DataError, match=r"Sooty_Albatross/0\.jpg"):
        CUB200.open(folder)


def test_imagenet_r_tests_every_fifth_image_in_the_order_of_their_hashes(tmp_path):
    splits = IMAGENET_R.open(write_imagenet_r(tmp_path, count=7))
    assert splits.test.counts() == [1, 1, 2, 1]
    assert len(splits.train) == 23
    first_class = [f"n01443537/art_{number}.jpg" for number in range(7)]
    first_class.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    assert file_names(splits.test)[0] == first_class[4]


@pytest.mark.parametrize("line", ["{}/art_2.jpg\n", "- data/imagenet-r/{}/art_2.jpg\r\n", '"C:\\r\\{}\\art_2.jpg";7\n'])
def test_imagenet_r_takes_a_list_of_test_images(tmp_path, line):
    folder = write_imagenet_r(tmp_path)
    test_list = tmp_path / "list.txt"
    test_list.write_text("Test images\n\n" + "".join(line.format(name) for name in WORDNET_IDS))
    assert file_names(IMAGENET_R.open(folder, test_list).test) == [f"{name}/art_2.jpg" for name in WORDNET_IDS]

    test_list.write_text(line.format("n0"))
    with pytest.raises(SettingsError, match=r"lacks: n0/art_2\.jpg"):
        IMAGENET_R.open(folder, test_list)


def test_imagenet_r_keeps_an_existing_split(tmp_path):
    folder = tmp_path / "set"
    folder.mkdir()
    write_imagenet_r(tmp_path, count=3).rename(folder / "train")
    write_imagenet_r(tmp_path, count=2).rename(folder / "test")
    for path in (folder, packed(folder, tmp_path / "set.tar")):
        splits = IMAGENET_R.open(path)
        assert len(splits.train) == 12
        assert len(splits.test) == 8


@pytest.mark.parametrize("name", ["cut.tar", "cut.tgz"])
def test_a_truncated_archive_is_refused(tmp_path, name):
    archive = packed(write_imagenet_r(tmp_path), tmp_path / name)
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(DataError, match="cannot be read as a tar archive"):
        IMAGENET_R.open(archive)


def test_an_archive_that_expands_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 5000)
    monkeypatch.setattr(archives, "MAX_EXPANSION", 1)
    archive = packed(write_cub200(tmp_path), tmp_path / "birds.tgz")
    with pytest.raises(DataError, match="unpacks to over"):
        CUB200.open(archive)


@pytest.mark.parametrize("data_set", [CIFAR100, IMAGENET_R, CUB200])
def test_a_folder_without_the_data_set_is_refused(tmp_path, data_set):
    with pytest.raises(DataError, match="Check data"):
        data_set.open(tmp_path)
