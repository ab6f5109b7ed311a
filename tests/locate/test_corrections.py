"""Corrections, undo, erasure, combining and snapshots reach the locators too."""

import numpy as np
import pytest

from evergrow import Classifier, ModelError, SettingsError
from evergrow.locate.overlap import edge_distances, patch_centres
from locating_support import new_model, overlap, table, write_boxed, write_tables
from support import CPU_FLOAT32, contents, internals


def locators(model):
    return internals(model).model.locators


def assert_same_finder(model, expected):
    np.testing.assert_allclose(locators(model).finder.coefficients, locators(expected).finder.coefficients, atol=1e-5)


def test_forgetting_a_photo_takes_out_its_boxes_as_if_it_had_never_been_learned(
    finder, boxed, siglip, backbone, tmp_path
):
    expected = new_model(siglip).learn(write_boxed(tmp_path, range(7)), find=True, locator=backbone)
    finder.forget(boxed / "7.png")
    assert finder.info()["images"] == {"blue": 7, "red": 7}
    assert_same_finder(finder, expected)
    assert locators(finder).threshold == pytest.approx(locators(expected).threshold, rel=1e-4)
    assert finder.learn(boxed, find=True).info()["locator"]["photos_with_boxes"] == 7


def test_removing_a_class_erases_the_patches_in_its_boxes_and_keeps_the_finder(finder):
    before = locators(finder).boxed[0]
    after = locators(finder.remove("red")).boxed[0].sample()
    (red_box,) = [box for box in before.boxes.tolist() if box not in after.boxes.tolist()]
    points = patch_centres(after.side)[after.positions]
    assert (edge_distances(points, np.array([red_box])).min(2) < 0).all()
    assert [one.label for one in finder.predict(table(50, ["blue"])[0], find=True)] == ["blue"]


def test_renaming_merging_and_moving_a_box_leave_the_finder_as_it_is(finder, boxed):
    record = locators(finder).record()
    box = finder.examples()[0].name.split("#")
    finder.learn(boxed / box[0], label="odd", box=box[1]).rename("red", "crimson").merge("blue", "odd", into="blue")
    assert finder.review.moved == 1
    assert locators(finder).record() == record


def test_a_normal_photo_that_moves_to_another_class_is_no_longer_normal(inspector, tmp_path):
    mistake = write_tables(tmp_path, [1], ["red"])
    scale = locators(inspector).scale
    assert inspector.learn(mistake, label="clean").predict(mistake)[0].anomaly < 0.5
    assert inspector.learn(mistake, label="stain").predict(mistake)[0].anomaly > 0.5
    np.testing.assert_array_equal(locators(inspector).scale, scale)


def test_a_defect_that_was_taught_as_normal_can_be_moved_by_its_region(inspector, tmp_path):
    inspector.learn(write_tables(tmp_path / "stain", range(3), ["red"]), label="stain", find=True)
    mistake = write_tables(tmp_path / "mistake", [5], ["blue"])
    inspector.learn(mistake, label="clean").learn(mistake, label="stain", find=True)
    assert (inspector.review.moved, inspector.info()["locator"]["normal_photos"]) == (1, 10)
    *_, box = internals(inspector).examples.found_boxes.values()
    assert overlap(box, table(5, ["blue"], 5)[1][0]) > 0.4


def test_the_detector_learns_from_taught_regions_and_unlearns_them(inspector, siglip, backbone, empty, tmp_path):
    stains = write_tables(tmp_path / "stain", range(4), ["red"])
    image, _ = table(9)
    plain_anomaly = inspector.predict(image)[0].anomaly
    inspector.learn(stains, label="stain", find=True).save(tmp_path / "model")
    assert len(locators(inspector).peaks) == 4
    reloaded = Classifier.load(tmp_path / "model", **CPU_FLOAT32)
    np.testing.assert_array_equal(locators(reloaded).detector.discriminant, locators(inspector).discriminant)

    other = new_model(siglip).learn(empty, label="clean", normal=True, locator=backbone)
    np.testing.assert_allclose(locators(other.combine(reloaded)).discriminant, locators(inspector).discriminant)

    fewer = new_model(siglip).learn(empty, label="clean", normal=True, locator=backbone)
    fewer.learn(write_tables(tmp_path / "fewer", range(3), ["red"]), label="stain", find=True)
    reloaded.forget(stains / "3.png")
    np.testing.assert_allclose(locators(reloaded).discriminant, locators(fewer).discriminant, rtol=1e-4)

    for without_regions in reloaded.remove("stain"), inspector.merge("stain", "clean", into="clean"):
        assert not locators(without_regions).tensors()
        assert without_regions.predict(image)[0].anomaly == plain_anomaly


