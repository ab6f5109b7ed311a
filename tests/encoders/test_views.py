from dataclasses import replace

import numpy as np
import pytest

from evergrow.data.labelled import LabelledImages
from evergrow.encoders import views
from evergrow.encoders.views import KeptViews, make_views
from evergrow.storage.schema import Preprocessing

SIZE = 16
PREPROCESSING = Preprocessing(image_size=SIZE, short_side=SIZE, mean=(0, 0, 0), std=(1, 1, 1))
GROUPS = [range(2), range(2, 4), range(4, 6)]


@pytest.fixture
def fetched_rows():
    return []


@pytest.fixture
def images(fetched_rows):
    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)

    def fetch(row):
        fetched_rows.append(row)
        return pixels[row]

    return LabelledImages.of("noise", ["a", "b"], [0, 0, 0, 1, 1, 1], fetch)


def contents(source, images, groups):
    return [
        (decoded.indices, decoded.pixels.tobytes(), sketches.tobytes())
        for decoded, sketches in source(images, groups, PREPROCESSING)
    ]


@pytest.mark.parametrize(("batches_that_fit", "rows_read_again"), [(3, []), (1, [2, 3, 4, 5])])
def test_only_the_views_that_did_not_fit_are_made_again(
    images, fetched_rows, monkeypatch, batches_that_fit, rows_read_again
):
    monkeypatch.setattr(views, "MAX_KEPT_BYTES", batches_that_fit * 2 * 3 * SIZE**2)
    expected = contents(make_views, images, GROUPS)
    kept = KeptViews()
    assert contents(kept, images, GROUPS) == expected

    fetched_rows.clear()
    assert contents(kept, images, GROUPS) == expected
    assert fetched_rows == rows_read_again


def test_kept_views_are_not_returned_for_other_images(images):
    kept = KeptViews()
    contents(kept, images, GROUPS)
    other_source = replace(images, origin="inverted", fetch=lambda row: 255 - images.fetch(row))
    other_positions = images.subset([2, 3, 0, 1, 4, 5])
    for others in (other_source, other_positions):
        assert contents(kept, others, GROUPS) == contents(make_views, others, GROUPS)
