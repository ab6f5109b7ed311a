"""Accuracy as a catalogue grows: in tasks, all at once, a class at a time, and from few or uneven photos."""

import argparse
import copy
import time
from pathlib import Path

from evergrow import Classifier
from evergrow.cli.text import percent
from evergrow.lab.protocols import TaskSequence, open_protocol
from evergrow.utils.progress import Progress

FEW, RARE, LEAST_CONFIDENCE = 5, 3, 0.8


def learned(
    model: Classifier, sequence: TaskSequence, tasks: list[list[str]], per_class: int | None = None
) -> Classifier:
    model = copy.copy(model)
    for classes in tasks:
        model.learn(sequence.images.train, classes=classes, per_class=per_class)
    return model


def report(title: str, model: Classifier, sequence: TaskSequence) -> None:
    """All classes have equally many test images, and all tasks equally many classes, so the accuracy is A_T."""
    result = model.evaluate(sequence.images.test)
    print(f"{title}: {percent(result.accuracy)}, calibration error {result.calibration_error:.3f}", flush=True)


def in_tasks(new: Classifier, sequence: TaskSequence) -> None:
    started = time.perf_counter()
    before = learned(new, sequence, sequence.classes[:-1])
    whole = learned(before, sequence, sequence.classes[-1:])
    report(f"In {len(sequence.classes)} tasks, learned in {time.perf_counter() - started:.0f} s", whole, sequence)
    report(
        "The last task a class at a time",
        learned(before, sequence, [[name] for name in sequence.classes[-1]]),
        sequence,
    )

    test = sequence.images.test
    answers = before.predict([test[row] for row in range(len(test))], min_confidence=LEAST_CONFIDENCE)
    pairs = [(test.classes[label], answer.label) for label, answer in zip(test.labels, answers, strict=True)]
    strangers = [answer is None for truth, answer in pairs if truth not in before.classes]
    known = [(truth, answer) for truth, answer in pairs if truth in before.classes]
    labelled = [truth == answer for truth, answer in known if answer]
    print(
        f"Before the last task, a least confidence of {LEAST_CONFIDENCE} withholds "
        f"{percent(sum(strangers) / len(strangers))} of its images and {percent(1 - len(labelled) / len(known))} of "
        f"the known classes'. Of their other images, {percent(sum(labelled) / len(labelled))} are right.",
        flush=True,
    )


def at_once(new: Classifier, sequence: TaskSequence) -> None:
    report("All at once", learned(new, sequence, [list(sequence.images.train.classes)]), sequence)


def singly(new: Classifier, sequence: TaskSequence) -> None:
    report("A class at a time", learned(new, sequence, [[name] for name in sequence.images.train.classes]), sequence)


def few(new: Classifier, sequence: TaskSequence) -> None:
    report(f"From {FEW} photos a class", learned(new, sequence, sequence.classes, FEW), sequence)


def uneven(new: Classifier, sequence: TaskSequence) -> None:
    """Every third class starts with few photos, and gets the rest in a last task."""
    train, model = sequence.images.train, copy.copy(new)
    rare = train.classes[::3]
    photos = {name: [part[row] for row in range(len(part))] for name in train.classes if (part := train.select([name]))}
    parts = [{name: photos[name][: RARE if name in rare else None] for name in task} for task in sequence.classes]
    for title, tasks in (f"With {RARE} photos", parts), ("With all", [{name: photos[name][RARE:] for name in rare}]):
        for task in tasks:
            model.learn([(photo, name) for name in task for photo in task[name]])
        scores = model.evaluate(sequence.images.test).per_class
        own, others = ([scores[name] for name in scores if (name in rare) == side] for side in (True, False))
        print(f"{title}: {percent(sum(own) / len(own))} on those, {percent(sum(others) / len(others))} on the others")


CASES = {"tasks": in_tasks, "once": at_once, "singly": singly, "few": few, "uneven": uneven}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", help="as for evergrow bench")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tasks", type=int)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    asked = parser.parse_args()
    images = open_protocol(asked.protocol, asked.data, None, Progress())
    for case in asked.only:
        CASES[case](Classifier(asked.recipe, **images.protocol.settings), images.sequence(asked.tasks))
