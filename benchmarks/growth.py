"""Measures a recipe's accuracy on test photos, in the situations that a growing classifier meets.

    python benchmarks/growth.py grocery waste coffee tiles textures --only all few --cache embeddings.safetensors

Each data set is a folder with `train/` and `test/`. Each experiment prints one table, in percent. The tables in
docs/research/accuracy.md come from this script.
"""

import argparse
import copy
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from PIL import Image

from embedding_cache import cache_embeddings
from evergrow import Classifier, Prediction
from evergrow.cli.options import parse_settings
from evergrow.data.images.decoding import decode
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.opening import open_labelled
from evergrow.model.evaluation import calibration_error

DRAWS = 5
"""The number of times that an experiment with random choices is repeated."""
MAX_TASKS = 9
OTHER = "other"
OTHER_PHOTOS = 500
"""The size of the class "other" beside which one small class is taught."""
SMALL_CLASS_DRAWS = 20
PHOTOS_TAUGHT_AS_UNKNOWN = 10
WRONG_LABEL_SHARE = 0.05

Figures = Iterator[tuple[str, float]]
"""An experiment's results, as pairs of a row title and a fraction. A title occurs once per draw."""


@dataclass(frozen=True)
class DataSet:
    name: str
    train: LabelledImages
    test: LabelledImages
    empty_model: Classifier
    """All models start as copies of this one, so that the backbone is loaded only once."""

    def new_model(self) -> Classifier:
        return copy.copy(self.empty_model)

    def draw_photos(self, per_class: int, seed: int) -> LabelledImages:
        order = np.random.default_rng(seed).permutation(len(self.train))
        return self.train.subset(order).select(per_class=per_class)

    def thirds(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yield each third of the class names in turn, together with the remaining names."""
        for start in range(3):
            third = list(self.train.classes[start::3])
            yield third, [name for name in self.train.classes if name not in third]

    def predict(self, model: Classifier) -> list[Prediction]:
        return model.predict(photos_of(self.test))

    def is_right(self, predictions: Sequence[Prediction]) -> np.ndarray:
        return np.array(labels_of(self.test)) == [prediction.label for prediction in predictions]


def open_data_sets(folders: Sequence[Path], empty_model: Classifier) -> list[DataSet]:
    data_sets = []
    for folder in folders:
        train = open_labelled(folder / "train")
        test = open_labelled(folder / "test").select(train.classes)
        data_sets.append(DataSet(folder.name, train, test, empty_model))
    return data_sets


def photos_of(images: LabelledImages) -> list[object]:
    return [images[row] for row in range(len(images))]


def labels_of(images: LabelledImages) -> list[str]:
    return [images.classes[label] for label in images.labels]


def share_unknown(predictions: Sequence[Prediction]) -> float:
    return fmean(prediction.unknown for prediction in predictions)


def auroc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the probability that a random positive has a higher score than a random negative."""
    return (1 + np.sign(positives[:, None] - negatives).mean()) / 2


def score_on_test_photos(data: DataSet, model: Classifier, title: str) -> Figures:
    predictions = data.predict(model)
    is_right = data.is_right(predictions)
    confidences = [prediction.confidence for prediction in predictions]
    yield f"{title}: accuracy", is_right.mean()
    yield f"{title}: calibration error", calibration_error(confidences, is_right.tolist())
    yield f"{title}: known photos called unknown", share_unknown(predictions)
    estimate = model.info()["estimated_accuracy"]
    if estimate is not None:
        yield f"{title}: estimated accuracy", estimate


# Experiments


def all_photos(data: DataSet) -> Figures:
    model = data.new_model().learn(data.train)
    yield from score_on_test_photos(data, model, "all photos")
    blank_frames = [Image.new("RGB", (224, 224), colour) for colour in ("black", "grey", "white")]
    yield "blank frames called unknown", share_unknown(model.predict(blank_frames))


def in_tasks(data: DataSet) -> Figures:
    """Teach the classes in up to nine tasks."""
    model = data.new_model()
    task_count = min(MAX_TASKS, len(data.train.classes))
    for classes in np.array_split(data.train.classes, task_count):
        model.learn(data.train, classes=classes.tolist())
    yield from score_on_test_photos(data, model, "in tasks")


def few_photos(data: DataSet) -> Figures:
    for title, per_class in ("five photos per class", 5), ("one photo per class", 1):
        for seed in range(DRAWS):
            model = data.new_model().learn(data.draw_photos(per_class, seed))
            yield from score_on_test_photos(data, model, title)


def by_name(data: DataSet) -> Figures:
    """Teach all classes by name. Then teach a third by name and the others by photos, and add one photo per name."""
    model = data.new_model().add(*data.train.classes)
    yield "names alone", model.evaluate(data.test).accuracy
    for third, others in data.thirds():
        by_name_only = data.new_model().learn(data.train, classes=others).add(*third)
        with_one_photo = copy.copy(by_name_only).learn(data.train, classes=third, per_class=1)
        for title, model in ("a third by name", by_name_only), ("a third with one photo", with_one_photo):
            accuracies = model.evaluate(data.test).per_class
            yield f"{title}: that third", fmean(accuracies[name] for name in third)
            yield f"{title}: the other classes", fmean(accuracies[name] for name in others)


def untaught_classes(data: DataSet) -> Figures:
    """Leave a third of the classes untaught. Then teach ten of their photos as unknown."""
    test_labels = labels_of(data.test)
    for seed, (third, others) in enumerate(data.thirds()):
        model = data.new_model().learn(data.train, classes=others)
        predictions = data.predict(model)
        novelty = np.array([prediction.novelty for prediction in predictions])
        is_unknown = np.array([prediction.unknown for prediction in predictions])
        is_untaught = np.isin(test_labels, third)
        yield "AUROC of the novelty", auroc(novelty[is_untaught], novelty[~is_untaught])
        yield "untaught photos called unknown", is_unknown[is_untaught].mean()
        yield "known photos called unknown", is_unknown[~is_untaught].mean()

        untaught = data.train.select(third)
        rows = np.random.default_rng(seed).choice(len(untaught), PHOTOS_TAUGHT_AS_UNKNOWN, replace=False)
        shown = untaught.subset(rows)
        model.learn(photos_of(shown), unknown=True)
        result = model.evaluate(data.test.select([*shown.filled_classes(), *others]))
        yield "after ten were taught as unknown: photos of their classes called unknown", result.strangers_caught
        yield "after ten were taught as unknown: known photos called unknown", result.false_alarms


def teach_in_groups(data: DataSet, train: LabelledImages, group_of_class: Sequence[str]) -> np.ndarray:
    """Teach each class under the name of its group, and return whether each test photo gets the right group."""
    groups = np.array(group_of_class)
    model = data.new_model().learn(photos_of(train), groups[train.labels].tolist())
    return groups[data.test.labels] == [prediction.label for prediction in data.predict(model)]


def mixed_classes(data: DataSet) -> Figures:
    names = data.train.classes
    for seed in range(DRAWS):
        ranks = np.random.default_rng(seed).permutation(len(names))
        half_as_other = [name if rank % 2 else OTHER for name, rank in zip(names, ranks, strict=True)]
        ten_groups = [f"g{rank % 10}" for rank in ranks]
        yield 'half of the classes as one class "other"', teach_in_groups(data, data.train, half_as_other).mean()
        yield "ten mixed classes", teach_in_groups(data, data.train, ten_groups).mean()


def small_class(data: DataSet) -> Figures:
    """Teach one class from very few photos, and all remaining classes together as "other"."""
    for title, photo_count in ("one photo", 1), ("five photos", 5):
        for seed in range(SMALL_CLASS_DRAWS):
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(data.train))
            small = rng.integers(len(data.train.classes))
            is_small = data.train.labels[order] == small
            rows = np.concatenate([order[is_small][:photo_count], order[~is_small][:OTHER_PHOTOS]])
            groups = [OTHER] * len(data.train.classes)
            groups[small] = data.train.classes[small]

            is_right = teach_in_groups(data, data.train.subset(rows), groups)
            yield f"{title}: the small class", is_right[data.test.labels == small].mean()
            yield f'{title}: "other"', is_right[data.test.labels != small].mean()


