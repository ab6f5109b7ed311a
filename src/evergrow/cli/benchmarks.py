"""Benchmarks and sweeps, planned or finished, as people read them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from evergrow.cli import summaries
from evergrow.cli.text import percent, printable, table
from evergrow.errors import counted, some
from evergrow.research.bench.metrics import Matrix
from evergrow.research.bench.plan import Plan
from evergrow.research.bench.protocols import TaskSequence
from evergrow.research.bench.records import (
    DOMAIN,
    STREAM,
    Departure,
    Publication,
    Results,
    SweepRecord,
    column_names,
    precision_departures,
    row_names,
)
from evergrow.research.bench.sweep import Job
from evergrow.research.report import tables
from evergrow.research.report.sections import Section

ESTIMATE = "The data is not downloaded yet, so the steps follow from its published size."
STREAM_METRICS = {"average_accuracy": "last accuracy", "average_incremental_accuracy": "accuracy at any time"}


def plan(planned: Plan, seeds: Sequence[int], precision: str) -> str:
    sequence, images = planned.sequence, planned.sequence.images
    facts: list[tuple[str, object]] = [
        ("protocol", ", shrunk by ".join(filter(None, [images.protocol.name, images.shrunk_by]))),
        _split(sequence),
        ("images", f"{len(images.train):,} to train on, {len(images.test):,} to test on"),
        ("seeds", ", ".join(map(str, seeds))),
        ("steps", f"at most {planned.steps():,} a run, {planned.steps() * len(seeds):,} in all"),
    ]
    settings = [(key, value) for key, value in planned.recipe.to_dict().items() if key != "seed"]
    papers = _published(planned.published, [*planned.departures, *precision_departures([precision])])
    return _joined(table(facts, "<<"), table(settings, "<<"), *papers, "" if images.at_hand else ESTIMATE)


def after_task(sequence: TaskSequence, matrix: Matrix) -> str:
    number, row = len(matrix), matrix[-1]
    if sequence.setting == STREAM:
        images = f"{sum(len(task.train) for task in sequence.tasks[:number]):,} of {len(sequence.images.train):,}"
        classes = counted(sum(map(len, sequence.classes[:number])), "class")
        return f"After {images} images: {percent(row[0])} on {classes}."
    if sequence.setting == DOMAIN:
        each = ", ".join(f"{name} {percent(accuracy)}" for name, accuracy in zip(sequence.columns, row, strict=True))
        return f"After task {number} of {len(sequence.tasks)}: {each}."
    return (
        f"Task {number} of {len(sequence.tasks)} ({some(sequence.classes[number - 1], 4)}): {percent(row[-1])}. "
        f"Average so far: {percent(fmean(row))}."
    )


def results(held: Results) -> str:
    mean, std, seeds = held.mean, held.std, ", ".join(str(run.seed) for run in held.runs)
    top = f"Over the seeds {seeds}:" if len(held.runs) > 1 else _matrix(held)
    if held.protocol.setting == STREAM:
        mean, std = ({title: each[name] for name, title in STREAM_METRICS.items()} for each in (mean, std))
    papers = _published(held.published, held.departures)
    leaks = [f"These figures are not a fair test. {leak}." for leak in held.leaks]
    return _joined(top, summaries.metrics(mean, std), *_notes(held), *papers, *leaks)


def jobs(title: str, planned: Sequence[Job]) -> str:
    rows = [[job.cell.label, job.recipe.training.seed, f"{job.plan.steps():,}"] for job in planned]
    total = f"{counted(len(planned), 'run')}, {sum(job.plan.steps() for job in planned):,} steps in all."
    estimate = "" if all(job.plan.sequence.images.at_hand for job in planned) else ESTIMATE
    shrunk = {f"The protocol is shrunk by {flags}." for job in planned if (flags := job.plan.sequence.images.shrunk_by)}
    return _joined(printable(title), table([["cell", "seed", "steps"], *rows], "<>>"), total, *shrunk, estimate)


def sweep(record: SweepRecord, out: Path) -> str:
    section = replace(Section.of_sweep(record, out), columns=tables.BRIEF)
    if not section.rows:
        return f"No run of the sweep {record.name} has finished yet."
    cells = tables.cells(section)
    notes = "\n".join(map(printable, tables.notes(section)))
    return _joined(printable(record.title), table(cells, "<" + ">" * (len(cells[0]) - 1)), notes)


def _matrix(held: Results) -> str:
    (run,) = held.runs
    columns = column_names(held.protocol, run)
    lines = [
        [f"after {name}", *map(percent, row), *[""] * (len(columns) - len(row))]
        for name, row in zip(row_names(held.protocol, run), run.matrix, strict=True)
    ]
    return table([["accuracy on", *columns], *lines], "<" + ">" * len(columns))


def _split(sequence: TaskSequence) -> tuple[str, str]:
    classes, tasks = len(sequence.images.train.classes), counted(sequence.task_count, "task")
    if sequence.setting == DOMAIN:
        return "classes", f"{classes} in {tasks}; domains: {', '.join(sequence.columns)}"
    if sequence.setting == STREAM:
        return "classes", f"{classes} in a stream of {tasks}, scored {counted(len(sequence.tasks), 'time')}"
    first = f", the first of {sequence.first_task}" if sequence.first_task else ""
    return "classes", f"{classes} in {tasks}{first}; order: {sequence.class_order}"


def _notes(held: Results) -> list[str]:
    shares = [run.right_prompt for run in held.runs if run.right_prompt is not None]
    chosen = f"{percent(fmean(shares))} of the test images drew most on their own task's prompt." if shares else ""
    return [*held.protocol.notes(), chosen]


def _published(publication: Publication | None, departures: Sequence[Departure]) -> list[str]:
    if not publication:
        return []
    lines = [f"The published settings are from {publication.source}."] if publication.source else []
    if quoted := publication.quoted:
        vote = ", made with the batch vote, a leak" if quoted.voted else ""
        lines.append(f"Quoted for them: {100 * quoted.average_accuracy:.2f} %{vote} ({quoted.source}).")
    rows = [[each.setting, each.published, each.used] for each in departures]
    listed = table([["departure", "published", "here"], *rows], "<<<") if rows else "There is no departure from them."
    return ["\n".join(map(printable, [*lines, *publication.assumed])), listed]


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
