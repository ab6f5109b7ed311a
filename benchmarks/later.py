"""Measures how right and how honest a recipe is on photos that differ from the taught ones.

    python benchmarks/later.py grocery waste coffee tiles textures --traps traps --domains pacs/photo pacs/art_painting

The data sets are folders with `train/` and `test/`, as for growth.py. Each experiment prints one table, in percent.
"""

import argparse
import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from PIL import Image, ImageFilter

from embedding_cache import cache_embeddings
from evergrow import Classifier
from evergrow.cli.options import parse_settings
from evergrow.data.images.decoding import decode
from evergrow.model.suggestion import evenly_spaced
from growth import DataSet, Figures, labels_of, open_data_sets, photos_of, print_table, share_unknown
from photo_prior import from_array, saved_as

MAX_DEGRADED_PHOTOS = 81
OTHER_PHOTOS_PER_DATA_SET = 30
MAX_CLASSES_BESIDE_STRANGERS = 5
STRANGER_DRAWS = 8
SUGGESTION_DRAWS = 8

DEGRADATIONS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "noise of 10 levels": lambda photo, rng: from_array(photo + rng.normal(0, 10, (photo.height, photo.width, 3))),
    "JPEG quality 30": lambda photo, rng: saved_as(photo, "JPEG", 30),
    "blur of 1.5 px": lambda photo, rng: photo.filter(ImageFilter.GaussianBlur(1.5)),
    "dim warm light": lambda photo, rng: from_array(np.asarray(photo) * [0.6, 0.5, 0.35]),
}


def degraded_photos(data: DataSet, others: Sequence[DataSet]) -> Figures:
    model = data.new_model().learn(data.train)
    photos = [decode(photo, 0) for photo in evenly_spaced(photos_of(data.test), MAX_DEGRADED_PHOTOS)]
    labels = evenly_spaced(labels_of(data.test), MAX_DEGRADED_PHOTOS)
    yield "called unknown: the clean photos", share_unknown(model.predict(photos))

    rng = np.random.default_rng(0)
    is_right = []
    for title, degrade in DEGRADATIONS.items():
        predictions = model.predict([degrade(photo, rng) for photo in photos])
        is_right += [prediction.label == label for prediction, label in zip(predictions, labels, strict=True)]
        yield f"called unknown: {title}", share_unknown(predictions)
    yield "accuracy on all degraded photos", fmean(is_right)


def other_subjects(data: DataSet, others: Sequence[DataSet]) -> Figures:
    """Predict test photos from all the other data sets."""
    photos = [photo for other in others for photo in evenly_spaced(photos_of(other.test), OTHER_PHOTOS_PER_DATA_SET)]
    for per_class in 5, 10, 30:
        for seed in range(3):
            model = data.new_model().learn(data.draw_photos(per_class, seed))
            yield f"called unknown, with up to {per_class} photos per class", share_unknown(model.predict(photos))


def two_kinds_of_stranger(data: DataSet, others: Sequence[DataSet]) -> Figures:
    """Teach two kinds as unknown: five photos of an untaught class, and four of a class from another data set.

    The model has ten photos each of a few classes. Those include the one that the untaught class is mistaken for.
    """
    for seed in range(STRANGER_DRAWS):
        rng = np.random.default_rng(seed)
        train = data.draw_photos(10, seed)
        near, *classes = rng.permutation(train.classes).tolist()
        near_photos = photos_of(train.select([near]))
        guesses = [guess.label for guess in data.new_model().learn(train.select(classes)).predict(near_photos)]
        neighbour = max(sorted(guesses), key=guesses.count)
        classes = list(dict.fromkeys([neighbour, *classes]))[:MAX_CLASSES_BESIDE_STRANGERS]
        other = others[seed % len(others)]
        far = str(rng.choice(other.train.classes))

        model = data.new_model().learn(train.select(classes))
        known_photos = photos_of(data.test.select(classes))
        yield "known photos called unknown before", share_unknown(model.predict(known_photos))
        model.learn(near_photos[:5] + photos_of(other.train.select([far]))[:4], unknown=True)
        yield "known photos called unknown afterwards", share_unknown(model.predict(known_photos))
        yield "new photos of the similar kind caught", share_unknown(model.predict(photos_of(data.test.select([near]))))
        yield "new photos of the other kind caught", share_unknown(model.predict(photos_of(other.test.select([far]))))


