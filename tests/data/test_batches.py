import numpy as np

from evergrow.data.images.batches import batches, blank_pictures
from support import picture


def test_images_are_fetched_only_one_batch_ahead():
    fetched = []

    class Endless:
        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            fetched.append(index)
            return picture("red")

    groups = (range(start, start + 4) for start in range(0, 10**9, 4))
    for number, batch in zip(range(3), batches(Endless(), lambda image, _: image, groups, 36), strict=False):
        assert batch.pixels.shape == (4, 3, 36, 44)
        assert len(fetched) == 4 * (number + 2)


def test_a_picture_of_one_flat_colour_is_blank():
    pixels = np.full((3, 3, 8, 8), 255, np.uint8)
    pixels[1, 0], pixels[1, 1, 0, 0], pixels[2, 2, 0, 0] = 0, 252, 200
    assert blank_pictures(pixels).tolist() == [True, True, False]