def wrong_labels(data: DataSet) -> Figures:
    """Give some photos a random wrong label, and look for them with `audit`."""
    train = data.train
    class_count = len(train.classes)
    true_labels = {example.example: example.label for example in data.new_model().learn(train).examples()}
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        wrong_rows = rng.choice(len(train), round(WRONG_LABEL_SHARE * len(train)), replace=False)
        labels = train.labels.copy()
        labels[wrong_rows] += rng.integers(1, class_count, len(wrong_rows))
        labels %= class_count
        model = data.new_model().learn(photos_of(train), [train.classes[label] for label in labels])

        is_wrong = [suspect.label != true_labels[suspect.example] for suspect in model.audit().suspects]
        yield "wrong labels that audit finds", sum(is_wrong) / len(wrong_rows)
        yield "suspects whose label is wrong", fmean(is_wrong) if is_wrong else 1


def forgetting(data: DataSet) -> Figures:
    """Teach half of the last class's photos as the first class, and then forget them again."""
    train = data.train
    wrong_rows = np.flatnonzero(train.labels == len(train.classes) - 1)[::2]
    wrong_photos = photos_of(train.subset(wrong_rows))
    clean = data.new_model().learn(train.subset(np.setdiff1d(np.arange(len(train)), wrong_rows)))
    mistaken = copy.copy(clean).learn(wrong_photos, label=train.classes[0])
    corrected = copy.copy(mistaken).forget(wrong_photos)

    clean_labels = np.array([prediction.label for prediction in data.predict(clean)])
    for title, model in ("with the wrong labels", mistaken), ("after forget", corrected):
        differs = clean_labels != [prediction.label for prediction in data.predict(model)]
        yield f"answers that differ {title}", differs.mean()


