"""The commands `bench`, `sweep` and `report`. Each imports the research code only when it runs, to keep --help fast."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

from evergrow.cli import options
from evergrow.cli.job import join_job
from evergrow.errors import SettingsError, counted, first_few
from evergrow.utils.extras import require_extra

if TYPE_CHECKING:
    from evergrow.research.bench.benchmark import Bench

log = logging.getLogger(__name__)

PROTOCOL_CHOICES = (
    "cifar100, imagenet-r, cub200, cifar100-small, cifar100-mini, cifar100-tiny, or a folder with train/ and test/"
)
SWEEP_CHOICES = (
    "convprompt-lambda, convprompt-similarity, convprompt-sources, lgcl-control, lgcl-grid, lgcl-losses, "
    "lgcl-encoders, papers, recipes"
)
PLAN_FLAGS = (
    "recipe",
    "backbone",
    "image_size",
    "head",
    "epochs",
    "seed",
    "attributes",
    "setting",
    "tasks",
    "first_task",
    "class_order",
    "reference",
)
"""The parameters of `bench` and `sweep` that `_plan_options` reads from the context, and passes to the planner."""


def _protocol_option(metavar: str, text: str, minimum: int | None = None) -> Any:
    """Declare a flag that --help lists under "Protocol"."""
    return Option(metavar=metavar, help=text, min=minimum, rich_help_panel="Protocol")


Out = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="The folder for the results, which is required except with --dry-run. "
        "Repeat the command to resume a stopped run.",
    ),
]
Seeds = Annotated[str | None, Option(metavar="0,1,2", help="Run once with each of these seeds. This overrides --seed.")]
LogFolder = Annotated[
    Path | None, Option("--log", metavar="DIR", help="Also write losses and accuracies to this folder for TensorBoard.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Show what would run and how many training steps it takes, without running it.")
]
Data = Annotated[
    Path | None, _protocol_option("PATH", "Your copy of the data set, as an archive or a folder. Default: download it.")
]
Setting = Annotated[
    str | None,
    _protocol_option(
        "class|domain|stream",
        "With class, each task brings new classes. With domain, each task shows the same classes in a new style. "
        "With stream, the images come once, in small batches and without task boundaries. Default: class.",
    ),
]
Tasks = Annotated[int | None, _protocol_option("N", "The number of tasks to divide the classes into.")]
FirstTask = Annotated[int | None, _protocol_option("N", "The number of classes in the first task.")]
ClassOrder = Annotated[
    str | None,
    _protocol_option(
        "ORDER",
        "The order of the classes: natural, by-seed (shuffled by each run's seed), a fixed seed such as 1993, "
        "a list such as A,B,C, or a file with a list.",
    ),
]
Classes = Annotated[int | None, _protocol_option("N", "Use only the first N classes.", minimum=2)]
PerClass = Annotated[
    int | None, _protocol_option("N", "Use at most N training images and N test images per class.", minimum=1)
]
TestList = Annotated[
    Path | None, _protocol_option("FILE", "A list of the test images for ImageNet-R, which has no official split.")
]


def bench(
    context: Context,
    protocol: Annotated[str, Argument(metavar="PROTOCOL|DATA", help=f"The images to use: {PROTOCOL_CHOICES}.")],
    out: Out = None,
    seeds: Seeds = None,
    reference: Annotated[
        str | None,
        Option(
            metavar="joint|frozen",
            help="Run a reference to compare with. joint learns all classes as one task, "
            "and frozen uses the recipe's backbone without training it.",
        ),
    ] = None,
    log_folder: LogFolder = None,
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
    """Benchmark a recipe, measuring accuracy and forgetting.

    The recipe learns a data set task by task, and is tested on all tasks so far after each one.

    Example: evergrow bench cifar100 --recipe convprompt --seeds 0,1,2 --out results
    """
    _check_can_run(context, out, dry_run)
    plan_options = _plan_options(context)
    seed_list = _parse_seeds(seeds, plan_options)

    from evergrow.cli import benchmark_output
    from evergrow.encoders.hardware import settle_precision
    from evergrow.research.bench.plan import make_plan
    from evergrow.research.bench.protocols import open_protocol
    from evergrow.research.bench.records import RESULTS_FILE
    from evergrow.utils.reporting import Progress

    with join_job(device) as shows_output:
        runner = _make_runner(context, device, precision, shows_output, log_folder)
        images = open_protocol(protocol, data, test_list, Progress(shows_output), fetch=not dry_run)
        plan = make_plan(images.shrink(classes, per_class), plan_options)
        if dry_run:
            hardware = settle_precision(runner.hardware, plan.recipe.is_frozen)
            print(benchmark_output.format_plan(plan, seed_list, hardware.precision))
            return
        assert out
        results = runner(plan, out, seed_list)
        print(benchmark_output.format_results(results), flush=True)
        log.info("The results are in %s.", out / RESULTS_FILE)


def sweep(
    context: Context,
    source: Annotated[
        str, Argument(metavar="NAME|FILE", help=f"A TOML file, or one of the packaged sweeps: {SWEEP_CHOICES}.")
    ],
    out: Out = None,
    seeds: Seeds = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Split the runs into N parts and run only part I, for a job array.")
    ] = None,
    log_folder: LogFolder = None,
    dry_run: DryRun = False,
    protocol: Annotated[
        str | None, _protocol_option("NAME|DIR", f"The images to use: {PROTOCOL_CHOICES}. Default: the sweep's own.")
    ] = None,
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
    """Run a benchmark for each combination in a grid of settings.

    Example: evergrow sweep convprompt-lambda --out results
    """
    _check_can_run(context, out, dry_run)
    plan_options = _plan_options(context)
    seed_list = _parse_seeds(seeds, plan_options)
    shard_slice = _parse_shard(shard)

    from evergrow.cli import benchmark_output
    from evergrow.research.bench.protocols import open_protocol
    from evergrow.research.bench.sweep import open_sweep, plan_jobs, run_sweep
    from evergrow.utils.reporting import Progress

    definition = open_sweep(source)
    protocol = protocol or definition.protocol
    if not protocol:
        raise SettingsError(f"The sweep {definition.name} names no protocol. Set --protocol to {PROTOCOL_CHOICES}.")

    with join_job(device) as shows_output:
        runner = _make_runner(context, device, precision, shows_output, log_folder)
        images = open_protocol(protocol, data, test_list, Progress(shows_output), fetch=not dry_run)
        all_jobs = plan_jobs(definition, images.shrink(classes, per_class), plan_options, seed_list)
        if dry_run:
            print(benchmark_output.format_jobs(definition.title, all_jobs[shard_slice]))
            return
        assert out
        failed = run_sweep(definition, all_jobs, shard_slice, out, runner)
        if failed and len(failed) == len(all_jobs[shard_slice]):
            raise SettingsError("No run of the sweep has finished. Fix the errors above, and repeat the command.")
        if shows_output:
            print(benchmark_output.format_sweep_results(definition.record(), out.expanduser()), flush=True)
    if failed:
        failed_cells = list(dict.fromkeys(failed_job.cell.label for failed_job in failed))
        log.warning("%s failed: %s.", counted(len(failed), "run"), first_few(failed_cells))
        raise typer.Exit(1)


def report(
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR", help="The --out folders of benchmarks or sweeps, or folders that contain them."),
    ],
    out: Annotated[
        Path, Option(metavar="FILE", help="The file to write: a web page (.html), or a table (.csv, .md or .tex).")
    ],
    columns: Annotated[
        str | None,
        Option(metavar="A,B", help="The metrics and settings to show, such as average_accuracy,forgetting,difference."),
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="RUN", help="The name or folder of the run to compare the others with.")
    ] = None,
) -> None:
    """Compare benchmark results in a web page or a table.

    Example: evergrow report results --out results.html
    """
    require_extra("train", "The command report")
    from evergrow.research.report import write_report

    benchmark_count = write_report(folders, out, columns, baseline)
    log.info("Wrote %s, with %s.", out, counted(benchmark_count, "benchmark"))


def _check_can_run(context: Context, out: Path | None, dry_run: bool) -> None:
    require_extra("train", f"The command {context.info_name}")
    if not out and not dry_run:
        raise SettingsError("The results need a folder. Add --out DIR.")


def _plan_options(context: Context) -> dict[str, Any]:
    """Return those of `PLAN_FLAGS` that the user gave, together with every --set."""
    flags = {name: context.params.get(name) for name in PLAN_FLAGS}
    return options.parse_settings(context.params["assignments"], **flags)


def _parse_seeds(text: str | None, plan_options: dict[str, Any]) -> list[int] | None:
    if text is None:
        return None
    if "seed" in plan_options:
        raise SettingsError("--seed and --seeds cannot be used together. Leave one of them out.")
    items = options.parse_list(text) or []
    seeds = [int(item) for item in items if item.isdecimal()]
    if not items or len(set(seeds)) != len(items):
        raise SettingsError(f"--seeds takes different whole numbers, such as 0,1,2, but got '{text}'.")
    return seeds


def _parse_shard(text: str | None) -> slice:
    """Turn I/N into a slice of every Nth run, starting at run I.

    N/N means the same as 0/N, so a job array may count from 0 or from 1.
    """
    index_text, _, count_text = (text or "0/1").replace(" ", "").partition("/")
    if index_text.isdecimal() and count_text.isdecimal():
        index = int(index_text)
        count = int(count_text)
        if count > 0 and index <= count:
            return slice(index % count, None, count)
    raise SettingsError(f"--shard takes I/N with I from 0 to N, such as 3/8, but got '{text}'.")


def _make_runner(context: Context, device: str, precision: str, shows_output: bool, log_folder: Path | None) -> "Bench":
    from evergrow.cli.benchmark_output import log_task_scores
    from evergrow.research.bench.benchmark import Bench

    typed_command = context.obj
    return Bench(
        device, precision, shows_output, log_task_scores, typed_command, log_folder.expanduser() if log_folder else None
    )
