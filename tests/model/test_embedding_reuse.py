"""A photo that the model has an example of is not encoded again."""

import numpy as np
import pytest

from evergrow.encoders.session import Session
from support import FIRST, SECOND, write_folders


@pytest.fixture
def batch_sizes(monkeypatch):
    """A list that gets the size of each batch that the backbone encodes from now on."""
    sizes = []
    real_run = Session.run

    def run(session, pixels):
        sizes.append(len(pixels))
        return real_run(session, pixels)

    monkeypatch.setattr(Session, "run", run)
    return sizes


@pytest.fixture
def photos(tmp_path):
    return write_folders(tmp_path / "photos", FIRST + SECOND)


@pytest.fixture
def model(tiny, photos):
    """A model that has learned 20 of the 30 photos."""
    return tiny("default").learn(photos, per_class=4)


@pytest.fixture
def predicted_labels(model, photos):
    """What `predict` answers for each file. An unreadable file is then put between them."""
    files = sorted(photos.glob("*/*"))
    labels = [prediction.label for prediction in model.predict(files)]
    (photos / "red" / "1a.png").write_text("junk")
    return dict(zip(files, labels, strict=True))


def test_evaluate_encodes_only_new_photos_and_agrees_with_predict(model, photos, predicted_labels, batch_sizes):
    result = model.evaluate(photos, skip_unreadable=True)
    assert sum(batch_sizes) == 10
    assert result.accuracy == np.mean([label == file.parent.name for file, label in predicted_labels.items()])


def test_sort_encodes_only_new_photos_and_agrees_with_predict(model, photos, predicted_labels, batch_sizes, tmp_path):
    counts = model.sort(photos, tmp_path / "out", min_confidence=0)
    assert sum(batch_sizes) == 10
    assert counts["unreadable"] == 1

    sure_copies = list((tmp_path / "out").glob("sure/*/*"))
    assert len(sure_copies) == counts["sure"]
    assert len(sure_copies) > len(predicted_labels) / 2
    label_by_content = {file.read_bytes(): label for file, label in predicted_labels.items()}
    for copy in sure_copies:
        assert copy.parent.name == label_by_content[copy.read_bytes()]


def test_rebuilding_with_another_head_encodes_nothing(tiny, model, photos, batch_sizes):
    rebuilt = model.rebuild(photos, head="ridge")
    assert sum(batch_sizes) == 0
    assert len(rebuilt.examples()) == len(model.examples())
    expected = tiny("default", head="ridge").learn(photos, per_class=4)
    np.testing.assert_allclose(rebuilt.predict_proba(photos), expected.predict_proba(photos), atol=1e-3)


def test_rebuilding_with_other_embedding_settings_encodes_every_example(model, photos, batch_sizes):
    model.rebuild(photos, details=False)
    assert sum(batch_sizes) == len(model.examples())
