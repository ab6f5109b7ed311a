"""Measure how the time of a correction, and of opening a model to predict, grows with the number of examples.

    python benchmarks/examples.py

Each operation is timed from opening the model's folder to saving it. The image size is small, so that encoding the
photo does not hide the rest.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np

from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.embeddings import Encoding
from evergrow.encoders.encoder import Encoder
from measuring import median_and_range

ROUNDS = 5
SIZES = [(1000, 100), (100_000, 100), (20_000, 1000), (20_000, 5000)]
"""The numbers of examples and of classes in each model."""


def photo(number: int) -> np.ndarray:
    return np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)


def write_model(folder: Path, example_count: int, class_count: int, settings: dict[str, Any]) -> None:
    """Learn the photos as usual, but with random embeddings, because encoding them all would take hours."""
    rng = np.random.default_rng(0)
    width = Classifier(**settings).embed([]).shape[1]
    real_encoder = LoadedBackbone.encoder

    def random_embeddings(pixels: np.ndarray) -> Encoding:
        return Encoding(rng.standard_normal((len(pixels), width), np.float32) / 30)

    def random_encoder(*arguments: Any) -> Encoder:
        return replace(real_encoder(*arguments), encode=random_embeddings)

    photos = [photo(number) for number in range(example_count)]
    labels = [f"class {number % class_count}" for number in range(example_count)]
    with patch.object(LoadedBackbone, "encoder", random_encoder), Classifier.edit(folder, **settings) as model:
        model.learn(photos, labels)


def move_photo(folder: Path, round_number: int) -> None:
    with Classifier.edit(folder) as model:
        model.learn(photo(round_number), label=f"class {round_number + 1}")


def forget_photo(folder: Path, round_number: int) -> None:
    with Classifier.edit(folder) as model:
        model.forget(photo(ROUNDS + round_number))  # the first photos are the ones that are moved


def open_and_predict(folder: Path, round_number: int) -> None:
    Classifier.load(folder).predict(photo(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backbone", default="google/siglip2-base-patch16-224")
    parser.add_argument("--image-size", type=int, default=32)
    settings = vars(parser.parse_args())
    operations = {"moving a photo": move_photo, "forgetting one": forget_photo, "opening, predicting": open_and_predict}

    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {size: Path(scratch, f"model-{index}") for index, size in enumerate(SIZES)}
        for (example_count, class_count), folder in folders.items():
            write_model(folder, example_count, class_count, settings)
        for round_number in range(ROUNDS):
            for size, folder in folders.items():
                for title, operation in operations.items():
                    started = perf_counter()
                    operation(folder, round_number)
                    seconds[size, title].append(perf_counter() - started)

    rows = [["examples", "classes", *(f"{title}, s" for title in operations)]]
    for size in SIZES:
        counts = [f"{count:,}" for count in size]
        rows.append([*counts, *(median_and_range(seconds[size, title]) for title in operations)])
    print(table(rows, ">>>>>"))


if __name__ == "__main__":
    main()
