from evergrow.data.images.batches import batches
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
