"""`Classifier.edit`, which changes a stored model in one transaction."""

import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from PIL import Image

from evergrow import Classifier, ModelError, SettingsError
from evergrow.model import backbone_loader
from evergrow.research.training.loop import Trainer
from evergrow.storage.repository import Repository
from evergrow.storage.schema import Log
from support import COLOURS, FIRST, SECOND, THIRD, contents, picture, pictures, write_folders


@pytest.fixture
def tiny_settings(backbone):
    return {"backbone": backbone, "image_size": 32, "epochs": 1}


@pytest.fixture
def shop(tiny, tmp_path):
    """The folder of a model that has learned the first task."""
    tiny("tuned").learn(pictures(FIRST)).save(tmp_path / "shop")
    return tmp_path / "shop"


@pytest.fixture
def backbone_loads(monkeypatch):
    """A list that gets the name of each backbone that is loaded from now on. None is loaded at the start."""
    names = []
    real_load = backbone_loader.load_pretrained

    def load(name, *arguments):
        names.append(name)
        return real_load(name, *arguments)

    monkeypatch.setattr(backbone_loader, "load_pretrained", load)
    monkeypatch.setattr("evergrow.encoders.pretrained.load_pretrained", load)
    # Earlier tests may have left a shared backbone in this process, and there is no public way to drop it.
    backbone_loader._last_shared.clear()
    backbone_loader._loaded_backbones.clear()
    return names


def test_a_block_is_saved_at_its_end_as_one_undo_step(shop):
    with Classifier.edit(shop) as model:
        model.learn(pictures(SECOND)).remove("red")
        assert Classifier.load(shop).classes == FIRST
    assert Classifier.load(shop).classes == ["green", *SECOND]
    _, restored = Repository(shop).undo()
    assert restored.class_names == FIRST


def test_a_block_that_fails_or_changes_nothing_writes_nothing(shop, tiny_settings, tmp_path):
    def learn_and_fail(path):
        with Classifier.edit(path, **tiny_settings) as model:
            model.learn(pictures(SECOND))
            raise LookupError

    before = contents(tmp_path)
    for path in (shop, tmp_path / "new/shop"):
        with pytest.raises(LookupError):
            learn_and_fail(path)
        with Classifier.edit(path):
            pass
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_settings_create_a_model_and_later_only_training_settings_may_differ(tiny_settings, tmp_path):
    with Classifier.edit(tmp_path, "fast", **tiny_settings) as model:
        model.learn(pictures(FIRST))
    with Classifier.edit(tmp_path, "fast", **(tiny_settings | {"epochs": 3})) as model:
        model.learn(pictures(SECOND))
    model.learn(pictures(THIRD))  # after the block, the model's own settings apply again
    assert [task["training"]["epochs"] for task in model.info()["tasks"]] == [1, 3, 1]

    with (
        pytest.raises(SettingsError, match="cannot change to image_size = 48"),
        Classifier.edit(tmp_path, image_size=48),
    ):
        pass


def test_the_backbone_is_loaded_only_when_needed_and_only_once(shop, backbone_loads):
    with Classifier.edit(shop) as model:
        model.remove("red")
    assert backbone_loads == []

    for names in (SECOND, THIRD):
        with Classifier.edit(shop) as model:
            model.learn(pictures(names))
        del model
        gc.collect()
    assert len(backbone_loads) == 1


def test_other_threads_get_the_old_predictions_during_training_from_a_shared_backbone(
    shop, backbone_loads, monkeypatch
):
    reader = Classifier.load(shop)
    expected = reader.predict(picture("blue"), top_k=9)
    answers = []
    real_step = Trainer.step

    with Classifier.edit(shop) as writer, ThreadPoolExecutor(1) as pool:

        def step_and_predict(*arguments):
            real_step(*arguments)
            for model in (reader, writer):
                answers.append(pool.submit(model.predict, picture("blue"), top_k=9).result(timeout=60))

        monkeypatch.setattr(Trainer, "step", step_and_predict)
        writer.learn(pictures(SECOND), least_error=0)
    assert answers == [expected] * 16
    assert len(backbone_loads) == 1
    assert writer.predict(picture("blue"))[0].label == "blue"


def test_threads_take_turns_even_while_the_model_is_being_created(tiny_settings, tmp_path):
    start = threading.Barrier(len(COLOURS))

    def teach(name):
        start.wait()
        with Classifier.edit(tmp_path / "shop", "fast", **tiny_settings) as model:
            model.learn(pictures([name], 1))

    with ThreadPoolExecutor(len(COLOURS)) as pool:
        list(pool.map(teach, COLOURS))
    assert sorted(Classifier.load(tmp_path / "shop").classes) == sorted(COLOURS)


def test_a_block_does_not_replace_a_model_that_was_created_meanwhile(tiny, tiny_settings, tmp_path):
    def create_twice():
        with Classifier.edit(tmp_path, **tiny_settings) as model:
            model.learn(pictures(FIRST))
            tiny("fast").learn(pictures(THIRD)).save(tmp_path)

    with pytest.raises(ModelError, match="changed from elsewhere"):
        create_twice()
    assert Classifier.load(tmp_path).classes == THIRD


def test_a_block_does_not_recreate_a_folder_that_was_moved_meanwhile(tiny, tmp_path):
    folder = tmp_path / "model"
    tiny("default").learn(pictures(FIRST)).save(folder)

    def edit_and_move():
        with Classifier.edit(folder) as model:
            model.rename("red", "rose")
            folder.rename(tmp_path / "away")

    with pytest.raises(ModelError, match="moved or deleted"):
        edit_and_move()
    assert not folder.exists()


def test_warnings_are_collected_even_if_logging_is_off(shop, caplog):
    caplog.set_level(logging.CRITICAL, "evergrow")
    with Classifier.edit(shop) as model:
        model.learn([Image.new("I;16", (8, 8), 900)], ["night"])
    from_decoding_thread, about_blank_photo, about_few_photos = model.warnings
    assert "nearly black" in from_decoding_thread
    assert "1 blank picture: Image 0" in about_blank_photo
    assert "night (1)" in about_few_photos


def test_the_log_has_each_changes_date_and_source_and_class_ids_are_not_reused(shop, tmp_path):
    photos = write_folders(tmp_path / "more", FIRST)
    with Classifier.edit(shop) as model:
        model.remove("red").learn(photos)

    summary = Repository(shop).read_summary()
    classes = [(row.id, row.name, row.images) for row in summary.manifest.classes]
    assert classes == [(0, "green", 12), (2, "red", 6)]
    changes = [(change.kind, change.classes, change.source) for change in summary.log.changes[1:]]
    assert changes == [("remove", [1], None), ("learn", [0, 2], str(photos))]
    assert datetime.now(UTC) - summary.log.changes[-1].date < timedelta(minutes=10)


def test_loading_and_predicting_never_parse_the_log(shop, monkeypatch):
    monkeypatch.setattr(Log, "model_validate_json", None)
    assert Classifier.load(shop).predict(picture("red"))[0].label == "red"
