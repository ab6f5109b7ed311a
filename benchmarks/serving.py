"""`evergrow serve` on loopback, beside the library: throughput, one request, one correction, and memory."""

import argparse
import io
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx2
import numpy as np
from PIL import Image

from evergrow import Classifier
from evergrow.data.images.formats import CachedEmbedding, ImageBytes
from evergrow.model.examples import as_stored
from evergrow.model.photos import short_hash

CLIENTS, ROUNDS, REPEATS = 16, 3, 7


def photo(number: int, size: tuple[int, int] = (640, 480)) -> bytes:
    coarse = np.random.default_rng(number).integers(256, size=(24, 32, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def with_feature(model: Classifier, number: int, kind: int) -> ImageBytes:
    """Speed does not depend on what was learned, so a photo comes with a random feature near that of its kind."""
    loaded, rng, content = model._loaded, np.random.default_rng([1, number]), photo(10**6 + number, (32, 24))
    width = loaded.embedding_width
    feature = (np.random.default_rng(kind).normal(size=width) + rng.normal(size=width) / 2) / width**0.5
    known = CachedEmbedding(
        short_hash(content), loaded.embedding_space, as_stored(feature), as_stored(rng.uniform(1, 99, 33))
    )
    return ImageBytes(f"{number}.jpg", content, measured=known)


def write_model(folder: Path, classes: int, per_class: int = 2, **settings: int) -> Path:
    model, kinds = Classifier(**settings), np.arange(per_class * classes) // per_class
    photos = [with_feature(model, number, kind) for number, kind in enumerate(kinds)]
    model.learn(photos, [f"class {kind}" for kind in kinds]).save(folder)
    return folder


@contextmanager
def served(model: Path) -> Iterator[httpx2.Client]:
    command = [sys.executable, "-m", "evergrow", "serve", str(model), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(1) as pool:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.]+:\d+", line)))
            pool.submit(server.stderr.read)  # or its warnings would fill the pipe
            with httpx2.Client(base_url=address, timeout=600, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def post(client: httpx2.Client, route: str, content: bytes, **fields: str) -> None:
    response = client.post(f"/api/{route}", files={"images": ("photo.jpg", content)}, data=fields)
    assert response.status_code == 200, response.text


def by_many_clients(client: httpx2.Client, photos: list[bytes]) -> None:
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda content: post(client, "predict", content), photos))


def medians(rounds: int, *works: Callable[[], object]) -> list[float]:
    """Give the seconds of each. They take turns, so that a change in the machine's speed falls on all alike."""
    seconds: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, seconds, strict=True):
            started = time.perf_counter()
            work()
            own.append(time.perf_counter() - started)
    return list(map(median, seconds))


def predicting(root: Path, images: int) -> None:
    photos, model = list(map(photo, range(images))), write_model(root / "predicting", 10)
    (folder := root / "photos").mkdir()
    for number, content in enumerate(photos):
        (folder / f"{number}.jpg").write_bytes(content)
    own = Classifier.load(model)
    with served(model) as client:
        library, server = medians(
            REPEATS, lambda: own.predict(folder / "0.jpg"), lambda: post(client, "predict", photos[0])
        )
        print(
            f"One photo: {library:.3f} s by predict, {server:.3f} s by request, {server / library:.2f} times as long."
        )
        library, server = medians(ROUNDS, lambda: own.predict(folder), lambda: by_many_clients(client, photos))
        rates = f"{images / library:.2f} by predict on a folder, {images / server:.2f} by {CLIENTS} clients"
        print(f"Images a second: {rates}, {100 * library / server:.0f} %.", flush=True)


def correcting(root: Path, classes: int) -> None:
    labels = iter([f"class {number % 2}" for number in range(1 + REPEATS)])
    with served(write_model(root / f"correcting-{classes}", classes)) as client:

        def move() -> None:
            post(client, "learn", photo(0), label=next(labels))

        move()
        prediction, correction = medians(REPEATS, lambda: post(client, "predict", photo(1)), move)
        print(f"{classes} classes: a prediction takes {prediction:.2f} s, and moving a photo {correction:.2f} s.")


def memory(root: Path, requests: int) -> None:
    """The model takes 16 px, so that the requests take minutes and not hours."""
    with served(write_model(root / "memory", 10, image_size=16)) as client:
        sizes = []
        for part in range(5):
            by_many_clients(client, [photo(part * requests + number, (160, 120)) for number in range(requests // 5)])
            sizes.append(float(re.search(r"^process_resident_memory_bytes (.*)", client.get("/metrics").text, re.M)[1]))
        print(f"MB after each fifth of {requests:,} requests: {', '.join(f'{size / 1e6:.0f}' for size in sizes)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(cases := ["predicting", "correcting", "memory"]), default=cases)
    parser.add_argument("--images", type=int, default=48)
    parser.add_argument("--requests", type=int, default=10_000)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "predicting" in asked.only:
            predicting(Path(scratch), asked.images)
        for count in (10, 1000) if "correcting" in asked.only else ():
            correcting(Path(scratch), count)
        if "memory" in asked.only:
            memory(Path(scratch), asked.requests)
