"""Images of every supported format, mode and orientation are decoded to the same upright sRGB pixels."""

import io
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from evergrow import ImageError
from evergrow.data.images.decoding import decode, reset_warnings, upright_size
from evergrow.data.images.formats import ImageBytes, open_image
from evergrow.data.images.transforms import centre_view
from support import picture

WHITE = (255, 255, 255)


def save(image, file, **options):
    """Save an image. pi-heif cannot encode, so HEIC files are copied from ones made earlier from the same images."""
    if file.suffix == ".heic":
        shutil.copy(Path(__file__).with_name("heic") / file.name, file)
    else:
        image.save(file, **options)


def encode(image, file_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def exif_with(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def first_pixel(source):
    return decode(source, 0).getpixel((0, 0))


def icc_header(size, device_and_spaces):
    """Return the 128-byte header of a version 2 ICC profile."""
    header = struct.pack(">I4xI", size, 2 << 24) + device_and_spaces + bytes(12) + b"acsp"
    return header.ljust(128, b"\0")


def grey_cyan_profile():
    """Return a CMYK profile by which pure cyan ink is a middle grey."""
    one = 1 << 16
    identity_matrix = struct.pack(">9i", one, 0, 0, 0, one, 0, 0, 0, one)
    identity_curve = bytes(range(256))
    # The Lab colours of the 16 corners of the CMYK cube. Corner 0 has no ink, and corner 8 is pure cyan.
    white = [255, 128, 128]
    grey = [128, 128, 128]
    black = [0, 128, 128]
    corners = bytes(white + 7 * black + grey + 7 * black)
    lookup_table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity_matrix
    lookup_table += 4 * identity_curve + corners + 3 * identity_curve
    tag_table = struct.pack(">I4sII", 1, b"A2B0", 144, len(lookup_table))
    return icc_header(144 + len(lookup_table), b"prtrCMYKLab ") + tag_table + lookup_table


def swapped_linear_profile():
    """Return an RGB profile without gamma, which has sRGB's primaries with red and blue swapped."""

    def xyz(*values):
        return b"XYZ " + bytes(4) + struct.pack(">3i", *(round(value * 65536) for value in values))

    linear_curve = (b"curv" + bytes(8)).ljust(20, b"\0")
    tags = {
        b"bXYZ": xyz(0.436, 0.2225, 0.0139),
        b"gXYZ": xyz(0.3851, 0.7169, 0.0971),
        b"rXYZ": xyz(0.1431, 0.0606, 0.7141),
        b"rTRC": linear_curve,
        b"gTRC": linear_curve,
        b"bTRC": linear_curve,
    }
    entries = [struct.pack(">4sII", tag, 204 + 20 * number, 20) for number, tag in enumerate(tags)]
    tag_table = struct.pack(">I", len(tags)) + b"".join(entries)
    return icc_header(324, b"mntrRGB XYZ ") + tag_table + b"".join(tags.values())


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff", "bmp", "jpg", "heic", "avif"])
def test_all_formats_give_the_same_picture(tmp_path, suffix):
    file = tmp_path / f"plain.{suffix}"
    save(Image.new("RGB", (32, 24), (200, 90, 30)), file)
    image = decode(file, 0)
    assert image.size == (32, 24)
    assert np.abs(np.asarray(image) - np.array([200, 90, 30])).max() <= 4


@pytest.mark.parametrize("suffix", ["png", "tiff", "jpg", "webp", "heic", "avif"])
def test_a_photo_is_turned_upright_exactly_once_even_with_a_wrong_suffix(tmp_path, suffix):
    upright = Image.linear_gradient("L").resize((64, 48)).convert("RGB")
    file = tmp_path / f"turned.{suffix}"
    save(upright.rotate(90, expand=True), file, exif=exif_with(orientation=6).tobytes())
    misnamed = file.rename(tmp_path / "a.GIF")
    assert np.abs(np.asarray(decode(misnamed, 0), int) - upright).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_despite_a_tag_that_pillow_cannot_write(orientation):
    image = Image.fromarray(picture("red"))
    # The directory has two entries: the orientation, and a pointer to the GPS directory.
    main_directory = struct.pack("<HHHIIHHIII", 2, 0x0112, 3, 1, orientation, 0x8825, 4, 1, 38, 0)
    gps_with_negative_altitude = struct.pack("<HHHIIIii", 1, 6, 10, 1, 56, 0, -5, 1)
    odd_exif = b"Exif\0\0II*\0" + struct.pack("<I", 8) + main_directory + gps_with_negative_altitude

    ordinary_jpeg = encode(image, "JPEG", exif=exif_with(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(ordinary_jpeg)))
    assert np.array_equal(decode(encode(image, "JPEG", exif=odd_exif), 0), expected)


def test_an_animation_gives_its_first_frame(tmp_path):
    red = Image.new("RGB", (4, 4), "red")
    blue = Image.new("RGB", (4, 4), "blue")
    red.save(tmp_path / "a.gif", save_all=True, append_images=[blue])
    assert first_pixel(tmp_path / "a.gif") == (255, 0, 0)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("L", (2, 2), 77), (77, 77, 77)),
        (Image.new("I;16", (2, 2), 77 * 257), (77, 77, 77)),
        (Image.new("RGBA", (2, 2), (9, 9, 9, 0)), WHITE),
        (Image.new("LA", (2, 2), (9, 0)), WHITE),
        (Image.new("RGB", (2, 2), (9, 99, 199)).quantize(), (9, 99, 199)),
        (Image.new("CMYK", (2, 2), (255, 0, 0, 0)), (0, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb(image, expected):
    assert first_pixel(image) == expected


def test_a_cmyk_profile_is_applied(tmp_path):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=grey_cyan_profile())
    assert first_pixel(tmp_path / "a.jpg") == pytest.approx((119, 119, 119), abs=3)


@pytest.mark.parametrize(("mode", "file_format"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "TIFF")])
def test_an_rgb_profile_is_applied_unless_it_is_damaged(mode, file_format):
    image = Image.new("RGB", (8, 8), (51, 0, 0)).convert(mode)
    profile = swapped_linear_profile()
    content = encode(image, file_format, icc_profile=profile)
    assert first_pixel(content) == pytest.approx((0, 0, 124), abs=2)
    assert first_pixel(Image.open(io.BytesIO(content))) == pytest.approx((0, 0, 124), abs=2)
    assert first_pixel(encode(image, file_format, icc_profile=profile[:140])) == (51, 0, 0)


def test_a_12_bit_tiff_is_scaled_to_the_full_range(caplog):
    # Pillow cannot write this: a grey TIFF of 2 x 1 pixels, with 12 bits per pixel (tag 258).
    tags = {256: 2, 257: 1, 258: 12, 259: 1, 262: 1, 273: 8, 277: 1, 278: 1, 279: 3}
    entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items()]
    directory = struct.pack("<H", len(tags)) + b"".join(entries) + bytes(4)
    grey_then_white = b"\x80\x0f\xff\0"
    content = b"II*\0" + struct.pack("<I", 12) + grey_then_white + directory
    reset_warnings()
    assert np.asarray(decode(content, 0))[0, :, 0].tolist() == [128, 255]
    assert caplog.text == ""


