"""The forms of input that a `Classifier` accepts, and what it says about input that is wrong or doubtful."""

import io
import itertools
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from evergrow import Classifier, DataError, EvergrowError, ImageError
from support import FIRST, SECOND, picture, pictures, unlabelled_pictures, write_folders


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("fast").learn(pictures(FIRST))


def test_one_image_gives_the_same_single_prediction_in_any_form(model, tmp_path, monkeypatch):
    array = picture("red", 9)
    channels_first = array.transpose(2, 0, 1)
    file = tmp_path / "a.png"
    Image.fromarray(array).save(file)
    content = file.read_bytes()
    monkeypatch.setenv("HOME", str(tmp_path))
    (expected,) = model.predict(array)

    with file.open("rb") as open_file:
        arrays = [channels_first, channels_first[None], torch.tensor(channels_first), torch.tensor(array)]
        paths = ["~", "~/a.png", np.array([file])]
        encoded = [content, bytearray(content), io.BytesIO(content), open_file]
        for form in arrays + paths + encoded:
            (prediction,) = model.predict(form)
            assert prediction.confidence == expected.confidence


def test_a_stacked_array_is_several_images(model):
    colour = picture("red")
    grey = colour[:, :, 0]
    assert len(model.predict(grey)) == 1
    assert len(model.predict(np.stack([colour] * 3))) == 3
    assert len(model.predict(np.stack([grey] * 2))) == 2
    assert len(model.predict(torch.tensor(np.stack([grey] * 5)))) == 5


def test_an_empty_folder_is_refused(model, tmp_path):
    with pytest.raises(DataError, match="There are no images at"):
        model.predict(tmp_path)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, Image.fromarray])
def test_an_endless_generator_may_reuse_one_buffer_for_all_its_frames(model, convert):
    def camera():
        buffer = convert(picture("blue"))
        for colour in itertools.cycle(FIRST):
            frame = convert(picture(colour))
            if isinstance(buffer, Image.Image):
                buffer.paste(frame)
            else:
                buffer[:] = frame
            yield buffer

    predictions = itertools.islice(model.predict_each(camera()), 40)
    assert [prediction.label for prediction in predictions] == FIRST * 20


def test_an_unreadable_frame_is_numbered_from_the_start_of_the_stream_and_not_of_its_batch(model):
    frames = [picture("red")] * 20 + [b"junk"]
    *_, last = model.predict_each(iter(frames))
    assert type(last) is ImageError
    assert last.source == "Image 20"


@pytest.mark.parametrize("recipe", ["fast", "convprompt"])
def test_a_model_that_has_predicted_can_be_pickled(tiny, recipe):
    model = tiny(recipe, epochs=1).learn(pictures(FIRST))
    expected = model.predict(picture("red"))
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.predict(picture("red")) == expected


@pytest.mark.parametrize(
    ("call", "message"),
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
def test_the_error_for_a_wrong_argument_explains_it(model, tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(EvergrowError, match=message):
        call(model)


def test_errors_in_python_name_arguments_and_not_flags(tiny, siglip):
    with pytest.raises(DataError, match="with looks_like, or"):
        tiny("default", backbone=siglip).add("sku 7")


def test_a_number_that_is_used_as_a_label_in_two_tasks_causes_a_warning(tiny, caplog):
    model = tiny("fast").learn(unlabelled_pictures(FIRST), [0] * 6 + [1] * 6)
    assert "bare numbers" not in caplog.text
    model.learn(unlabelled_pictures(SECOND), [1] * 6 + [2] * 12)
    assert "The labels 1 are bare numbers" in caplog.text


def test_a_photo_in_two_classes_causes_a_warning(tiny, tmp_path, caplog):
    write_folders(tmp_path, FIRST)
    shutil.copy(tmp_path / "red/0.png", tmp_path / "red/again.png")
    tiny("fast").learn(tmp_path)
    assert not caplog.text  # a copy within one class is harmless

    green = tmp_path / "green/3.png"
    red = shutil.copy(green, tmp_path / "red/x.png")
    tiny("fast").learn(tmp_path)
    assert f"share 1 photo: {green} (green) is {red} (red)" in caplog.text

    tiny("fast").learn([picture("red")] * 2, FIRST)
    assert "Image 0 (green) is Image 1 (red)" in caplog.text


def test_a_model_warns_at_each_use_while_it_has_only_one_class(tiny, caplog):
    model = tiny("fast").learn(pictures(["red"]))
    model.predict(picture("blue"))
    model.evaluate(pictures(["red"]))
    assert caplog.text.count("knows only red") == 3

    model.learn(pictures(["blue"])).predict(picture("blue"))
    assert caplog.text.count("knows only red") == 3
