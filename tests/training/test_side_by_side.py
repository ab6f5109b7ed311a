from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from evergrow.training.side_by_side import LEAST_IMAGES, SideBySide

pytestmark = pytest.mark.usefixtures("two_threads")

IMAGES = torch.arange(LEAST_IMAGES).split(1)


def threads_of_a_new_thread():
    with ThreadPoolExecutor(1) as other:
        return other.submit(torch.get_num_threads).result()


def test_the_first_image_alone_is_encoded_twice_and_other_threads_keep_their_number():
    side_by_side, threads = SideBySide(), []

    def encode(image):
        threads.append(torch.get_num_threads())
        return 2 * image

    for images in IMAGES, IMAGES, IMAGES[1:]:
        assert side_by_side.map(encode, images) == [2 * image for image in images]
    assert threads == [2] + [1] * 2 * LEAST_IMAGES + [2] * (LEAST_IMAGES - 1)
    assert (torch.get_num_threads(), threads_of_a_new_thread()) == (2, 2)


def test_a_result_that_depends_on_the_threads_is_the_same_in_any_batch():
    side_by_side = SideBySide()
    for images in IMAGES, IMAGES, IMAGES[:1]:
        assert side_by_side.map(lambda image: image + torch.get_num_threads(), images) == [each + 2 for each in images]


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        SideBySide().map(lambda image: 1 // int(image - 3), IMAGES)
