"""A model out in the world, against the same model on single photos: `watch` on a video, and the web export."""

import argparse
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

from evergrow import Classifier
from evergrow.encoders.session import Session
from remembering import remembering

RATE, SECONDS, SIDE, NOISE = 25, 2, 224, 8
LONG_FRAMES, WEB_PHOTOS = 100_000, 100
IN_THE_BROWSER = """async (names) => {
    const model = await (await import("./evergrow.js")).load();
    const [labels, started] = [[], performance.now()];
    for (const name of names) labels.push((await model.predict(await (await fetch(name)).blob())).label);
    return [labels, (performance.now() - started) / 1000 / names.length];
}"""


def frames(files: Iterable[Path], each: int, side: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for file in files:
        still = np.asarray(Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BICUBIC))
        yield from ((still + rng.normal(0, NOISE, still.shape)).clip(0, 255).astype(np.uint8) for _ in range(each))


def write_video(file: Path, arrays: Iterable[np.ndarray], side: int) -> Path:
    with av.open(file, "w") as container:
        stream = container.add_stream("h264", RATE, {"preset": "veryfast", "crf": "20"}, width=side, height=side)
        for array in arrays:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(array, "rgb24")))
        container.mux(stream.encode())
    return file


def video(model: Classifier, files: list[Path], root: Path) -> None:
    """It shows two photos of each class, in a random order."""
    files = [file for _, own in groupby(files, lambda file: file.parent) for file in list(own)[:2]]
    files = [files[at] for at in np.random.default_rng(0).permutation(len(files))]
    truth, clip = (
        [file.parent.name for file in files],
        write_video(root / "a.mp4", frames(files, SECONDS * RATE, SIDE), SIDE),
    )
    with patch.object(Session, "run", autospec=True, side_effect=Session.run) as run:
        reports = list(model.watch(clip))
    shown = [
        max((each for each in reports if each.time < SECONDS * (at + 1)), key=lambda each: each.time)
        for at in range(len(files))
    ]
    counts = np.bincount([int(each.time // SECONDS) for each in reports], minlength=len(files))
    print(f"Of {len(files)} photos, {(counts == 1).sum()} are reported once, and {(counts > 1).sum()} more often.")
    print(f"The other {(counts == 0).sum()} have the answer of the photo before them.")
    for title, answers in ("watched", shown), ("singly", model.predict(files)):
        print(
            f"Right, {title}: {100 * fmean(best.label == own for best, own in zip(answers, truth, strict=True)):.1f} %."
        )
        print(f"Called unknown, {title}: {100 * fmean(best.unknown for best in answers):.1f} %.")
    print(f"Encoded: {100 * run.call_count / (len(files) * SECONDS * RATE):.1f} % of the frames.", flush=True)


def memory(model: Classifier, files: list[Path], root: Path) -> None:
    """It looks at every frame of a small video, whose photo changes every 500."""
    clip = write_video(root / "long.mp4", frames(files[::4][: LONG_FRAMES // 500], 500, 96), 96)
    sizes = {}
    for report in model.watch(clip, every=0):
        sizes[int(5 * report.time * RATE / LONG_FRAMES)] = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
    print(f"MB in each fifth of {LONG_FRAMES:,} frames: {', '.join(f'{size / 1e6:.0f}' for size in sizes.values())}.")


def web(model: Classifier, files: list[Path], root: Path) -> None:
    files, site = [files[at * len(files) // WEB_PHOTOS] for at in range(WEB_PHOTOS)], root / "site"
    size = model.export(site, web=True).size
    names = [Path(shutil.copy(file, site / f"{number}{file.suffix}")).name for number, file in enumerate(files)]
    handler = partial(type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None}), directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/model.json")
        labels, seconds = page.evaluate(IN_THE_BROWSER, names)
    same = sum(label == best.label for label, best in zip(labels, model.predict(files), strict=True))
    print(f"The browser gives Python's label for {same} of {len(files)} photos, in {seconds:.1f} s each.")
    print(f"The folder takes {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    cases = {"video": video, "memory": memory, "web": web}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--cache", type=Path, help="a file that keeps the training photos' features for the next run")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        with remembering(asked.cache):
            Classifier(device="cpu", precision="float32").learn(asked.data / "train").save(Path(scratch, "model"))
        for case in asked.only:
            opened = Classifier.load(Path(scratch, "model"), device="cpu", precision="float32")
            cases[case](opened, sorted(asked.data.glob("test/*/*")), Path(scratch))
