"""Learning, predicting and evaluating through `Classifier`."""

import copy
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from evergrow import BackboneError, Classifier, DataError, ImageError, ModelError, SettingsError, TrainingError
from evergrow.model.evaluation import calibration_error
from support import (
    FIRST,
    SECOND,
    THIRD,
    confidences_by_label,
    internals,
    picture,
    pictures,
    save_tiny_vit,
    unlabelled_pictures,
    write_folders,
    write_parquet,
)


@pytest.fixture
def model(tiny):
    return tiny("fast").learn(pictures(FIRST)).learn(pictures(SECOND))


# Learning


def test_every_kind_of_source_gives_the_same_trained_weights(tiny, tmp_path):
    images, labels = pictures(FIRST)
    label_indices = [FIRST.index(label) for label in labels]
    sources = [
        (images, labels),
        (np.stack(images), np.array(labels)),
        list(zip(map(Image.fromarray, images), labels, strict=True)),
        zip(images, labels, strict=True),
        write_folders(tmp_path / "photos", FIRST),
        write_parquet(tmp_path / "train.parquet", images, label_indices, FIRST),
    ]

    def learned_tensors(model):
        """The weight file also has the photos' hashes, which differ between files and arrays."""
        state = internals(model).state
        return state.tensors("method.") | state.tensors("head.")

    expected = learned_tensors(tiny().learn(images, labels))
    for source in sources:
        np.testing.assert_equal(learned_tensors(tiny().learn(source)), expected)


def test_another_seed_gives_another_model(tiny):
    first = tiny(seed=0).learn(pictures(FIRST))
    second = tiny(seed=1).learn(pictures(FIRST))
    assert first.stamp != second.stamp


def test_each_task_initialises_its_new_weights_differently(tiny):
    model = tiny("dualprompt", key_pull=0, epochs=1)  # without the pull, each task's key keeps its initial value
    for task in (FIRST, SECOND, THIRD):
        model.learn(pictures(task))
    keys = internals(model).state.tensors("method.keys").values()
    assert len({key.tobytes() for key in keys}) == 3


def test_arguments_of_learn_apply_to_that_task_alone(tiny):
    model = tiny(epochs=2)
    model.learn(pictures(FIRST), epochs=1)
    model.learn(pictures(SECOND), per_class=2, classes=["cyan", "blue"])
    first, second = model.info()["tasks"]
    assert first["training"]["epochs"] == 1
    assert second["training"]["epochs"] == 2
    assert second["classes"] == ["cyan", "blue"]
    assert second["images"] == 4


@pytest.mark.parametrize("recipe", ["default", "convprompt", "tuned"])
def test_a_failed_task_leaves_the_model_as_it_was(tiny, tmp_path, recipe):
    model = tiny(recipe).learn(pictures(FIRST))
    stamp = model.stamp
    info = model.info()
    write_folders(tmp_path, SECOND)
    for name in ("blue/a.png", "cyan/b.jpg"):
        (tmp_path / name).write_text("no image")

    with pytest.raises(DataError, match=r"(?s)2 images cannot be read.*a\.png.*b\.jpg"):
        model.learn(tmp_path)
    with pytest.raises(DataError, match="'Red' and 'red' differ only in letter case or spacing"):
        model.learn(unlabelled_pictures(["red", "blue"]), ["Red "] * 6 + ["blue"] * 6)
    with pytest.raises(SettingsError, match="cannot change to image_size = 16"):
        model.learn(pictures(SECOND), image_size=16)
    assert model.stamp == stamp
    assert model.info() == info


def test_training_that_diverges_leaves_the_model_as_it_was(tiny):
    model = tiny().learn(pictures(FIRST))
    stamp = model.stamp
    info = model.info()
    with pytest.raises(TrainingError, match="lower rate"):
        model.learn(pictures(SECOND), learning_rate=1e30)
    assert model.stamp == stamp
    assert model.info() == info


def test_learning_does_not_change_a_shallow_copy_of_the_model(tiny):
    model = tiny("default").learn(pictures(FIRST))
    earlier = copy.copy(model)
    expected = earlier.predict(picture("blue"), top_k=2)
    model.learn(pictures(SECOND))
    assert earlier.predict(picture("blue"), top_k=2) == expected


def test_a_new_model_cannot_predict_be_saved_or_be_described(tiny, tmp_path):
    model = tiny()
    with pytest.raises(ModelError, match="learned nothing yet"):
        model.predict(picture("red"))
    with pytest.raises(ModelError, match="learned nothing yet"):
        model.save(tmp_path)
    with pytest.raises(ModelError, match="learned nothing yet"):
        model.info()


