"""Accuracy as a catalogue grows: in tasks, from few photos or none, beside unknown classes, and through corrections."""

import argparse
import copy
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from PIL import Image

from evergrow import Classifier
from evergrow.cli import options
from evergrow.cli.text import table
from evergrow.data.images.decode import decode
from evergrow.data.labelled import LabelledImages
from evergrow.lab.protocols import TaskSequence, open_protocol
from evergrow.results import Answer, evaluation
from evergrow.utils.progress import Progress
from remembering import remembering

DRAWS = 5
WIDE_PHOTOS = 30

Figures = Iterator[tuple[str, float]]
"""These are titles with fractions. A title comes once for each draw."""


@dataclass
class Job:
    new: Classifier
    sequence: TaskSequence
    answers: dict[str, list[Answer]] = field(default_factory=lambda: defaultdict(list))
    """These are kept, by title, for the calibration error."""

    @property
    def train(self) -> LabelledImages:
        return self.sequence.images.train

    @property
    def test(self) -> LabelledImages:
        return self.sequence.images.test

    def learned(self, tasks: Sequence[Sequence[str]], images: LabelledImages | None = None) -> Classifier:
        model = copy.copy(self.new)
        for classes in filter(None, tasks):
            model.learn(images or self.train, classes=classes)
        return model

    def drawn(self, per_class: int, draw: int) -> LabelledImages:
        return self.train.subset(np.random.default_rng(draw).permutation(len(self.train))).select(None, per_class)

    def scored(self, title: str, model: Classifier) -> tuple[str, float]:
        labels, predictions = [self.test.classes[label] for label in self.test.labels], model.predict(photos(self.test))
        answers = [Answer(label, best.label, best.confidence) for label, best in zip(labels, predictions, strict=True)]
        self.answers[title] += answers
        return title, fmean(answer.label == answer.predicted for answer in answers)

    def differing(self, title: str, other: str) -> float:
        """Give the share of test labels that differ between two models that were scored once each."""
        pairs = zip(self.answers[title], self.answers[other], strict=True)
        return fmean(first.predicted != second.predicted for first, second in pairs)

    def thirds(self) -> Iterator[tuple[list[str], list[list[str]]]]:
        """Give each third of the classes in turn, with the tasks that are left without it."""
        for start in range(3):
            third = list(self.train.classes[start::3])
            yield third, [[name for name in task if name not in third] for task in self.sequence.classes]


def photos(images: LabelledImages) -> list[object]:
    return [images[row] for row in range(len(images))]


def in_tasks(job: Job) -> Figures:
    yield job.scored("all photos", model := job.learned(job.sequence.classes))
    if (estimate := model.info()["estimated_accuracy"]) is not None:
        yield "its own estimate", estimate
    yield "known photos called unknown", fmean(best.unknown for best in model.predict(photos(job.test)))
    blanks = [Image.new("RGB", (224, 224), colour) for colour in ("black", "grey", "white")]
    yield "blank frames called unknown", fmean(best.unknown for best in model.predict(blanks))


def at_once(job: Job) -> Figures:
    yield job.scored("all at once", job.learned([job.train.classes]))


def singly(job: Job) -> Figures:
    yield job.scored("a class at a time", job.learned([[name] for name in job.train.classes]))


def few(job: Job) -> Figures:
    for title, per_class in ("five photos", 5), ("one photo", 1):
        for draw in range(DRAWS):
            yield job.scored(title, job.learned(job.sequence.classes, job.drawn(per_class, draw)))


def by_name(job: Job) -> Figures:
    yield job.scored("names alone", copy.copy(job.new).add(*job.train.classes))
    for third, tasks in job.thirds():
        model = job.learned(tasks).add(*third)
        for title in "a third by name", "then with one photo":
            scores = model.evaluate(job.test).per_class
            yield f"{title}: those", fmean(scores[name] for name in third)
            yield f"{title}: the others", fmean(score for name, score in scores.items() if name not in third)
            model.learn(job.train, classes=third, per_class=1)


def unknown(job: Job) -> Figures:
    for third, tasks in job.thirds():
        predictions = job.learned(tasks).predict(photos(job.test))
        strange = np.isin(np.array(job.test.classes)[job.test.labels], third)
        novelty = np.array([best.novelty for best in predictions])
        yield "a third unknown: AUROC", (1 + np.sign(novelty[strange, None] - novelty[~strange]).mean()) / 2
        yield "a third unknown: those flagged", np.array([best.unknown for best in predictions])[strange].mean()


