"""The locators on real photos, with their real backbone. Only the training parts of the data are used."""

import tarfile

import pytest

from locating import some_photos
from locating_support import new_model


@pytest.fixture(scope="module")
def scenes(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    with tarfile.open(reference("data/scenes.tar.gz")) as archive:
        members = [member for member in archive if "/blood/train" in member.name or "/circuits/train" in member.name]
        archive.extractall(folder, members, filter="data")
    return folder / "scenes"


def test_blood_cells_are_found_from_six_photos(scenes, siglip, tmp_path_factory):
    learned, checked = (some_photos(scenes / "blood/train", 6, draw, tmp_path_factory.mktemp("set")) for draw in (0, 1))
    result = new_model(siglip).learn(learned, find=True).evaluate(checked, find=True)
    assert result.already_learned == 0
    assert min(result.ap50, result.precision, result.recall) > 0.6


def test_faulty_circuit_boards_score_higher_than_good_ones(scenes, siglip):
    good, faulty = (sorted((scenes / "circuits/train" / kind).iterdir()) for kind in ("good", "faulty"))
    model = new_model(siglip).learn(good[::2], label="good", normal=True)
    assert model.evaluate(good[1::6] + faulty[1::6], ["good"] * 5 + ["faulty"] * 5, find=True).auroc > 0.85