# Predicting


def test_predictions_have_the_order_and_the_paths_of_the_input(model, tmp_path):
    folder = write_folders(tmp_path, ["blue"], 2)
    predictions = model.predict([picture("red"), folder, Image.fromarray(picture("cyan"))])
    assert [prediction.label for prediction in predictions] == ["red", "blue", "blue", "cyan"]
    expected_paths = [None, str(folder / "blue/0.png"), str(folder / "blue/1.png"), None]
    assert [prediction.path for prediction in predictions] == expected_paths
    assert model.predict([]) == []


def test_a_large_top_k_ranks_all_classes(model):
    (prediction,) = model.predict(picture("red"), top_k=9)
    confidences = [candidate.confidence for candidate in prediction.top]
    assert len(confidences) == 5
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) == pytest.approx(1)


def test_a_prediction_below_min_confidence_has_a_ranking_but_no_label(tiny):
    model = tiny("fast", cosine_scale=0.1).learn(pictures(FIRST))
    (prediction,) = model.predict(picture("red"), min_confidence=0.9)
    assert prediction.label is None
    assert prediction.top[0].label == "red"


@pytest.mark.parametrize(("name", "value"), [("top_k", 0), ("min_confidence", 80), ("min_confidence", float("nan"))])
def test_an_argument_out_of_range_is_refused(model, name, value):
    with pytest.raises(SettingsError, match=name):
        model.predict(picture("red"), **{name: value})


def test_predict_raises_for_an_unreadable_image_and_predict_each_yields_the_error(model, tmp_path):
    bad = tmp_path / "bad.jpg"
    bad.write_text("no image")
    with pytest.raises(ImageError, match=r"bad\.jpg cannot be read"):
        model.predict([picture("red"), bad])

    first, error, third = model.predict_each([picture("red"), bad, picture("blue")])
    assert first.label == "red"
    assert error.source == str(bad)
    assert third.label == "blue"

    (only_error,) = model.predict_each([bad])
    assert only_error.source == str(bad)


def test_predict_proba_has_a_column_for_each_class(tiny):
    model = tiny("default").learn(pictures(FIRST + SECOND))
    images = unlabelled_pictures(SECOND, 1, start=50)
    for row, prediction in zip(model.predict_proba(images).tolist(), model.predict(images, top_k=5), strict=True):
        assert dict(zip(model.classes, row, strict=True)) == confidences_by_label(prediction)
    assert model.predict_proba([]).shape == (0, 5)


