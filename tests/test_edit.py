"""The one transaction."""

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
from evergrow.storage.folder import ModelFolder
from evergrow.storage.records import Log
from evergrow.storage.repository import Repository
from support import COLOURS, FIRST, SECOND, THIRD, contents, picture, pictures, write_folders


@pytest.fixture
def small(backbone):
    return {"backbone": backbone, "image_size": 32, "epochs": 1}


@pytest.fixture
def shop(tiny, tmp_path):
    tiny("tuned").learn(pictures(FIRST)).save(tmp_path / "shop")
    return tmp_path / "shop"


@pytest.fixture
def reads(monkeypatch):
    """The backbones that are read from now on, in a process that holds none."""
    real, sources = backbone_loader.load_pretrained, []
    monkeypatch.setattr(backbone_loader, "load_pretrained", lambda *given: sources.append(given[0]) or real(*given))
    backbone_loader._last_shared.clear()
    backbone_loader._loaded_backbones.clear()
    return sources


def test_a_block_is_one_change(shop):
    with Classifier.edit(shop) as model:
        model.learn(pictures(SECOND)).remove("red")
        assert Classifier.load(shop).classes == FIRST
    assert Classifier.load(shop).classes == ["green", *SECOND]
    assert Repository(shop).undo()[1].class_names == FIRST


def test_an_error_or_an_idle_block_changes_nothing(shop, small, tmp_path):
    before = contents(tmp_path)
    for path in (shop, tmp_path / "new/shop"):
        with pytest.raises(ZeroDivisionError), Classifier.edit(path, **small) as model:
            _ = model.learn(pictures(SECOND)), 1 / 0
        with Classifier.edit(path):
            pass
    assert (contents(tmp_path), (tmp_path / "new").exists()) == (before, False)


def test_settings_create_a_model_and_then_must_agree_with_it(small, tmp_path):
    for names, epochs in ((FIRST, 1), (SECOND, 3)):
        with Classifier.edit(tmp_path, "fast", **small | {"epochs": epochs}) as model:
            model.learn(pictures(names))
    assert [task["training"]["epochs"] for task in model.learn(pictures(THIRD)).info()["tasks"]] == [1, 3, 1]
    with (
        pytest.raises(SettingsError, match="cannot change to image_size = 48"),
        Classifier.edit(tmp_path, image_size=48),
    ):
        pass


def test_the_backbone_is_loaded_only_when_needed_and_only_once(shop, reads):
    with Classifier.edit(shop) as model:
        model.remove("red")
    assert reads == []
    for names in (SECOND, THIRD):
        with Classifier.edit(shop) as model:
            model.learn(pictures(names))
        del model
        gc.collect()
    assert len(reads) == 1


def test_a_model_that_serves_lends_its_backbone_and_predicts_meanwhile(shop, reads, monkeypatch):
    serving, answers, real = Classifier.load(shop), [], Trainer.step
    expected = serving.predict(picture("blue"), top_k=9)
    with Classifier.edit(shop) as model, ThreadPoolExecutor(1) as pool:

        def step(*given):
            real(*given)
            answers.extend(pool.submit(each.predict, picture("blue"), top_k=9).result(60) for each in (serving, model))

        monkeypatch.setattr(Trainer, "step", step)
        model.learn(pictures(SECOND), least_error=0)
    assert (answers, len(reads)) == ([expected] * 16, 1)
    assert model.predict(picture("blue"))[0].label == "blue"


def test_threads_take_turns_from_the_first_task_on(small, tmp_path):
    start = threading.Barrier(len(COLOURS))

    def teach(name):
        start.wait()
        with Classifier.edit(tmp_path / "shop", "fast", **small) as model:
            model.learn(pictures([name], 1))

    with ThreadPoolExecutor(len(COLOURS)) as pool:
        list(pool.map(teach, COLOURS))
    assert sorted(Classifier.load(tmp_path / "shop").classes) == sorted(COLOURS)


def test_a_creator_that_was_not_waited_for_loses_nothing(tiny, small, tmp_path):
    with pytest.raises(ModelError, match="changed from elsewhere"), Classifier.edit(tmp_path, **small) as model:
        _ = model.learn(pictures(FIRST)), tiny("fast").learn(pictures(THIRD)).save(tmp_path)
    assert Classifier.load(tmp_path).classes == THIRD


def test_warnings_come_as_data_whatever_the_logging(shop, caplog):
    caplog.set_level(logging.CRITICAL, "evergrow")
    with Classifier.edit(shop) as model:
        model.learn([Image.new("I;16", (8, 8), 900)], ["night"])  # a decoding thread gives the first
    dark, blank, few = model.warnings
    assert ("nearly black" in dark, "1 blank picture: Image 0" in blank, "night (1)" in few) == (True, True, True)


def test_the_log_has_each_changes_date_and_source_and_an_id_is_never_used_again(shop, tmp_path):
    with Classifier.edit(shop) as model:
        model.remove("red").learn(write_folders(tmp_path / "more", FIRST))
    summary = ModelFolder(shop).summary()
    assert [(row.id, row.name, row.images) for row in summary.manifest.classes] == [(0, "green", 12), (2, "red", 6)]
    changes = [(change.kind, change.classes, change.source) for change in summary.log.changes[1:]]
    assert changes == [("remove", [1], None), ("learn", [0, 2], str(tmp_path / "more"))]
    assert datetime.now(UTC) - summary.log.changes[-1].date < timedelta(minutes=10)


def test_loading_and_predicting_never_parse_the_log(shop, monkeypatch):
    monkeypatch.setattr(Log, "model_validate_json", None)
    assert Classifier.load(shop).predict(picture("red"))[0].label == "red"


def test_a_model_that_is_moved_during_an_edit_is_not_written_anew(tiny, tmp_path):
    tiny("default").learn(pictures(FIRST)).save(folder := tmp_path / "model")
    with pytest.raises(ModelError, match="moved or deleted"), Classifier.edit(folder) as model:  # noqa: PT012
        model.rename("red", "rose")
        folder.rename(tmp_path / "away")
    assert not folder.exists()
