import threading

import numpy as np

from evergrow.data.images.batches import batches, blank_pictures, decode_groups
from support import picture


class EndlessImages:
    """A huge data set that counts how many images are fetched from it."""

    def __init__(self):
        self.fetched = 0

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        self.fetched += 1
        return picture("red")


def test_images_are_fetched_only_one_batch_ahead():
    images = EndlessImages()
    groups = (range(start, start + 4) for start in range(0, len(images), 4))
    all_batches = batches(images, lambda image, _index: image, groups, 36)
    for batches_taken in (1, 2, 3):
        assert next(all_batches).pixels.shape == (4, 3, 36, 44)
        assert images.fetched == 4 * (batches_taken + 1)


def test_only_tiny_images_with_a_quick_view_are_decoded_in_the_calling_thread():
    tiny = np.full((32, 32, 3), 7, np.uint8)
    large = np.full((64, 64, 3), 9, np.uint8)
    caller = threading.current_thread()
    ran_in_caller = {}

    def view(image, index):
        ran_in_caller[index] = threading.current_thread() is caller
        return image

    for view_is_quick in (False, True):
        ((arrays, errors),) = decode_groups([tiny, large, np.zeros((2, 2, 9))], view, [range(3)], 32, view_is_quick)
        assert ran_in_caller == {0: view_is_quick, 1: False}
        np.testing.assert_equal(arrays, {0: tiny, 1: large})
        assert list(errors) == [2]


def test_a_picture_of_one_flat_colour_is_blank():
    pixels = np.full((3, 3, 8, 8), 255, np.uint8)
    _white, cyan_with_faint_spot, white_with_clear_spot = pixels
    cyan_with_faint_spot[0] = 0
    cyan_with_faint_spot[1, 0, 0] = 252
    white_with_clear_spot[2, 0, 0] = 200
    assert blank_pictures(pixels).tolist() == [True, True, False]