def near_duplicates(data: DataSet) -> Figures:
    """Teach five photos per class, and then a copy of each that was saved as a JPEG of lower quality."""
    train = data.draw_photos(5, seed=0)
    model = data.new_model().learn(train)
    yield "estimate without copies", model.info()["estimated_accuracy"]
    copies = []
    for photo in photos_of(train):
        file = io.BytesIO()
        decode(photo, 0).save(file, "JPEG", quality=70)
        copies.append(file.getvalue())
    model.learn(copies, labels_of(train))
    yield "estimate with a copy of each photo", model.info()["estimated_accuracy"]


EXPERIMENTS: dict[str, Callable[[DataSet], Figures]] = {
    "all": all_photos,
    "tasks": in_tasks,
    "few": few_photos,
    "names": by_name,
    "unknown": untaught_classes,
    "mixed": mixed_classes,
    "small": small_class,
    "audit": wrong_labels,
    "forget": forgetting,
    "copies": near_duplicates,
}


def print_table(experiment: Callable[[DataSet], Figures], data_sets: Sequence[DataSet]) -> None:
    """Print each data set's mean over the draws. The last column averages the data sets.

    Its ± is the standard deviation of that average from one draw to the next.
    """
    draws = defaultdict(lambda: defaultdict(list))
    for data in data_sets:
        for title, fraction in experiment(data):
            draws[title][data.name].append(100 * fraction)

    print("| % |", " | ".join(data.name for data in data_sets), "| Mean |")
    print("|---|" + "---:|" * (len(data_sets) + 1))
    for title, by_data_set in draws.items():
        cells = [f"{fmean(by_data_set[data.name]):.1f}" if data.name in by_data_set else "-" for data in data_sets]
        mean_per_draw = [fmean(values) for values in zip(*by_data_set.values(), strict=True)]
        mean = f"{fmean(mean_per_draw):.1f}"
        if len(mean_per_draw) > 1:
            mean += f" ± {stdev(mean_per_draw):.1f}"
        print(f"| {title} | {' | '.join(cells)} | {mean} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+", help="folders with train/ and test/")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="change a setting of the recipe")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings for later runs")
    arguments = parser.parse_args()

    empty_model = Classifier(arguments.recipe, **parse_settings(arguments.set))
    data_sets = open_data_sets(arguments.data, empty_model)
    with cache_embeddings(arguments.cache):
        for name in arguments.only:
            print_table(EXPERIMENTS[name], data_sets)


if __name__ == "__main__":
    main()
