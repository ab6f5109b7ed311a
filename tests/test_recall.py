"""A photo that a model has an example of is not encoded again."""

import numpy as np
import pytest

from evergrow.encoders.session import Session
from support import FIRST, SECOND, write_folders


@pytest.fixture
def encoded(monkeypatch):
    counts, real = [], Session.run
    monkeypatch.setattr(Session, "run", lambda self, pixels: counts.append(len(pixels)) or real(self, pixels))
    return counts


@pytest.fixture
def photos(tmp_path):
    return write_folders(tmp_path / "photos", FIRST + SECOND)


@pytest.fixture
def model(tiny, photos):
    return tiny("default").learn(photos, per_class=4)


def test_evaluate_and_sort_encode_only_new_photos_and_answer_as_predict_does(model, photos, encoded, tmp_path):
    (photos / "red" / "1a.png").write_text("junk")
    files = sorted(photos.glob("*/?.png"))
    labels, new = [best.label for best in model.predict(files)], len(files) - len(model.examples())
    encoded.clear()
    result = model.evaluate(photos, skip_unreadable=True)
    assert result.accuracy == np.mean([label == file.parent.name for label, file in zip(labels, files, strict=True)])
    assert sum(encoded) == new > 0
    counts = model.sort(photos, tmp_path / "out", min_confidence=0)
    assert (sum(encoded), counts["unreadable"]) == (2 * new, 1)
    places = {file.read_bytes(): file.parent.name for file in (tmp_path / "out").glob("sure/*/*")}
    assert len(places) == counts["sure"] > len(files) / 2
    assert all(places.get(file.read_bytes(), label) == label for label, file in zip(labels, files, strict=True))


def test_rebuild_encodes_only_where_the_features_differ(tiny, model, photos, encoded):
    same = model.rebuild(photos, head="ridge")
    assert (sum(encoded), len(same.examples())) == (0, len(model.examples()))
    fresh = tiny("default", head="ridge").learn(photos, per_class=4)
    np.testing.assert_allclose(same.predict_proba(photos), fresh.predict_proba(photos), atol=1e-3)
    encoded.clear()
    model.rebuild(photos, details=False)
    assert sum(encoded) == len(model.examples())
