"""The text that `bench` and `sweep` print: plans, progress and results.

This module imports the research code, so the commands import it only when they run.
"""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from evergrow.cli.text import percent, printable, table
from evergrow.errors import counted, first_few
from evergrow.research.bench.data_sets import split_name
from evergrow.research.bench.metrics import Matrix
from evergrow.research.bench.plan import Plan
from evergrow.research.bench.records import (
    DOMAIN_SETTING,
    STREAM_SETTING,
    Departure,
    Publication,
    Results,
    Run,
    SweepRecord,
    precision_departures,
)
from evergrow.research.bench.sequences import TaskSequence
from evergrow.research.bench.sweep import Job
from evergrow.research.report.sections import Section
from evergrow.research.report.tables import VOTE_METRICS, results_table, table_notes, with_default_columns

log = logging.getLogger(__name__)

PLACEHOLDER_NOTE = "The data set is not downloaded yet, so the steps are calculated from its published size."
STREAM_METRIC_TITLES = {"average_accuracy": "last accuracy", "average_incremental_accuracy": "accuracy at any time"}
SWEEP_COLUMNS = ("average_accuracy", *VOTE_METRICS, "average_incremental_accuracy", "forgetting", "parameters", "seeds")


def format_plan(plan: Plan, seeds: Sequence[int] | None, precision: str) -> str:
    """Describe a benchmark for --dry-run."""
    images = plan.sequence.images
    protocol = images.protocol.name
    if images.shrunk_by:
        protocol += f", shrunk by {images.shrunk_by}"
    run_seeds = [recipe.training.seed for recipe in plan.recipes_for(seeds)]
    steps = plan.steps()
    overview = [
        ("protocol", protocol),
        ("classes", _describe_tasks(plan.sequence)),
        ("images", f"{len(images.train):,} training, {len(images.test):,} {split_name(images.test_split)}"),
        ("seeds", ", ".join(map(str, run_seeds))),
        ("steps", f"at most {steps:,} per run, {steps * len(run_seeds):,} in all"),
    ]
    settings = [(key, value) for key, value in plan.recipe.to_dict().items() if key != "seed"]

    paragraphs = [table(overview, "<<"), table(settings, "<<")]
    if plan.published:
        paragraphs.append(_format_publication(plan.published, plan.departures + precision_departures([precision])))
    if images.is_placeholder:
        paragraphs.append(PLACEHOLDER_NOTE)
    return _join(paragraphs)


def _describe_tasks(sequence: TaskSequence) -> str:
    class_count = len(sequence.images.train.classes)
    tasks = counted(sequence.task_count, "task")
    if sequence.setting == DOMAIN_SETTING:
        return f"{class_count} in {tasks}; domains: {', '.join(sequence.columns)}"
    if sequence.setting == STREAM_SETTING:
        return f"{class_count} in a stream of {tasks}, scored {counted(len(sequence.tasks), 'time')}"
    if sequence.first_task:
        tasks += f", of which the first has {sequence.first_task}"
    return f"{class_count} in {tasks}; order: {sequence.class_order}"


def log_task_scores(sequence: TaskSequence, matrix: Matrix) -> None:
    """Report the accuracies after the latest task."""
    number = len(matrix)
    accuracies = matrix[-1]
    if sequence.setting == STREAM_SETTING:
        images_learned = sum(len(span.train) for span in sequence.tasks[:number])
        classes_learned = sum(len(classes) for classes in sequence.classes[:number])
        message = (
            f"After {images_learned:,} of {len(sequence.images.train):,} images: "
            f"{percent(accuracies[0])} on {counted(classes_learned, 'class')}."
        )
    elif sequence.setting == DOMAIN_SETTING:
        scores = [f"{name} {percent(accuracy)}" for name, accuracy in zip(sequence.columns, accuracies, strict=True)]
        message = f"After task {number} of {len(sequence.tasks)}: {', '.join(scores)}."
    else:
        new_classes = first_few(sequence.classes[number - 1], 4)
        message = (
            f"Task {number} of {len(sequence.tasks)} ({new_classes}): {percent(accuracies[-1])}. "
            f"Average so far: {percent(fmean(accuracies))}."
        )
    log.info("%s", message)


