"""Compare a model's answers on a video and in a browser with its answers on the same photos in Python.

    python benchmarks/outside.py grocery

- `video` runs `watch` on a noisy video that shows two test photos per class, in a random order.
- `memory` runs `watch` on every frame of a long video, and reports whether the memory grows. It needs Linux.
- `web` runs the web export in Chromium. It needs playwright, and npm for the export.
"""

import argparse
import resource
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import av
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from embedding_cache import cache_embeddings
from evergrow import Classifier
from evergrow.encoders.session import Session

FRAMES_PER_SECOND = 25
SECONDS_PER_PHOTO = 2
VIDEO_SIZE = 224
NOISE_STD = 8
"""The standard deviation of the noise in each pixel of a video, in levels from 0 to 255."""

LONG_VIDEO_FRAMES = 100_000
LONG_VIDEO_FRAMES_PER_PHOTO = 500
LONG_VIDEO_SIZE = 96

WEB_PHOTOS = 100
PREDICT_IN_BROWSER = """async (names) => {
    const evergrow = await import("./evergrow.js");
    const model = await evergrow.load();
    const labels = [];
    const started = performance.now();
    for (const name of names) {
        const response = await fetch(name);
        const prediction = await model.predict(await response.blob());
        labels.push(prediction.label);
    }
    const secondsPerPhoto = (performance.now() - started) / 1000 / names.length;
    return [labels, secondsPerPhoto];
}"""


def noisy_frames(files: Iterable[Path], frames_per_photo: int, size: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for file in files:
        still = np.asarray(Image.open(file).convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
        for _ in range(frames_per_photo):
            yield (still + rng.normal(0, NOISE_STD, still.shape)).clip(0, 255).astype(np.uint8)


def write_video(video_file: Path, photos: Iterable[Path], frames_per_photo: int, size: int) -> Path:
    with av.open(video_file, "w") as container:
        options = {"preset": "veryfast", "crf": "20"}
        stream = container.add_stream("h264", FRAMES_PER_SECOND, options, width=size, height=size)
        for frame in noisy_frames(photos, frames_per_photo, size):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return video_file


def video(model: Classifier, test_files: list[Path], scratch: Path) -> None:
    photos = []
    for _, class_files in groupby(test_files, lambda file: file.parent):
        photos += list(class_files)[:2]
    photos = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]
    frames_per_photo = SECONDS_PER_PHOTO * FRAMES_PER_SECOND
    clip = write_video(scratch / "short.mp4", photos, frames_per_photo, VIDEO_SIZE)
    with patch.object(Session, "run", autospec=True, side_effect=Session.run) as encoder_calls:
        reports = list(model.watch(clip))

    report_counts = np.bincount([int(report.time // SECONDS_PER_PHOTO) for report in reports], minlength=len(photos))
    print(f"Of {len(photos)} photos, {(report_counts == 1).sum()} are reported once.")
    print(f"{(report_counts > 1).sum()} are reported more often.")
    print(f"The other {(report_counts == 0).sum()} keep the answer of the photo before them.")

    # `watch` reports only changes, so its answer for a photo is the last report before that photo ends.
    watched = []
    for index in range(len(photos)):
        end_time = SECONDS_PER_PHOTO * (index + 1)
        watched.append([report for report in reports if report.time < end_time][-1])
    for title, answers in {"watched": watched, "as clean photos": model.predict(photos)}.items():
        accuracy = fmean(answer.label == file.parent.name for answer, file in zip(answers, photos, strict=True))
        print(f"Right, {title}: {100 * accuracy:.1f} %.")
        print(f"Called unknown, {title}: {100 * fmean(answer.unknown for answer in answers):.1f} %.")
    encoded_share = encoder_calls.call_count / (len(photos) * frames_per_photo)
    print(f"Encoded: {100 * encoded_share:.1f} % of the frames.", flush=True)


def memory(model: Classifier, test_files: list[Path], scratch: Path) -> None:
    photos = test_files[::4][: LONG_VIDEO_FRAMES // LONG_VIDEO_FRAMES_PER_PHOTO]
    clip = write_video(scratch / "long.mp4", photos, LONG_VIDEO_FRAMES_PER_PHOTO, LONG_VIDEO_SIZE)
    frame_count = len(photos) * LONG_VIDEO_FRAMES_PER_PHOTO
    megabytes_by_fifth = {}
    for report in model.watch(clip, every=0):
        fifth = int(5 * report.time * FRAMES_PER_SECOND / frame_count)
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        megabytes_by_fifth[fifth] = f"{resident_pages * resource.getpagesize() / 1e6:.0f}"
    print(f"MB in each fifth of {frame_count:,} frames: {', '.join(megabytes_by_fifth.values())}.")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args: object) -> None:
        pass


def web(model: Classifier, test_files: list[Path], scratch: Path) -> None:
    photos = [test_files[index * len(test_files) // WEB_PHOTOS] for index in range(WEB_PHOTOS)]
    site = scratch / "site"
    export = model.export(site, web=True)
    names = [f"{number}{file.suffix}" for number, file in enumerate(photos)]
    for file, name in zip(photos, names, strict=True):
        shutil.copy(file, site / name)

    handler = partial(QuietHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/model.json")  # any page from which the files can be fetched
        labels, seconds = page.evaluate(PREDICT_IN_BROWSER, names)

    same_count = sum(label == own.label for label, own in zip(labels, model.predict(photos), strict=True))
    print(f"The browser gives Python's label for {same_count} of {len(photos)} photos, in {seconds:.1f} s each.")
    print(f"The folder takes {export.size / 1e6:.0f} MB.")


def main() -> None:
    cases = {"video": video, "memory": memory, "web": web}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--cache", type=Path, help="a file that keeps the training photos' embeddings for the next run")
    options = parser.parse_args()
    test_files = sorted(options.data.glob("test/*/*"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        with cache_embeddings(options.cache):
            Classifier(device="cpu", precision="float32").learn(options.data / "train").save(folder)
        for name in options.only:
            model = Classifier.load(folder, device="cpu", precision="float32")
            cases[name](model, test_files, Path(scratch))


if __name__ == "__main__":
    main()
