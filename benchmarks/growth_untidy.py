"""The cases of growth.py in which a model is taught untidily: with mixed classes, copies, and wrong labels."""

import copy
import io
from statistics import fmean

import numpy as np
from growth_job import DRAWS, Figures, Job, photos

from evergrow import Classifier
from evergrow.data.images.decoding import decode
from evergrow.data.labelled import LabelledImages

OTHER, OTHER_PHOTOS, LONE_DRAWS = "other", 500, 20
SHOWN = 10
COPIED, SWAPPED = 5, 0.05
"""So many photos a class get a copy, and this share of all gets a wrong label."""


def grouped(job: Job, train: LabelledImages, groups: list[str]) -> tuple[Classifier, np.ndarray]:
    """Teach each class under its group's name. Also give whether each test photo is right."""
    model = copy.copy(job.new).learn(photos(train), [groups[label] for label in train.labels])
    answers = zip(model.predict(photos(job.test)), job.test.labels, strict=True)
    return model, np.array([best.label == groups[label] for best, label in answers])


def mixed(job: Job) -> Figures:
    for draw in range(DRAWS):
        ranks = np.random.default_rng(draw).permutation(len(names := job.train.classes))
        half = [name if rank % 2 else OTHER for name, rank in zip(names, ranks, strict=True)]
        for title, groups in ("half as one class", half), ("ten mixed classes", [f"g{rank % 10}" for rank in ranks]):
            model, right = grouped(job, job.train, groups)
            yield title, right.mean()
            yield f"{title}: its estimate", model.info()["estimated_accuracy"]


def lone(job: Job) -> Figures:
    """One class has few photos, and all the others are one class."""
    for count in 1, 5:
        for draw in range(LONE_DRAWS):
            order = (rng := np.random.default_rng(draw)).permutation(len(job.train))
            is_own = job.train.labels[order] == (own := rng.integers(len(job.train.classes)))
            train = job.train.subset(np.concatenate([order[is_own][:count], order[~is_own][:OTHER_PHOTOS]]))
            right = grouped(job, train, [name if at == own else OTHER for at, name in enumerate(train.classes)])[1]
            yield f"{count} beside the others: found", right[job.test.labels == own].mean()
            yield f"{count} beside the others: those kept", right[job.test.labels != own].mean()


def copies(job: Job) -> Figures:
    model = job.learned([(train := job.drawn(COPIED, 0)).classes], train)
    yield "five photos: right", model.evaluate(job.test).accuracy
    yield "its estimate", model.info()["estimated_accuracy"]
    singly = job.learned([[name] for name in train.classes], train)
    yield "its estimate, a class at a time", singly.info()["estimated_accuracy"]
    saved = []
    for photo in photos(train):
        decode(photo, 0).save(content := io.BytesIO(), "JPEG", quality=70)
        saved.append(content.getvalue())
    model.learn(saved, [train.classes[label] for label in train.labels])
    yield "its estimate, with a copy of each", model.info()["estimated_accuracy"]
    yield "copies found", len(model.audit().duplicates) / len(train)


def swapped(job: Job) -> Figures:
    train = job.train
    truth = {each.example: each.label for each in job.learned([train.classes]).examples()}
    for draw in range(DRAWS):
        rng, labels = np.random.default_rng(draw), train.labels.copy()
        wrong = rng.choice(len(train), round(SWAPPED * len(train)), replace=False)
        labels[wrong] = (labels[wrong] + rng.integers(1, len(train.classes), len(wrong))) % len(train.classes)
        model = copy.copy(job.new).learn(photos(train), [train.classes[label] for label in labels])

        is_wrong = [truth[each.example] != each.label for each in model.audit().suspects]
        yield "wrong labels that audit finds", sum(is_wrong) / len(wrong)
        yield "its suspects that are wrong", fmean(is_wrong or [True])


def strangers(job: Job) -> Figures:
    """A third of the classes is left untaught, and ten of their photos are taught as unknown."""
    for draw, (third, tasks) in enumerate(job.thirds()):
        strange = job.train.select(third)
        shown = strange.subset(np.random.default_rng(draw).choice(len(strange), SHOWN, replace=False))
        test = job.test.select([*shown.filled_classes(), *(name for task in tasks for name in task)])
        model = job.learned(tasks)
        for title in "before", "after ten":
            result = model.evaluate(test)
            yield f"{title}: others of their classes called unknown", result.strangers_caught
            yield f"{title}: known photos called unknown", result.false_alarms
            yield f"{title}: right", result.accuracy
            model.learn(photos(shown), unknown=True)


CASES = {"strangers": strangers, "mixed": mixed, "lone": lone, "copies": copies, "swapped": swapped}