def test_a_snapshot_has_no_taught_regions_once_the_normal_photos_are_gone(inspector, boxed, tmp_path):
    inspector.learn(write_tables(tmp_path, range(4), ["green"]), label="stain", find=True).learn(boxed, find=True)
    assert list(locators(inspector.remove("clean")).tensors()) == ["locator.grams"]


@pytest.mark.parametrize(("into", "normal_classes"), [("clean", ["clean"]), ("stain", None), ("both", None)])
def test_merging_never_makes_another_class_normal(inspector, into, normal_classes):
    inspector.learn(table(1, ["red"])[0], label="stain").merge("clean", "stain", into=into)
    assert inspector.info().get("locator", {}).get("normal_classes") == normal_classes
    assert any("no longer looks for anomalies" in warning for warning in inspector.warnings) == (not normal_classes)


def test_a_normal_class_stays_normal_under_another_name_and_takes_the_detector_along_when_it_goes(inspector, boxed):
    inspector.learn(boxed).rename("clean", "good")
    assert inspector.info()["locator"]["normal_classes"] == ["good"]
    assert "locator" not in inspector.remove("good").info()
    assert inspector.predict(table(1)[0])[0].anomaly is None


def test_undo_brings_scenes_back_and_erasure_leaves_nothing_of_them(inspector, empty, tmp_path):
    folder = tmp_path / "model"
    inspector.save(folder)
    codes = locators(inspector).normal[0]._all_columns()["codes"][0].tobytes()

    def is_stored():
        return any(codes in content for content in contents(folder).values())

    with Classifier.edit(folder, **CPU_FLOAT32) as model:
        model.forget(empty / "100.png")
    assert is_stored()
    assert Classifier.load(folder, **CPU_FLOAT32).undo().info()["locator"]["normal_photos"] == 10
    with Classifier.edit(folder, keep_undo=False, **CPU_FLOAT32) as model:
        model.forget(empty / "101.png")
    assert not is_stored()


def test_a_damaged_scene_is_reported(inspector, tmp_path):
    inspector.save(tmp_path / "model")
    (file,) = (tmp_path / "model").glob(f"examples-{locators(inspector).normal[0].record.whole[:16]}.*")
    content = bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)
    with pytest.raises(ModelError, match="is damaged"):
        Classifier.load(tmp_path / "model", **CPU_FLOAT32).predict(table(1)[0], find=True)


def test_combining_counts_a_shared_photo_once_and_brings_the_normal_photos(
    finder, inspector, siglip, backbone, tmp_path
):
    first, second = (
        new_model(siglip).learn(write_boxed(tmp_path / name, seeds), find=True, locator=backbone)
        for name, seeds in (("first", range(5)), ("second", range(3, 8)))
    )
    assert_same_finder(first.combine(second, inspector), finder)
    assert first.info()["locator"] | {"backbone": None} == {
        "backbone": None,
        "photos_with_boxes": 8,
        "normal_photos": 10,
        "normal_classes": ["clean"],
    }
    stamp = first.stamp
    assert first.combine(second, inspector).stamp == stamp


def test_a_snapshot_finds_alike_and_goes_on_learning_without_any_scene(finder, backbone, tmp_path):
    finder.export(tmp_path / "model.zip")
    assert str(backbone).encode() not in (tmp_path / "model.zip").read_bytes()
    snapshot = Classifier.load(tmp_path / "model.zip", **CPU_FLOAT32)
    assert not locators(snapshot).scenes
    image, _ = table(50, ["red"])
    assert snapshot.predict(image, find=True) == finder.predict(image, find=True)

    more = write_boxed(tmp_path / "more", [8, 9])
    assert_same_finder(snapshot.learn(more, find=True), finder.learn(more, find=True))
    with pytest.raises(SettingsError, match="export a snapshot"):
        finder.export(tmp_path / "model.onnx")


def test_rebuilding_keeps_the_detector_and_the_found_regions(inspector, empty, tmp_path):
    write_tables(tmp_path / "clean", range(100, 110))
    inspector.learn(write_tables(tmp_path / "red", range(4), ["red"]), label="red", find=True)
    rebuilt = inspector.rebuild(tmp_path, image_size=48)
    assert rebuilt.info()["locator"] == inspector.info()["locator"]
    assert internals(rebuilt).examples.found_boxes == internals(inspector).examples.found_boxes
    prediction, *_ = rebuilt.predict(table(50, ["red"])[0], find=True, max_novelty=0.9)
    assert (prediction.label, prediction.unknown) == ("red", False)


def test_a_rebuilt_model_that_cannot_locate_learns_whole_photos(inspector, tmp_path):
    red = write_tables(tmp_path / "red", range(4), ["red"])
    write_tables(tmp_path / "clean", range(100, 110))
    rebuilt = inspector.learn(red, label="red", find=True).rebuild(tmp_path, head="prototype")
    assert not internals(rebuilt).examples.found_boxes
    assert [one.label for one in rebuilt.predict(red)] == ["red"] * 4
