"""Benchmarks and sweeps, planned or finished, as people read them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from evergrow.cli import summaries
from evergrow.cli.text import percent, printable, table
from evergrow.errors import counted
from evergrow.lab.plan import Plan
from evergrow.lab.records import RESULTS, Departure, Publication, Results, SweepRecord, precision_departures
from evergrow.lab.sweep import Job

ESTIMATE = "The data is not downloaded yet, so the steps follow from its published size."


def plan(planned: Plan, seeds: Sequence[int], precision: str) -> str:
    sequence, images = planned.sequence, planned.sequence.images
    facts: list[tuple[str, object]] = [
        ("protocol", images.protocol.name),
        (
            "classes",
            f"{len(images.train.classes)} in {counted(len(sequence.tasks), 'task')}; order: {sequence.class_order}",
        ),
        ("images", f"{len(images.train):,} to train on, {len(images.test):,} to test on"),
        ("seeds", ", ".join(map(str, seeds))),
        ("steps", f"at most {planned.steps():,} a run, {planned.steps() * len(seeds):,} in all"),
    ]
    settings = [(key, value) for key, value in planned.recipe.to_dict().items() if key != "seed"]
    papers = _published(planned.published, [*planned.departures, *precision_departures([precision])])
    return _joined(table(facts, "<<"), table(settings, "<<"), *papers, "" if images.at_hand else ESTIMATE)


def results(held: Results) -> str:
    seeds = ", ".join(str(run.seed) for run in held.runs)
    top = summaries.accuracy_matrix(held.runs[0].matrix) if len(held.runs) == 1 else f"Over the seeds {seeds}:"
    papers = _published(held.published, held.departures)
    return _joined(top, summaries.metrics(held.mean, held.std), *_notes(held), *papers, *_leaks(held.leaks))


def jobs(title: str, planned: Sequence[Job]) -> str:
    rows = [[job.cell.label, job.recipe.training.seed, f"{job.plan.steps():,}"] for job in planned]
    total = f"{counted(len(planned), 'run')}, {sum(job.plan.steps() for job in planned):,} steps in all."
    estimate = "" if all(job.plan.sequence.images.at_hand for job in planned) else ESTIMATE
    return _joined(printable(title), table([["cell", "seed", "steps"], *rows], "<>>"), total, estimate)


def sweep(record: SweepRecord, out: Path) -> str:
    rows: list[list[object]] = [["cell", "seeds", "accuracy", "", "forgetting", "parameters"]]
    leaks, bases = [], []
    for cell in record.cells:
        if not (held := Results.read(out / cell.folder / RESULTS)):
            rows.append([cell.label, 0, "-", "", "-", "-"])
            continue
        accuracy, forgetting = (percent(held.mean[name]) for name in ("average_accuracy", "forgetting"))
        spread, parameters = summaries.spread(held.std["average_accuracy"]), fmean(run.parameters for run in held.runs)
        rows.append(
            [
                cell.label + " (leak)" * bool(held.leaks),
                len(held.runs),
                accuracy,
                spread,
                forgetting,
                f"{parameters:,.0f}",
            ]
        )
        leaks += held.leaks
        bases.append(held.protocol.basis() or "")
    return _joined(printable(record.title), table(rows, "<>><>>"), *dict.fromkeys(bases), *_leaks(dict.fromkeys(leaks)))


def _notes(held: Results) -> list[str]:
    shares = [run.right_prompt for run in held.runs if run.right_prompt is not None]
    chosen = f"{percent(fmean(shares))} of the test images drew most on their own task's prompt." if shares else ""
    return [held.protocol.basis() or "", chosen]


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


def _leaks(leaks: Iterable[str]) -> list[str]:
    return [f"These figures are not a fair test. {leak}." for leak in leaks]


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
