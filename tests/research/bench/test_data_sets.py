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

LAYOUTS = [(CIFAR100, write_cifar100, 16, 8), (IMAGENET_R, write_imagenet_r, 16, 4), (CUB200, write_cub200, 12, 12)]


def files(half):
    return ["/".join(Path(half[index]).parts[-2:]) for index in range(len(half))]


@pytest.mark.parametrize(("data_set", "write", "train", "test"), LAYOUTS)
def test_the_archive_its_folder_and_their_parents_give_the_same_and_stay_as_they_are(
    tmp_path, data_set, write, train, test
):
    for name in ("unpacked", "packed"):
        (tmp_path / name).mkdir()
    folder = write(tmp_path / "unpacked")
    (folder / "._litter.jpg").write_bytes(b"no image")
    archive = packed(folder, tmp_path / "packed" / data_set.download.file.name)
    before = contents(tmp_path)
    opened = [data_set.open(path) for path in (folder, folder.parent, archive, archive.parent)]
    assert len({(splits.train.fingerprint(), splits.test.fingerprint()) for splits in opened}) == 1
    assert (len(opened[0].train), len(opened[0].test), len(opened[0].train.classes)) == (train, test, 4)
    assert contents(tmp_path) == before


def test_cifar_pixels_come_upright_with_their_labels(tmp_path):
    train = CIFAR100.open(write_cifar100(tmp_path)).train
    assert train.classes[train.labels[5]] == "aquarium_fish"
    np.testing.assert_array_equal(train[5], picture("green", 1)[:32, :32])


def test_a_pickle_cannot_run_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_cifar100(tmp_path) / "meta").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(DataError, match="asks to run"):
        CIFAR100.open(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_cub_follows_its_lists_and_names_what_is_missing(tmp_path):
    folder = write_cub200(tmp_path)
    assert files(CUB200.open(folder).train)[:3] == [f"{BIRDS[0]}/{number}.jpg" for number in (1, 3, 5)]
    (folder / "images" / BIRDS[2] / "0.jpg").unlink()
    with pytest.raises(DataError, match=r"Sooty_Albatross/0\.jpg"):
        CUB200.open(folder)


def test_imagenet_rs_split_is_fixed_and_a_fifth_of_the_whole(tmp_path):

    splits = IMAGENET_R.open(write_imagenet_r(tmp_path, count=7))
    assert (splits.test.counts(), len(splits.train)) == ([1, 1, 2, 1], 23)
    first = sorted(
        (f"n01443537/art_{n}.jpg" for n in range(7)), key=lambda name: hashlib.sha256(name.encode()).digest()
    )
    assert files(splits.test)[0] == first[4]


@pytest.mark.parametrize("line", ["{}/art_2.jpg\n", "- data/imagenet-r/{}/art_2.jpg\r\n", '"C:\\r\\{}\\art_2.jpg";7\n'])
def test_imagenet_r_takes_a_list_of_test_images(tmp_path, line):
    folder, listing = write_imagenet_r(tmp_path), tmp_path / "list.txt"
    listing.write_text("Test images\n\n" + "".join(map(line.format, WORDNET_IDS)))
    assert files(IMAGENET_R.open(folder, listing).test) == [f"{name}/art_2.jpg" for name in WORDNET_IDS]
    listing.write_text(line.format("n0"))
    with pytest.raises(SettingsError, match=r"lacks: n0/art_2\.jpg"):
        IMAGENET_R.open(folder, listing)


def test_imagenet_r_keeps_a_given_split(tmp_path):
    for side, count in (("train", 3), ("test", 2)):
        (tmp_path / "set").mkdir(exist_ok=True)
        write_imagenet_r(tmp_path, count).rename(tmp_path / "set" / side)
    for path in (tmp_path / "set", packed(tmp_path / "set", tmp_path / "set.tar")):
        assert list(map(len, IMAGENET_R.open(path)[:2])) == [12, 8]


@pytest.mark.parametrize("name", ["cut.tar", "cut.tgz"])
def test_an_archive_cut_short_is_refused(tmp_path, name):
    archive = packed(write_imagenet_r(tmp_path), tmp_path / name)
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(DataError, match="cannot be read as a tar archive"):
        IMAGENET_R.open(archive)


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_UNPACKED", 5000)
    monkeypatch.setattr(archives, "MOST_EXPANSION", 1)
    with pytest.raises(DataError, match="unpacks to over"):
        CUB200.open(packed(write_cub200(tmp_path), tmp_path / "birds.tgz"))


@pytest.mark.parametrize("data_set", [CIFAR100, IMAGENET_R, CUB200])
def test_a_folder_with_something_else_is_refused(tmp_path, data_set):
    with pytest.raises(DataError, match="Check data"):
        data_set.open(tmp_path)
