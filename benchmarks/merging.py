"""Accuracy against time, for sizes of the picture and shares of merged tokens. It sees only training photos."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure

from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.opening import open_labelled
from evergrow.encoders.class_texts import words_for
from evergrow.heads.base import Sample
from evergrow.heads.language import LanguageHead, LanguageSettings
from remembering import remembering

SHOTS, DRAWS = {"most photos": 1000, "five a class": 5, "one a class": 1}, 8
MOST_PHOTOS, TIMED, ROUNDS = 700, 16, 5


def accuracies(model: Classifier, data: LabelledImages) -> Iterator[list[float]]:
    """For each number of shots, give each draw's percentage. At least a quarter of each class is held out."""
    features, rng = model.embed([data[index] for index in range(len(data))]), np.random.default_rng(0)
    texts = model._loaded.embed_texts([words_for(name) for name in data.classes], with_blank=True)
    members = [np.flatnonzero(data.labels == label) for label in range(len(data.classes))]

    def drawn(shots: int) -> float:
        taught = np.concatenate([rng.permutation(own)[: min(shots, 3 * len(own) // 4)] for own in members])
        (head := LanguageHead(LanguageSettings(), features.shape[1])).grow(len(members))
        head.set_texts(range(len(members)), texts)
        head.add(Sample(features[taught], data.labels[taught]))
        return 100 * np.delete(head.scorer()(features)[0].argmax(1) == data.labels, taught).mean()

    return ([drawn(shots) for _ in range(DRAWS)] for shots in SHOTS.values())


def speeds(points: list[dict[str, float]], photos: list[object]) -> list[float]:
    """Give each one's speed against the first, as the median of rounds."""
    models, rounds = [Classifier(device="cpu", precision="float32", **point) for point in points], []
    for _ in range(1 + ROUNDS):
        rounds.append([])
        for model in models:
            started = time.perf_counter()
            model.embed(photos)
            rounds[-1].append(time.perf_counter() - started)
    return [median(seconds[0] / seconds[at] for seconds in rounds[1:]) for at in range(len(points))]


def draw(names: list[str], rates: list[float], changes: np.ndarray, file: Path) -> None:
    figure = Figure((9, 3.2), layout="constrained")
    for plot, title, own in zip(figure.subplots(1, len(SHOTS), sharey=True), SHOTS, changes.T, strict=True):
        for name, rate, change, marker in zip(names, rates, own, "osD^vP<>X*" * len(names), strict=False):
            plot.scatter(1 / rate, change, label=name, marker=marker)
        plot.set(title=title, xlabel="time, against the first")
        plot.grid(alpha=0.3)
    figure.axes[0].set_ylabel("accuracy less the first's, points")
    figure.legend(*plot.get_legend_handles_labels(), loc="outside right center", title="px:merged share")
    figure.savefig(file, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="folders with train/")
    parser.add_argument("--points", nargs="+", required=True, metavar="PX:SHARE", help="the first is the reference")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--cache", type=Path, help="a file that keeps the features for the next run")
    asked = parser.parse_args()
    sets = [open_labelled(folder / "train") for folder in asked.data]
    sets = [data.thinned(MOST_PHOTOS // len(data.classes)) for data in sets]
    points = [dict(zip(("image_size", "merged_share"), each.split(":"), strict=True)) for each in asked.points]
    with remembering(asked.cache):
        models = (Classifier(device="cpu", precision="float32", **point) for point in points)
        found = np.array([[list(accuracies(model, data)) for data in sets] for model in models]).mean(3)
    rates, changes = speeds(points, [sets[0][index] for index in range(TIMED)]), found - found[0]
    errors = changes.std(1, ddof=1) / len(sets) ** 0.5
    rows = [
        [name, f"{rate:.2f}", *(f"{a:.1f} ({b:+.1f} ± {c:.1f})" for a, b, c in zip(*figures, strict=True))]
        for name, rate, *figures in zip(asked.points, rates, found.mean(1), changes.mean(1), errors, strict=True)
    ]
    print(table([["px:share", "speed", *SHOTS], *rows], "<>>>>"))
    if asked.picture:
        draw(asked.points, rates, changes.mean(1), asked.picture)
