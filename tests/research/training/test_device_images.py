"""Training images that are kept on the device give the same views as those that Pillow crops."""

import numpy as np
import torch
from PIL import Image

from evergrow.data.images.transforms import cropped, random_crop
from evergrow.research.training.batches import DeviceImages

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
IMAGES = [RNG.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in [(8, 8), (90, 40), (33, 120), (1, 5)]]


def test_views_of_images_of_any_size_equal_pillows():
    uploaded = DeviceImages.upload(IMAGES, 24, CPU, 10**6)
    rng = np.random.default_rng(1)
    crops = [(index, random_crop(*uploaded.sizes[index], 0.05, rng)) for index in [2, 0, 3, 1] * 10]
    views = uploaded.views(torch.tensor([(index, *crop) for index, crop in crops]), 24)
    expected = np.stack([cropped(Image.fromarray(IMAGES[index]), crop, 24) for index, crop in crops])
    assert np.abs(views.permute(0, 2, 3, 1).numpy() - expected).max() <= 1.01


def test_images_that_need_too_much_memory_are_not_uploaded():
    padded_bytes = 4 * 3 * 90 * 120
    assert DeviceImages.upload(IMAGES, 24, CPU, padded_bytes).pixels.shape == (4, 3, 90, 120)
    assert DeviceImages.upload(IMAGES, 24, CPU, padded_bytes - 1) is None
