"""Videos, and `watch` on a video, a stream and a folder."""

import csv
import io
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from evergrow import Classifier, ImageError
from evergrow.data.video import arrivals, live
from evergrow.encoders.session import Session
from http_support import hosted
from serving_support import png, until
from support import COLOURS, FIRST, SECOND, pictures, write_folders
from video_support import frames, self_signed, streaming, write_video

SHOWN = ["red", "blue", "green", "yellow"]


@pytest.fixture
def stall(evergrow, tiny):
    """It has seen such frames, so that none is unknown."""
    images = [frame for colour in FIRST + SECOND for frame in frames([colour], 0.2)]
    model = tiny("default", details=False).learn(pictures(FIRST + SECOND, 8))
    model.learn(images, sorted((FIRST + SECOND) * 2, key=(FIRST + SECOND).index)).save("stall")
    return model


def lines(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_predict_answers_for_a_frame_every_so_often(evergrow, stall):
    write_video("clip.mp4", frames(SHOWN))
    rows = list(
        csv.DictReader(io.StringIO(evergrow("predict stall clip.mp4 first/red/0.png --every 2 --format csv").out))
    )
    assert [(row["time"], row["label"]) for row in rows] == [
        *zip(["0.0", "2.0", "4.0", "6.0", ""], [*SHOWN, "red"], strict=True)
    ]
    assert [(best.path, best.time) for best in stall.predict("clip.mp4", grid="1x2")[:3]] == [("clip.mp4", 0)] * 2 + [
        ("clip.mp4", 1)
    ]
    assert len(stall.predict("clip.mp4", every=0)) == 80


@pytest.fixture
def clips(evergrow):
    """Class folders with one clip each. One also has a photo, and the video half of that Live Photo."""
    for colour in "red", "blue":
        Path("clips", colour).mkdir(parents=True)
        write_video(f"clips/{colour}/clip.mp4", frames([colour]))
    shutil.copy("first/red/0.png", "clips/red/live.png")
    write_video("clips/red/live.MOV", frames(["green"]))


def learned_files(model):
    return {(example.label, example.name.partition("#t=")[0]) for example in model.examples()}


def test_class_folders_may_hold_videos(tiny, clips, caplog):
    write_video("clips/tour.mp4", frames(["green"]))
    Path("clips/blue/script.ts").write_text("export {}")
    model = tiny("default").learn("clips")
    assert learned_files(model) == {("red", "clip.mp4"), ("blue", "clip.mp4"), ("red", "live.png")}
    assert "1 video in no class folder: tour.mp4" in caplog.text
    assert "script.ts cannot be read as a video" in caplog.text

    assert model.learn("clips/blue/clip.mp4", label="blue").review.images == 0
    assert model.evaluate("clips").accuracy == 1
    assert model.rebuild("clips").info()["images"] == model.info()["images"]
    assert model.forget("clips/blue").classes == ["red"]


@pytest.mark.parametrize("source", ["clips", "clips/labels.csv"])
def test_a_table_may_list_videos(tiny, clips, source):
    Path("clips/labels.csv").write_text("file,label\nred/clip.mp4,a\nblue/clip.mp4,b\nred/live.png,a\n")
    model = tiny("default").learn(source, columns=["file", "label"])
    assert learned_files(model) == {("a", "clip.mp4"), ("b", "clip.mp4"), ("a", "live.png")}


def test_predict_reads_the_videos_in_a_folder_and_sort_counts_them(evergrow, stall, clips):
    rows = csv.DictReader(io.StringIO(evergrow("predict stall clips --format csv").out))
    expected = [("red", ""), ("blue", "0.0"), ("blue", "1.0"), ("red", "0.0"), ("red", "1.0")]
    assert [(row["label"], row["time"]) for row in rows] == expected

    for command in "sort stall clips --out sorted", "predict stall clips --grid 1x2 --format coco":
        status, _, err = evergrow(command)
        assert status == 0
        assert "Left out 2 videos, because only photos can be" in err
    assert "Found 1 video and no photo" in evergrow("sort stall clips/blue --out other").err


def test_videos_that_cannot_be_read_are_counted_with_the_cause(stall, clips, caplog, monkeypatch):
    assert len(stall.predict(shutil.make_archive("packed", "zip", "clips"))) == 1
    assert "Left out 2 videos. Videos are read only from files on disk" in caplog.text
    monkeypatch.setattr("evergrow.utils.extras.has_extra", lambda _: False)
    assert len(stall.predict("clips")) == 1
    assert "Left out 2 videos. Reading video needs the extra data" in caplog.text


def test_watch_reports_a_still_scene_that_a_variable_frame_rate_stores_once(stall):
    write_video("clip.mkv", frames([*SHOWN, "cyan"], seconds=0.1), times=[0, 2, 2.1, 4, 6])
    assert [(one.label, one.time) for one in stall.watch("clip.mkv")] == [("red", 0), ("green", 2.1), ("yellow", 4)]


def test_watch_follows_a_video_that_arrives_in_a_folder(stall, monkeypatch):
    between_listings = [lambda: write_video("first/clip.mp4", frames(SHOWN[:2]))]
    monkeypatch.setattr(arrivals.time, "sleep", lambda _: between_listings and between_listings.pop()())
    monkeypatch.setattr(arrivals, "SECONDS_FOR_A_RECORDING", 0.1)
    with closing(stall.watch("first")) as reported:
        assert [(one.label, one.time) for one in islice(reported, 2)] == [("red", 0), ("blue", 2)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict stall junk.mp4", "cannot be read as a video"),
        ("predict stall list.mp4", "cannot be read as a video"),
        ("predict stall junk.mp4 --every -1", "Use a number of seconds"),
        ("learn stall junk.mp4", "--label"),
        ("sort stall junk.mp4 --out done", "only photos can be sorted"),
        ("watch stall absent.mp4", "does not exist"),
        ("watch stall first/red/0.png", "is a photo"),
        ("watch stall 97", "The camera 97 cannot be opened"),
        ("watch stall ftp://me:secret@127.0.0.1/a", "ftp://127.0.0.1 is not a stream"),
        ("watch stall rtsp:/me:secret@127.0.0.1/a", "The rtsp address is not a file"),
        ("predict stall rtsp://me:secret@127.0.0.1/a", "The rtsp address is not a file"),
        ("watch stall rtsp://me:se/cret@127.0.0.1/a", "write / as %2F"),
    ],
)
def test_a_file_that_is_no_video_is_reported(evergrow, stall, line, message):
    write_video("clip.mp4", frames(["red"]))
    Path("junk.mp4").write_text("junk")
    Path("list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    outcome = evergrow(line)
    assert outcome.status == 2, outcome.err
    assert message in outcome.err, outcome.err


def test_a_video_that_is_truncated_or_too_fast_for_watch_gives_a_warning(evergrow, stall):
    whole = Path(write_video("clip.mkv", frames(SHOWN))).read_bytes()
    Path("cut.mkv").write_bytes(whole[: len(whole) // 2])
    assert "cut short" not in evergrow("predict stall clip.mkv").err
    assert "of its 8 seconds" in evergrow("predict stall cut.mkv").err
    assert "No answer lasted" in evergrow("watch stall clip.mkv --every 2").err


def test_a_clip_teaches_its_most_varied_frames_which_count_once(evergrow, stall):
    def clip(name, seed):
        shapes = np.random.default_rng(seed).integers(-40, 40, (20, 4, 4, 3)).repeat(16, 1).repeat(16, 2)
        views = (np.array(COLOURS["white"]) - 40 + shapes).clip(0, 255).astype(np.uint8)
        return write_video(name, [*np.zeros((5, 64, 64, 3), np.uint8), *views[:1].repeat(60, 0), *views[1:]])

    assert evergrow("learn stall --label white", clip("white.mp4", 0)).status == 0
    model = Classifier.load("stall")
    times = [float(each.name.partition("#t=")[2]) for each in model.examples() if each.label == "white"]
    assert len(times) == 12
    assert min(times) >= 0.5
    assert sum(time < 6.5 for time in times) <= 1
    assert model.audit().checked == stall.audit().checked
    assert model.info()["estimated_per_class"]["white"] is None
    assert model.learn(clip("other.mp4", 1), label="white").audit().checked == stall.audit().checked + 2
    assert model.learn("white.mp4", label="white").review.already_learned == 12
    assert model.rebuild(".").info()["images"]["white"] == 24
    assert model.forget("white.mp4").info()["images"]["white"] == 12


def test_watch_reports_each_thing_once_without_flicker_and_encodes_little(evergrow, stall, monkeypatch):
    glimpse = [*frames(["cyan"], 0.3)]
    write_video("clip.mp4", [*frames(SHOWN[:2]), *glimpse, *frames(SHOWN[1:])])
    encoded = []
    real = Session.run
    monkeypatch.setattr(Session, "run", lambda self, pixels: encoded.append(len(pixels)) or real(self, pixels))
    reported = lines(evergrow("watch stall clip.mp4 --precision float32"))
    assert [(line["label"], round(line["time"])) for line in reported] == [*zip(SHOWN, [0, 2, 6, 8], strict=True)]
    assert sum(encoded) == 6 + 5  # each picture, and then the mean of each that stays


def test_each_cell_is_watched_separately(stall):
    halves = zip(frames(["red", "red"]), frames(["blue", "green"]), strict=True)
    reported = stall.watch(write_video("tray.mp4", map(np.hstack, halves)), grid=(1, 2))
    assert [(best.label, best.box[0]) for best in reported] == [("red", 0), ("blue", 0.5), ("green", 0.5)]


def test_watch_outlasts_its_stream_takes_up_a_correction_and_tells_no_password(evergrow, stall, caplog, monkeypatch):
    monkeypatch.setattr(live, "SECONDS_BETWEEN_TRIES", 0.05)
    with streaming("red") as port:
        reported = stall.watch(f"http://me:secret@127.0.0.1:{port}/secret/cam?user=me@home&key=secret", every=0.02)
        first = next(reported)
        assert (first).label == "red"
        assert first.path == f"http://127.0.0.1:{port}"
    until(lambda: "refused" in caplog.text)
    with streaming("blue", port), closing(reported):
        assert next(reported).label == "blue"
        evergrow("rename stall blue navy")
        time.sleep(1)  # as a slow reader would, which must then get a new frame and no backlog
        last = next(reported)
        assert (last).label == "navy"
        assert time.time() - last.time < 1
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://me:p@ss@camera:554/live", "rtsp://camera:554"),
        ("http://camera/video?user=me@home.example&password=secret", "http://camera"),
        ("rtmp://camera/live/secret-key", "rtmp://camera"),
        ("srt://[::1]:9000?passphrase=secret", "srt://[::1]:9000"),
        ("udp://@:5000", "udp://:5000"),
    ],
)
def test_only_a_streams_scheme_host_and_port_are_shown(address, shown):
    assert live.without_secrets(address) == shown


def test_a_password_that_is_mistaken_for_the_host_is_not_shown(caplog):
    with streaming("red") as port:
        pass  # nothing listens on this port afterwards
    reader = live._Reader(f"http://me:p@127.0.0.1:{port}#rest@camera/live")
    until(lambda: "sends no frames" in caplog.text)
    reader.is_closed = True
    assert "127.0.0.1" not in caplog.text


@pytest.mark.parametrize(("trusted", "host"), [(False, "IP:127.0.0.1"), (True, "DNS:other.example")])
def test_a_stream_whose_certificate_fails_is_sent_nothing(caplog, monkeypatch, tmp_path, trusted, host):
    certificate = self_signed(tmp_path, host)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    requests = []
    with streaming("red", certificate=certificate, requests=requests) as port:
        reader = live._Reader(f"https://me:secret@127.0.0.1:{port}/cam")
        until(lambda: "SSL_CERT_FILE" in caplog.text or any(requests))
        reader.is_closed = True
    assert not any(requests)


def test_a_stream_whose_certificate_is_trusted_is_watched_without_warnings(stall, monkeypatch, tmp_path, recwarn):
    certificate = self_signed(tmp_path, "IP:127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with streaming("red", certificate=certificate) as port, closing(stall.watch(f"https://127.0.0.1:{port}")) as watch:
        assert next(watch).label == "red"
    assert not [warning for warning in recwarn if warning.filename == live.__file__]


def test_a_trusted_stream_that_stops_is_not_blamed_on_its_certificate(caplog, monkeypatch, tmp_path):
    certificate = self_signed(tmp_path, "IP:127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with streaming("red", certificate=certificate) as port:
        reader = live._Reader(f"https://127.0.0.1:{port}")
        reader.take()
    until(lambda: "sends no frames" in caplog.text)
    reader.is_closed = True
    assert "the connection was closed" in caplog.text
    assert "certificate" not in caplog.text


def test_an_hls_stream_whose_segments_are_not_trusted_says_where_the_certificate_goes(caplog, monkeypatch, tmp_path):
    certificate = self_signed(tmp_path, "IP:127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    write_video(str(tmp_path / "live.m3u8"), frames(["red"]), "hls")
    with hosted(tmp_path, certificate) as address:
        reader = live._Reader(f"{address}live.m3u8")
        until(lambda: "sends no frames" in caplog.text)
        reader.is_closed = True
    assert "/etc/pki/tls/cert.pem" in caplog.text


def test_a_folder_that_was_away_for_a_moment_reports_only_its_new_photos(tmp_path, monkeypatch):
    folder = write_folders(tmp_path / "camera", ["red"])
    between_listings = [
        lambda: folder.rename(tmp_path / "away"),
        lambda: (tmp_path / "away").rename(folder),
        lambda: (folder / "new.png").write_bytes(png("blue")),
    ]
    monkeypatch.setattr(arrivals.time, "sleep", lambda _: between_listings and between_listings.pop(0)())
    assert next(arrivals.arrivals(folder, 4)) == {str(folder / "new.png"): True}


def test_a_folder_gives_each_new_photo_once_it_is_whole(stall, caplog, monkeypatch):
    monkeypatch.setattr(arrivals, "SECONDS_FOR_A_WRITER", 3)
    caplog.set_level("INFO")
    with closing(stall.watch("first")) as reported, ThreadPoolExecutor(1) as pool:
        first = pool.submit(next, reported)
        until(lambda: "Watching first" in caplog.text)
        with Path("first/latest.png").open("wb", buffering=0) as file:
            file.write(png("blue")[:500])
            time.sleep(1)
            file.write(png("blue")[500:])
        assert first.result(30).path == str(Path("first/latest.png"))
        assert first.result().label == "blue"
        Image.open("second/blue/1.png").save("first/latest.png")
        Path("first/broken.jpg").write_text("junk")
        assert isinstance(next(reported), ImageError)
        Path("second/cyan").rename("first/cyan")
        assert [next(reported).label for _ in range(6)] == ["cyan"] * 6
        Path("first/red/0.png").chmod(0o600)
        shutil.rmtree("first/cyan")
        again = pool.submit(next, reported)
        time.sleep(1)
        Path("first/cyan").mkdir()
        Path("first/cyan/0.png").write_bytes(png("cyan"))
        assert again.result(30).path == str(Path("first/cyan/0.png"))
