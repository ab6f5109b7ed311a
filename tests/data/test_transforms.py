import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import v2

from evergrow.data.images.transforms import centre_view, cropped, random_crop


@pytest.mark.parametrize("shape", [(32, 32), (300, 451), (500, 333)])
@pytest.mark.parametrize("size", [112, 224])
@pytest.mark.parametrize("resample", ["bicubic", "bilinear"])
def test_the_centre_view_equals_torchvisions(shape, size, resample):
    image = Image.fromarray(np.random.default_rng(0).integers(64, 192, size=(*shape, 3), dtype=np.uint8))
    theirs = v2.CenterCrop(size)(v2.Resize(size * 256 // 224, v2.InterpolationMode(resample))(image))
    assert (
        np.abs(np.asarray(centre_view(image, size, size * 256 // 224, resample), int) - np.asarray(theirs)).max() <= 2
    )


def test_random_boxes_are_spread_as_torchvisions():
    rng, image = np.random.default_rng(0), torch.empty(3, 90, 140)
    ours = np.array([random_crop(140, 90, 0.05, rng)[:4] for _ in range(4000)])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        boxes = [v2.RandomResizedCrop.get_params(image, (0.05, 1), (3 / 4, 4 / 3)) for _ in range(4000)]
    theirs = np.array([(left, top, left + across, top + down) for top, left, down, across in boxes])
    assert np.abs(np.quantile(ours, [0.1, 0.5, 0.9], axis=0) - np.quantile(theirs, [0.1, 0.5, 0.9], axis=0)).max() <= 3


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(0.01, 1), st.integers(0, 99))
def test_a_box_lies_inside_any_image(width, height, min_area, seed):
    left, top, right, bottom, _ = random_crop(width, height, min_area, np.random.default_rng(seed))
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height


def test_half_of_the_random_views_are_mirrored():
    ramp, rng = Image.linear_gradient("L").rotate(90), np.random.default_rng(0)
    views = [np.asarray(cropped(ramp, random_crop(256, 256, 0.05, rng), 8)) for _ in range(400)]
    assert 160 < sum(view[0, 0] > view[0, -1] for view in views) < 240
