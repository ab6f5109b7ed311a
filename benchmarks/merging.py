"""Measure accuracy against speed for different image sizes and shares of merged tokens.

    python benchmarks/merging.py grocery waste --points 224:0 224:0.16 160:0

Each point is an image size and a value of `merged_share`, and the first point is the reference. Accuracy is measured on
photos that are held out from the training sets, so the test sets are never read.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np

from embedding_cache import cache_embeddings
from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.opening import open_labelled
from evergrow.encoders.names import words_for
from evergrow.heads.base import Sample
from evergrow.heads.language import LanguageHead, LanguageSettings

PHOTOS_PER_CLASS = {"most photos": 1000, "five per class": 5, "one per class": 1}
"""The limit on the photos that are taught per class, for each column. A quarter of each class is always held out."""
DRAWS = 8
MAX_PHOTOS_PER_DATA_SET = 700
TIMED_PHOTOS = 16
ROUNDS = 5


def model_for(point: str) -> Classifier:
    image_size, merged_share = point.split(":")
    return Classifier(device="cpu", precision="float32", image_size=image_size, merged_share=merged_share)


def mean_accuracies(model: Classifier, images: LabelledImages) -> list[float]:
    """Return the accuracy in percent for each entry of `PHOTOS_PER_CLASS`, as a mean over random draws."""
    embeddings = model.embed([images[index] for index in range(len(images))])
    texts = model._loaded.embed_texts([words_for(name) for name in images.classes], with_blank=True)
    class_count = len(images.classes)
    rng = np.random.default_rng(0)

    def accuracy_of_one_draw(max_per_class: int) -> float:
        taught = []
        for label in range(class_count):
            members = np.flatnonzero(images.labels == label)
            taught.extend(rng.permutation(members)[: min(max_per_class, 3 * len(members) // 4)])
        head = LanguageHead(LanguageSettings(), embeddings.shape[1])
        head.grow(class_count)
        head.set_texts(range(class_count), texts)
        head.add(Sample(embeddings[taught], images.labels[taught]))
        logits, _ = head.scorer()(embeddings)
        is_right = logits.argmax(1) == images.labels
        return 100 * np.delete(is_right, taught).mean()

    return [np.mean([accuracy_of_one_draw(limit) for _ in range(DRAWS)]) for limit in PHOTOS_PER_CLASS.values()]


def relative_speeds(points: list[str], photos: list[object]) -> list[float]:
    """Return each point's speed relative to the first, as the median over rounds in which the points take turns."""
    models = [model_for(point) for point in points]
    for model in models:
        model.embed(photos)  # to warm up
    seconds = np.empty((ROUNDS, len(models)))
    for round_number in range(ROUNDS):
        for index, model in enumerate(models):
            started = time.perf_counter()
            model.embed(photos)
            seconds[round_number, index] = time.perf_counter() - started
    return [median(seconds[:, 0] / seconds[:, index]) for index in range(len(models))]


def results_table(points: list[str], speeds: list[float], accuracies: np.ndarray) -> str:
    """Show the mean accuracy, and its difference from the first point with a standard error over the data sets."""
    data_set_count = accuracies.shape[1]
    rows = [["px:share", "speed", *PHOTOS_PER_CLASS]]
    for point, speed, point_accuracies in zip(points, speeds, accuracies, strict=True):
        differences = point_accuracies - accuracies[0]
        errors = differences.std(0, ddof=1) / data_set_count**0.5
        columns = zip(point_accuracies.mean(0), differences.mean(0), errors, strict=True)
        cells = [f"{mean:.1f} ({difference:+.1f} ± {error:.1f})" for mean, difference, error in columns]
        rows.append([point, f"{speed:.2f}", *cells])
    return table(rows, "<>>>>")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+", help="two or more folders with train/")
    parser.add_argument("--points", nargs="+", required=True, metavar="PX:SHARE", help="the first is the reference")
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings for the next run")
    options = parser.parse_args()
    data_sets = []
    for folder in options.data:
        images = open_labelled(folder / "train")
        data_sets.append(images.thinned(MAX_PHOTOS_PER_DATA_SET // len(images.classes)))

    accuracies = np.empty((len(options.points), len(data_sets), len(PHOTOS_PER_CLASS)))
    with cache_embeddings(options.cache):
        for index, point in enumerate(options.points):
            model = model_for(point)
            accuracies[index] = [mean_accuracies(model, images) for images in data_sets]
    speeds = relative_speeds(options.points, [data_sets[0][index] for index in range(TIMED_PHOTOS)])

    print(results_table(options.points, speeds, accuracies))


if __name__ == "__main__":
    main()
