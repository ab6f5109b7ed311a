"""Measure what int8 costs in accuracy, compared with float32.

    python benchmarks/precisions.py grocery waste coffee tiles textures --cache embeddings.safetensors

A single split of a small data set cannot show a difference of a few tenths of a point. So the photos are divided into
folds several times, and each photo is predicted by models that have learned photos of the other folds. The script uses
only the training photos, unless --with-test adds the others. The error is the standard error over the photos.
"""

import argparse
import copy
from collections import defaultdict
from pathlib import Path

import numpy as np

from embedding_cache import cache_embeddings
from evergrow import Classifier
from evergrow.cli.text import table
from measuring import folder_labels

FOLDS = 5
SHOTS = {"all photos": None, "five per class": 5, "one per class": 1}
ARMS = [("float32", "float32"), ("int8", "int8"), ("float32", "int8")]
"""The precision in which a model learns, and that in which it predicts. The first is the reference."""


def outcomes(files: list[Path], empty_models: dict[str, Classifier], per_class: int | None, draws: int) -> np.ndarray:
    """Return how often each photo was right and how often it was called unknown, in percent, (arms, 2, photos)."""
    labels = np.array(folder_labels(files))
    embeddings = {precision: model.embed(files) for precision, model in empty_models.items()}
    result = np.zeros((len(ARMS), 2, len(files)))
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(files))
        for held_out in np.array_split(order, FOLDS):
            taught = [files[row] for row in order[~np.isin(order, held_out)]]
            models = {
                precision: copy.copy(model).learn(taught, folder_labels(taught), per_class=per_class)
                for precision, model in empty_models.items()
            }
            for arm, (learning, predicting) in enumerate(ARMS):
                model = models[learning]
                confidences, novelty = model._loaded.score(embeddings[predicting][held_out])
                is_right = np.array(model.classes)[confidences.argmax(1)] == labels[held_out]
                result[arm][:, held_out] += [100 * is_right / draws, 100 * (novelty > 0.5) / draws]
    return result


def mean_and_error(values_per_set: list[np.ndarray]) -> str:
    """Return the mean over the data sets, each of which has one value per photo."""
    mean = np.mean([values.mean() for values in values_per_set])
    error = np.sqrt(sum(values.var(ddof=1) / len(values) for values in values_per_set)) / len(values_per_set)
    return f"{mean:+.2f} ± {error:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+", help="folders with train/ and test/")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--draws", type=int, default=2, help="the number of times that the folds are drawn")
    parser.add_argument("--with-test", action="store_true", help="use the test photos too")
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings for later runs")
    options = parser.parse_args()

    empty_models = {name: Classifier(options.recipe, device="cpu", precision=name) for name in ("float32", "int8")}
    results = defaultdict(list)
    with cache_embeddings(options.cache):
        for folder in options.data:
            files = sorted(folder.glob("train/*/*"))
            if options.with_test:
                files += sorted(folder.glob("test/*/*"))
            for title, per_class in SHOTS.items():
                results[title].append(outcomes(files, empty_models, per_class, options.draws))

    rows = [["learned", "in", "predicted in", "accuracy in float32", "difference", "unknown in float32", "difference"]]
    for title, per_set in results.items():
        for arm, precisions in list(enumerate(ARMS))[1:]:
            row = [title, *precisions]
            for measure in range(2):
                row.append(f"{np.mean([result[0, measure].mean() for result in per_set]):.1f}")
                row.append(mean_and_error([result[arm, measure] - result[0, measure] for result in per_set]))
            rows.append(row)
    print(table(rows, "<<<>>>>"))


if __name__ == "__main__":
    main()