def camera_trap(empty_model: Classifier, folder: Path) -> Figures:
    """Teach the frames in `early/`, and predict those in `later/`, which include untaught species."""
    model = copy.copy(empty_model).learn(folder / "early")
    later = model.evaluate(folder / "later")
    yield "estimate on similar photos", model.info()["estimated_accuracy_on_similar"]
    yield "cautious estimate", model.info()["estimated_accuracy"]
    yield "accuracy on later frames, as a mean over classes", fmean(later.per_class.values())
    yield "known later frames called unknown", later.false_alarms
    yield "untaught species called unknown", later.strangers_caught

    # The suggestions depend on the order of the files, so several orders show their spread.
    files = sorted(folder.glob("later/*/*"))
    for seed in range(SUGGESTION_DRAWS):
        shuffled = np.random.default_rng(seed).permutation(files).tolist()
        suggested = [Path(prediction.path) for prediction in model.suggest(shuffled, 30)]
        updated = copy.copy(model).learn(suggested, [file.parent.name for file in suggested])
        remaining = [file for file in files if file not in suggested]
        pairs = list(zip(updated.predict(remaining), remaining, strict=True))
        is_right = [prediction.label == file.parent.name for prediction, file in pairs]
        known = [prediction for prediction, file in pairs if file.parent.name in updated.classes]
        yield "after 30 suggested labels: accuracy on all other later frames", fmean(is_right)
        yield "after 30 suggested labels: known frames called unknown", share_unknown(known)


def other_domain(empty_model: Classifier, taught: Path, used: Path) -> Figures:
    """Teach one domain, and predict another with the confidence threshold that `learn` suggests, if it suggests one."""
    model = copy.copy(empty_model).learn(taught / "train")
    files = sorted(used.glob("test/*/*"))
    threshold = model.review.min_confidence
    predictions = model.predict(files, min_confidence=threshold or 0)
    labelled = [
        (prediction.label, file) for prediction, file in zip(predictions, files, strict=True) if prediction.label
    ]
    if threshold is not None:
        yield "suggested confidence", threshold
    yield "accuracy of the labels that are given", fmean(label == file.parent.name for label, file in labelled)
    yield "called unknown", share_unknown(predictions)


EXPERIMENTS = {"degraded": degraded_photos, "subjects": other_subjects, "strangers": two_kinds_of_stranger}


def print_figures(title: str, figures: Figures) -> None:
    """Print each figure's mean over its draws, and their standard deviation."""
    percentages = defaultdict(list)
    for name, fraction in figures:
        percentages[name].append(100 * fraction)
    print(f"| {title} | % |\n|---|---:|")
    for name, values in percentages.items():
        spread = f" ± {stdev(values):.1f}" if len(values) > 1 else ""
        print(f"| {name} | {fmean(values):.1f}{spread} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="*", help="two or more folders with train/ and test/")
    parser.add_argument("--traps", type=Path, help="a camera trap's frames in early/CLASS and later/CLASS")
    parser.add_argument("--domains", type=Path, nargs=2, help="two data sets with the same classes in different styles")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="change a setting of the recipe")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings for later runs")
    arguments = parser.parse_args()
    if len(arguments.data) == 1:
        parser.error("the experiments need photos of other subjects, so name at least two data sets")

    empty_model = Classifier(arguments.recipe, **parse_settings(arguments.set))
    data_sets = open_data_sets(arguments.data, empty_model)

    def with_others(experiment: Callable[[DataSet, Sequence[DataSet]], Figures], data: DataSet) -> Figures:
        return experiment(data, [other for other in data_sets if other is not data])

    with cache_embeddings(arguments.cache):
        if arguments.traps:
            print_figures("Camera trap", camera_trap(empty_model, arguments.traps))
        if arguments.domains:
            print_figures("Another domain", other_domain(empty_model, *arguments.domains))
        for name in arguments.only if data_sets else ():
            print_table(partial(with_others, EXPERIMENTS[name]), data_sets)


if __name__ == "__main__":
    main()
