"""Compare the speed of every interface with that of the encoder alone, on the same photos.

    python benchmarks/interfaces.py grocery/train --count 500

The encoder starts from decoded pixels in a running process. Each command's time includes its start, and the server's
times do not. The encoder is timed again between the interfaces, because a shared machine's speed drifts.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from timeit import timeit

import httpx2

from evergrow import Classifier
from evergrow.cli.options import parse_settings
from evergrow.data.images.batches import batches, in_groups
from evergrow.data.images.transforms import centred
from measuring import describe_machine, files_by_class, folder_labels, run_evergrow
from serving import post, served

ENCODER_PHOTOS = 48
PHOTOS_PER_UPLOAD = 25
"""The page sends this many photos per request."""


@dataclass(frozen=True)
class Job:
    """A folder of labelled photos, and a model that has learned other photos of the same classes."""

    root: Path
    photos: Path
    files: list[Path]
    model: Path
    options: list[str]
    """The command-line options that create such a model."""

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    @contextmanager
    def server(self) -> Iterator[httpx2.Client]:
        with served(shutil.copytree(self.model, self.scratch() / "model")) as client:
            yield client


def prepare(root: Path, data: Path, count: int, recipe: str, settings: list[str]) -> Job:
    """Copy whole classes until there are `count` photos. The model learns two further photos of each class."""
    taught = []
    files: list[Path] = []
    for class_files in files_by_class(data):
        if len(files) < count:
            taught += class_files[:2]
            files += class_files[2:]
    copies = []
    for file in files[:count]:
        folder = root / "photos" / file.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        copies.append(Path(shutil.copy(file, folder)))
    Classifier(recipe, **parse_settings(settings)).learn(taught, folder_labels(taught)).save(root / "model")
    options = ["--recipe", recipe, *(f"--set={setting}" for setting in settings)]
    return Job(root, root / "photos", copies, root / "model", options)


def encoder_timer(job: Job) -> Callable[[], float]:
    """Return a function that measures the encoder's seconds per photo."""
    encoder = Classifier.load(job.model)._loaded.encoder
    view = centred(**encoder.preprocessing.framing())
    groups = in_groups(range(min(ENCODER_PHOTOS, len(job.files))), encoder.batch_size)
    pixels = [batch.pixels for batch in batches(job.files, view, groups, encoder.preprocessing.image_size)]

    def seconds_per_photo() -> float:
        return timeit(lambda: list(map(encoder.encode, pixels)), number=1) / sum(map(len, pixels))

    seconds_per_photo()  # to warm up
    return seconds_per_photo


# Each interface returns its seconds for all the photos.


def in_python(job: Job) -> float:
    return timeit(partial(Classifier.load(job.model).predict, job.photos), number=1)


def command(name: str, job: Job) -> float:
    return run_evergrow(name, job.model, job.photos).seconds


def learn(job: Job) -> float:
    return run_evergrow("learn", job.scratch() / "model", job.photos, *job.options).seconds


def audit(job: Job) -> float:
    """An audit encodes nothing, so the model has to learn the photos first."""
    model = shutil.copytree(job.model, job.scratch() / "model")
    run_evergrow("learn", model, job.photos)
    return run_evergrow("audit", model).seconds


def watch(job: Job) -> float:
    """Move all the photos into a watched folder at once."""
    watched = job.scratch()
    arriving = shutil.copytree(job.photos, job.scratch() / "photos")
    arguments = [sys.executable, "-m", "evergrow", "watch", job.model, watched]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "Watching" in line)
            started = time.perf_counter()
            arriving.rename(watched / "photos")
            assert len(list(islice(process.stdout, len(job.files)))) == len(job.files)
            return time.perf_counter() - started
        finally:
            process.terminate()


def http(clients: int, job: Job) -> float:
    contents = [file.read_bytes() for file in job.files]
    with job.server() as client, ThreadPoolExecutor(clients) as pool:
        return timeit(lambda: list(pool.map(partial(post, client, "predict"), contents)), number=1)


def upload(with_labels: bool, job: Job) -> float:
    """Send the photos as the page does, and wait until the server has guessed or learned all of them."""
    with job.server() as client:
        started = time.perf_counter()
        groups = in_groups(job.files, PHOTOS_PER_UPLOAD)
        for group in groups:
            fields = {"label": folder_labels(group), "more_follow": group is not groups[-1]} if with_labels else {}
            images = [("images", (file.name, file.read_bytes())) for file in group]
            client.post("/api/inbox", files=images, data=fields).raise_for_status()
        while not client.get("/api/page/status").json()["is_settled"]:
            time.sleep(0.1)
        return time.perf_counter() - started


INTERFACES: dict[str, Callable[[Job], float]] = {
    "python": in_python,
    "predict": partial(command, "predict"),
    "evaluate": partial(command, "evaluate"),
    "suggest": partial(command, "suggest"),
    "learn": learn,
    "audit": audit,
    "watch": watch,
    "http-1": partial(http, 1),
    "http-8": partial(http, 8),
    "upload": partial(upload, False),
    "upload-labelled": partial(upload, True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with CLASS/PHOTO")
    parser.add_argument("--count", type=int, default=500, help="the number of photos")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a recipe's setting")
    parser.add_argument("--only", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        job = prepare(Path(scratch), options.data, options.count, options.recipe, options.set)
        print(describe_machine())
        time_encoder = encoder_timer(job)
        count = len(job.files)
        print(f"| {count} photos | s | Photos per second | The encoder's | Ratio |\n|---|---:|---:|---:|---:|")
        before = time_encoder()
        for name in options.only:
            seconds = INTERFACES[name](job)
            after = time_encoder()
            encoder_rate = 2 / (before + after)
            rate = count / seconds
            print(
                f"| {name} | {seconds:.1f} | {rate:.1f} | {encoder_rate:.1f} | {rate / encoder_rate:.2f} |", flush=True
            )
            before = after


if __name__ == "__main__":
    main()
