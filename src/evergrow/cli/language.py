"""The commands `describe` and `similarity`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from evergrow.cli import options
from evergrow.cli.text import printable, table
from evergrow.errors import SettingsError, counted, some
from evergrow.utils.extras import require_extra

if TYPE_CHECKING:
    from evergrow.research.language.describe import Ask

log = logging.getLogger(__name__)

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PAIRS_SHOWN = 10

app = typer.Typer()


@app.command()
def describe(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="JSON, or CSV by its suffix. What it holds is kept.")],
    classes: Annotated[str | None, Option(metavar="A,B", help="Describe only these classes of DATA.")] = None,
    columns: options.Columns = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME|FOLDER", help=f"The language model. Without --endpoint it runs here: {LOCAL_MODEL}."),
    ] = None,
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible API to ask. Its key is read from OPENAI_API_KEY.")
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long to wait for the endpoint.")] = 60,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Ask a language model for each class's visual attributes. It sees the class names, and no image."""
    if endpoint is not None and not model:
        raise SettingsError("--endpoint needs --model, the name that the endpoint knows its model by.")
    require_extra("train", "The command describe")
    from evergrow.data.sources.opening import open_task
    from evergrow.encoders.hardware import choose_hardware
    from evergrow.research.language import describe as writing
    from evergrow.research.language.endpoint import Endpoint
    from evergrow.research.language.local_model import LocalModel
    from evergrow.utils.progress import Progress

    def connect() -> "Ask":
        if endpoint is not None and model:
            return Endpoint(endpoint, model, timeout)
        hardware = choose_hardware(device, precision)
        if hardware.precision == "int8":
            raise SettingsError("A language model does not run in int8. Leave --precision out.")
        return LocalModel(model or LOCAL_MODEL, hardware, Progress(shown=True))

    names = open_task(data, None, (), options.names(classes), columns=options.names(columns)).classes
    result = writing.describe(names, out, connect, Progress(shown=True))
    added = f"Added model-labelled attributes for {counted(len(result.added), 'class')} to {out}"
    print(
        printable(f"{added}, which had {len(result.kept)} already. Read them, and correct what is wrong."), flush=True
    )
    if result.missing:
        log.warning("There are none yet for %s. Run this again, or add them yourself.", some(result.missing))
        raise typer.Exit(1)


@app.command()
def similarity(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[MODEL|DATA] [DATA]", help="Where the old classes are, and the new ones if elsewhere."),
    ] = None,
    old: Annotated[str | None, Option(metavar="A,B", help="The earlier classes.")] = None,
    new: Annotated[str | None, Option(metavar="C,D", help="The new task's classes.")] = None,
    mode: Annotated[
        str | None,
        Option(metavar="NAME", help="attributes, names, images or none. Default: the model's, or by what is given."),
    ] = None,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Draw the matches, as one page.")] = None,
    attributes: options.Attributes = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Show how alike a new task is to earlier classes, and how many generators it would get."""
    settings = options.settings(
        assignments, similarity=mode, attributes=attributes, backbone=backbone, image_size=image_size
    )
    if report and report.suffix.lower() != ".html":
        raise SettingsError(f"{report} does not name a page. End it in .html.")
    require_extra("train", "The command similarity")
    from evergrow.encoders.hardware import choose_hardware
    from evergrow.research.bench.similarity import compare_tasks
    from evergrow.research.report import write_matches
    from evergrow.utils.progress import Progress

    result = compare_tasks(
        paths or [],
        options.names(old),
        options.names(new),
        recipe=recipe,
        settings=settings,
        hardware=choose_hardware(device, precision),
        progress=Progress(shown=True),
    )
    if report:
        write_matches(result, report)
        log.info("Wrote %s.", report)
    if as_json:
        print(json.dumps(asdict(result), indent=2))
        return
    measured = (
        "No similarity is measured"
        if result.similarity is None
        else f"Similarity by {result.mode}: {result.similarity:.2f}"
    )
    print(f"{measured}. The new task would get {counted(result.generators, 'generator')}.")
    if result.pairs:
        rows = [[pair.new, pair.old, f"{pair.cosine:.2f}"] for pair in result.pairs[:PAIRS_SHOWN]]
        print(f"\n{table([['new', 'closest earlier', 'cosine'], *rows], '<<>')}")