@pytest.mark.parametrize(
    "source",
    [encode(Image.new("I", (2, 2), 200), "TIFF"), Image.new("I", (2, 2), -5), Image.new("I", (2, 2), 10**6)],
    ids=["32-bit file", "negative", "too large"],
)
def test_pixels_of_an_unknown_range_are_refused(source):
    with pytest.raises(ImageError, match="no known range"):
        decode(source, 0)


def test_nearly_black_16_bit_pictures_get_one_warning(caplog):
    reset_warnings()
    decode(Image.new("L", (2, 2), 3), 0)
    assert caplog.text == ""
    for number in range(3):
        decode(encode(Image.new("I;16", (2, 2), 1023), "PNG"), number)
    assert caplog.text.count("little of their 16-bit range") == 1


def test_transparency_in_a_16_bit_picture_becomes_white():
    assert first_pixel(encode(Image.new("I;16", (2, 2), 0), "PNG", transparency=0)) == WHITE


@pytest.mark.parametrize(("mode", "file_format"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF"), ("RGBA", "WEBP")])
def test_only_purely_white_shapes_on_transparency_are_laid_over_black(mode, file_format):
    image = Image.new("RGBA", (16, 16))
    image.paste("white", (0, 0, 8, 16))
    pixels = np.asarray(decode(encode(image.convert(mode), file_format), 0))
    assert pixels[:, :8].min() > 245
    assert pixels[:, 8:].max() == 0

    image.paste("silver", (0, 0, 4, 4))
    assert decode(encode(image.convert(mode), file_format), 0).getpixel((15, 15)) == WHITE


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_an_image_of_over_250_megapixels_is_refused(side):
    header = f"P5 {side} {side} 255 ".encode()  # a PGM file that ends before its pixels
    with pytest.raises(ImageError, match="over 250 megapixels"):
        decode(header, 0)
    with pytest.raises(ImageError, match="over 250 megapixels"):
        upright_size(header)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("suffix", "size", "options"),
    [
        ("jpg", (16_320, 12_240), {}),
        ("png", (16_320, 12_240), {"compress_level": 1}),
        ("tif", (16_320, 12_240), {"compression": "packbits"}),
        ("avif", (8_160, 6_120), {"speed": 10, "quality": 100}),
    ],
)
def test_a_photo_over_pillows_pixel_limit_is_read_and_reduced(tmp_path, suffix, size, options):
    file = tmp_path / f"a.{suffix}"
    Image.new("L", size, 77).save(file, **options)
    image = decode(file, 0, 160)
    assert min(image.size) < 1024
    assert image.getpixel((0, 0)) == (77, 77, 77)


def test_a_callers_unloaded_avif_is_read_although_its_decoder_halves_pillows_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100 * 100)
    image = Image.open(io.BytesIO(encode(Image.new("L", (100, 100), 77), "AVIF", quality=100)))
    assert decode(image, 0).getpixel((0, 0)) == (77, 77, 77)


