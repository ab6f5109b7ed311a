"""The commands `describe` and `similarity`, which write visual attributes and compare tasks.

Both need PyTorch. They import it only when they run, so that `evergrow --help` stays fast and works without it.
"""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from evergrow.cli import options
from evergrow.cli.text import print_json, print_lines, table
from evergrow.errors import SettingsError, counted, first_few
from evergrow.utils.extras import require_extra

if TYPE_CHECKING:
    from evergrow.research.language.descriptions import LanguageModel
    from evergrow.research.language.similarity import Comparison

log = logging.getLogger(__name__)

DEFAULT_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
"""The language model that `describe` runs if it is given neither --model nor --endpoint."""
MAX_PAIRS_SHOWN = 10
"""How many of the closest pairs `similarity` prints. With --json it prints all of them."""


def describe(
    data: options.Data,
    out: Annotated[
        Path,
        Option(metavar="FILE", help="The file to write: JSON, or CSV if it ends in .csv. Existing entries are kept."),
    ],
    classes: Annotated[str | None, Option(metavar="A,B", help="Describe only these classes of DATA.")] = None,
    columns: options.Columns = None,
    layout: options.Layout = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME|FOLDER",
            help=f"The language model. Without --endpoint it runs locally, and defaults to {DEFAULT_LOCAL_MODEL}.",
        ),
    ] = None,
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible API to ask. Its key is read from OPENAI_API_KEY.")
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long to wait for each reply from the API.")] = 60,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Ask a language model for each class's visual attributes.

    ConvPrompt uses such attributes to compare tasks. The language model is sent only the class names, never an image.

    Example: evergrow describe photos/fruit --out attributes.json
    """
    if endpoint is not None and not model:
        raise SettingsError("--endpoint also needs --model, with the name of a model that the endpoint serves.")
    require_extra("train", "The command describe")
    from evergrow.data.sources.opening import open_task, parse_choices
    from evergrow.research.language import descriptions
    from evergrow.utils.reporting import Progress

    choices = parse_choices(options.parse_list(columns), layout)
    task = open_task(data, None, (), options.parse_list(classes), choices=choices)
    open_model = partial(_open_language_model, model or DEFAULT_LOCAL_MODEL, endpoint, timeout, device, precision)
    result = descriptions.describe(task.classes, out, open_model, Progress(shown=True))

    summary = (
        f"Added model-labelled attributes for {counted(len(result.added), 'class')} to {out}, "
        f"which had {len(result.kept)} already. Read them, and correct any that are wrong."
    )
    print_lines(summary)
    if result.missing:
        log.warning(
            "There are no attributes yet for %s. Run this again, or add them yourself.", first_few(result.missing)
        )
        raise typer.Exit(1)


def _open_language_model(
    name: str, endpoint: str | None, timeout: float, device: str, precision: str
) -> "LanguageModel":
    """Return a client for the model at `endpoint`, or load the model on this machine if there is no endpoint."""
    from evergrow.encoders.hardware import choose_hardware, settle_precision
    from evergrow.research.language.endpoint import Endpoint
    from evergrow.research.language.local_model import LocalModel
    from evergrow.utils.reporting import Progress

    if endpoint is not None:
        return Endpoint(endpoint, name, timeout)
    hardware = settle_precision(choose_hardware(device, precision))
    if hardware.precision == "int8":
        raise SettingsError("A language model does not run in int8. Leave --precision out.")
    return LocalModel(name, hardware, Progress(shown=True))


def similarity(
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="MODEL|DATA",
            help="The model or data with the earlier classes, and then the data of the new task. If one data set "
            "has both, pass only that, and choose its classes with --old and --new.",
        ),
    ] = None,
    old: Annotated[str | None, Option(metavar="A,B", help="The earlier classes.")] = None,
    new: Annotated[str | None, Option(metavar="C,D", help="The new task's classes.")] = None,
    mode: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What to compare by: attributes, names, images or none. The default is the model's mode. "
            "Without a model, it is attributes if they are given, then images, then names.",
        ),
    ] = None,
    as_json: options.Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a web page that shows the closest pairs.")
    ] = None,
    attributes: options.Attributes = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Show how similar a new task is to earlier classes.

    The command also shows the closest pairs, and how many prompt generators ConvPrompt would add for the task.
    A prompt generator is a small set of learned weights.

    Example: evergrow similarity photos/fruit photos/dairy
    """
    settings = options.parse_settings(
        assignments, similarity=mode, attributes=attributes, backbone=backbone, image_size=image_size
    )
    if report and report.suffix.lower() != ".html":
        raise SettingsError(f"{report} is not the name of a web page. End it in .html.")
    require_extra("train", "The command similarity")
    from evergrow.encoders.hardware import choose_hardware
    from evergrow.research.bench.similarity import compare_tasks
    from evergrow.research.report import write_matches
    from evergrow.utils.reporting import Progress

    comparison = compare_tasks(
        paths or [],
        options.parse_list(old),
        options.parse_list(new),
        recipe=recipe,
        settings=settings,
        hardware=choose_hardware(device, precision),
        progress=Progress(shown=True),
    )
    if report:
        write_matches(comparison, report)
        log.info("Wrote %s.", report)
    if as_json:
        print_json(asdict(comparison))
    else:
        _print_comparison(comparison)


def _print_comparison(comparison: "Comparison") -> None:
    if comparison.similarity is None:
        headline = "No similarity is measured."
    else:
        headline = f"Similarity by {comparison.mode}: {comparison.similarity:.2f}."
    print(f"{headline} The new task would get {counted(comparison.generators, 'generator')}.")
    if not comparison.pairs:
        return
    rows = [["new", "closest earlier", "cosine"]]
    for pair in comparison.pairs[:MAX_PAIRS_SHOWN]:
        rows.append([pair.new, pair.old, f"{pair.cosine:.2f}"])
    print()
    print(table(rows, "<<>"))
