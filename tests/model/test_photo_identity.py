"""Only identical bytes or pixels identify a photo. A photo that merely resembles another never moves or erases it."""

import shlex

import numpy as np
import pytest

from evergrow import Classifier, DataError
from evergrow.cli import main
from evergrow.data.video import decoding
from support import COLOURS, FIRST, contents, copy_of, picture, pictures, scene, scenes, screenshot
from video_support import write_video

# Two different images that look almost the same.
EXPIRED = screenshot("Session expired")
SUCCESSFUL = screenshot("Login successful")


@pytest.fixture
def model(tiny):
    return tiny("default").learn(pictures(FIRST)).learn(EXPIRED, label="expired")


def test_a_similar_photo_under_another_label_leaves_the_first_in_its_class(model):
    model.learn(SUCCESSFUL, label="successful")
    assert model.info()["images"] == {"green": 6, "red": 6, "expired": 1, "successful": 1}
    assert model.review.moved == 0
    (duplicates,) = model.audit().duplicates
    assert {example.label for example in duplicates} == {"expired", "successful"}


def test_similar_photos_under_two_labels_are_named_once_without_advice_to_forget(tiny):
    images, labels = scenes(FIRST)
    model = tiny("default").learn([*images, copy_of(images[0])], [*labels, "red"])
    (warning,) = model.warnings
    assert warning.count("resembles") == 1
    assert "forget" not in warning.lower()
    assert model.audit().suspects == []


def test_forget_changes_nothing_for_a_similar_photo_and_prints_a_command_that_works(model, tmp_path, capsys):
    folder = tmp_path / "my shop"
    model.save(folder)
    (tmp_path / "other.png").write_bytes(SUCCESSFUL)
    before = contents(folder)
    with pytest.raises(SystemExit, match="2"):
        main(["forget", str(folder), str(tmp_path / "other.png"), "--no-undo"])
    assert contents(folder) == before

    suggested_command = capsys.readouterr().err.split("`")[1]
    program, *arguments = shlex.split(suggested_command)
    assert program == "evergrow"
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert Classifier.load(folder).classes == FIRST


def test_forget_takes_out_only_the_learned_photos_among_similar_ones(model):
    expired = model.examples()[-1]
    model.forget([picture("green"), SUCCESSFUL])
    assert model.info()["images"] == {"green": 5, "red": 6, "expired": 1}
    assert f"forget(example='{expired.example}')" in model.warnings[-1]


def test_forget_suggests_nothing_for_a_photo_that_resembles_none(model):
    with pytest.raises(DataError, match="Pass the same files"):
        model.forget(scene(99))


def test_forgetting_a_photo_takes_out_its_boxes_but_not_those_of_another_photo_with_its_name(model, tmp_path):
    for label, content in {"first": EXPIRED + b"1", "second": EXPIRED + b"2"}.items():
        file = tmp_path / label / "photo.png"
        file.parent.mkdir()
        file.write_bytes(content)
        model.learn(file, label=label).learn(file, label=label, box=(0, 0, 0.5, 1))
    renamed = (tmp_path / "first/photo.png").rename(tmp_path / "renamed.png")
    assert model.forget(renamed).info()["images"] == {"green": 6, "red": 6, "expired": 1, "second": 2}


@pytest.fixture
def clip(model, tmp_path, monkeypatch):
    """A video that the model has learned twice: whole, and only its left half.

    Afterwards the decoder picks other frames, so the tests show that a video is recognised by more than its frames.
    """
    blocks = np.random.default_rng(0).integers(-40, 40, (40, 4, 4, 3))
    shapes = blocks.repeat(16, axis=1).repeat(16, axis=2)
    frames = (np.array(COLOURS["white"]) - 40 + shapes).clip(0, 255).astype(np.uint8)
    file = write_video(tmp_path / "clip.mp4", frames)
    model.learn(file, label="whole")
    model.learn(file, label="left", box=(0, 0, 0.5, 1))
    monkeypatch.setattr(decoding, "CANDIDATE_FRAMES", 8)
    return file


def test_forgetting_a_clip_takes_out_every_example_that_came_from_it(model, clip):
    assert model.forget(clip).classes == [*FIRST, "expired"]
    assert not any("no record" in warning for warning in model.warnings)


def test_forgetting_a_box_of_a_clip_leaves_its_whole_frames(model, clip):
    assert model.forget(clip, box=(0, 0, 0.5, 1)).classes == [*FIRST, "expired", "whole"]


def test_forgetting_one_frame_by_its_id_leaves_the_others(model, clip):
    model.forget(example=model.examples()[-1].example)
    assert model.info()["images"]["left"] == 11


def test_a_clip_moves_as_a_whole(model, clip):
    assert model.learn(clip, label="moved").classes == [*FIRST, "expired", "left", "moved"]
