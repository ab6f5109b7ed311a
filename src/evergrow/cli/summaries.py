"""Models, evaluations and runs, as people read them."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evergrow.cli.text import percent, table
from evergrow.errors import counted, some
from evergrow.results import Evaluation, Mistake, Review

if TYPE_CHECKING:
    from evergrow.storage.history import Entry
    from evergrow.storage.state import Summary

WORST_SHOWN, MISTAKES_SHOWN = 10, 5
LEAST_CHECKED = 10
"""An accuracy on fewer photos says too little to be shown."""
LEAST_SUSPICION = 0.5


def learned(path: object, known: Sequence[str], info: Mapping[str, Any], review: Review) -> list[str]:
    """`known` are the classes from before."""
    if not review.images:
        return [f"Nothing has changed: {path} has learned {_these(review.already_learned)} already."]
    new, again = ([name for name in info["tasks"][-1]["classes"] if (name in known) == side] for side in (False, True))
    parts = [f"{counted(len(new), 'new class')} ({some(new)})"] * bool(new) + [f"more of {some(again)}"] * bool(again)
    lines = [f"Learned {' and '.join(parts)} from {counted(review.images, 'image')}. {knows(path, info['classes'])}"]
    if review.moved:
        lines.append(f"Moved {counted(review.moved, 'photo')} from another class.{_gone(known, info['classes'])}")
    if review.already_learned:
        lines.append(f"Left out {counted(review.already_learned, 'photo')} that it had already.")
    return lines + _estimate(review)


def _estimate(review: Review) -> list[str]:
    lines = []
    if review.checked >= LEAST_CHECKED:
        accuracy, least = f"{100 * (review.estimated_accuracy or 0):.0f} %", review.min_confidence
        lines += ["", f"Estimated accuracy: {accuracy}, from leaving out each of {review.checked:,} photos in turn."]
        if least:
            lines.append(f"With --min-confidence {least:g}, 95 % of the labels were right.")
        elif least is None and review.suspects:
            lines.append("These photos show no --min-confidence that makes 95 % of the labels right.")
    if suspects := [each for each in review.suspects if each.confidence >= LEAST_SUSPICION][:MISTAKES_SHOWN]:
        lines += ["", "These are the likeliest to be mislabelled:", *_mistakes(suspects, "looks like").split("\n")]
    return lines


def _mistakes(mistakes: Sequence[Mistake], verb: str) -> str:
    rows = [[each.path or "-", each.label, each.predicted, percent(each.confidence)] for each in mistakes]
    return table([["photo", "labelled", verb, "confidence"], *rows], "<<<>")


def added(path: object, known: Sequence[str], classes: Sequence[str], looks_like: str | None) -> str:
    if new := [name for name in classes if name not in known]:
        return f"Added {some(new)} by name. {knows(path, classes)}"
    return "Kept the new description." if looks_like else "Nothing has changed."


def forgotten(path: object, before: Mapping[str, int], after: Mapping[str, int]) -> str:
    """Each of the two models is given by its classes' numbers of images."""
    lost = {name: count - after.get(name, 0) for name, count in before.items() if count != after.get(name, 0)}
    photos = counted(sum(lost.values()), "photo")
    return f"Forgot {photos} of {some(list(lost))}.{_gone(before, after)} {knows(path, after)}"


def undone(path: object, steps: int, given_up: Sequence[str], restored: Sequence[str]) -> str:
    """Each of the two models is given by its classes."""
    back = f" Back: {some(names)}." if (names := [name for name in restored if name not in given_up]) else ""
    changes = "change" if steps == 1 else f"{steps} changes"
    return f"Took back the last {changes}.{_gone(given_up, restored)}{back} {knows(path, restored)}"


def removed(path: object, classes: Sequence[str], left: Sequence[str], keep_undo: bool) -> list[str]:
    return [
        f"Removed {some(classes)}. {knows(path, left)}",
        "Those photos still have a small influence on the other classes.",
        "The undo copies hold everything for twenty more changes." if keep_undo else "No undo copy is kept.",
    ]


def sorted_photos(path: object, out: Path, counts: Mapping[str, int]) -> list[str]:
    kinds = "sure", "unsure", "unknown"
    each = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds)
    lines = [f"Copied {counted(sum(counts[kind] for kind in kinds), 'photo')} to {out}: {each}."]
    if counts["sorted"]:
        lines.append(f"Left out {counted(counts['sorted'], 'photo')} that it holds already.")
    if kind := next((kind for kind in ("unsure", "sure") if counts[kind]), None):
        command = shlex.join(["evergrow", "learn", str(path), str(out / kind)])
        lines.append(f"Move those that are wrong to their class's folder. Then teach them: {command}")
    return lines


def history(entries: Sequence["Entry"]) -> str:
    rows = [[each.steps or "-", _date(each.date), each.description, each.source or "-"] for each in entries]
    return table([["undo --steps", "date", "change", "from"], *rows], "><<<")


def knows(path: object, classes: Collection[str]) -> str:
    return f"{path} now knows {counted(len(classes), 'class')}."


def _gone(before: Collection[str], after: Collection[str]) -> str:
    return f" Gone: {some(names)}." if (names := [name for name in before if name not in after]) else ""


def _these(photos: int) -> str:
    return "this photo" if photos == 1 else f"these {photos:,} photos"


def _date(date: datetime | None) -> str:
    return f"{date.astimezone():%Y-%m-%d %H:%M}" if date else "-"


def model(summary: "Summary", details: bool) -> str:
    manifest, recipe, tasks = summary.manifest, summary.manifest.recipe, summary.tasks
    facts: list[tuple[str, object]] = [
        ("recipe", recipe["name"]),
        ("backbone", f"{manifest.backbone.name} at {recipe['image_size']} px"),
        ("classes", len(manifest.classes)),
        ("images", f"{sum(row.images for row in manifest.classes):,}"),
    ]
    if (accuracy := summary.estimated_accuracy) is not None:
        facts.append(("estimated accuracy", f"{100 * accuracy:.0f} %"))
    if named := [row.name for row in manifest.classes if not row.images]:
        facts.append(("by name alone", some(named, 10)))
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
            _date(change.date),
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
    if result.mistakes:
        more = f"\n--report FILE.html shows all {len(result.mistakes):,}." * (len(result.mistakes) > WORST_SHOWN)
        parts.append(_mistakes(result.mistakes[:WORST_SHOWN], "taken for") + more)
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


def metrics(mean: Mapping[str, float | None], std: Mapping[str, float | None]) -> str:
    return table(
        [[name.replace("_", " "), percent(value), spread(std.get(name))] for name, value in mean.items()], "<><"
    )


def spread(deviation: float | None) -> str:
    return "" if deviation is None else f"± {100 * deviation:.1f}"
