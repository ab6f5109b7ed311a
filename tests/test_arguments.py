"""What a Python program may hand to a Classifier."""

import io
import itertools
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from evergrow import Classifier, DataError, EvergrowError, ImageError
from support import FIRST, SECOND, picture, pictures, write_folders


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("fast").learn(pictures(FIRST))


def test_one_image_in_any_form_gives_one_prediction(model, tmp_path, monkeypatch):
    array = picture("red", 9)
    Image.fromarray(array).save(file := tmp_path / "a.png")
    monkeypatch.setenv("HOME", str(tmp_path))
    planes, (expected,) = array.transpose(2, 0, 1), model.predict(array)
    with file.open("rb") as opened:
        forms = [planes, torch.tensor(planes), torch.tensor(array), planes[None], "~", "~/a.png", np.array([file])]
        for form in [*forms, file.read_bytes(), bytearray(file.read_bytes()), io.BytesIO(file.read_bytes()), opened]:
            assert [best.confidence for best in model.predict(form)] == [expected.confidence]


def test_a_stack_is_many_images(model, tmp_path):
    colour, grey = picture("red"), picture("red")[:, :, 0]
    stacks = [grey, np.stack([colour] * 3), np.stack([grey] * 2), torch.tensor(np.stack([grey] * 5))]
    assert [len(model.predict(stack)) for stack in stacks] == [1, 3, 2, 5]
    with pytest.raises(DataError, match="There are no images at"):
        model.predict(tmp_path)


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor, Image.fromarray])
def test_an_endless_generator_streams_each_frame_as_it_was(model, kind):
    def camera(buffer):
        for colour in itertools.cycle(FIRST):
            if kind is Image.fromarray:
                buffer.paste(kind(picture(colour)))
            else:
                buffer[:] = kind(picture(colour))
            yield buffer

    results = itertools.islice(model.predict_each(camera(kind(picture("blue")))), 40)
    assert [best.label for best in results] == FIRST * 20


def test_a_frame_that_cannot_be_read_has_its_number_among_all(model):
    *_, last = model.predict_each(iter([*[picture("red")] * 20, b"junk"]))
    assert (type(last), last.source) == (ImageError, "Image 20")


@pytest.mark.parametrize("recipe", ["fast", "convprompt"])
def test_a_model_that_has_predicted_can_be_pickled(tiny, recipe):
    model = tiny(recipe, epochs=1).learn(pictures(FIRST))
    expected = model.predict(picture("red"))
    assert pickle.loads(pickle.dumps(model)).predict(picture("red")) == expected


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.predict(picture("red"), top_k=2.0), "top_k cannot be 2.0"),
        (lambda model: model.predict(picture("red"), min_confidence=None), "min_confidence cannot be None"),
        (lambda model: model.predict(None), "an image is a path"),
        (lambda model: model.learn(pictures(SECOND), classes=3), "classes cannot be 3"),
        (lambda model: model.learn(pictures(SECOND), per_class="2"), "whole number"),
        (lambda model: model.learn(pictures(SECOND), checkpoints=True), "checkpoints cannot be True"),
        (lambda model: model.save(None), "path cannot be None"),
        (lambda model: model.save("loop"), "link that leads to no folder"),
        (lambda model: model.save("loop/inner"), "cannot be written"),
        (lambda _: Classifier.load(None), "path cannot be None"),
        (lambda _: Classifier.load("loop"), "not a model"),
        (lambda _: Classifier(None), "recipe cannot be None"),
    ],
)
def test_a_wrong_argument_is_named(model, tmp_path, monkeypatch, call, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(EvergrowError, match=cause):
        call(model)


def test_bare_numbers_that_come_again_get_a_warning(tiny, caplog):
    model = tiny("fast").learn(pictures(FIRST)[0], [0] * 6 + [1] * 6)
    assert "bare numbers" not in caplog.text
    model.learn(pictures(SECOND)[0], [1] * 6 + [2] * 12)
    assert "The labels 1 are bare numbers" in caplog.text


def test_a_photo_in_two_classes_gets_a_warning(tiny, tmp_path, caplog):
    write_folders(tmp_path, FIRST)
    shutil.copy(tmp_path / "red/0.png", tmp_path / "red/again.png")
    tiny("fast").learn(tmp_path)
    assert not caplog.text
    shutil.copy(tmp_path / "green/3.png", tmp_path / "red/x.png")
    tiny("fast").learn(tmp_path)
    assert f"share 1 photo: {tmp_path / 'green/3.png'} (green) is {tmp_path / 'red/x.png'} (red)" in caplog.text
    tiny("fast").learn([picture("red")] * 2, FIRST)
    assert "Image 0 (green) is Image 1 (red)" in caplog.text


def test_a_model_of_one_class_says_that_it_calls_everything_that(tiny, caplog):
    model = tiny("fast").learn(pictures(["red"]))
    model.predict(picture("blue"))
    model.evaluate(pictures(["red"]))
    model.learn(pictures(["blue"])).predict(picture("blue"))
    assert caplog.text.count("knows only red") == 3
