"""The commands `bench`, `sweep` and `report`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

from evergrow.cli import options
from evergrow.cli.job import job
from evergrow.errors import SettingsError, counted, some
from evergrow.utils.extras import require_extra

if TYPE_CHECKING:
    from evergrow.research.bench.benchmark import Bench

log = logging.getLogger(__name__)

app = typer.Typer()

PROTOCOLS = (
    "cifar100, imagenet-r, cub200, cifar100-small, cifar100-mini, cifar100-tiny, or a folder with train/ and test/."
)
SWEEPS = (
    "convprompt-lambda, convprompt-similarity, convprompt-sources, lgcl-grid, lgcl-losses, lgcl-encoders, "
    "papers, recipes"
)
PANEL = "Protocol"

Out = Annotated[Path | None, Option(metavar="DIR", help="Where the results go. The same command goes on from there.")]
Seeds = Annotated[str | None, Option(metavar="0,1,2", help="One run for each.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the settings and the number of steps, and run nothing.")]
Data = Annotated[
    Path | None,
    Option(metavar="PATH", help="The protocol's archive or folder. Default: download it.", rich_help_panel=PANEL),
]
Tasks = Annotated[int | None, Option(metavar="N", help="How many tasks the classes make.", rich_help_panel=PANEL)]
FirstTask = Annotated[
    int | None, Option(metavar="N", help="How many classes the first task has.", rich_help_panel=PANEL)
]
Setting = Annotated[
    str | None,
    Option(
        metavar="class|domain|stream", help="What changes from task to task. Default: class.", rich_help_panel=PANEL
    ),
]
Log = Annotated[
    Path | None, Option("--log", metavar="DIR", help="Also write losses and accuracies there, for TensorBoard.")
]
ClassOrder = Annotated[
    str | None, Option(metavar="ORDER", help="natural, by-seed, a seed, A,B,C, or a file.", rich_help_panel=PANEL)
]
Classes = Annotated[
    int | None, Option(metavar="N", min=2, help="Take only the first N classes.", rich_help_panel=PANEL)
]
PerClass = Annotated[
    int | None,
    Option(metavar="N", min=1, help="Take at most N training and N test images a class.", rich_help_panel=PANEL),
]
TestList = Annotated[Path | None, Option(metavar="FILE", help="ImageNet-R's test images.", rich_help_panel=PANEL)]


@app.command()
def bench(
    context: Context,
    protocol: Annotated[str, Argument(metavar="PROTOCOL|DATA", help=PROTOCOLS)],
    out: Out = None,
    seeds: Seeds = None,
    reference: Annotated[
        str | None, Option(metavar="joint|frozen", help="Learn all classes as one task, or use the backbone alone.")
    ] = None,
    events: Log = None,
    dry_run: DryRun = False,
    data: Data = None,
    setting: Setting = None,
    tasks: Tasks = None,
    first_task: FirstTask = None,
    class_order: ClassOrder = None,
    classes: Classes = None,
    per_class: PerClass = None,
    test_list: TestList = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    head: options.Head = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    attributes: options.Attributes = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Learn a data set task by task, and measure accuracy and forgetting."""
    asked, chosen = _asked(context, out, dry_run)
    from evergrow.cli import benchmarks
    from evergrow.research.bench.plan import Plan
    from evergrow.research.bench.protocols import open_protocol
    from evergrow.research.bench.records import RESULTS
    from evergrow.utils.progress import Progress

    with job(device) as shown:
        runner = _runner(context, shown, events)
        images = open_protocol(protocol, data, test_list, Progress(shown), fetch=not dry_run)
        plan = Plan.of(images.shrunk(classes, per_class), asked)
        if dry_run or not out:
            numbers = [each.training.seed for each in plan.seeded(chosen)]
            print(benchmarks.plan(plan, numbers, runner.hardware.precision))
        else:
            print(benchmarks.results(runner(plan, out, chosen)), flush=True)
            log.info("The results are in %s.", out / RESULTS)


