"""The commands that show what a model knows and how good it is: `info`, `evaluate` and `audit`.

`info` and `audit` read the stored model without a `Classifier`, because they do not need its backbone.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evergrow.cli import options
from evergrow.cli.predictions import exit_if_unreadable
from evergrow.cli.text import describe_locator, local_time, percent, print_json, table
from evergrow.errors import ImageError, counted, first_few
from evergrow.results import (
    MIN_CHECKED_PER_CLASS,
    NONE_OF_THESE,
    Audit,
    Confusion,
    Evaluation,
    Example,
    Mistake,
    Suspect,
    is_notably_higher,
)

if TYPE_CHECKING:
    from evergrow.storage.model_state import Summary

log = logging.getLogger(__name__)

MAX_SHOWN = 10
"""The length at which lists of classes, confusions and mistakes are cut off. With --json, nothing is left out."""
MAX_WEAKEST_IN_INFO = 3


def info(
    model: options.ModelOrFile,
    details: Annotated[
        bool, Option("--details", help="Also show the method, the head, the size, and each task's training figures.")
    ] = False,
    examples: Annotated[
        bool, Option("--examples", help="List the learned photos instead, with the ids that `evergrow forget` takes.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show a model's classes, tasks and estimated accuracy."""
    from evergrow.export.exported_model import read_summary

    summary = read_summary(model.expanduser(), whole=examples)
    if examples:
        _print_examples(summary, as_json)
    elif as_json:
        print_json(summary.info())
    else:
        print(_format_overview(summary, details), _format_tasks(summary, details), sep="\n\n")


def _print_examples(summary: "Summary", as_json: bool) -> None:
    from evergrow.model.examples import examples_in

    examples = examples_in(summary)
    if as_json:
        print_json([asdict(example) for example in examples])
    elif examples:
        rows = [[example.example, example.label, example.name or "-"] for example in examples]
        print(table([["example", "class", "file"], *rows], "<<<"))
    else:
        print(
            "The model keeps no examples. Either it has learned no photos, or it is an exported file, "
            "uses one of the papers' recipes, or was learned before format 3."
        )


def _format_overview(summary: "Summary", details: bool) -> str:
    manifest = summary.manifest
    recipe = manifest.recipe
    image_count = sum(row.images for row in manifest.classes)
    facts: dict[str, object] = {
        "recipe": recipe["name"],
        "backbone": f"{manifest.backbone.name} at {recipe['image_size']} px",
        "classes": len(manifest.class_names),
        "images": f"{image_count:,}",
    }
    facts |= _accuracy_facts(summary)
    if locator := summary.locator_info():
        facts["locates"] = describe_locator(locator)

    without_example = image_count - sum(chunk.rows for chunk in manifest.examples)
    if without_example:
        amount = f"{without_example:,}" if manifest.examples else "all"
        facts["without an example"] = f"{amount} of the images, so they cannot be listed or checked again"
    without_photos = [row.name for row in manifest.classes if not row.images]
    if without_photos:
        facts["known by name alone"] = first_few(without_photos, MAX_SHOWN)

    if details:
        for part in ("method", "guidance", "head"):
            facts[part] = recipe[part]
        facts["parameters"] = f"{manifest.parameters:,}"
        facts["format"] = manifest.format
    return table(list(facts.items()), "<<")


def _accuracy_facts(summary: "Summary") -> dict[str, str]:
    """Return the overview's rows about the estimated accuracy."""
    classes = summary.manifest.classes
    facts = {}
    if summary.estimated_accuracy is not None:
        facts["estimated accuracy"] = f"{percent(summary.estimated_accuracy, decimals=0)}, as the mean over classes"
    on_similar = summary.estimated_accuracy_on_similar
    if is_notably_higher(on_similar, summary.estimated_accuracy):
        facts["estimated accuracy"] += ", on later photos"
        facts["on similar photos"] = f"{percent(on_similar, decimals=0)}, within the same photos, bursts or sessions"

    taught = [row for row in classes if row.name != NONE_OF_THESE and row.images]
    unchecked = [row.name for row in taught if not row.checked]
    if unchecked and summary.estimated_accuracy is not None:
        facts["not in the estimate"] = first_few(unchecked, MAX_SHOWN)
    too_small = [row.name for row in taught if row.images < MIN_CHECKED_PER_CLASS]
    if too_small:
        facts["too few photos to check"] = first_few(too_small, MAX_SHOWN)

    imperfect = sorted((row.accuracy, row.name) for row in classes if row.accuracy is not None and row.accuracy < 1)
    weakest = [f"{name} ({percent(accuracy, decimals=0)})" for accuracy, name in imperfect[:MAX_WEAKEST_IN_INFO]]
    if weakest:
        facts["weakest classes"] = ", ".join(weakest)
    return facts


