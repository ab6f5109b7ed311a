"""Finding what differs from normal photos, and teaching it as classes."""

import numpy as np
import pytest
from PIL import Image

from evergrow import SettingsError
from locating_support import new_model, overlap, table, write_boxed, write_tables
from support import internals


def test_a_normal_photo_has_the_normal_label_and_a_defect_is_located(inspector):
    image, (box,) = table(1, ["red"])
    clean, defect, *_ = inspector.predict([table(2)[0], image], find=True)
    assert (clean.label, clean.box, clean.unknown) == ("clean", None, False)
    assert clean.confidence == pytest.approx(1 - clean.anomaly)
    assert (defect.label, defect.top, defect.unknown) == (None, [], True)
    assert defect.score == defect.anomaly > 0.5
    assert overlap(defect.box, box) > 0.4


def test_without_find_a_photo_with_an_anomaly_never_gets_the_normal_label(inspector, tmp_path):
    inspector.learn(write_tables(tmp_path, range(5), ["blue", "blue", "blue", "blue"]), label="crowded")
    images = [table(10)[0], table(11, ["red"])[0], table(12, ["blue"] * 4)[0]]
    clean, defect, crowded = inspector.predict(images, top_k=2)
    assert (clean.label, clean.unknown) == ("clean", False)
    assert [candidate.label for candidate in defect.top] == ["crowded"]
    assert defect.unknown
    assert (crowded.label, crowded.unknown) == ("crowded", False)
    assert inspector.predict_proba(images)[1:, 0].tolist() == [0, 0]


def test_a_blank_frame_is_not_normal(inspector):
    (prediction,) = inspector.predict(Image.new("RGB", (64, 64), (120, 120, 120)), find=True)
    assert (prediction.unknown, prediction.box) == (True, (0, 0, 1, 1))


def test_a_normal_photo_gets_the_normal_class_that_it_resembles(inspector):
    def darkened(seed):
        return np.asarray(table(seed)[0]) // 4

    inspector.learn([darkened(seed) for seed in range(6)], label="night", normal=True)
    predictions = inspector.predict([darkened(20), table(21)[0]], find=True)
    assert [prediction.label for prediction in predictions] == ["night", "clean"]


def test_one_normal_photo_is_enough_to_start(siglip, backbone):
    model = new_model(siglip).learn(table(1)[0], label="clean", normal=True, locator=backbone)
    assert [one.label for one in model.predict([table(2)[0], table(3, ["red"])[0]], find=True)] == ["clean", None]


def test_evaluation_reports_the_anomalies_caught_and_the_false_alarms(inspector, tmp_path):
    write_tables(tmp_path / "clean", range(3))
    write_tables(tmp_path / "faulty", range(3), ["green"])
    for find in False, True:
        result = inspector.evaluate(tmp_path, find=find)
        assert (result.auroc, result.strangers_caught, result.false_alarms, result.accuracy) == (1, 1, 0, 1)


def test_a_model_with_both_locators_reports_each_thing_once(inspector, tmp_path, light_penalties):
    inspector.learn(write_boxed(tmp_path, range(8)), find=True)
    image, boxes = table(30, ["red", "blue"])
    predictions = inspector.predict(image, find=True)
    for colour, box in zip(["red", "blue"], boxes, strict=True):
        assert [prediction.label for prediction in predictions if overlap(prediction.box, box) > 0.3] == [colour]
    assert predictions[0].anomaly > 0.99
    assert all(prediction.box for prediction in inspector.predict(image, find=True, min_score=0.99))


@pytest.fixture
def defects(tmp_path):
    for colour, seeds in ("red", range(5)), ("blue", range(5, 10)):
        write_tables(tmp_path / "defects" / colour, seeds, [colour])
    return tmp_path / "defects"


def test_labels_of_whole_photos_teach_their_most_prominent_regions(inspector, defects):
    write_tables(defects / "red", [40])
    write_tables(defects / "clean", [41])
    inspector.learn(defects, find=True)
    assert inspector.info()["images"] == {"clean": 11, "blue": 5, "red": 5}
    assert inspector.info()["locator"]["normal_photos"] == 11
    assert any("Left out 1 photo" in warning and "40.png" in warning for warning in inspector.warnings)

    predictions = inspector.predict(table(42, ["blue", "red"])[0], find=True, min_score=0.01)
    assert sorted(prediction.label for prediction in predictions[:2]) == ["blue", "red"]


def test_a_photo_that_was_learned_by_its_region_is_skipped_moved_and_forgotten_as_itself(inspector, defects):
    photo = defects / "red/0.png"
    inspector.learn(defects, find=True)
    boxes = internals(inspector).examples.found_boxes
    assert inspector.learn(defects).review.already_learned == 10

    assert inspector.learn(photo, label="blue").review.moved == 1
    assert internals(inspector).examples.found_boxes == boxes
    assert inspector.learn(defects, find=True).review.corrected == 1

    inspector.learn(photo, label="clean")
    assert len(internals(inspector).examples.found_boxes) == 9
    assert inspector.info()["locator"]["normal_photos"] == 11
    assert inspector.forget(defects / "red/1.png").info()["images"]["red"] == 3


def test_photos_that_were_learned_whole_are_replaced_by_their_regions(inspector, defects):
    inspector.learn(defects).learn(defects, find=True)
    assert (inspector.review.images, inspector.review.moved) == (10, 0)
    assert len(inspector.examples()) == 20
    assert len(internals(inspector).examples.found_boxes) == 10


def test_the_embedding_of_a_region_is_not_taken_for_its_whole_photo(inspector, defects):
    inspector.learn(defects, find=True)
    mistakes = inspector.evaluate(defects).mistakes
    predictions = inspector.predict(defects)
    assert len(mistakes) == sum(f"/{prediction.label}/" not in prediction.path for prediction in predictions)
    model = internals(inspector)
    assert not any(model.cached_embedding(model.embedding_space, photo) for photo in model.examples.found_boxes)


def test_past_the_limit_the_earliest_normal_photos_give_way(inspector, tmp_path, monkeypatch):
    monkeypatch.setattr("evergrow.locate.anomalies.MAX_PHOTOS", 11)
    before = internals(inspector).model.locators.normal
    inspector.learn(write_tables(tmp_path, range(3)), label="clean")
    after = internals(inspector).model.locators.normal
    assert [scene.photo for scene in after[:8]] == [scene.photo for scene in before[2:]]
    assert len(after) == 11


@pytest.mark.parametrize("name", ["model.zip", "model.onnx"])
def test_an_export_that_would_lose_the_detector_is_refused(inspector, tmp_path, name):
    with pytest.raises(SettingsError, match=r"copy (its|the model's) folder"):
        inspector.export(tmp_path / name)
    assert not list(tmp_path.iterdir())
