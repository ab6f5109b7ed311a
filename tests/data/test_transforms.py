"""The centre crop and the random crop agree with torchvision's."""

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
    short_side = size * 256 // 224
    resized = v2.Resize(short_side, v2.InterpolationMode(resample))(image)
    theirs = np.asarray(v2.CenterCrop(size)(resized), int)
    ours = np.asarray(centre_view(image, size, short_side, resample), int)
    assert np.abs(ours - theirs).max() <= 2


def test_random_crops_are_distributed_like_torchvisions():
    rng = np.random.default_rng(0)
    ours = [random_crop(140, 90, 0.05, rng)[:4] for _ in range(4000)]
    image = torch.empty(3, 90, 140)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        boxes = [v2.RandomResizedCrop.get_params(image, (0.05, 1), (3 / 4, 4 / 3)) for _ in range(4000)]
    theirs = [(left, top, left + width, top + height) for top, left, height, width in boxes]
    quantiles = [0.1, 0.5, 0.9]
    assert np.abs(np.quantile(ours, quantiles, axis=0) - np.quantile(theirs, quantiles, axis=0)).max() <= 3


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(0.01, 1), st.integers(0, 99))
def test_a_random_crop_lies_inside_any_image(width, height, min_area, seed):
    crop = random_crop(width, height, min_area, np.random.default_rng(seed))
    assert 0 <= crop.left < crop.right <= width
    assert 0 <= crop.top < crop.bottom <= height


def test_half_of_the_random_views_are_mirrored():
    horizontal_gradient = Image.linear_gradient("L").rotate(90)
    rng = np.random.default_rng(0)
    views = [np.asarray(cropped(horizontal_gradient, random_crop(256, 256, 0.05, rng), 8)) for _ in range(400)]
    mirrored_count = sum(view[0, 0] > view[0, -1] for view in views)
    assert 160 < mirrored_count < 240