def wide(job: Job) -> Figures:
    """A photo stands at the side of a grey frame that is three times as wide as it is."""
    model, test = job.learned(job.sequence.classes), job.test
    test = test.subset(np.arange(WIDE_PHOTOS) * len(test) // WIDE_PHOTOS)
    framed = []
    for image in (decode(photo, 0) for photo in photos(test)):
        framed.append(Image.new("RGB", (3 * image.width, image.height), "grey"))
        framed[-1].paste(image)
    yield "some photos as they are", model.evaluate(test).accuracy
    yield "those at the side of a frame", model.evaluate(framed, [test.classes[each] for each in test.labels]).accuracy


def corrected(job: Job) -> Figures:
    """Half of the last class's photos are taught as the first class after the first task, and forgotten at the end."""
    train, (first, *later) = job.train, job.sequence.classes
    wrong = np.flatnonzero(train.labels == train.classes.index(later[-1][-1]))[::2]
    rest = train.subset(np.setdiff1d(np.arange(len(train)), wrong))
    clean = job.learned([first], rest)
    mistaken = copy.copy(clean).learn(photos(train.subset(wrong)), label=first[0])
    for model, classes in product((clean, mistaken), later):
        model.learn(rest, classes=classes)
    yield job.scored("without the mistake", clean)
    for title, model in ("with it", mistaken), ("forgotten", copy.copy(mistaken).forget(photos(train.subset(wrong)))):
        yield job.scored(title, model)
        yield f"{title}: labels that differ", job.differing(title, "without the mistake")


def in_int8(job: Job) -> Figures:
    """The model is learned in floating point, and then opened in int8."""
    with tempfile.TemporaryDirectory() as folder:
        (model := job.learned(job.sequence.classes)).save(folder)
        rounded = Classifier.load(folder, device="cpu", precision="int8")
    yield job.scored("in floating point", model)
    yield job.scored("in int8", rounded)
    yield "labels that differ", job.differing("in int8", "in floating point")


CASES: dict[str, Callable[[Job], Figures]] = {
    "tasks": in_tasks,
    "once": at_once,
    "singly": singly,
    "few": few,
    "names": by_name,
    "unknown": unknown,
    "wide": wide,
    "corrected": corrected,
    "int8": in_int8,
}


def rows(case: Callable[[Job], Figures], jobs: Sequence[Job]) -> Iterator[list[str]]:
    """Give percentages: each data set's, their mean with its deviation over the draws, and the calibration error."""
    found: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in jobs])
    for column, job in enumerate(jobs):
        for title, figure in case(job):
            found[title][column].append(100 * figure)
    for title, columns in found.items():
        means = [fmean(draw) for draw in zip(*filter(None, columns), strict=True)]
        spread = f" ± {stdev(means):.1f}" if len(means) > 1 else ""
        answers = [answer for job in jobs for answer in job.answers[title]]
        error = f"{evaluation([[a.label for a in answers]], answers, [], []).calibration_error:.3f}" if answers else ""
        yield [title, *(f"{fmean(own):.1f}" if own else "-" for own in columns), f"{fmean(means):.1f}{spread}", error]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocols", nargs="+", help="as for evergrow bench, each with any =TASKS")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--cache", type=Path, help="a file that keeps SigLIP's features for the next run")
    asked = parser.parse_args()
    jobs, models = [], {}
    for name, _, tasks in (protocol.partition("=") for protocol in asked.protocols):
        images = open_protocol(name, asked.data, None, Progress())
        settings = {**images.protocol.settings, **options.settings(asked.set)}
        new = models.setdefault(repr(settings), Classifier(asked.recipe, **settings))  # so one backbone is loaded
        jobs.append(Job(new, images.sequence(int(tasks) if tasks else None)))
    header = ["%", *(Path(protocol).name for protocol in asked.protocols), "mean", "calibration error"]
    with remembering(asked.cache):
        for case in asked.only:
            print(table([header, *rows(CASES[case], jobs)], "<" + ">" * (len(header) - 1)), end="\n\n", flush=True)
