"""An erased photo is gone from every file, and an exported model contains nothing about single photos."""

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
from support import CPU_FLOAT32, FIRST, SECOND, THIRD, contents, internals, picture, pictures, write_folders


@pytest.fixture
def private_folder(tmp_path):
    """A folder of two photos. With so few, their class's statistics would reveal both."""
    home = write_folders(tmp_path / "home", ["blue"], 2)
    folder = (home / "blue").rename(home / "Private Name")
    for file in sorted(folder.iterdir()):
        file.rename(folder / f"passport-{file.name}")
    return folder


@pytest.fixture
def other_photos(tmp_path):
    return write_folders(tmp_path / "others", FIRST)


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop"


@pytest.fixture
def model(tiny, other_photos, private_folder, shop):
    """A model that has learned the other photos and then the private ones, and was saved to `shop` after each."""
    model = tiny("default")
    model.learn(other_photos).save(shop)
    model.learn(private_folder, label="Private Name").save(shop)
    return model


def traces_of(model, photos):
    """Return the byte strings that would reveal these photos: their hashes, embeddings and file names."""
    traces = []
    for file, embedding in zip(photos, model.embed(photos), strict=True):
        photo_hash = hashlib.sha256(file.read_bytes()).digest()[:8]
        traces += [photo_hash, photo_hash[::-1], embedding.astype(np.float16).tobytes(), file.name.encode()]
    return traces


def found_in(path, secrets):
    """Return those of the byte strings that occur in a file, or in any file of a folder."""
    content = b"".join(contents(path).values()) if path.is_dir() else path.read_bytes()
    return [secret for secret in secrets if secret in content]


@pytest.mark.parametrize("how", ["remove", "forget", "move and remove"])
def test_an_erasure_leaves_no_name_path_hash_or_embedding(model, private_folder, shop, how):
    secrets = [b"Private", b"home", *traces_of(model, sorted(private_folder.iterdir()))]
    assert len(found_in(shop, secrets)) == len(secrets) - 2  # each of the two hashes is stored in only one byte order

    if how == "remove":
        model.remove("Private Name")
    elif how == "forget":
        model.forget(private_folder)
    else:
        model.learn(private_folder, label="other").remove("other")
    model.save(shop, keep_undo=False)
    assert found_in(shop, secrets) == []

    # A later save does not bring anything back from memory.
    model.learn(pictures(THIRD)).save(shop)
    assert found_in(shop, secrets) == []
    assert [entry.steps for entry in model.history()[:2]] == [1, None]


def test_an_erasure_leaves_no_former_class_name(model, private_folder, shop):
    model.merge("Private Name", into="red").forget(private_folder).save(shop, keep_undo=False)
    assert found_in(shop, [b"Private"]) == []


def test_removing_a_class_leaves_nothing_of_it_in_the_shared_covariance(tiny, model):
    expected = tiny("default").learn(pictures(FIRST))
    model.remove("Private Name")
    assert internals(model).model.head.scatter == pytest.approx(internals(expected).model.head.scatter, abs=1e-5)


@pytest.mark.parametrize("suffix", ["zip", "onnx"])
def test_an_export_has_no_examples_paths_or_history(model, private_folder, other_photos, tmp_path, suffix):
    photos = [*private_folder.iterdir(), *other_photos.glob("*/*")]
    model.rename("Private Name", "kept").learn(pictures(["cyan"])).remove("cyan")
    file = tmp_path / f"export.{suffix}"
    model.export(file)
    secrets = [b"Private", b"cyan", str(tmp_path.parent).encode(), b'"date":"', b"rename", *traces_of(model, photos)]
    assert found_in(file, secrets) == []

    exported = Classifier.load(file)
    assert exported.examples() == []
    assert exported.info()["images"] == model.info()["images"]
    assert exported.predict_proba(photos) == pytest.approx(model.predict_proba(photos), abs=1e-2)
    assert exported.evaluate(other_photos).per_task == [1, None]


def test_an_export_names_the_classes_that_reveal_one_photos_embedding(tiny, tmp_path, caplog):
    model = tiny("default").learn(pictures(["red", "green"]))
    assert model.export(tmp_path / "model.zip").exposed_classes == []
    assert "gives away" not in caplog.text

    model.learn(picture("blue"), label="blue")
    model.learn(picture("cyan"), label="cyan").merge("cyan", into="green")  # green gets a subcluster of one photo
    assert model.export(tmp_path / "model.zip").exposed_classes == ["green", "blue"]
    assert "embedding of one photo: green, blue" in caplog.text


@pytest.mark.parametrize("recipe", ["default", "convprompt", "ease"])
def test_a_snapshot_learns_like_the_model_whether_zipped_or_unpacked(tiny, tmp_path, recipe):
    model = tiny(recipe).learn(pictures(FIRST)).learn(pictures(SECOND))
    model.export(tmp_path / "shop.zip")
    with zipfile.ZipFile(tmp_path / "shop.zip") as archive:
        archive.extractall(tmp_path)
    expected = model.learn(pictures(THIRD)).predict_proba(picture("red", 9))

    for path in (tmp_path / "shop.zip", tmp_path / "shop"):
        snapshot = Classifier.load(path, **CPU_FLOAT32).learn(pictures(THIRD))
        assert snapshot.predict_proba(picture("red", 9)) == pytest.approx(expected, rel=1e-4)


def test_on_another_machine_a_snapshot_asks_where_its_backbones_folder_is(model, backbone, tmp_path, monkeypatch):
    model.export(tmp_path / "shop.zip")
    monkeypatch.setenv("EVERGROW_CACHE", str(tmp_path / "elsewhere"))
    with pytest.raises(BackboneError, match="with backbone"):
        Classifier.load(tmp_path / "shop.zip")
    assert Classifier.load(tmp_path / "shop.zip", backbone=backbone).classes == model.classes


def test_a_snapshot_does_not_replace_an_archive_of_photos(model, other_photos):
    archive = Path(shutil.make_archive(other_photos, "zip", other_photos))
    content = archive.read_bytes()
    with pytest.raises(SettingsError, match="is not a snapshot"):
        model.export(archive)
    assert archive.read_bytes() == content


def test_a_snapshot_replaces_an_earlier_snapshot(model, tmp_path):
    model.export(tmp_path / "shop.zip")
    model.remove("Private Name").export(tmp_path / "shop.zip")
    assert Classifier.load(tmp_path / "shop.zip").classes == model.classes


def test_the_papers_recipes_keep_no_examples(tiny, other_photos, shop):
    recipes_with_examples = {name for name in PACKAGED if model_class(Recipe.open(name)) is not TrainedModel}
    assert recipes_with_examples == {"default", "fast", "tuned", "classic", "classic-fast"}

    model = tiny("ranpac").learn(other_photos)
    model.save(shop)
    assert model.examples() == []
    assert list(shop.glob("examples*")) == []


def test_a_snapshot_does_not_replace_a_zipped_model_without_examples(tiny, tmp_path):
    model = tiny("l2p").learn(*pictures(FIRST))
    model.save(tmp_path / "shop")
    backup = shutil.make_archive(tmp_path / "backup", "zip", tmp_path, "shop")
    with pytest.raises(SettingsError, match="is not a snapshot"):
        model.export(backup)
