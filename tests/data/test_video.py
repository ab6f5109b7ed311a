"""Videos are decoded as a player shows them, and HDR photos too."""

import errno
import io
from contextlib import closing, nullcontext
from fractions import Fraction
from itertools import islice
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from evergrow import DataError
from evergrow.data.images.decoding import decode
from evergrow.data.video import live
from evergrow.data.video.decoding import frames_of
from video_support import frames, write_video

PATCHES = np.array([[[205, 35, 35], [40, 160, 60], [60, 80, 200]], [[250, 250, 250], [120, 120, 120], [230, 180, 60]]])
PICTURE = PATCHES.repeat(32, axis=0).repeat(32, axis=1).astype(np.uint8)
PQ = 16
HLG = 18
BT2020 = 9


def patch_colours(image):
    return np.asarray(image)[16::32, 16::32].astype(int)


def as_hdr(transfer):
    """Encode `PICTURE` by the equations of ITU-R BT.2100, with its white at 203 nits, as values from 0 to 1."""
    encoded = PICTURE / 255
    linear = np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * linear @ to_bt2020.T
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = nits @ [0.2627, 0.6780, 0.0593] / 1000
    scene = nits / 1000 * luminance[..., None] ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log((12 * scene - 0.28466892).clip(min=1e-6)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


def write_hdr_video(file, transfer):
    red, green, blue = np.moveaxis(as_hdr(transfer), -1, 0)
    luma = 0.2627 * red + 0.6780 * green + 0.0593 * blue
    planes = [64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746]
    frame = av.VideoFrame(96, 64, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, np.uint16).reshape(64, -1)
        rows[:, :96] = values.round()
    with av.open(file, "w") as container:
        stream = container.add_stream("ffv1", 10, width=96, height=64, pix_fmt="yuv444p10le")
        codec = stream.codec_context
        codec.color_primaries = codec.colorspace = BT2020
        codec.color_trc = transfer
        container.mux([*stream.encode(frame), *stream.encode()])
    return str(file)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_an_hdr_video_has_its_true_colours(tmp_path, transfer):
    (frame,) = frames_of(write_hdr_video(tmp_path / "clip.mkv", transfer), 1)
    assert np.abs(255 * as_hdr(transfer) - PICTURE).mean() > 20
    assert np.abs(patch_colours(frame.image) - PATCHES).mean() < 8


@pytest.mark.parametrize("is_opened", [False, True])
def test_an_hdr_photo_has_its_true_colours(is_opened):
    file = io.BytesIO()
    Image.fromarray((255 * as_hdr(PQ)).round().astype(np.uint8)).save(file, "AVIF", quality=100, subsampling="4:4:4")
    content = bytearray(file.getvalue())
    start = content.index(b"colrnclx") + 8
    content[start : start + 4] = bytes([0, BT2020, 0, PQ])
    photo = Image.open(io.BytesIO(content)) if is_opened else bytes(content)
    assert np.abs(patch_colours(decode(photo, 0)) - PATCHES).mean() < 8


def test_an_ordinary_avif_photo_keeps_its_colours():
    file = io.BytesIO()
    Image.fromarray(PICTURE).save(file, "AVIF", quality=100, subsampling="4:4:4")
    assert np.abs(patch_colours(decode(file.getvalue(), 0)) - PATCHES).max() <= 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_the_display_matrix_turns_and_mirrors_the_picture(tmp_path, quarter_turns, mirrored):
    # FFmpeg's matrix for these arguments first turns the picture anticlockwise, and then mirrors it.
    file = write_video(str(tmp_path / "clip.mov"), [PICTURE], rotation=90 * quarter_turns, mirrored=mirrored)
    expected = np.rot90(PATCHES, quarter_turns)
    (frame,) = frames_of(file, 1)
    assert np.abs(patch_colours(frame.image) - (expected[:, ::-1] if mirrored else expected)).max() < 12


def test_pixels_are_made_square_before_the_picture_is_turned(tmp_path):
    file = write_video(str(tmp_path / "clip.mov"), [PICTURE[:, ::2].copy()], rotation=90, pixel_aspect=Fraction(2))
    (frame,) = frames_of(file, 1)
    assert frame.image.size == (64, 96)


def test_times_keep_rising_in_joined_recordings(tmp_path):
    recording = write_video(io.BytesIO(), frames(["red"], seconds=2), "mpegts").getvalue()
    (tmp_path / "clip.ts").write_bytes(3 * recording)
    assert [frame.time for frame in frames_of(str(tmp_path / "clip.ts"), 1)] == [0, 1, 2, 3, 4, 5]


def test_a_bare_stream_is_read(tmp_path):
    file = write_video(str(tmp_path / "clip.h264"), frames(["red"], seconds=3), codec="libx264")
    assert [frame.time for frame in frames_of(file, 1)] == [0, 1, 2]


def video_with_a_damaged_frame(form):
    content = bytearray(write_video(io.BytesIO(), frames(["red"], seconds=3), form, codec="libx264").getvalue())
    with av.open(io.BytesIO(content)) as container:
        packet = bytes(list(container.demux())[12])
    start = content.index(packet)
    content[start : start + len(packet)] = bytes(len(packet))
    return bytes(content)


def test_a_damaged_frame_of_a_file_is_skipped_and_counted(tmp_path, caplog):
    (tmp_path / "clip.mp4").write_bytes(video_with_a_damaged_frame("mp4"))
    assert len(list(frames_of(str(tmp_path / "clip.mp4"), 0))) == 29
    assert "Skipped 1 damaged frame" in caplog.text


def test_tags_need_not_be_utf_8(tmp_path):
    content = write_video(io.BytesIO(), [PICTURE], "matroska").getvalue()
    (tmp_path / "clip.mkv").write_bytes(content.replace(b"Lavf", b"L\xe4v\xff"))
    assert len(list(frames_of(str(tmp_path / "clip.mkv"), 1))) == 1


def test_a_frame_that_stays_on_screen_is_looked_at_again(tmp_path):
    times = [0, 0.1, 0.2, 0.3, 5, 5.1]
    file = write_video(str(tmp_path / "clip.mkv"), frames(["red"], seconds=0.6), times=times)
    assert [frame.time for frame in frames_of(file, 0.2)] == [0, 0.2, 5]
    assert [frame.time for frame in frames_of(file, 0.2, max_looks=3)] == [0, 0.2, 0.3, 0.3, 0.3, 5]


@pytest.fixture
def camera(monkeypatch):
    """Return a function that makes the camera 0 deliver a video's packets. After each, it reports EAGAIN once."""

    def connect(content):
        container = av.open(io.BytesIO(content))
        packets = iter([packet for packet in container.demux() if packet.size])

        def demux(video):
            yield from islice(packets, 1)
            raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

        device = SimpleNamespace(streams=container.streams, demux=demux)
        monkeypatch.setattr(live._Reader, "_open", lambda _: nullcontext(device))

    return connect


def test_a_camera_that_is_not_ready_is_no_outage_and_its_last_frame_is_looked_at_again(camera, caplog):
    camera(write_video(io.BytesIO(), [PICTURE], "matroska").getvalue())
    with closing(live.live_frames("0", every=0, max_looks=3)) as seen:
        assert len({frame.time for frame in islice(seen, 3)}) == 1
    assert not caplog.text


def test_a_damaged_frame_of_a_stream_is_skipped_without_reconnecting(camera, caplog):
    camera(video_with_a_damaged_frame("mp4"))
    with closing(live.live_frames("0", every=0, max_looks=2)) as seen:
        previous = None
        while (frame := next(seen)) is not previous or "damaged" not in caplog.text:
            previous = frame
    assert "Skipped 1 damaged frame" in caplog.text
    assert "Trying again" not in caplog.text


def test_a_protocol_that_ffmpeg_lacks_fails_at_once(monkeypatch):
    monkeypatch.setattr(live, "OPTIONAL_SCHEMES", ("unheard",))
    with pytest.raises(DataError, match="lacks that protocol"):
        next(live.live_frames("unheard://127.0.0.1", every=0, max_looks=1))