@app.command()
def sweep(
    context: Context,
    source: Annotated[str, Argument(metavar="NAME|FILE", help=f"A TOML file, or: {SWEEPS}.")],
    out: Out = None,
    seeds: Seeds = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only part I of N, as in a job array.")] = None,
    events: Log = None,
    dry_run: DryRun = False,
    protocol: Annotated[str | None, Option(metavar="NAME|DIR", help=PROTOCOLS, rich_help_panel=PANEL)] = None,
    data: Data = None,
    setting: Setting = None,
    tasks: Tasks = None,
    first_task: FirstTask = None,
    class_order: ClassOrder = None,
    classes: Classes = None,
    per_class: PerClass = None,
    test_list: TestList = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    head: options.Head = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    attributes: options.Attributes = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Run a benchmark for each cell of a grid of settings."""
    (asked, chosen), part = _asked(context, out, dry_run), options.shard(shard)
    from evergrow.research.bench.grid import Sweep

    grid = Sweep.open(source)
    if not (protocol := protocol or grid.protocol):
        raise SettingsError(f"The sweep {grid.name} names no protocol. Give --protocol: {PROTOCOLS}")
    from evergrow.cli import benchmarks
    from evergrow.research.bench.protocols import open_protocol
    from evergrow.research.bench.sweep import jobs, run_sweep
    from evergrow.utils.progress import Progress

    with job(device) as shown:
        runner = _runner(context, shown, events)
        images = open_protocol(protocol, data, test_list, Progress(shown), fetch=not dry_run)
        every = jobs(grid, images.shrunk(classes, per_class), asked, chosen)
        if dry_run or not out:
            print(benchmarks.jobs(grid.title, every[part]))
            return
        failed = run_sweep(grid, every, every[part], out, runner)
        if failed and len(failed) == len(every[part]):
            raise SettingsError("No run of the sweep has finished. Put that right, and give the command again.")
        if shown:
            print(benchmarks.sweep(grid.record(), out.expanduser()), flush=True)
    if failed:
        log.warning("%s failed: %s.", counted(len(failed), "run"), some(list({each.cell.label: 0 for each in failed})))
        raise typer.Exit(1)


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Benchmarks, sweeps, or folders of them.")],
    out: Annotated[Path, Option(metavar="FILE", help="A page, .html, or a table: .csv, .md or .tex.")],
    columns: Annotated[
        str | None, Option(metavar="A,B", help="The table's columns, such as average_accuracy,forgetting,difference.")
    ] = None,
    baseline: Annotated[str | None, Option(metavar="RUN", help="The run that the others are compared with.")] = None,
) -> None:
    """Write the results of benchmarks and sweeps as one page or table."""
    require_extra("train", "The command report")
    from evergrow.research.report import write_report

    log.info("Wrote %s, with %s.", out, counted(write_report(folders, out, columns, baseline), "benchmark"))


def _asked(context: Context, out: Path | None, dry_run: bool) -> tuple[dict[str, Any], list[int] | None]:
    """Give the settings and choices that the flags give, and the seeds."""
    require_extra("train", f"The command {context.info_name}")
    given = context.params
    if not (out or dry_run):
        raise SettingsError("The results need a folder. Give --out DIR.")
    settings = ("recipe", "backbone", "image_size", "head", "epochs", "seed", "attributes")
    choices = ("setting", "tasks", "first_task", "class_order", "reference")
    asked = options.settings(given["assignments"], **{flag: given.get(flag) for flag in settings + choices})
    if given["seeds"] is not None and "seed" in asked:
        raise SettingsError("--seed and --seeds are both given. Give one of them.")
    return asked, options.seeds(given["seeds"])


def _runner(context: Context, shown: bool, events: Path | None) -> "Bench":
    from evergrow.cli.benchmarks import after_task
    from evergrow.research.bench.benchmark import Bench

    return Bench(
        context.params["device"],
        context.params["precision"],
        shown,
        lambda sequence, matrix: log.info("%s", after_task(sequence, matrix)),
        context.obj,
        events and events.expanduser(),
    )
