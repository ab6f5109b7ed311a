"""Whole commands: the wait for a folder's and an export's answers, and how time and memory grow with the data."""

import argparse
import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit

from PIL import Image

from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.encoders.hardware import choose_hardware
from jobs import spread
from photos import write_photos
from speed import describe

SIZES = (1000, 100), (10_000, 100), (10_000, 1000)
"""Images, and classes."""

MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A process starts with its parent's peak memory, so a small one stands in between."""
COMMAND = "-m", "evergrow"
ROUNDS, MANY, LARGE = 3, 60, 48


def run(*arguments: object) -> tuple[float, float]:
    """Give Python's seconds with these arguments, and its peak memory in GB."""
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, arguments)])
    seconds, peak = map(float, printed.split())
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def waits(root: Path, recipe: str) -> str:
    many, model = write_photos(root / "many", MANY), root / "model"
    run(*COMMAND, "learn", model, many, "--recipe", recipe, "--per-class", 2, "--epochs", 1)
    run(*COMMAND, "export", model, whole := root / "float32.onnx")
    run(*COMMAND, "export", model, small := root / "int8.onnx", "--int8")
    commands = {"--help": [*COMMAND, "--help"], "Python importing torch": ["-c", "import torch"]}
    for title, photos in ("one photo", many / "0/0.jpg"), (f"{MANY} photos", many):
        commands[f"{title}, the folder"] = [*COMMAND, "predict", model, photos, "--precision", "float32"]
        for file in whole, small:
            size = f"{file.stat().st_size / 1e6:.0f} MB"
            commands[f"{title}, {file.name} of {size}"] = [*COMMAND, "predict", file, photos]
    rounds = [[run(*arguments) for arguments in commands.values()] for _ in range(ROUNDS)]
    rows = [
        [title, spread([seconds for seconds, _ in runs]), f"{max(memory for _, memory in runs):.2f}"]
        for title, runs in zip(commands, zip(*rounds, strict=True), strict=True)
    ]
    return table([["", "s", "GB"], *rows], "<>>")


def sizes(root: Path, recipe: str) -> str:
    rows: list[list[object]] = [["images", "classes", "learn, s", "GB", "predict, s", "GB", "model, MB"]]
    for count, classes in SIZES:
        photos, model = write_photos(root / f"{count}-{classes}", count, classes=classes), root / f"m{count}-{classes}"
        learned = run(*COMMAND, "learn", model, photos, "--recipe", recipe, "--image-size", 64)
        megabytes = sum(file.stat().st_size for file in model.iterdir()) / 1e6
        figures = [*learned, *run(*COMMAND, "predict", model, photos), megabytes]
        rows.append([count, classes, *(f"{figure:.2f}" for figure in figures)])
    return table(rows, ">" * 7)


def large(root: Path, recipe: str) -> str:
    """Writing HEIC needs the package pillow-heif."""
    import pillow_heif

    folders = {"JPEG of 224 px": write_photos(root / "small", LARGE, (224, 224))}
    folders["JPEG of 12 megapixels"] = jpeg = write_photos(root / "jpeg", LARGE, (4032, 3024))
    (heic := folders.setdefault("HEIC of 12 megapixels", root / "heic")).mkdir()
    pillow_heif.from_pillow(Image.open(jpeg / "0/0.jpg")).save(
        content := io.BytesIO(), quality=40, enc_params={"preset": "ultrafast"}
    )
    for number in range(LARGE):
        (heic / f"{number}.heic").write_bytes(content.getvalue())
    (model := Classifier(recipe)).embed(root / "small")
    rounds = [[timeit(partial(model.embed, folder), number=1) for folder in folders.values()] for _ in range(ROUNDS)]
    rows = [
        [
            title,
            f"{next(folder.rglob('*.*')).stat().st_size / 1e6:.1f}",
            spread([each[0] / each[at] for each in rounds]),
        ]
        for at, (title, folder) in enumerate(folders.items())
    ]
    return table([["", "MB", "speed"], *rows], "<>>")


CASES = {"waits": waits, "sizes": sizes, "large": large}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    asked = parser.parse_args()
    print(describe(choose_hardware()))
    with tempfile.TemporaryDirectory() as folder:
        for case in asked.only:
            print("", CASES[case](Path(folder), asked.recipe), sep="\n", flush=True)