def format_results(results: Results) -> str:
    """Describe a finished benchmark. A single run is shown with its accuracy matrix."""
    if len(results.runs) == 1:
        paragraphs = [_format_matrix(results, results.runs[0])]
    else:
        seeds = ", ".join(str(run.seed) for run in results.runs)
        paragraphs = [f"Over the seeds {seeds}:"]
    paragraphs.append(_format_metrics(results))
    paragraphs += results.protocol.notes()
    if shares := [run.right_prompt for run in results.runs if run.right_prompt is not None]:
        images = results.protocol.scored_images
        paragraphs.append(f"{percent(fmean(shares))} of the {images} relied most on their own task's prompt.")
    paragraphs.append(_format_vote(results.runs))
    if results.published:
        paragraphs.append(_format_publication(results.published, results.departures))
    paragraphs += [f"These figures are not a fair test. {leak}." for leak in results.leaks]
    return _join(paragraphs)


def _format_matrix(results: Results, run: Run) -> str:
    columns = results.column_names(run)
    lines = [["accuracy on", *columns]]
    for name, accuracies in zip(results.row_names(run), run.matrix, strict=True):
        cells = [percent(accuracy) for accuracy in accuracies]
        not_learned_yet = ["" for _ in columns[len(cells) :]]
        lines.append([f"after {name}", *cells, *not_learned_yet])
    return _table_of_figures(lines)


def _format_metrics(results: Results) -> str:
    """List each metric's mean over the runs, with its standard deviation if there are several runs."""
    if results.protocol.setting == STREAM_SETTING:
        titles = STREAM_METRIC_TITLES
    else:
        titles = {name: name.replace("_", " ") for name in results.mean}
    rows = []
    for name, title in titles.items():
        deviation = results.std.get(name)
        spread = "" if deviation is None else f"± {100 * deviation:.1f}"
        rows.append([title, percent(results.mean[name]), spread])
    return table(rows, "<><")


def _format_vote(runs: Sequence[Run]) -> str:
    """Compare the accuracies with and without the batch vote, if every run has both."""
    with_vote = [run.accuracy_with_vote_leak for run in runs if run.accuracy_with_vote_leak is not None]
    without_vote = [run.accuracy_without_vote for run in runs if run.accuracy_without_vote is not None]
    if len(with_vote) < len(runs):
        return ""
    return (
        f"The final accuracy is {percent(fmean(without_vote))} without the batch vote, and {percent(fmean(with_vote))} "
        "with it. The vote leaks the task's identity."
    )


def _format_publication(publication: Publication, departures: Sequence[Departure]) -> str:
    """Describe the published settings and result, and list the departures from them."""
    lines = []
    if publication.source:
        lines.append(f"The published settings are from {publication.source}.")
    if quoted := publication.quoted:
        accuracy = f"{100 * quoted.average_accuracy:.2f} %"
        if quoted.voted:
            accuracy += ", measured with the batch vote, which leaks the task's identity"
        lines.append(f"Published accuracy: {accuracy} ({quoted.source}).")
    lines += publication.assumed
    summary = "\n".join(map(printable, lines))

    if not departures:
        return _join([summary, "There is no departure from the published settings."])
    rows = [[departure.setting, departure.published, departure.used] for departure in departures]
    return _join([summary, table([["departure", "published", "here"], *rows], "<<<")])


def format_jobs(title: str, jobs: Sequence[Job]) -> str:
    """List the runs of a sweep for --dry-run."""
    lines = [["cell", "seed", "steps"]]
    total_steps = 0
    for job in jobs:
        steps = job.plan.steps()
        lines.append([job.cell.label, str(job.recipe.training.seed), f"{steps:,}"])
        total_steps += steps
    total = f"{counted(len(jobs), 'run')}, {total_steps:,} steps in all."

    paragraphs = [printable(title), _table_of_figures(lines), total]
    if jobs:  # a shard can be empty
        images = jobs[0].plan.sequence.images  # all jobs share their images
        if images.shrunk_by:
            paragraphs.append(f"The protocol is shrunk by {images.shrunk_by}.")
        if images.is_placeholder:
            paragraphs.append(PLACEHOLDER_NOTE)
    return _join(paragraphs)


def format_sweep_results(sweep: SweepRecord, out: Path) -> str:
    """Compare the finished cells of the sweep in the folder `out`."""
    section = with_default_columns(Section.from_sweep(sweep, out), SWEEP_COLUMNS)
    if not section.rows:
        return f"No run of the sweep {sweep.name} has finished yet."
    header, lines = results_table(section)
    notes = "\n".join(map(printable, table_notes(section)))
    heading = f"{printable(sweep.title)}\n{printable(section.description)}"
    return _join([heading, _table_of_figures([header, *lines]), notes])


def _table_of_figures(lines: Sequence[Sequence[str]]) -> str:
    """Lay out a table whose first column is aligned left, and whose other columns are aligned right."""
    figure_columns = len(lines[0]) - 1
    return table(lines, "<" + ">" * figure_columns)


def _join(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)