@pytest.mark.parametrize("recipe", ["default", "convprompt", "l2p"])
def test_several_threads_get_the_same_predictions_as_one(tiny, recipe):
    model = tiny(recipe, precision="auto").learn(pictures(FIRST))
    jobs = [unlabelled_pictures(FIRST + SECOND, count) for count in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        from_threads = list(pool.map(model.predict, jobs))
    assert from_threads == [model.predict(images) for images in jobs]


def test_sort_copies_the_readable_photos_and_counts_all(tiny, tmp_path):
    inbox = write_folders(tmp_path / "inbox", ["red"], 2, start=50)
    (inbox / "bad.png").touch()
    counts = tiny("default").learn(pictures(FIRST, 12)).sort(inbox, tmp_path / "sorted")
    assert sum(counts.values()) == 3
    assert counts["unreadable"] == 1
    assert len(list(tmp_path.glob("sorted/**/*.png"))) == 2


@pytest.mark.parametrize(("pixels", "expected"), [("checkpoint", [1, 2, 1.75]), ("unit", [1, 1, 1])])
def test_pixels_are_normalised_as_in_pretraining_or_left_in_the_unit_range(tiny, pixels, expected):
    model = tiny("fast", pixels=pixels).learn(pictures(FIRST))
    white = torch.full((1, 3, 1, 1), 255, dtype=torch.uint8)
    normalised = internals(model).backbone.extractor.normalise(white)
    assert normalised.flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("margin", [True, False])
def test_the_edge_of_an_image_is_ignored_only_with_margin(tiny, margin):
    grey = np.full((256, 256, 3), 120, np.uint8)
    with_black_edge = np.pad(grey[4:-4, 4:-4], ((4, 4), (4, 4), (0, 0)))
    model = tiny("fast", margin=margin, image_size=64).learn(pictures(FIRST))
    is_ignored = model.predict(grey, top_k=2) == model.predict(with_black_edge, top_k=2)
    assert is_ignored == margin


# Evaluating


def test_evaluation_reports_accuracy_by_image_task_and_class(model):
    colours = ["red", "red", "red", "blue", "blue", "white"]
    labels = ["red", "red", "green", "green", "blue", "white"]
    result = model.evaluate([picture(colour) for colour in colours], labels)
    assert result.images == 5
    assert result.accuracy == 0.6
    assert result.per_task == [0.5, 1]
    assert result.average_accuracy == 0.75
    assert result.per_class == {"green": 0, "red": 1, "blue": 1}
    assert result.unknown_classes == ["white"]


def test_a_task_without_images_has_no_accuracy_and_at_least_one_class_must_be_known(model):
    assert model.evaluate(pictures(["blue"])).per_task == [None, 1]
    with pytest.raises(DataError, match="no image of a class that the model knows"):
        model.evaluate(pictures(["white"]))


def test_the_calibration_error_is_the_mean_gap_within_ranges_of_confidence():
    error = calibration_error([0.9, 0.9, 1, 0.6], [True, False, True, True])
    assert error == pytest.approx((2 * 0.4 + 0 + 0.4) / 4)


def test_evaluation_skips_an_unreadable_image_only_when_asked(model, tmp_path):
    bad = write_folders(tmp_path, FIRST) / "red/bad.png"
    bad.touch()
    with pytest.raises(DataError, match=r"bad\.png"):
        model.evaluate(tmp_path)
    result = model.evaluate(tmp_path, skip_unreadable=True)
    assert result.images == 12
    assert list(result.unreadable) == [str(bad)]


# Loading and serving


def test_a_backbone_is_identified_by_its_weights_and_not_by_its_path(tiny, backbone, tmp_path):
    folder = tmp_path / "model"
    original_path = shutil.copytree(backbone, tmp_path / "original")
    tiny("fast", backbone=original_path).learn(pictures(FIRST)).save(folder)

    new_path = original_path.rename(tmp_path / "moved")
    with pytest.raises(BackboneError, match="with backbone"):
        Classifier.load(folder)

    other_backbone = tmp_path / "other"
    save_tiny_vit(other_backbone, seed=1)
    with pytest.raises(BackboneError, match="cannot change its backbone"):
        Classifier.load(folder, backbone=other_backbone)

    other_backbone.rename(original_path)
    with pytest.raises(BackboneError, match="no longer has the weights"):
        Classifier.load(folder)

    assert Classifier.load(folder, backbone=new_path).predict(picture("red"))[0].label == "red"


def test_an_onnx_file_can_predict_but_cannot_be_changed(tiny, tmp_path):
    tiny("default").learn(pictures(FIRST)).export(tmp_path / "shop.onnx")
    model = Classifier.load(tmp_path / "shop.onnx")
    assert model.predict(picture("red", 9))[0].label == "red"
    assert repr(model) == "<Classifier default: 2 classes>"
    with pytest.raises(ModelError, match="can only predict"):
        model.learn(pictures(SECOND))


def test_serve_starts_a_server_on_the_folder_that_the_model_was_saved_to(tiny, tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr("evergrow.server.app.serve", lambda options, *address: started.append((options.path, *address)))
    model = tiny("default").learn(pictures(FIRST))
    with pytest.raises(ModelError, match="save the model first"):
        model.serve()
    model.save(tmp_path)
    model.serve(port=0)
    assert started == [(tmp_path, "127.0.0.1", 0)]


# Living inside the caller's process


def global_state():
    return {
        "torch random": torch.get_rng_state().tolist(),
        "numpy random": np.random.get_state()[1].tolist(),
        "python random": random.getstate(),
        "threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
    }


def test_the_library_prints_nothing_and_changes_no_global_state(tiny, tmp_path, capfd):
    before = global_state()
    tiny("convprompt").learn(pictures(FIRST)).save(tmp_path)
    model = Classifier.load(tmp_path).learn(pictures(SECOND))
    unfinished_predictions = model.predict_each(unlabelled_pictures(FIRST, 20))
    next(unfinished_predictions)
    assert global_state() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_torch_mode_has_no_effect(tiny, mode):
    expected = tiny().learn(pictures(FIRST))
    with mode():
        model = tiny().learn(pictures(FIRST))
        predictions = model.predict(picture("red"))
    assert predictions == expected.predict(picture("red"))
    assert model.learn(pictures(SECOND)).stamp == expected.learn(pictures(SECOND)).stamp
