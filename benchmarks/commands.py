"""Measure the time and memory of whole commands, on random photos.

    python benchmarks/commands.py --only waits

- `waits` times `predict` from a cold start, with a model's folder and with its two ONNX exports.
- `sizes` shows how `learn` and `predict` scale to 10,000 images and 1,000 classes, at an image size of 64 px.
- `large` compares the speed on photos of 12 megapixels with that on small ones. It needs the package pillow-heif.
"""

import argparse
import io
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from timeit import timeit

from PIL import Image

from evergrow import Classifier
from evergrow.cli.text import table
from measuring import describe_machine, median_and_range, run_evergrow, run_python, write_photos

ROUNDS = 3
WAITS_PHOTOS = 60
LARGE_PHOTOS = 48
SIZES = [(1000, 100), (10_000, 100), (10_000, 1000)]
"""The numbers of images and of classes for `sizes`."""


def waits(root: Path, recipe: str) -> str:
    photos = write_photos(root / "many", WAITS_PHOTOS)
    model = root / "model"
    float32_file = root / "float32.onnx"
    int8_file = root / "int8.onnx"
    run_evergrow("learn", model, photos, "--recipe", recipe, "--per-class", 2, "--epochs", 1)
    run_evergrow("export", model, float32_file)
    run_evergrow("export", model, int8_file, "--int8")

    commands = {
        "--help": partial(run_evergrow, "--help"),
        "Python importing torch": partial(run_python, "-c", "import torch"),
    }
    for title, path in {"one photo": photos / "0/0.jpg", f"{WAITS_PHOTOS} photos": photos}.items():
        predict = partial(run_evergrow, "predict", model, path)
        commands[f"{title}, the folder"] = predict
        commands[f"{title}, the folder in float32"] = partial(predict, "--precision", "float32")
        for file in (float32_file, int8_file):
            megabytes = file.stat().st_size / 1e6
            commands[f"{title}, {file.name} of {megabytes:.0f} MB"] = partial(run_evergrow, "predict", file, path)

    usages = defaultdict(list)
    for _ in range(ROUNDS):
        for title, command in commands.items():
            usages[title].append(command())
    rows = [["", "s", "GB"]]
    for title, runs in usages.items():
        peak = max(run.peak_gigabytes for run in runs)
        rows.append([title, median_and_range([run.seconds for run in runs]), f"{peak:.2f}"])
    return table(rows, "<>>")


def sizes(root: Path, recipe: str) -> str:
    rows: list[list[object]] = [["images", "classes", "learn, s", "GB", "predict, s", "GB", "model, MB"]]
    for image_count, class_count in SIZES:
        photos = write_photos(root / f"photos-{image_count}-{class_count}", image_count, classes=class_count)
        model = root / f"model-{image_count}-{class_count}"
        learning = run_evergrow("learn", model, photos, "--recipe", recipe, "--image-size", 64)
        megabytes = sum(file.stat().st_size for file in model.rglob("*") if file.is_file()) / 1e6
        predicting = run_evergrow("predict", model, photos)
        figures = [*learning, *predicting, megabytes]
        rows.append([image_count, class_count, *(f"{figure:.2f}" for figure in figures)])
    return table(rows, ">" * 7)


def large(root: Path, recipe: str) -> str:
    small = write_photos(root / "small", LARGE_PHOTOS, (224, 224))
    jpeg = write_photos(root / "jpeg", LARGE_PHOTOS, (4032, 3024))
    heic = write_heic_copies(jpeg / "0/0.jpg", root / "heic")
    folders = {"JPEG of 224 px": small, "JPEG of 12 megapixels": jpeg, "HEIC of 12 megapixels": heic}

    model = Classifier(recipe)
    model.embed(small)  # to warm up
    relative_speeds = defaultdict(list)
    for _ in range(ROUNDS):
        seconds = {folder: timeit(partial(model.embed, folder), number=1) for folder in folders.values()}
        for folder in folders.values():
            relative_speeds[folder].append(seconds[small] / seconds[folder])

    rows = [["", "MB", "speed"]]
    for title, folder in folders.items():
        megabytes = next(folder.rglob("*.*")).stat().st_size / 1e6
        rows.append([title, f"{megabytes:.1f}", median_and_range(relative_speeds[folder])])
    return table(rows, "<>>")


def write_heic_copies(photo: Path, folder: Path) -> Path:
    """Encoding HEIC is slow, so all the files have the same content."""
    import pillow_heif

    content = io.BytesIO()
    pillow_heif.from_pillow(Image.open(photo)).save(content, quality=40, enc_params={"preset": "ultrafast"})
    folder.mkdir()
    for number in range(LARGE_PHOTOS):
        (folder / f"{number}.heic").write_bytes(content.getvalue())
    return folder


def main() -> None:
    cases = {"waits": waits, "sizes": sizes, "large": large}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            print("", cases[name](Path(scratch), options.recipe), sep="\n", flush=True)


if __name__ == "__main__":
    main()
