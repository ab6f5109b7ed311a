"""Whole commands: the wait for `--help` and for one photo's answer, and how time and memory grow with the data."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evergrow.cli.text import table
from evergrow.training.hardware import choose_hardware
from jobs import spread
from photos import write_photos
from speed import describe

SIZES = (1000, 100), (10_000, 100), (10_000, 1000)
"""Images, and classes."""


def run(*arguments: object) -> tuple[float, float]:
    """Python's seconds with these arguments, and its peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"python {' '.join(map(str, arguments))} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main(root: Path, own: str) -> None:
    command = ["-m", "evergrow"]
    few = write_photos(root / "few", 4)
    waits = {"--help": [*command, "--help"], "Python importing torch, for comparison": ["-c", "import torch"]}
    for recipe in (own, "convprompt"):
        run(*command, "learn", root / recipe, few, "--recipe", recipe, "--epochs", 1)
        waits[f"predict on one photo, {recipe}"] = [*command, "predict", root / recipe, few / "0/0.jpg"]
    rounds = [[run(*arguments)[0] for arguments in waits.values()] for _ in range(5)]
    waited = [[title, spread(seconds)] for title, seconds in zip(waits, zip(*rounds, strict=True), strict=True)]

    grown = []
    for count, classes in SIZES:
        photos, model = write_photos(root / f"{count}-{classes}", count, classes=classes), root / f"m{count}-{classes}"
        learned = run(*command, "learn", model, photos, "--recipe", own, "--image-size", 64)
        megabytes = sum(file.stat().st_size for file in model.iterdir()) / 1e6
        figures = [*learned, *run(*command, "predict", model, photos), megabytes]
        grown.append([count, classes, *(f"{figure:.2f}" for figure in figures)])
    header = ["images", "classes", "learn, s", "GB", "predict, s", "GB", "model, MB"]
    print(describe(choose_hardware()), table([["", "s"], *waited], "<>"), table([header, *grown], ">" * 7), sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="default")
    recipe = parser.parse_args().recipe
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), recipe)
