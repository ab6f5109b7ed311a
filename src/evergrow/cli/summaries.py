"""Models, evaluations and runs, as people read them."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evergrow.cli.text import percent, table
from evergrow.errors import as_command, counted, first_few
from evergrow.results import (
    LEAST_CHECKED_A_CLASS,
    NONE_OF_THESE,
    Audit,
    Evaluation,
    Example,
    HistoryEntry,
    Mistake,
    Review,
)

if TYPE_CHECKING:
    from evergrow.storage.state import Summary

WORST_SHOWN, MISTAKES_SHOWN = 10, 5
LEAST_CHECKED = 10
"""An accuracy on fewer photos says too little to be shown."""


def learned(path: object, known: Sequence[str], info: Mapping[str, Any], review: Review) -> list[str]:
    """`known` are the classes from before."""
    corrected = [
        f"Left {counted(review.corrected, 'photo')} as corrected: moved, forgotten, or in a class that was renamed, "
        "merged or removed. --again relearns those as they are filed here."
    ] * bool(review.corrected)
    if not review.images:
        had = f": {path} has learned {_these(review.already_learned)} already" * bool(review.already_learned)
        return [f"Nothing has changed{had}.", *corrected]
    taught = info["tasks"][-1]["classes"]
    new, again = (
        [name for name in taught if name != NONE_OF_THESE and (name in known) == side] for side in (False, True)
    )
    parts = [f"{counted(len(new), 'new class')} ({first_few(new)})"] * bool(new) + [
        f"more of {first_few(again)}"
    ] * bool(again)
    parts += ["what to call unknown"] * (NONE_OF_THESE in taught)
    lines = [f"Learned {' and '.join(parts)} from {counted(review.images, 'image')}. {knows(path, info['classes'])}"]
    if review.moved:
        lines.append(f"Moved {counted(review.moved, 'photo')} from another class.{_gone(known, info['classes'])}")
    if review.already_learned:
        lines.append(f"Left out {counted(review.already_learned, 'photo')} that it had already.")
    return lines + corrected + _estimate(review)


def _estimate(review: Review) -> list[str]:
    lines = []
    if review.checked >= LEAST_CHECKED:
        accuracy, least = f"{100 * (review.estimated_accuracy or 0):.0f} %", review.min_confidence
        lines += ["", f"Estimated accuracy: {accuracy}, from leaving out each of {review.checked:,} photos in turn."]
        if least:
            lines.append(f"With --min-confidence {least:g}, 95 % of the labels were right.")
        elif least is None and review.estimated_accuracy != 1:
            lines.append("Too few photos are surely right to suggest a confidence threshold. Teach more of them.")
    if suspects := review.suspects[:MISTAKES_SHOWN]:
        lines += ["", "These are the likeliest to be mislabelled:", *_mistakes(suspects, "looks like").split("\n")]
    return lines


def _mistakes(mistakes: Sequence[Mistake], verb: str) -> str:
    rows = [[each.path or "-", each.label, each.predicted, percent(each.confidence)] for each in mistakes]
    return table([["photo", "labelled", verb, "confidence"], *rows], "<<<>")


def added(path: object, known: Sequence[str], classes: Sequence[str], looks_like: str | None) -> str:
    if new := [name for name in classes if name not in known]:
        return f"Added {first_few(new)} by name. {knows(path, classes)}"
    return "Kept the new description." if looks_like else "Nothing has changed."


def forgotten(path: object, before: Mapping[str, int], after: Mapping[str, int]) -> str:
    """Each of the two models is given by its classes' numbers of images."""
    lost = {name: count - after.get(name, 0) for name, count in before.items() if count != after.get(name, 0)}
    photos = counted(sum(lost.values()), "photo")
    return f"Forgot {photos} of {first_few(list(lost))}.{_gone(before, after)} {knows(path, after)}"


def undone(path: object, steps: int, given_up: Sequence[str], restored: Sequence[str]) -> str:
    """Each of the two models is given by its classes."""
    back = f" Back: {first_few(names)}." if (names := [name for name in restored if name not in given_up]) else ""
    changes = "change" if steps == 1 else f"{steps} changes"
    return f"Took back the last {changes}.{_gone(given_up, restored)}{back} {knows(path, restored)}"


