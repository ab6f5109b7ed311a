from dataclasses import replace
from types import SimpleNamespace

from evergrow.data.sources.opening import open_labelled
from evergrow.lab.protocols import Task, TaskSequence
from evergrow.lab.runner import Journal, run
from evergrow.utils.progress import Progress
from support import FIRST, pictures


def test_tasks_are_known_by_number_and_may_bring_the_same_classes_again(tiny):
    """The second task is another domain, where the two classes look otherwise."""

    def task(colours):
        train, test = (open_labelled(pictures(colours, 3, start)[0], sorted(FIRST * 3)) for start in (0, 50))
        return Task(train, test, replace(test, labels=test.labels[:0], rows=test.rows[:0]))

    sequence = TaskSequence(SimpleNamespace(checked=False), [task(FIRST), task(["blue", "yellow"])], "natural")
    model, _ = run(tiny("fast")._model, sequence, lambda *_: None, journal := Journal(), Progress())
    assert ([row.images for row in model.classes.rows], journal.scores.matrix) == ([6, 6], [[1], [1, 1]])