def _format_tasks(summary: "Summary", details: bool) -> str:
    """List the tasks. With `details`, each figure that the method noted, such as `similarity`, gets a column."""
    note_keys = []
    if details:
        first_notes = summary.tasks[0].change.notes
        note_keys = [key for key, value in first_notes.items() if not isinstance(value, dict)]

    note_headings = [key.replace("_", " ") for key in note_keys]
    rows: list[list[object]] = [["task", "images", *note_headings, "date", "source", "classes"]]
    for number, task in enumerate(summary.tasks, start=1):
        change = task.change
        notes = [_format_note(change.notes.get(key)) for key in note_keys]
        rows.append(
            [number, task.images, *notes, local_time(change.date), change.source or "-", ", ".join(task.classes)]
        )
    return table(rows, ">>" + ">" * len(note_keys) + "<<<")


def _format_note(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def evaluate(
    model: options.ModelOrFile,
    data: options.Data,
    max_novelty: options.MaxNovelty = 0.5,
    find: options.Find = False,
    min_score: options.MinScore = None,
    columns: options.Columns = None,
    layout: options.Layout = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a web page that shows the misclassified images.")
    ] = None,
    details: Annotated[
        bool, Option("--details", help="Also show the accuracy of each task, and the calibration error.")
    ] = False,
    as_json: options.Json = False,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Measure a model's accuracy on labelled images.

    Use images that the model has not learned, or the accuracy will be too high.

    Example: evergrow evaluate shop check --report mistakes.html
    """
    from evergrow.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=True)
    result = classifier.evaluate(
        data,
        skip_unreadable=True,
        max_novelty=max_novelty,
        find=find,
        min_score=min_score,
        columns=options.parse_list(columns),
        layout=layout,
        report=report,
    )
    if as_json:
        print_json(asdict(result))
    else:
        tasks = classifier.info()["tasks"] if details else []
        print(_format_evaluation(result, tasks), flush=True)

    if report:
        log.info("Wrote %s.", report)
    if result.unknown_classes:
        log.warning(
            "The accuracy leaves out %s that the model has not learned: %s.",
            counted(len(result.unknown_classes), "class"),
            first_few(result.unknown_classes),
        )
    exit_if_unreadable([ImageError(path, reason) for path, reason in result.unreadable.items()])


def _format_evaluation(result: Evaluation, tasks: Sequence[Mapping[str, Any]]) -> str:
    """Describe an evaluation. If the model's `tasks` are given, add the accuracy of each, and the calibration error."""
    if result.images:
        paragraphs = _format_classification(result, tasks)
    else:
        paragraphs = [f"Called unknown: {percent(result.strangers_caught)} of the boxes of untaught classes."]
    if result.auroc is not None:
        paragraphs.append(
            f"Telling normal photos from the others by their anomaly score: AUROC {percent(result.auroc)}."
        )
    if result.ap50 is not None:
        paragraphs.append(
            f"Finding the boxes, whatever their class: AP50 {percent(result.ap50)}, "
            f"precision {percent(result.precision)}, recall {percent(result.recall)}.\n"
            f"The count per photo is off by {result.count_error:.2f} on average."
        )
    return "\n\n".join(paragraphs)


def _format_classification(result: Evaluation, tasks: Sequence[Mapping[str, Any]]) -> list[str]:
    weakest_first = sorted(result.per_class, key=lambda name: result.per_class[name])
    rows = [[name, percent(result.per_class[name])] for name in weakest_first[:MAX_SHOWN]]
    paragraphs = [table([["weakest classes", "accuracy"], *rows], "<>")]

    if result.mistakes:
        paragraphs.append(_format_confusions(result.confusions))
        mistakes = format_mistakes(result.mistakes[:MAX_SHOWN])
        if len(result.mistakes) > MAX_SHOWN:
            mistakes += f"\nThere are {len(result.mistakes):,} mistakes in all. Use --report FILE.html to see more."
        paragraphs.append(mistakes)
    elif result.ap50 is None:
        paragraphs.append("The model made no mistakes.")

    if result.strangers_caught is not None:
        paragraphs.append(
            f"Called unknown: {percent(result.strangers_caught)} of the photos of untaught classes, "
            f"and {percent(result.false_alarms)} of the photos of known classes."
        )
    if result.false_alarms and (result.auroc is not None or result.ap50 is not None):
        paragraphs.append(
            f"The accuracy goes by the best guess, even for the {percent(result.false_alarms)} of known classes' "
            "images that were called unknown."
        )
    if tasks:
        paragraphs.append(_format_task_accuracies(tasks, result.per_task))
        paragraphs.append(
            f"Average over tasks: {percent(result.average_accuracy)}. "
            f"Calibration error: {100 * result.calibration_error:.1f} points."
        )
    if result.ap50 is None:
        paragraphs.append(f"Accuracy: {percent(result.accuracy)} of {counted(result.images, 'image')}.")
    else:
        paragraphs.append(f"Found and named correctly: {percent(result.accuracy)} of {counted(result.images, 'box')}.")
    return paragraphs


def _format_task_accuracies(tasks: Sequence[Mapping[str, Any]], accuracies: Sequence[float | None]) -> str:
    rows: list[list[object]] = [["task", "accuracy", "classes"]]
    for number, (task, accuracy) in enumerate(zip(tasks, accuracies, strict=True), start=1):
        rows.append([number, percent(accuracy), first_few(task["classes"], 4)])
    return table(rows, ">><")


def _format_confusions(confusions: Sequence[Confusion]) -> str:
    rows = [[confusion.label, confusion.predicted, confusion.images] for confusion in confusions[:MAX_SHOWN]]
    return table([["class", "mistaken for", "photos"], *rows], "<<>")


def format_mistakes(mistakes: Sequence[Mistake]) -> str:
    rows = [["photo", "labelled", "predicted", "confidence"]]
    for mistake in mistakes:
        rows.append([mistake.path or "-", mistake.label, mistake.predicted, percent(mistake.confidence)])
    return table(rows, "<<<>")


def audit(
    model: options.Model,
    data: Annotated[
        Path | None,
        Argument(metavar="DATA", help="A folder, archive or table with MODEL's photos. Only --report needs it."),
    ] = None,
    columns: options.Columns = None,
    layout: options.Layout = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write the findings as a web page, with DATA's photos.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find wrong labels, near-duplicates and confused classes.

    The command classifies each learned photo as if the model had not learned it, and compares the result with the
    photo's label.

    Example: evergrow audit shop photos --report audit.html
    """
    from evergrow.data.sources.opening import parse_choices
    from evergrow.model.audit import audit as audit_model
    from evergrow.model.model import Model
    from evergrow.storage.repository import Repository

    stored_model = Model.stored(Repository(model).read(), model).with_current_head()
    result = audit_model(stored_model, data, parse_choices(options.parse_list(columns), layout), report)
    if as_json:
        print_json(asdict(result))
    else:
        print(_format_audit(result), flush=True)
    if report:
        log.info("Wrote %s.", report)


def _format_audit(result: Audit) -> str:
    duplicates = _format_duplicates(result.duplicates)
    if not result.checked:
        reason = "No label could be checked. That needs at least two classes, and two different photos of one class."
        return f"{reason}\n\n{duplicates}"

    headline = f"Checked {counted(result.checked, 'photo')} by leaving each one out in turn."
    if result.without_example:
        headline += f" Another {result.without_example:,} have no stored example, and cannot be checked."
    confusions = _format_confusions(result.confusions) if result.confusions else "No classes are confused."
    paragraphs = [headline, _format_suspects(result.suspects), duplicates, confusions]

    if result.suspects:
        advice = "To correct a photo, learn it again with --label. To take it out, pass its id to `forget --example`."
        if any("#" in (suspect.name or "") for suspect in result.suspects):
            advice += " To correct a box, also pass the four numbers after its # to --box."
        paragraphs.append(advice)
    return "\n\n".join(paragraphs)


def _format_suspects(suspects: Sequence[Suspect]) -> str:
    if not suspects:
        return "No photo is likely to be mislabelled."
    rows = [["likely mislabelled", "file", "labelled", "predicted", "confidence"]]
    for suspect in suspects:
        rows.append(
            [suspect.example, suspect.name or "-", suspect.label, suspect.predicted, percent(suspect.confidence)]
        )
    return table(rows, "<<<<>")


def _format_duplicates(groups: Sequence[Sequence[Example]]) -> str:
    if not groups:
        return "There are no near-duplicates."
    rows: list[list[object]] = [["near-duplicate group", "example", "file", "class"]]
    for number, group in enumerate(groups, start=1):
        for example in group:
            rows.append([number, example.example, example.name or "-", example.label])
    return table(rows, "><<<")