def removed(path: object, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Each of the two models is given by its `info`."""
    names = [name for name in before["images"] if name not in after["images"]]
    lines = [f"Removed {first_few(names)}. {knows(path, after['classes'])}"]
    if lacking := sum(before["images"][name] for name in names) - (before["examples"] - after["examples"]):
        lines.append(f"It had no example of {_these(lacking)}, whose small influence on the other classes remains.")
    return lines


def traces(path: object, info: Mapping[str, Any], keep_undo: bool) -> list[str]:
    """Say what is left of photos that were forgotten or removed."""
    lines = ["If a task has trained on those photos, its effect stays in the backbone's weights."] * (
        info["recipe"]["method"] != "none"
    )
    if keep_undo:
        lines.append("Their names, paths and features stay for twenty changes, for undo.")
        return [*lines, f"To erase them, run `{as_command('undo', path)}`, and then this command with --no-undo."]
    return [*lines, "Their names, paths and features are erased, with all earlier states."]


def combined(path: object, before: Mapping[str, int], after: Mapping[str, int]) -> str:
    """Each of the two models is given by its classes' numbers of images."""
    if before == after:
        return f"Nothing has changed: {path} knows all of that already."
    new = [name for name in after if name not in before]
    classes = f" and {counted(len(new), 'new class')} ({first_few(new)})" * bool(new)
    return f"Took over {counted(sum(after.values()) - sum(before.values()), 'photo')}{classes}. {knows(path, after)}"


def rebuilt(path: object, old: Review, out: object, new: Review, classes: Sequence[str]) -> list[str]:
    rows = [[name, percent(review.estimated_accuracy)] for name, review in ((path, old), (out, new))]
    return [
        f"Learned {counted(new.images, 'photo')} anew. {knows(out, classes)}",
        "",
        *table([["model", "right when each photo is left out in turn"], *rows], "<>").split("\n"),
        *["", "A model without examples has no figure. Compare the two with evaluate."]
        * (not (old.checked and new.checked)),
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


def history(entries: Sequence[HistoryEntry]) -> str:
    rows = [[each.steps or "-", _date(each.date), each.description, each.source or "-"] for each in entries]
    return table([["undo --steps", "date", "change", "from"], *rows], "><<<")


def knows(path: object, classes: Collection[str]) -> str:
    return f"{path} now knows {counted(len(classes) - (NONE_OF_THESE in classes), 'class')}."


def _gone(before: Collection[str], after: Collection[str]) -> str:
    return f" Gone: {first_few(names)}." if (names := [name for name in before if name not in after]) else ""


def _these(photos: int) -> str:
    return "this photo" if photos == 1 else f"these {photos:,} photos"


def _date(date: datetime | None) -> str:
    return f"{date.astimezone():%Y-%m-%d %H:%M}" if date else "-"


def model(summary: "Summary", details: bool) -> str:
    manifest, recipe, tasks = summary.manifest, summary.manifest.recipe, summary.tasks
    facts: list[tuple[str, object]] = [
        ("recipe", recipe["name"]),
        ("backbone", f"{manifest.backbone.name} at {recipe['image_size']} px"),
        ("classes", len(manifest.class_names)),
        ("images", f"{sum(row.images for row in manifest.classes):,}"),
    ]
    if (accuracy := summary.estimated_accuracy) is not None:
        facts.append(("estimated accuracy", f"{100 * accuracy:.0f} %, as the mean over classes"))
    if small := [
        row.name for row in manifest.classes if row.name != NONE_OF_THESE and 0 < row.images < LEAST_CHECKED_A_CLASS
    ]:
        facts.append(("too small to check", first_few(small, 10)))
    rated = sorted((row.accuracy, row.name) for row in manifest.classes if row.accuracy is not None)
    if weakest := [f"{name} ({100 * share:.0f} %)" for share, name in rated[:3] if share < 1]:
        facts.append(("weakest classes", ", ".join(weakest)))
    if unchecked := sum(row.images for row in manifest.classes) - sum(chunk.rows for chunk in manifest.examples):
        lacking = f"{unchecked:,} of them" if manifest.examples else "all of them"
        facts.append(("without an example", f"{lacking}, which cannot be listed or checked again"))
    if named := [row.name for row in manifest.classes if not row.images]:
        facts.append(("by name alone", first_few(named, 10)))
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


def examples(listed: Sequence[Example]) -> str:
    if not listed:
        return "It keeps no example. Exported files, the papers' recipes and models from before format 3 have none."
    return table(
        [["example", "class", "file"], *([each.example, each.label, each.name or "-"] for each in listed)], "<<<"
    )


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
    if result.strangers_caught is not None:
        parts.append(
            f"Called unknown: {percent(result.strangers_caught)} of the photos of untaught classes, "
            f"and {percent(result.false_alarms)} of the others."
        )
    if tasks:
        by_task = [
            [number, percent(accuracy), first_few(task["classes"], 4)]
            for number, (task, accuracy) in enumerate(zip(tasks, result.per_task, strict=True), 1)
        ]
        parts.append(table([["task", "accuracy", "classes"], *by_task], ">><"))
        parts.append(
            f"Average over tasks: {percent(result.average_accuracy)}. "
            f"Calibration error: {100 * result.calibration_error:.1f} points."
        )
    return "\n\n".join([*parts, f"Accuracy: {percent(result.accuracy)} of {counted(result.images, 'image')}."])


def audit(result: Audit) -> str:
    suspects = [
        [each.example, each.name or "-", each.label, each.predicted, percent(each.confidence)]
        for each in result.suspects
    ]
    copies = [
        [number, each.example, each.name or "-", each.label]
        for number, group in enumerate(result.duplicates, 1)
        for each in group
    ]
    confusions = [[each.label, each.predicted, each.images] for each in result.confusions[:WORST_SHOWN]]
    parts = [
        f"Left out each of {counted(result.checked, 'photo')} in turn."
        + f" It has no example of {result.without_example:,} more, and cannot check those."
        * bool(result.without_example),
        table([["likely mislabelled", "file", "labelled", "looks like", "confidence"], *suspects], "<<<<>")
        if suspects
        else "No photo is likely to be mislabelled.",
        table([["near-duplicate group", "example", "file", "class"], *copies], "><<<")
        if copies
        else "No two photos look almost the same.",
        table([["photos of", "taken for", "times"], *confusions], "<<>") if confusions else "No classes are confused.",
    ]
    if not result.checked:
        parts = ["No label could be checked. That takes two classes, and two different photos of a class.", parts[2]]
    advice = "To correct a photo, learn it again with --label, or give its id to forget --example."
    if any("#" in (each.name or "") for each in result.suspects):
        advice += " For a box, also give --box the numbers after its #."
    return "\n\n".join(parts + [advice] * bool(suspects))


def metrics(mean: Mapping[str, float | None], std: Mapping[str, float | None]) -> str:
    return table(
        [[name.replace("_", " "), percent(value), spread(std.get(name))] for name, value in mean.items()], "<><"
    )


def spread(deviation: float | None) -> str:
    return "" if deviation is None else f"± {100 * deviation:.1f}"
