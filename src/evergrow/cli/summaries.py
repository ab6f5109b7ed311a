"""Models, evaluations and runs, as people read them."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from evergrow.cli.text import percent, table
from evergrow.errors import counted, some
from evergrow.results import Evaluation

if TYPE_CHECKING:
    from evergrow.storage.state import Summary

WORST_SHOWN = 10


def learned(path: object, info: Mapping[str, Any]) -> str:
    *earlier, task = info["tasks"]
    known = {name for each in earlier for name in each["classes"]}
    new, again = ([name for name in task["classes"] if (name in known) == side] for side in (False, True))
    parts = [f"{counted(len(new), 'new class')} ({some(new)})"] * bool(new) + [f"more of {some(again)}"] * bool(again)
    return f"Learned {' and '.join(parts)} from {counted(task['images'], 'image')}. {_knows(path, info['classes'])}"


def undone(path: object, given_up: Sequence[str], restored: Sequence[str]) -> str:
    """Each of the two models is given by its classes."""
    sides = ("Gone", given_up, restored), ("Back", restored, given_up)
    changes = [f"{word}: {some(names)}." for word, has, lacks in sides if (names := [n for n in has if n not in lacks])]
    return " ".join(["Took back the last change.", *changes, _knows(path, restored)])


def removed(path: object, classes: Sequence[str], left: Sequence[str], keep_undo: bool) -> list[str]:
    return [
        f"Removed {some(classes)}. {_knows(path, left)}",
        "Those photos still have a small influence on the other classes.",
        "The undo copy holds everything until the next change." if keep_undo else "No undo copy is kept.",
    ]


def _knows(path: object, classes: Sequence[str]) -> str:
    return f"{path} now knows {counted(len(classes), 'class')}."


def model(summary: "Summary", details: bool) -> str:
    manifest, recipe, tasks = summary.manifest, summary.manifest.recipe, summary.tasks
    facts: list[tuple[str, object]] = [
        ("recipe", recipe["name"]),
        ("backbone", f"{manifest.backbone.name} at {recipe['image_size']} px"),
        ("classes", len(manifest.classes)),
        ("images", f"{sum(row.images for row in manifest.classes):,}"),
    ]
    notes = [key for key, value in tasks[0].change.notes.items() if details and not isinstance(value, dict)]
    if details:
        facts += [(part, recipe[part]) for part in ("method", "guidance", "head")]
        facts += [("parameters", f"{manifest.parameters:,}"), ("format", manifest.format)]
    header = ["task", "images", *(key.replace("_", " ") for key in notes), "date", "from", "classes"]
    rows = [
        [
            number,
            images,
            *(_note(change.notes.get(key)) for key in notes),
            f"{change.date.astimezone():%Y-%m-%d %H:%M}" if change.date else "-",
            change.source or "-",
            ", ".join(classes),
        ]
        for number, (classes, images, change) in enumerate(tasks, 1)
    ]
    return f"{table(facts, '<<')}\n\n{table([header, *rows], '>' * (2 + len(notes)) + '<<<')}"


def _note(value: object) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def evaluation(result: Evaluation, tasks: Sequence[Mapping[str, Any]] | None) -> str:
    """With the model's tasks, it also gives the figures of each, and the calibration."""
    weakest = sorted(result.per_class.items(), key=lambda entry: entry[1])[:WORST_SHOWN]
    by_class = [[name, percent(accuracy)] for name, accuracy in weakest]
    mistakes = [[each.label, each.predicted, each.images] for each in result.confusions[:WORST_SHOWN]]
    parts = [
        table([["weakest classes", "accuracy"], *by_class], "<>"),
        table([["photos of", "taken for", "times"], *mistakes], "<<>") if mistakes else "No mistakes.",
    ]
    if tasks:
        by_task = [
            [number, percent(accuracy), some(task["classes"], 4)]
            for number, (task, accuracy) in enumerate(zip(tasks, result.per_task, strict=True), 1)
        ]
        parts.append(table([["task", "accuracy", "classes"], *by_task], ">><"))
        parts.append(
            f"Average over tasks: {percent(result.average_accuracy)}. "
            f"Calibration error: {100 * result.calibration_error:.1f} points."
        )
    return "\n\n".join([*parts, f"Accuracy: {percent(result.accuracy)} of {counted(result.images, 'image')}."])


def after_demo_task(tasks: Sequence[Sequence[str]], matrix: Sequence[Sequence[float]]) -> str:
    *earlier, latest = matrix[-1]
    still = f", and still on {percent(earlier[0])} of the first task's" if earlier else ""
    return f"Learned {some(tasks[len(earlier)])}. It is right on {percent(latest)} of their test images{still}."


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
