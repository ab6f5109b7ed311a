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
from evergrow.research.methods.weights import serialised
from evergrow.storage.folder import ModelFolder
from support import FIRST, SECOND, THIRD, picture, pictures, save_tiny_vit, write_folders, write_parquet


@pytest.fixture
def model(tiny):
    return tiny("fast").learn(pictures(FIRST)).learn(pictures(SECOND))


def test_every_source_gives_the_same_model(tiny, tmp_path):
    images, labels = pictures(FIRST)
    sources = [
        (images, labels),
        (np.stack(images), np.array(labels)),
        list(zip(map(Image.fromarray, images), labels, strict=True)),
        zip(images, labels, strict=True),
        write_folders(tmp_path / "photos", FIRST),
        write_parquet(tmp_path / "train.parquet", images, list(map(FIRST.index, labels)), FIRST),
    ]
    expected = serialised(tiny().learn(images, labels)._loaded.learner)
    for source in sources:
        assert serialised(tiny().learn(source)._loaded.learner) == expected


def test_another_seed_gives_another_model(tiny):
    assert len({tiny(seed=seed).learn(pictures(FIRST))._loaded.model.stamp for seed in (0, 1)}) == 2


def test_predictions_follow_the_order_and_form_of_the_input(model, tmp_path):
    folder = write_folders(tmp_path, ["blue"], 2)
    predictions = model.predict([picture("red"), folder, Image.fromarray(picture("cyan"))], top_k=9)
    assert [best.label for best in predictions] == ["red", "blue", "blue", "cyan"]
    assert [best.path for best in predictions] == [None, str(folder / "blue/0.png"), str(folder / "blue/1.png"), None]
    confidences = [candidate.confidence for candidate in predictions[0].top]
    assert len(confidences) == 5
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) == pytest.approx(1)
    assert model.predict([]) == []


@pytest.mark.parametrize("recipe", ["default", "convprompt", "l2p"])
def test_one_model_predicts_from_several_threads(tiny, recipe):
    model = tiny(recipe, precision="auto").learn(pictures(FIRST))
    jobs = [pictures(FIRST + SECOND, count)[0] for count in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.predict, jobs))
    assert together == list(map(model.predict, jobs))


def test_a_prediction_below_the_least_confidence_has_no_label(tiny):
    model = tiny("fast", cosine_scale=0.1).learn(pictures(FIRST))
    [best] = model.predict(picture("red"), min_confidence=0.9)
    assert (best.label, best.top[0].label) == (None, "red")


@pytest.mark.parametrize("arguments", [{"top_k": 0}, {"min_confidence": 80}, {"min_confidence": float("nan")}])
def test_impossible_arguments_are_refused(model, arguments):
    with pytest.raises(SettingsError, match=next(iter(arguments))):
        model.predict(picture("red"), **arguments)


def test_an_unreadable_image_raises_or_takes_its_place(model, tmp_path):
    (bad := tmp_path / "bad.jpg").write_text("no image")
    with pytest.raises(ImageError, match=r"bad\.jpg cannot be read"):
        model.predict([picture("red"), bad])
    first, second, third = model.predict_each([picture("red"), bad, picture("blue")])
    assert (first.label, second.source, third.label) == ("red", str(bad), "blue")
    assert [result.source for result in model.predict_each([bad])] == [str(bad)]


def test_evaluation_counts_by_image_task_and_class(model):
    shown = ["red", "red", "red", "blue", "blue", "white"]
    result = model.evaluate(list(map(picture, shown)), ["red", "red", "green", "green", "blue", "white"])
    assert (result.images, result.accuracy, result.average_accuracy) == (5, 0.6, 0.75)
    assert result.per_task == [0.5, 1]
    assert result.per_class == {"green": 0, "red": 1, "blue": 1}
    assert result.unknown_classes == ["white"]
    assert model.evaluate(pictures(["blue"])).per_task == [None, 1]
    with pytest.raises(DataError, match="no image of a class that the model knows"):
        model.evaluate(pictures(["white"]))


def test_the_calibration_error_is_the_mean_gap_within_ranges_of_confidence():
    error = calibration_error([0.9, 0.9, 1, 0.6], [True, False, True, True])
    assert error == pytest.approx((2 * 0.4 + 0 + 0.4) / 4)


def test_evaluation_leaves_out_an_unreadable_image_only_when_asked(model, tmp_path):
    write_folders(tmp_path, FIRST)
    (bad := tmp_path / "red/bad.png").touch()
    with pytest.raises(DataError, match=r"bad\.png"):
        model.evaluate(tmp_path)
    result = model.evaluate(tmp_path, skip_unreadable=True)
    assert (result.images, list(result.unreadable)) == (12, [str(bad)])


@pytest.mark.parametrize("recipe", ["default", "convprompt", "tuned"])
def test_a_failed_task_leaves_the_model_as_it_was(tiny, tmp_path, recipe):
    model = tiny(recipe).learn(pictures(FIRST))
    before = model._loaded.state.manifest
    write_folders(tmp_path, SECOND)
    for name in ("blue/a.png", "cyan/b.jpg"):
        (tmp_path / name).write_text("no image")
    with pytest.raises(DataError, match=r"(?s)2 images cannot be read.*a\.png.*b\.jpg"):
        model.learn(tmp_path)
    with pytest.raises(DataError, match="'Red' and 'red' differ only in letter case or spacing"):
        model.learn(pictures(["red", "blue"])[0], ["Red "] * 6 + ["blue"] * 6)
    with pytest.raises(SettingsError, match="cannot change to image_size = 16"):
        model.learn(pictures(SECOND), image_size=16)
    assert model._loaded.state.manifest == before


