import os
import struct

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


@pytest.mark.parametrize("suffix", ["png", "tiff", "jpg", "webp", "heic", "avif"])
def test_a_photo_is_turned_upright_once_whatever_its_suffix(tmp_path, suffix):
    upright = Image.linear_gradient("L").resize((64, 48)).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6
    upright.rotate(90, expand=True).save(file := tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert np.abs(np.asarray(decode(file.rename(tmp_path / "a.GIF"), 0), int) - upright).mean() < 3


def test_an_animation_gives_its_first_frame(tmp_path):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    assert decode(tmp_path / "a.gif", 0).getpixel((0, 0)) == (255, 0, 0)


def test_cmyk_follows_its_colour_profile(tmp_path):
    """By this profile, the cyan ink is a middle grey."""
    ramp, one = bytes(range(256)), 1 << 16
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + struct.pack(">9i", *[one, 0, 0, 0] * 2, one)
    table += 4 * ramp + bytes([255, 128, 128] + [0, 128, 128] * 7 + [128] * 3 + [0, 128, 128] * 7) + 3 * ramp
    header = struct.pack(">I4xI", 144 + len(table), 2 << 24) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    profile = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=profile)
    assert decode(tmp_path / "a.jpg", 0).getpixel((0, 0)) == pytest.approx((119,) * 3, abs=3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_200_megapixel_photo_passes(tmp_path, suffix):
    Image.new("L", (16_320, 12_240), 77).save(file := tmp_path / f"a.{suffix}", compress_level=1)
    image = decode(file, 0, 160)
    assert (min(image.size) < 1024, image.getpixel((0, 0))) == (True, (77, 77, 77))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(ImageError, match="not a plain file"):
        decode(tmp_path / "a.jpg", 0)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("L", (2, 2), 77), (77, 77, 77)),
        (Image.new("I;16", (2, 2), 77 * 257), (77, 77, 77)),
        (Image.new("RGBA", (2, 2), (9, 9, 9, 0)), (255, 255, 255)),
        (Image.new("LA", (2, 2), (9, 0)), (255, 255, 255)),
        (Image.new("RGB", (2, 2), (9, 99, 199)).quantize(), (9, 99, 199)),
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
        (Image.new("F", (2, 2), 0.5), "floating-point"),
    ]
    for source, message in cases:
        with pytest.raises(ImageError, match=message):
            decode(source, 7)


def test_a_large_jpeg_is_decoded_smaller_and_shows_the_same(tmp_path):
    photo = Image.fromarray(picture("red")).resize((3000, 2200), Image.Resampling.BICUBIC)
    (exif := Image.Exif())[0x0112] = 6
    photo.save(tmp_path / "large.jpg", exif=exif, quality=95)
    small, whole = decode(tmp_path / "large.jpg", 0, 224), photo.rotate(-90, expand=True)
    assert small.size == (1100, 1500)
    assert np.abs(np.asarray(centre_view(small, 224, 256), int) - centre_view(whole, 224, 256)).mean() < 0.5
