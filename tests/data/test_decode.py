import io
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from evergrow import ImageError
from evergrow.data.images.decode import decode, warn_anew
from evergrow.data.images.transforms import centre_view
from support import picture


def save(image, file, **options):
    """pi-heif only decodes, so the HEIC files were written beforehand, from the same pictures."""
    if file.suffix == ".heic":
        shutil.copy(Path(__file__).with_name("heic") / file.name, file)
    else:
        image.save(file, **options)


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff", "bmp", "jpg", "heic", "avif"])
def test_formats_give_the_same_picture(tmp_path, suffix):
    save(Image.new("RGB", (32, 24), (200, 90, 30)), file := tmp_path / f"plain.{suffix}")
    image = decode(file, 0)
    assert image.size == (32, 24)
    assert np.abs(np.asarray(image) - np.array([200, 90, 30])).max() <= 4


@pytest.mark.parametrize("suffix", ["png", "tiff", "jpg", "webp", "heic", "avif"])
def test_a_photo_is_turned_upright_once_whatever_its_suffix(tmp_path, suffix):
    upright = Image.linear_gradient("L").resize((64, 48)).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6
    save(upright.rotate(90, expand=True), file := tmp_path / f"turned.{suffix}", exif=exif.tobytes())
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


@pytest.mark.parametrize(("suffix", "options"), [("gif", {}), ("tif", {"compression": "packbits"})])
def test_a_gif_or_tiff_of_182_megapixels_is_refused(tmp_path, suffix, options):
    Image.new("1", (13_500, 13_500)).save(file := tmp_path / f"a.{suffix}", **options)
    with pytest.raises(ImageError, match="over 178 megapixels"):
        decode(file, 0, 160)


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


def encoded(image, form, **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def linear_profile():
    """sRGB's primaries with red and blue swapped, and no gamma."""

    def xyz(*values):
        return b"XYZ " + bytes(4) + struct.pack(">3i", *(round(value * 65536) for value in values))

    tags = {
        b"bXYZ": xyz(0.436, 0.2225, 0.0139),
        b"gXYZ": xyz(0.3851, 0.7169, 0.0971),
        b"rXYZ": xyz(0.1431, 0.0606, 0.7141),
    }
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), (b"curv" + bytes(8)).ljust(20, b"\0"))
    table = b"".join(struct.pack(">4sII", tag, 204 + 20 * number, 20) for number, tag in enumerate(tags))
    header = struct.pack(">I4xI", 324, 2 << 24) + b"mntrRGB XYZ " + bytes(12) + b"acsp"
    return header.ljust(128, b"\0") + struct.pack(">I", 6) + table + b"".join(tags.values())


@pytest.mark.parametrize(("mode", "form"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "TIFF")])
def test_an_rgb_profile_is_applied(mode, form):
    image = Image.new("RGB", (8, 8), (51, 0, 0)).convert(mode)
    content = encoded(image, form, icc_profile=linear_profile())
    for source in (content, Image.open(io.BytesIO(content))):
        assert decode(source, 0).getpixel((0, 0)) == pytest.approx((0, 0, 124), abs=2)
    assert decode(encoded(image, form, icc_profile=linear_profile()[:140]), 0).getpixel((0, 0)) == (51, 0, 0)


def test_a_12_bit_tiff_fills_the_range(caplog):
    tags = {256: 2, 257: 1, 258: 12, 259: 1, 262: 1, 273: 8, 277: 1, 278: 1, 279: 3}
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", tag, 3, 1, tags[tag]) for tag in tags)
    content = b"II*\0" + struct.pack("<I", 12) + b"\x80\x0f\xff\0" + directory + bytes(4)
    warn_anew()
    assert (np.asarray(decode(content, 0))[0, :, 0].tolist(), caplog.text) == ([128, 255], "")


def test_a_range_that_cannot_be_known_is_named():
    for source in (
        encoded(Image.new("I", (2, 2), 200), "TIFF"),
        Image.new("I", (2, 2), -5),
        Image.new("I", (2, 2), 10**6),
    ):
        with pytest.raises(ImageError, match="no known range"):
            decode(source, 0)


def test_deep_pictures_that_are_nearly_black_get_one_warning(caplog):
    warn_anew()
    decode(Image.new("L", (2, 2), 3), 0)
    assert not caplog.text
    for number in range(3):
        decode(encoded(Image.new("I;16", (2, 2), 1023), "PNG"), number)
    assert caplog.text.count("little of their 16-bit range") == 1


def test_deep_transparency_is_white():
    assert decode(encoded(Image.new("I;16", (2, 2), 0), "PNG", transparency=0), 0).getpixel((0, 0)) == (255,) * 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_holds_beside_a_tag_that_cannot_be_written(orientation):
    image = Image.fromarray(picture("red"))
    (plain := Image.Exif())[0x0112] = orientation
    tags = struct.pack("<HHHIIHHIII", 2, 0x0112, 3, 1, orientation, 0x8825, 4, 1, 38, 0)
    negative_altitude = struct.pack("<HHHIIIii", 1, 6, 10, 1, 56, 0, -5, 1)
    odd = b"Exif\0\0II*\0" + struct.pack("<I", 8) + tags + negative_altitude
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(image, "JPEG", exif=plain))))
    assert np.array_equal(decode(encoded(image, "JPEG", exif=odd), 0), expected)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_all_its_pixels_and_no_end_marker(options):
    content = encoded(Image.fromarray(picture("red")), "JPEG", quality=95, **options)
    assert np.array_equal(decode(content[:-2], 0), decode(content, 0))
    cuts = [
        len(content) - 20,
        len(content) - 200,
        *([content.rindex(b"\xff\xd1")] if "restart_marker_rows" in options else []),
    ]
    for cut in cuts:
        with pytest.raises(ImageError, match="truncated"):
            decode(content[:cut], 0)


def test_a_pillow_image_whose_file_is_closed_is_named(tmp_path):
    Image.fromarray(picture("red")).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pass
    with pytest.raises(ImageError, match="closed before it was read"):
        decode(image, 0)


@pytest.mark.parametrize(("mode", "form"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF"), ("RGBA", "WEBP")])
def test_white_shapes_on_transparency_are_laid_over_black(mode, form):
    (image := Image.new("RGBA", (16, 16))).paste("white", (0, 0, 8, 16))
    shown = np.asarray(decode(encoded(image.convert(mode), form), 0))
    assert (shown[:, :8].min() > 245, shown[:, 8:].max()) == (True, 0)
    image.paste("silver", (0, 0, 4, 4))
    assert decode(encoded(image.convert(mode), form), 0).getpixel((15, 15)) == (255, 255, 255)
