"""Models, evaluations and runs, as people read them."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from evergrow.cli.text import percent, table
from evergrow.errors import counted, some
from evergrow.results import Evaluation

TASK_KEYS = ("classes", "images", "training")
"""A task's other keys are its method's notes."""
WORST_SHOWN = 10


def learned(path: object, info: Mapping[str, Any]) -> str:
    *earlier, task = info["tasks"]
    known = {name for each in earlier for name in each["classes"]}
    new, again = ([name for name in task["classes"] if (name in known) == side] for side in (False, True))
    parts = [f"{counted(len(new), 'new class')} ({some(new)})"] * bool(new) + [f"more of {some(again)}"] * bool(again)
    return f"Learned {' and '.join(parts)} from {counted(task['images'], 'image')}. {_knows(path, info)}"


def undone(path: object, given_up: Mapping[str, Any], restored: Mapping[str, Any]) -> str:
    sides = ("Gone", given_up, restored), ("Back", restored, given_up)
    changes = [
        f"{word}: {some(names)}."
        for word, has, lacks in sides
        if (names := [name for name in has["classes"] if name not in lacks["classes"]])
    ]
    return " ".join(["Took back the last change.", *changes, _knows(path, restored)])


def removed(path: object, classes: Sequence[str], info: Mapping[str, Any], keep_undo: bool) -> list[str]:
    return [
        f"Removed {some(classes)}: name, mean feature and photo count. {_knows(path, info)}",
        "Whatever those photos added to weights that all classes share, a covariance or tuned LayerNorms, remains.",
        "The undo copy holds everything until the next change." if keep_undo else "No undo copy is kept.",
    ]


def _knows(path: object, info: Mapping[str, Any]) -> str:
    return f"{path} now knows {counted(len(info['classes']), 'class')}, from {counted(len(info['tasks']), 'task')}."


def model(info: Mapping[str, Any]) -> str:
    recipe, tasks = info["recipe"], info["tasks"]
    facts: list[list[object]] = [
        [
            "recipe",
            f"{recipe['name']}: method {recipe['method']}, guidance {recipe['guidance']}, head {recipe['head']}",
        ],
        ["backbone", f"{info['backbone']['name']} at {recipe['image_size']} px"],
        ["classes", len(info["classes"])],
        ["parameters", f"{info['parameters']:,}"],
        ["format", info["format"]],
    ]
    notes = [key for key in tasks[0] if key not in TASK_KEYS and not isinstance(tasks[0][key], dict)]
    rows = [
        [number, task["images"], *(_note(task.get(key)) for key in notes), ", ".join(task["classes"])]
        for number, task in enumerate(tasks, 1)
    ]
    listed = table(
        [["task", "images", *(key.replace("_", " ") for key in notes), "classes"], *rows], ">" * (2 + len(notes)) + "<"
    )
    return f"{table(facts, '<<')}\n\n{listed}"


def _note(value: object) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def evaluation(result: Evaluation, tasks: Sequence[Mapping[str, Any]]) -> str:
    weakest = sorted(result.per_class.items(), key=lambda entry: entry[1])[:WORST_SHOWN]
    by_class = [[name, percent(accuracy)] for name, accuracy in weakest]
    mistakes = [[each.label, each.predicted, each.images] for each in result.confusions[:WORST_SHOWN]]
    by_task = [
        [number, percent(accuracy), some(task["classes"], 4)]
        for number, (task, accuracy) in enumerate(zip(tasks, result.per_task, strict=True), 1)
    ]
    return "\n\n".join(
        [
            table([["weakest classes", "accuracy"], *by_class], "<>"),
            table([["photos of", "taken for", "times"], *mistakes], "<<>") if mistakes else "No mistakes.",
            table([["task", "accuracy", "classes"], *by_task], ">><"),
            f"Accuracy: {percent(result.accuracy)} of {counted(result.images, 'image')}. "
            f"Average over tasks: {percent(result.average_accuracy)}. "
            f"Calibration error: {100 * result.calibration_error:.1f} points.",
        ]
    )


def after_task(tasks: Sequence[Sequence[str]], matrix: Sequence[Sequence[float]]) -> str:
    number = len(matrix)
    return (
        f"Task {number} of {len(tasks)} ({some(tasks[number - 1], 4)}): {percent(matrix[-1][-1])}. "
        f"Average so far: {percent(fmean(matrix[-1]))}."
    )


def accuracy_matrix(matrix: Sequence[Sequence[float]]) -> str:
    header = ["accuracy on", *(f"task {number}" for number in range(1, len(matrix) + 1))]
    rows = [[f"after task {len(row)}", *map(percent, row), *[""] * (len(matrix) - len(row))] for row in matrix]
    return table([header, *rows], "<" + ">" * len(matrix))


def metrics(mean: Mapping[str, float | None], std: Mapping[str, float | None]) -> str:
    return table(
        [[name.replace("_", " "), percent(value), spread(std.get(name))] for name, value in mean.items()], "<><"
    )


def spread(deviation: float | None) -> str:
    return "" if deviation is None else f"± {100 * deviation:.1f}"
