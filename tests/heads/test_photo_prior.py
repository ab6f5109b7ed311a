"""What the photo prior does to the head, and which models have one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from evergrow import Classifier
from evergrow.heads.base import Sample
from evergrow.heads.config import HeadConfig
from evergrow.heads.language import LanguageHead, LanguageSettings
from evergrow.heads.photo_prior import PACKAGED_FILE, PhotoPrior
from evergrow.storage.repository import Repository
from support import CPU_FLOAT32, FIRST, SECOND, contents, internals, pictures, unlabelled_pictures

STORED = Path(__file__).parents[1] / "stored"
WIDTH = 64
CAMERA = np.eye(WIDTH, dtype=np.float32)[0]
"""The direction in which a worse camera moves every embedding."""


def synthetic_prior(width):
    first_axis = np.eye(width)[:1]
    return PhotoPrior(np.zeros(width), first_axis, np.array([0.1]), first_axis)


def photos(per_class, seed, spread=0.03):
    """Return photos of three classes, whose means are unit vectors."""
    classes = np.repeat(np.arange(3), per_class)
    noise = np.random.default_rng(seed).normal(0, spread, (len(classes), WIDTH))
    return Sample((np.eye(WIDTH)[1 + classes] + noise).astype(np.float32), classes)


def head_of(sample, prior):
    head = LanguageHead(LanguageSettings(), WIDTH)
    head.grow(3)
    head.add(sample)
    head.prior = prior
    return head


def share_unknown(head, embeddings):
    return np.mean(head.scorer()(embeddings)[1] > 0.5)


def test_a_worse_camera_does_not_make_a_photo_unknown_but_another_change_does():
    taught = photos(20, seed=0)
    new = photos(20, seed=1).embeddings
    head = head_of(taught, synthetic_prior(WIDTH))
    assert share_unknown(head_of(taught, None), new + 0.6 * CAMERA) == 1
    assert share_unknown(head, new + 0.6 * CAMERA) == 0
    assert share_unknown(head, new + 0.6 * np.roll(CAMERA, 10)) == 1


def test_a_poor_photo_gets_an_allowance_for_changes_that_the_prior_does_not_know():
    head = head_of(photos(20, seed=0), synthetic_prior(WIDTH))
    changed = photos(20, seed=1).embeddings + 0.55 * np.roll(CAMERA, 10)
    assert share_unknown(head, changed) > 0.9
    assert share_unknown(head, changed + 0.6 * CAMERA) < 0.1


def test_classes_of_very_varied_photos_still_reject_another_subject():
    taught = photos(20, seed=0, spread=0.25)
    others = np.random.default_rng(1).normal(0, 0.25, (100, WIDTH)).astype(np.float32)
    assert (
        share_unknown(head_of(taught, synthetic_prior(WIDTH)), others)
        > share_unknown(head_of(taught, None), others) + 0.2
    )


def test_leaving_a_photo_out_agrees_with_a_head_that_never_had_it():
    taught = photos(20, seed=0, spread=0.2)
    prior = synthetic_prior(WIDTH)
    _, left_out = head_of(taught, prior).centre_scorer().left_out(*taught)
    for row in range(0, 60, 7):
        without = head_of(taught.select(np.arange(60) != row), prior)
        _, held_out = without.centre_scorer().held_out(taught.embeddings[[row]])
        assert left_out[row] == pytest.approx(held_out[0], abs=0.15)


def test_damping_the_scatter_equals_damping_the_embeddings():
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(WIDTH, 3))).Q.T
    prior = synthetic_prior(WIDTH)._replace(directions=directions, variances=np.array([0.1, 0.01, 0.001]))
    embeddings = rng.normal(size=(10, WIDTH))
    damped = prior.damped(embeddings, HeadConfig())
    assert prior.damped_scatter(embeddings.T @ embeddings, HeadConfig()) == pytest.approx(damped.T @ damped)


def test_the_packaged_prior_is_only_for_its_own_backbone():
    with safetensors.safe_open(PACKAGED_FILE, "numpy") as file:
        fingerprint = file.metadata()["backbone"]
    directions = PhotoPrior.packaged(fingerprint, 1536).directions.astype(np.float32)
    assert directions @ directions.T == pytest.approx(np.eye(len(directions)), abs=1e-2)
    assert PhotoPrior.packaged(fingerprint, 768) is None
    assert PhotoPrior.packaged("0" * 64, 1536) is None


@pytest.fixture
def with_prior(monkeypatch):
    """Give every backbone a prior."""
    monkeypatch.setattr(PhotoPrior, "packaged", lambda fingerprint, width: synthetic_prior(width))


def novelties(model):
    return [prediction.novelty for prediction in model.predict(unlabelled_pictures(FIRST + SECOND, 2, start=20))]


@pytest.mark.parametrize("file_name", ["model.onnx", "model.zip"])
def test_an_export_keeps_the_prior(tiny, siglip, with_prior, monkeypatch, tmp_path, file_name):
    model = tiny("default", backbone=siglip).learn(pictures(FIRST))
    model.export(tmp_path / file_name)
    monkeypatch.setattr(PhotoPrior, "packaged", lambda fingerprint, width: None)

    exported = Classifier.load(tmp_path / file_name, **(CPU_FLOAT32 if file_name == "model.zip" else {}))
    assert novelties(exported) == pytest.approx(novelties(model), abs=2e-3)
    without_prior = tiny("default", backbone=siglip).learn(pictures(FIRST))
    assert novelties(without_prior) != pytest.approx(novelties(model), abs=2e-3)


def load_format_3(name, tmp_path):
    folder = shutil.copytree(STORED / "format-3" / name, tmp_path / name)
    return Classifier.load(folder, backbone=STORED / ("siglip" if name == "default" else "backbone"), **CPU_FLOAT32)


def test_a_stored_model_gets_the_prior_on_opening_and_keeps_its_stamp_and_files(with_prior, tmp_path):
    stored = Repository(STORED / "format-3/default").read_summary().manifest
    model = load_format_3("default", tmp_path)
    assert internals(model).model.head.prior
    assert model.stamp == stored.stamp
    assert Repository(tmp_path / "default").read_summary().manifest == stored
    assert set(contents(tmp_path / "default").values()) == set(contents(STORED / "format-3/default").values())

    model.save(tmp_path / "default")
    assert not Repository(tmp_path / "default").read_summary().has_outdated_head
    assert novelties(Classifier.load(tmp_path / "default", **CPU_FLOAT32)) == pytest.approx(novelties(model))


def test_a_state_that_undo_brings_back_gets_the_prior_too(with_prior, tmp_path):
    assert internals(load_format_3("none-language", tmp_path).undo()).model.head.prior


def test_a_model_that_has_trained_gets_no_prior(with_prior, tmp_path):
    model = load_format_3("norms-language", tmp_path)
    assert internals(model).model.head.prior is None
    assert internals(model.remove("blue")).model.head.prior is None
