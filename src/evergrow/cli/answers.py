"""The commands that ask a model about images."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from evergrow.cli import options, predictions, summaries
from evergrow.cli.predictions import Format
from evergrow.cli.text import printable
from evergrow.errors import ImageError, counted, first_few
from evergrow.results import Prediction

if TYPE_CHECKING:
    from evergrow.classifier import Classifier

log = logging.getLogger(__name__)

app = typer.Typer()

TopK = Annotated[int, Option(help="How many classes to show for each image.")]
MinConfidence = Annotated[float, Option(help="Give no label below this confidence, from 0 to 1.")]
RejectUnknown = Annotated[bool, Option("--reject-unknown", help="Give no label to a photo like nothing learned.")]
Grid = Annotated[str | None, Option(metavar="ROWSxCOLUMNS", help="Answer for each cell, such as of 3x4.")]


@app.command()
def predict(
    model: options.ModelOrFile,
    paths: options.Paths,
    top_k: TopK = 1,
    min_confidence: MinConfidence = 0,
    reject_unknown: RejectUnknown = False,
    similar: Annotated[int, Option(metavar="K", help="Also name the K taught photos that are most like each.")] = 0,
    box: options.Box = None,
    grid: Grid = None,
    boxes: Annotated[Path | None, Option(metavar="FILE", help="Answer for each box that a detector found.")] = None,
    every: Annotated[float, Option(metavar="SECONDS", help="Of a video, take a frame so often, or with 0 each.")] = 1,
    form: Annotated[Format, Option("--format", case_sensitive=False, help="How to print them.")] = Format.table,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Say which of MODEL's classes each image shows."""
    from evergrow.data.sources.unlabelled import is_video

    # Lines that stream to a terminal show progress by themselves, and a bar would draw over them.
    progress = form == Format.table or not sys.stdout.isatty()
    opened = _loaded(model, backbone, device, precision, progress)
    results = opened.predict_each(
        paths,
        top_k=top_k,
        min_confidence=min_confidence,
        reject_unknown=reject_unknown,
        similar=similar,
        box=box,
        grid=grid,
        boxes=boxes,
        every=every,
    )
    unreadable: list[ImageError] = []

    def watched() -> Iterator[Prediction | ImageError]:
        for result in results:
            if isinstance(result, ImageError):
                unreadable.append(result)
            yield result

    extras = {"similar": similar, "box": box or grid or boxes, "time": any(map(is_video, paths))}
    with closing(results):
        predictions.write(watched(), form, min(top_k, len(opened.classes)), [key for key in extras if extras[key]])
    _end_on(unreadable)


@app.command()
def watch(
    model: options.ModelOrFile,
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder, a video, a stream, or a camera such as 0.")],
    top_k: TopK = 1,
    min_confidence: MinConfidence = 0,
    reject_unknown: RejectUnknown = False,
    box: options.Box = None,
    grid: Grid = None,
    every: Annotated[float, Option(metavar="SECONDS", help="Look at a frame at most so often.")] = 0.2,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Write a JSON line whenever MODEL's answer for SOURCE changes."""
    results = _loaded(model, backbone, device, precision).watch(
        source,
        top_k=top_k,
        min_confidence=min_confidence,
        reject_unknown=reject_unknown,
        box=box,
        grid=grid,
        every=every,
    )
    with closing(results):
        predictions.write(results, Format.jsonl, top_k)


@app.command()
def evaluate(
    model: options.ModelOrFile,
    data: options.Data,
    columns: options.Columns = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also show the mistakes as pictures.")] = None,
    details: Annotated[bool, Option("--details", help="Also show each task's accuracy, and the calibration.")] = False,
    as_json: options.Json = False,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Measure MODEL's accuracy on labelled images."""
    opened = _loaded(model, backbone, device, precision)
    result = opened.evaluate(data, skip_unreadable=True, columns=options.names(columns), report=report)
    tasks = opened.info()["tasks"] if details else None
    print(json.dumps(asdict(result), indent=2) if as_json else summaries.evaluation(result, tasks), flush=True)
    if report:
        log.info("Wrote %s.", report)
    if unknown := result.unknown_classes:
        log.warning(
            "Left out %s that the model has not learned: %s.", counted(len(unknown), "class"), first_few(unknown)
        )
    _end_on([ImageError(*entry) for entry in result.unreadable.items()])


@app.command()
def audit(
    model: options.Model,
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="Where MODEL's photos are, for the report.")] = None,
    columns: options.Columns = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also show them, with DATA's pictures.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the taught photos that are likely mislabelled or are copies, and the classes that are confused."""
    from evergrow.model.audit import audit
    from evergrow.model.model import Model
    from evergrow.storage.repository import Repository

    result = audit(Model.stored(Repository(model).read(), model), data, options.names(columns), report)
    print(json.dumps(asdict(result), indent=2) if as_json else summaries.audit(result), flush=True)
    if report:
        log.info("Wrote %s.", report)


@app.command()
def sort(
    model: options.ModelOrFile,
    paths: options.Paths,
    out: Annotated[Path, Option(metavar="DIR", help="Gets sure/CLASS, unsure/CLASS and unknown.")],
    min_confidence: Annotated[float, Option(help="A photo is sure from this confidence, from 0 to 1.")] = 0.8,
    box: options.Box = None,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Copy photos into folders by class, to be checked and then learned."""
    counts = _loaded(model, backbone, device, precision).sort(paths, out, min_confidence=min_confidence, box=box)
    print(*map(printable, summaries.sorted_photos(model, out.expanduser(), counts)), sep="\n")
    if counts["unreadable"]:
        raise typer.Exit(1)


def _loaded(path: Path, backbone: str | None, device: str, precision: str, progress: bool = True) -> "Classifier":
    from evergrow.classifier import Classifier

    return Classifier.load(path, backbone=backbone, device=device, precision=precision, progress=progress)


def _end_on(unreadable: list[ImageError]) -> None:
    sys.stdout.flush()
    for error in unreadable:
        log.warning("%s", error)
    if unreadable:
        raise typer.Exit(1)
