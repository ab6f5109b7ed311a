"""What is erased is gone from every file, and what is handed on holds nothing of single photos."""

import hashlib
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from evergrow import BackboneError, Classifier, SettingsError
from evergrow.model.opening import model_class
from evergrow.recipes.recipe import PACKAGED, Recipe
from evergrow.research.models import TrainedModel
from support import FIRST, SECOND, THIRD, contents, picture, pictures, write_folders


@pytest.fixture
def private(tmp_path):
    """A folder of two photos. With so few, their class's statistics would give both away."""
    folder = write_folders(tmp_path / "home", ["blue"], 2).joinpath("blue").rename(tmp_path / "home/Private Name")
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(folder / f"passport-{number}.png")
    return folder


@pytest.fixture
def model(tiny, private, tmp_path):
    (model := tiny("default").learn(write_folders(tmp_path / "others", FIRST))).save(tmp_path / "shop")
    model.learn(private, label="Private Name").save(tmp_path / "shop")
    return model


def traces(model, photos):
    """The byte strings by which files would show these photos."""
    hashes = [hashlib.sha256(file.read_bytes()).digest()[:8] for file in photos]
    features = [row.astype(np.float16).tobytes() for row in model.embed(photos)]
    return [*hashes, *(each[::-1] for each in hashes), *features, *(file.name.encode() for file in photos)]


def found(content, strings):
    return [string for string in strings if string in content]


@pytest.mark.parametrize("how", ["remove", "forget", "move and remove"])
def test_an_erasure_leaves_no_name_path_hash_or_feature(model, private, tmp_path, how):
    def on_disk():
        return found(b"".join(contents(tmp_path / "shop").values()), secrets)

    secrets = [b"Private", b"home", *traces(model, sorted(private.iterdir()))]
    assert len(on_disk()) == len(secrets) - 2  # a hash is stored in one byte order
    if how == "move and remove":
        model.learn(private, label="other").remove("other")
    else:
        model.remove("Private Name") if how == "remove" else model.forget(private)
    model.save(tmp_path / "shop", keep_undo=False)
    assert on_disk() == []
    model.learn(pictures(THIRD)).save(tmp_path / "shop")
    assert (on_disk(), [entry.steps for entry in model.history()][:2]) == ([], [1, None])


def test_an_erasure_leaves_no_name_that_a_class_had_before(model, private, tmp_path):
    model.merge("Private Name", into="red").forget(private).save(tmp_path / "shop", keep_undo=False)
    assert found(b"".join(contents(tmp_path / "shop").values()), [b"Private"]) == []


def test_an_erasure_leaves_nothing_in_what_the_classes_share(tiny, model):
    clean = tiny("default").learn(pictures(FIRST))._loaded.model.head
    assert model.remove("Private Name")._loaded.model.head.scatter == pytest.approx(clean.scatter, abs=1e-5)


@pytest.mark.parametrize("suffix", ["zip", "onnx"])
def test_an_export_holds_no_example_path_or_history(model, private, tmp_path, suffix):
    photos = [*private.iterdir(), *(tmp_path / "others").glob("*/*")]
    model.rename("Private Name", "kept").learn(pictures(["cyan"])).remove("cyan").export(
        file := tmp_path / f"x.{suffix}"
    )
    secrets = [b"Private", b"cyan", str(tmp_path.parent).encode(), b'"date":"', b"rename", *traces(model, photos)]
    assert found(file.read_bytes(), secrets) == []
    opened = Classifier.load(file)
    assert (opened.examples(), opened.info()["images"]) == ([], model.info()["images"])
    assert opened.predict_proba(photos) == pytest.approx(model.predict_proba(photos), abs=1e-2)
    assert opened.evaluate(tmp_path / "others").per_task == [1, None]


@pytest.mark.parametrize("recipe", ["default", "convprompt", "ease"])
def test_a_snapshot_learns_on_as_the_model_does(tiny, tmp_path, recipe):
    (model := tiny(recipe).learn(pictures(FIRST)).learn(pictures(SECOND))).export(tmp_path / "shop.zip")
    zipfile.ZipFile(tmp_path / "shop.zip").extractall(tmp_path)
    expected = model.learn(pictures(THIRD)).predict_proba(picture("red", 9))
    for path in tmp_path / "shop.zip", tmp_path / "shop":
        opened = Classifier.load(path, device="cpu", precision="float32").learn(pictures(THIRD))
        assert opened.predict_proba(picture("red", 9)) == pytest.approx(expected, rel=1e-4)


def test_on_another_machine_a_snapshot_asks_where_its_backbones_folder_is(model, backbone, tmp_path, monkeypatch):
    model.export(tmp_path / "shop.zip")
    monkeypatch.setenv("EVERGROW_CACHE", str(tmp_path / "elsewhere"))
    with pytest.raises(BackboneError, match="with backbone"):
        Classifier.load(tmp_path / "shop.zip")
    assert Classifier.load(tmp_path / "shop.zip", backbone=backbone).classes == model.classes


def test_the_papers_recipes_keep_no_example(tiny, tmp_path):
    keeping = {name for name in PACKAGED if model_class(Recipe.open(name)) is not TrainedModel}
    assert keeping == {"default", "fast", "tuned", "classic", "classic-fast"}
    (model := tiny("ranpac").learn(write_folders(tmp_path / "photos", FIRST))).save(tmp_path / "shop")
    assert (model.examples(), list(tmp_path.glob("shop/examples*"))) == ([], [])


def test_a_snapshot_replaces_an_earlier_one_but_no_archive_of_photos(model, tmp_path):
    content = (archive := Path(shutil.make_archive(tmp_path / "others", "zip", tmp_path / "others"))).read_bytes()
    with pytest.raises(SettingsError, match="is not a snapshot"):
        model.export(archive)
    assert archive.read_bytes() == content
    model.export(tmp_path / "shop.zip")
    model.remove("Private Name").export(tmp_path / "shop.zip")
    assert Classifier.load(tmp_path / "shop.zip").classes == model.classes


def test_an_export_names_the_classes_that_give_a_photos_embedding_away(tiny, tmp_path, caplog):
    model = tiny("default").learn(pictures(["red", "green"]))
    assert model.export(tmp_path / "model.zip").exposed_classes == []
    assert "gives away" not in caplog.text

    model.learn(picture("blue"), label="blue").learn(picture("cyan"), label="cyan").merge("cyan", into="green")
    assert model.export(tmp_path / "model.zip").exposed_classes == ["green", "blue"]
    assert "embedding of one photo: green, blue" in caplog.text