def test_training_that_diverges_learns_nothing(tiny):
    model = tiny().learn(pictures(FIRST))
    before = model._loaded.state.manifest
    with pytest.raises(TrainingError, match="lower rate"):
        model.learn(pictures(SECOND), learning_rate=1e30)
    assert model._loaded.state.manifest == before


def test_training_settings_given_to_learn_hold_for_that_task_alone(tiny):
    info = tiny().learn(pictures(FIRST), epochs=1).learn(pictures(SECOND), per_class=2, classes=["cyan", "blue"]).info()
    assert [task["training"]["epochs"] for task in info["tasks"]] == [1, 2]
    assert (info["tasks"][1]["classes"], info["tasks"][1]["images"]) == (["cyan", "blue"], 4)


def test_a_model_without_tasks_says_so(tiny, tmp_path):
    for use in (lambda model: model.predict(picture("red")), lambda model: model.save(tmp_path), Classifier.info):
        with pytest.raises(ModelError, match="learned nothing yet"):
            use(tiny())


def test_the_library_is_silent_and_leaves_global_state_alone(tiny, tmp_path, capfd):
    def state():
        numbers = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return numbers, torch.get_num_threads(), torch.is_grad_enabled()

    before = state()
    tiny("convprompt").learn(pictures(FIRST)).save(tmp_path)
    results = Classifier.load(tmp_path).learn(pictures(SECOND)).predict_each(pictures(FIRST, 20)[0])
    next(results)
    assert state() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_callers_torch_mode_changes_nothing(tiny, mode):
    plain = tiny().learn(pictures(FIRST))
    with mode():
        model = tiny().learn(pictures(FIRST))
        predictions = model.predict(picture("red"))
    assert predictions == plain.predict(picture("red"))
    assert model.learn(pictures(SECOND))._loaded.model.stamp == plain.learn(pictures(SECOND))._loaded.model.stamp


def test_pixels_are_normalised_as_the_checkpoint_says_or_left_in_the_unit_range(tiny):
    white = torch.full((1, 3, 1, 1), 255, dtype=torch.uint8)
    for pixels, expected in (("checkpoint", [1, 2, 1.75]), ("unit", [1, 1, 1])):
        extractor = tiny("fast", pixels=pixels).learn(pictures(FIRST))._loaded.backbone.extractor
        assert extractor.normalise(white).flatten().tolist() == pytest.approx(expected)


def test_a_backbone_is_known_by_its_weights(tiny, backbone, tmp_path):
    first, moved, other = shutil.copytree(backbone, tmp_path / "first"), tmp_path / "moved", tmp_path / "other"
    tiny("fast", backbone=first).learn(pictures(FIRST)).save(tmp_path / "model")
    first.rename(moved)
    save_tiny_vit(other, seed=1)
    with pytest.raises(BackboneError, match="with backbone"):
        Classifier.load(tmp_path / "model")
    with pytest.raises(BackboneError, match="cannot change its backbone"):
        Classifier.load(tmp_path / "model", backbone=other)
    other.rename(first)
    with pytest.raises(BackboneError, match="no longer has the weights"):
        Classifier.load(tmp_path / "model")
    assert Classifier.load(tmp_path / "model", backbone=moved).predict(picture("red"))[0].label == "red"


def test_a_manifest_that_does_not_fit_the_weights_is_refused(tiny, tmp_path):
    tiny().learn(pictures(FIRST)).save(tmp_path)
    manifest = ModelFolder(tmp_path).manifest()
    manifest.classes.pop()
    (tmp_path / "manifest.json").write_bytes(manifest.to_bytes())
    with pytest.raises(ModelError, match="do not fit"):
        Classifier.load(tmp_path)


def test_learning_leaves_a_copy_of_the_model_as_it_was(tiny):
    model = tiny("default").learn(pictures(FIRST))
    before = copy.copy(model)
    expected = before.predict(picture("blue"), top_k=2)
    model.learn(pictures(SECOND))
    assert before.predict(picture("blue"), top_k=2) == expected


def test_the_margin_leaves_an_images_outer_eighth_out(tiny):
    plain = np.full((256, 256, 3), 120, np.uint8)
    framed = np.pad(plain[4:-4, 4:-4], ((4, 4), (4, 4), (0, 0)))
    same = []
    for margin in (True, False):
        model = tiny("fast", margin=margin, image_size=64).learn(pictures(FIRST))
        same.append(model.predict(plain, top_k=2) == model.predict(framed, top_k=2))
    assert same == [True, False]


def test_each_task_draws_its_own_new_weights(tiny):
    model = (
        tiny("dualprompt", key_pull=0, epochs=1).learn(pictures(FIRST)).learn(pictures(SECOND)).learn(pictures(THIRD))
    )
    assert len({tuple(key.tolist()) for key in model._loaded.learner.method.keys}) == 3
