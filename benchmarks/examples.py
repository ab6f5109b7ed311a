"""How the time of a correction, and of opening a model to predict, grows with the number of its examples."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.encoders.backbone import LoadedBackbone
from jobs import spread

SIZES, ROUNDS = ((1000, 100), (100_000, 100), (20_000, 1000), (20_000, 5000)), 5
"""Each size is so many examples, in so many classes."""


def photo(number: int) -> np.ndarray:
    return np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)


def write_model(folder: Path, examples: int, classes: int, settings: dict[str, object]) -> None:
    """Encoding so many photos would take hours, so their features are random. All else is as `learn` does it."""
    rng, real = np.random.default_rng(0), LoadedBackbone.encoder
    width = Classifier(**settings).embed([]).shape[1]

    def random_encoder(*given: object) -> object:
        return replace(real(*given), encode=lambda pixels: rng.standard_normal((len(pixels), width), np.float32) / 30)

    with patch.object(LoadedBackbone, "encoder", random_encoder), Classifier.edit(folder, **settings) as model:
        model.learn(list(map(photo, range(examples))), [f"class {number % classes}" for number in range(examples)])


def jobs(folder: Path, number: int) -> dict[str, Callable[[], object]]:
    def correct(change: Callable[[Classifier], object]) -> None:
        with Classifier.edit(folder) as model:
            change(model)

    return {
        "moving a photo": lambda: correct(lambda model: model.learn(photo(number), label=f"class {number + 1}")),
        "forgetting a photo": lambda: correct(lambda model: model.forget(photo(500 + number))),
        "opening, and one prediction": lambda: Classifier.load(folder).predict(photo(0)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="google/siglip2-base-patch16-224")
    parser.add_argument("--image-size", type=int, default=32, help="small, so that encoding hides nothing")
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as root:
        for size in SIZES:
            write_model(Path(root, str(size)), *size, vars(parser.parse_args()))
        for number in range(ROUNDS):
            for size in SIZES:
                for title, job in jobs(Path(root, str(size)), number).items():
                    started = time.perf_counter()
                    job()
                    seconds[title, size].append(time.perf_counter() - started)
    rows = [[title, *(spread(seconds[title, size]) for size in SIZES)] for title in jobs(Path(), 0)]
    print(
        table([["s", *(f"{examples:,} in {classes:,}" for examples, classes in SIZES)], *rows], "<" + ">" * len(SIZES))
    )
