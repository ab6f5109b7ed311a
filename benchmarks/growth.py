"""Accuracy as a catalogue grows: in tasks, from few photos or none, beside unknown classes, and through corrections."""

import argparse
import copy
import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import growth_untidy
import numpy as np
from growth_job import DRAWS, Figures, Job, photos
from PIL import Image

from evergrow import Classifier
from evergrow.cli import options
from evergrow.cli.text import table
from evergrow.data.images.decoding import decode
from evergrow.model.evaluation import calibration_error
from evergrow.research.bench.protocols import open_protocol
from evergrow.research.bench.sequences import class_sequence
from evergrow.utils.reporting import Progress
from remembering import remembering

WIDE_PHOTOS, SIDE = 30, 224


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
            yield job.scored(title, model := job.learned(job.sequence.classes, job.drawn(per_class, draw)))
            yield f"{title}: known called unknown", fmean(best.unknown for best in model.predict(photos(job.test)))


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


def mosaics(job: Job) -> Figures:
    """The test photos are put together in fours, each stretched to a square, and saved as JPEG."""
    model, order = job.learned(job.sequence.classes), np.random.default_rng(0).permutation(len(job.test))
    test, sheets = job.test.subset(order[: len(order) // 4 * 4]), []
    for start in range(0, len(test), 4):
        sheet = Image.new("RGB", (2 * SIDE, 2 * SIDE))
        for at in range(4):
            cell = decode(test[start + at], 0).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
            sheet.paste(cell, (at % 2 * SIDE, at // 2 * SIDE))
        sheet.save(content := io.BytesIO(), "JPEG", quality=95)
        sheets.append(content.getvalue())
    yield "singly", model.evaluate(test).accuracy
    cells = zip(model.predict(sheets, grid=(2, 2)), test.labels, strict=True)
    yield "as cells of a grid", fmean(best.label == test.classes[label] for best, label in cells)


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
    "mosaics": mosaics,
    "corrected": corrected,
    "int8": in_int8,
    **growth_untidy.CASES,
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
        confidences = [answer.confidence for answer in answers]
        is_right = [answer.label == answer.predicted for answer in answers]
        error = f"{calibration_error(confidences, is_right):.3f}" if answers else ""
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
        jobs.append(Job(new, class_sequence(images, int(tasks) if tasks else None)))
    header = ["%", *(Path(protocol).name for protocol in asked.protocols), "mean", "calibration error"]
    with remembering(asked.cache):
        for case in asked.only:
            print(table([header, *rows(CASES[case], jobs)], "<" + ">" * (len(header) - 1)), end="\n\n", flush=True)
