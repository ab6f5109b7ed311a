import numpy as np
import pytest
from PIL import Image

from evergrow import ImageError
from evergrow.data.decode import decode
from evergrow.data.transforms import centre_view
from support import picture


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff", "bmp", "jpg", "heic", "avif"])
def test_formats_give_the_same_picture(tmp_path, suffix):
    Image.new("RGB", (32, 24), (200, 90, 30)).save(file := tmp_path / f"a.{suffix}")
    image = decode(file, 0)
    assert image.size == (32, 24)
    assert np.abs(np.asarray(image) - np.array([200, 90, 30])).max() <= 4


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_a_photo_is_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture("red"))).save(file := tmp_path / f"a.{suffix}", exif=exif)
    assert np.array_equal(decode(file, 0), picture("red"))


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("L", (2, 2), 77), (77, 77, 77)),
        (Image.new("I;16", (2, 2), 77 * 257), (77, 77, 77)),
        (Image.new("RGBA", (2, 2), (9, 9, 9, 0)), (255, 255, 255)),
        (Image.new("CMYK", (2, 2), (255, 0, 0, 0)), (0, 255, 255)),
    ],
)
def test_modes_become_rgb(image, expected):
    assert decode(image, 0).getpixel((0, 0)) == expected


def test_what_cannot_be_read_is_named_with_the_reason(tmp_path):
    Image.fromarray(picture("red")).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:500])
    cases = [
        (cut, "cut.png .*truncated"),
        (tmp_path / "no.png", "no such file"),
        (np.zeros((4, 4)), "Image 7 .*float64"),
    ]
    for source, message in cases:
        with pytest.raises(ImageError, match=message):
            decode(source, 7)


def test_a_large_jpeg_is_decoded_smaller_and_shows_the_same(tmp_path):
    photo = Image.fromarray(picture("red")).resize((3000, 2200), Image.Resampling.BICUBIC)
    (exif := Image.Exif())[0x0112] = 6
    photo.save(tmp_path / "large.jpg", exif=exif, quality=95)
    small, whole = decode(tmp_path / "large.jpg", 0, 224), decode(Image.open(tmp_path / "large.jpg"), 0, 224)
    assert (small.size, whole.size) == ((1100, 1500), (2200, 3000))
    assert np.abs(np.asarray(centre_view(small, 224, 256), int) - centre_view(whole, 224, 256)).mean() < 0.5