@pytest.mark.parametrize("limit", [1000, None])
def test_pillows_pixel_limit_is_restored_when_the_last_file_is_closed(monkeypatch, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    file = ImageBytes("a.tif", encode(Image.new("L", (100, 100), 77), "TIFF", compression="packbits"))
    with open_image(file) as image:
        with pytest.raises(ImageError):
            decode(b"not an image", 0)
        assert image.crop((0, 0, 90, 90)).getpixel((0, 0)) == 77  # cropping checks the limit too
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_large_jpeg_is_decoded_smaller_and_gives_the_same_view(tmp_path):
    photo = Image.fromarray(picture("red")).resize((3000, 2200), Image.Resampling.BICUBIC)
    photo.save(tmp_path / "large.jpg", exif=exif_with(orientation=6), quality=95)
    reduced = decode(tmp_path / "large.jpg", 0, 224)
    assert reduced.size == (1100, 1500)
    expected_view = centre_view(photo.rotate(-90, expand=True), 224, 256)
    assert np.abs(np.asarray(centre_view(reduced, 224, 256), int) - expected_view).mean() < 0.5


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options):
    content = encode(Image.fromarray(picture("red")), "JPEG", quality=95, **options)
    assert np.array_equal(decode(content[:-2], 0), decode(content, 0))

    lengths = [len(content) - 20, len(content) - 200]
    if "restart_marker_rows" in options:
        lengths.append(content.rindex(b"\xff\xd1"))  # ends exactly before a restart marker
    for length in lengths:
        with pytest.raises(ImageError, match="truncated"):
            decode(content[:length], 0)


def test_an_unreadable_image_is_named_with_the_reason(tmp_path):
    truncated = tmp_path / "cut.png"
    truncated.write_bytes(encode(Image.fromarray(picture("red")), "PNG")[:500])
    cases = [
        (truncated, "cut.png .*truncated"),
        (ImageBytes("cut.webp", encode(Image.fromarray(picture("red")), "WEBP")[:40]), "cut.webp .*damaged"),
        (tmp_path / "no.png", "no such file"),
        (np.zeros((4, 4)), "Image 7 .*float64"),
        (Image.new("F", (2, 2), 0.5), "floating-point"),
    ]
    for source, message in cases:
        with pytest.raises(ImageError, match=message):
            decode(source, 7)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_refused_instead_of_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(ImageError, match="not a plain file"):
        decode(tmp_path / "a.jpg", 0)


def test_a_pillow_image_whose_file_is_closed_is_refused(tmp_path):
    Image.fromarray(picture("red")).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pass
    with pytest.raises(ImageError, match="closed before it was read"):
        decode(image, 0)
