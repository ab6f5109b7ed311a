"""Finding objects that were taught with boxes."""

import pickle

import numpy as np
import pytest

from evergrow import BackboneError, Classifier, DataError, ImageError, SettingsError
from locating_support import new_model, overlap, table, write_boxed, write_tables
from support import CPU_FLOAT32, internals, save_tiny_vit
from video_support import write_video


def test_each_object_gets_a_box_and_a_name_and_an_untaught_one_is_unknown(finder):
    image, boxes = table(50, ["blue", "red"])
    predictions = finder.predict(image, find=True)
    assert sorted(prediction.label for prediction in predictions) == ["blue", "red"]
    for prediction in predictions:
        assert overlap(prediction.box, boxes[["blue", "red"].index(prediction.label)]) > 0.5
    assert 1 > predictions[0].score >= predictions[1].score >= 0.5

    best = finder.predict(table(51, ["yellow"])[0], find=True, min_score=0)[0]
    assert (best.unknown, bool(best.box)) == (True, True)
    assert best.anomaly is None


def test_a_photo_without_objects_gets_one_prediction_without_a_label(finder):
    (prediction,) = finder.predict(table(52)[0], find=True)
    assert (prediction.label, prediction.box, prediction.score, prediction.top) == (None, None, None, [])
    assert not prediction.unknown


def test_results_keep_their_order_around_an_unreadable_photo_and_ignore_the_batch(finder):
    first, last = table(53, ["red"])[0], table(54, ["blue"])[0]
    results = list(finder.predict_each([first, b"no image", last], find=True))
    assert isinstance(results[1], ImageError)
    (alone,) = finder.predict(last, find=True)
    assert (results[0].label, results[2].box, results[2].score) == ("red", alone.box, alone.score)


def test_boxes_that_are_found_inside_a_box_refer_to_the_whole_photo(finder):
    image, (box,) = table(55, ["red"])
    double = np.hstack([np.asarray(table(56, ["blue"])[0]), np.asarray(image)])
    (prediction,) = finder.predict(double, find=True, box=(0.5, 0, 1, 1))
    assert overlap(prediction.box, (0.5 + box[0] / 2, box[1], 0.5 + box[2] / 2, box[3])) > 0.5


def test_evaluation_counts_the_boxes_of_all_classes(finder, tmp_path):
    check = write_boxed(tmp_path / "check", range(60, 64))
    result = finder.evaluate(check, find=True)
    assert (result.ap50, result.precision, result.recall, result.count_error) == (1, 1, 1, 0)
    assert (result.images, result.accuracy) == (8, 1)

    missed = finder.evaluate(check, find=True, min_score=1)
    assert (missed.ap50, missed.recall, missed.count_error, missed.accuracy) == (1, 0, 2, 0)
    assert {mistake.predicted for mistake in missed.mistakes} == {"(nothing found)"}

    untaught = finder.evaluate(write_boxed(tmp_path / "new", range(2), ["cyan"]), find=True)
    assert (untaught.images, untaught.unknown_classes) == (0, ["cyan"])


def test_sorting_goes_by_the_most_prominent_object(finder, tmp_path):
    write_tables(tmp_path / "inbox", [70], ["blue"])
    write_tables(tmp_path / "inbox", [71])
    counts = finder.sort(tmp_path / "inbox", tmp_path / "out", find=True, min_confidence=0, max_novelty=1)
    assert (counts["sure"], counts["nothing"]) == (1, 1)
    assert (tmp_path / "out/sure/blue/70.png").exists()
    assert (tmp_path / "out/nothing/71.png").exists()


def test_watching_reports_all_objects_whenever_they_change(finder, tmp_path):
    stills = [table(80)[0], table(80, ["red"])[0], table(80, ["red", "blue"])[0]]
    video = write_video(tmp_path / "belt.mp4", [np.asarray(still) for still in stills for _ in range(10)])
    reports = [(round(prediction.time), prediction.label) for prediction in finder.watch(video, find=True)]
    assert reports[:2] == [(0, None), (1, "red")]
    assert sorted(reports[2:]) == [(2, "blue"), (2, "red")]


def test_known_boxes_can_teach_the_finder_later_and_only_once(siglip, backbone, boxed, finder):
    model = new_model(siglip).learn(boxed).learn(boxed, find=True, locator=backbone)
    assert model.history()[0].description == "Learned to find objects from known photos of blue, red."
    assert internals(model).state.manifest.locators == internals(finder).state.manifest.locators
    stamp = model.stamp
    assert model.learn(boxed, find=True).stamp == stamp


def test_a_stored_or_pickled_finder_answers_alike(finder, tmp_path):
    finder.save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model", **CPU_FLOAT32)
    image, _ = table(57, ["red"])
    for copy in loaded, pickle.loads(pickle.dumps(loaded)):
        assert copy.predict(image, find=True) == finder.predict(image, find=True)


def test_a_model_without_a_locator_never_loads_one_and_refuses_to_find(siglip, boxed, tmp_path, monkeypatch):
    monkeypatch.setattr("evergrow.locate.patches.load_pretrained", None)
    monkeypatch.setattr("evergrow.locate.patches.find_pretrained", None)
    model = new_model(siglip).learn(boxed)
    assert "locator" not in model.info()
    with pytest.raises(SettingsError, match="has not learned to locate"):
        model.predict(boxed, find=True)
    with pytest.raises(SettingsError, match="min_score is for regions that are found"):
        model.predict(boxed, min_score=0.3)
    with pytest.raises(DataError, match="has no boxes, and the model cannot locate anything yet"):
        model.learn(write_tables(tmp_path, [1], ["red"]), label="red", find=True)


def test_options_that_would_teach_something_wrong_are_refused(finder, boxed, tiny, tmp_path, monkeypatch):
    with pytest.raises(SettingsError, match="would be learned as background"):
        finder.learn(boxed, find=True, per_class=2)
    with pytest.raises(SettingsError, match="normal is for the photos of one class"):
        finder.learn(boxed, normal=True)
    with pytest.raises(SettingsError, match="convprompt cannot learn to locate"):
        tiny().learn(boxed, find=True)
    save_tiny_vit(tmp_path / "other", seed=1)
    with pytest.raises(BackboneError, match="has other weights"):
        finder.learn(boxed, find=True, locator=tmp_path / "other")
    monkeypatch.setattr("evergrow.locate.objects.MAX_PHOTOS", 9)
    with pytest.raises(DataError, match="at most 9 photos, and these would make 10"):
        finder.learn(write_boxed(tmp_path / "more", [7, 8, 9]), find=True)
