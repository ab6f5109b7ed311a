"""Times `evergrow serve` on loopback against the library: throughput, one request, one change, and memory."""

import argparse
import io
import itertools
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
from timeit import timeit

import httpx2
import numpy as np
from PIL import Image

from evergrow import Classifier
from evergrow.data.images.formats import ImageBytes
from evergrow.model.examples import as_stored
from evergrow.view import CachedEmbedding, short_hash

CLIENTS = 16
ROUNDS = 3
REPEATS = 7
SKETCH_WIDTH = 33
UPLOADED_PHOTOS = 200


def photo(number: int, size: tuple[int, int] = (640, 480)) -> bytes:
    coarse = np.random.default_rng(number).integers(256, size=(24, 32, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(file, "JPEG")
    return file.getvalue()


def embedded_photos(
    model: Classifier, class_indices: np.ndarray, first_number: int = 0
) -> tuple[list[ImageBytes], list[CachedEmbedding]]:
    """Return small photos, each with a random embedding near that of its class. Encoding them would take too long."""
    width = model.embed([]).shape[1]
    space = model.view().embedding_space
    photos = []
    embeddings = []
    for number, class_index in enumerate(class_indices, first_number):
        rng = np.random.default_rng([1, number])
        class_centre = np.random.default_rng(class_index).normal(size=width)
        embedding = (class_centre + rng.normal(size=width) / 2) / width**0.5
        sketch = rng.uniform(1, 99, SKETCH_WIDTH)
        content = photo(10**6 + number, (32, 24))
        photos.append(ImageBytes(f"{number}.jpg", content))
        embeddings.append(CachedEmbedding(short_hash(content), space, as_stored(embedding), as_stored(sketch)))
    return photos, embeddings


def write_model(folder: Path, class_count: int, per_class: int = 2, **settings: int) -> Path:
    model = Classifier(**settings)
    class_indices = np.arange(per_class * class_count) // per_class
    photos, embeddings = embedded_photos(model, class_indices)
    by_photo = {cached.photo: cached for cached in embeddings}
    model.embedding_cache = lambda space, photo_hash: by_photo[photo_hash]
    model.learn(photos, [f"class {index}" for index in class_indices]).save(folder)
    return folder


@contextmanager
def served(model: Path) -> Iterator[httpx2.Client]:
    command = [sys.executable, "-m", "evergrow", "serve", str(model), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(1) as pool:
        try:
            matches = (re.search(r"http://[\d.]+:\d+", line) for line in server.stderr)
            address = next(match[0] for match in matches if match)
            pool.submit(server.stderr.read)  # otherwise its warnings would fill the pipe
            with httpx2.Client(base_url=address, timeout=600, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def post(client: httpx2.Client, route: str, content: bytes, **fields: str) -> None:
    response = client.post(f"/api/{route}", files={"images": ("photo.jpg", content)}, data=fields)
    assert response.status_code == 200, response.text


def predict_concurrently(client: httpx2.Client, photos: list[bytes]) -> None:
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda content: post(client, "predict", content), photos))


def median_seconds(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """Time each job. The jobs take turns, so that a change in the machine's speed affects them all alike."""
    seconds = [[] for _ in jobs]
    for _ in range(rounds):
        for job, times in zip(jobs, seconds, strict=True):
            started = time.perf_counter()
            job()
            times.append(time.perf_counter() - started)
    return [median(times) for times in seconds]


def time_predictions(root: Path, photo_count: int) -> None:
    photos = [photo(number) for number in range(photo_count)]
    folder = root / "photos"
    folder.mkdir()
    for number, content in enumerate(photos):
        (folder / f"{number}.jpg").write_bytes(content)
    model_folder = write_model(root / "predicting", 10)
    model = Classifier.load(model_folder)

    with served(model_folder) as client:
        library, server = median_seconds(
            REPEATS, lambda: model.predict(folder / "0.jpg"), lambda: post(client, "predict", photos[0])
        )
        print(f"One photo: {library:.3f} s in Python, and {server:.3f} s by request.")
        library, server = median_seconds(
            ROUNDS, lambda: model.predict(folder), lambda: predict_concurrently(client, photos)
        )
        print(f"Photos per second: {photo_count / library:.2f} in Python, and {photo_count / server:.2f} by request.")


def time_correction(root: Path, class_count: int) -> None:
    labels = itertools.cycle(["class 0", "class 1"])
    with served(write_model(root / f"correcting-{class_count}", class_count)) as client:

        def move_photo() -> None:
            post(client, "learn", photo(0), label=next(labels))

        move_photo()
        prediction, correction = median_seconds(REPEATS, lambda: post(client, "predict", photo(1)), move_photo)
        print(f"{class_count} classes: a prediction takes {prediction:.2f} s, and moving a photo {correction:.2f} s.")


def time_naming(root: Path) -> None:
    """Time the changes that run the text tower, first while the server is idle and then while it encodes an upload."""
    with served(write_model(root / "naming", 10)) as client:

        def seconds_for(route: str, **body: object) -> float:
            return timeit(lambda: client.post(f"/api/{route}", json=body).raise_for_status(), number=1)

        renaming = seconds_for("rename", old="class 0", new="apple")
        adding = seconds_for("add", classes=["pear"])
        print(f"When idle, the first rename takes {renaming:.2f} s, and adding a name {adding:.2f} s.")
        images = [("images", (f"{number}.jpg", photo(number))) for number in range(UPLOADED_PHOTOS)]
        client.post("/api/inbox", files=images).raise_for_status()
        renaming = seconds_for("rename", old="class 1", new="lemon")
        adding = seconds_for("add", classes=["plum"])
        assert client.get("/api/page/status").json()["is_guessing"]
        print(f"During an upload, a rename takes {renaming:.2f} s, and adding a name {adding:.2f} s.")


def measure_memory(root: Path, request_count: int) -> None:
    """The model's images have 16 px, so that the requests take minutes and not hours."""
    megabytes = []
    with served(write_model(root / "memory", 10, image_size=16)) as client:
        for numbers in np.array_split(np.arange(request_count), 5):
            predict_concurrently(client, [photo(number, (160, 120)) for number in numbers])
            metrics = client.get("/metrics").text
            resident_bytes = float(re.search(r"^process_resident_memory_bytes (.*)", metrics, re.MULTILINE)[1])
            megabytes.append(f"{resident_bytes / 1e6:.0f}")
    print(f"MB after each fifth of {request_count:,} requests: {', '.join(megabytes)}.")


def main() -> None:
    cases = ["predicting", "correcting", "naming", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--images", type=int, default=48)
    parser.add_argument("--requests", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        if "predicting" in options.only:
            time_predictions(root, options.images)
        if "correcting" in options.only:
            time_correction(root, 10)
            time_correction(root, 1000)
        if "naming" in options.only:
            time_naming(root)
        if "memory" in options.only:
            measure_memory(root, options.requests)


if __name__ == "__main__":
    main()
