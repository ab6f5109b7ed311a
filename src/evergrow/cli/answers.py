"""The commands that ask a model about images."""

import gc
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from evergrow.cli import options, predictions, summaries
from evergrow.cli.predictions import Format
from evergrow.cli.text import printable
from evergrow.errors import ImageError, counted, some
from evergrow.results import Prediction

log = logging.getLogger(__name__)

app = typer.Typer()


@app.command()
def predict(
    model: options.Model,
    paths: options.Paths,
    top_k: Annotated[int, Option(help="How many classes to show for each image.")] = 1,
    min_confidence: Annotated[float, Option(help="Give no label below this confidence, from 0 to 1.")] = 0,
    reject_unknown: Annotated[
        bool, Option("--reject-unknown", help="Give no label to a photo that is like nothing learned.")
    ] = False,
    form: Annotated[Format, Option("--format", case_sensitive=False, help="How to print them.")] = Format.table,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Say which of MODEL's classes each image shows."""
    # The collector would walk PyTorch's modules again and again as they load, and once more at exit.
    gc.disable()
    from evergrow.classifier import Classifier

    gc.freeze()
    gc.enable()
    # Lines that stream to a terminal show progress by themselves, and a bar would draw over them.
    progress = form == Format.table or not sys.stdout.isatty()
    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=progress)
    results = classifier.predict_each(paths, top_k=top_k, min_confidence=min_confidence, reject_unknown=reject_unknown)
    unreadable: list[ImageError] = []

    def watched() -> Iterator[Prediction | ImageError]:
        for result in results:
            if isinstance(result, ImageError):
                unreadable.append(result)
            yield result

    with closing(results):
        predictions.write(watched(), form, min(top_k, len(classifier.classes)))
    _end_on(unreadable)


@app.command()
def evaluate(
    model: options.Model,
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
    from evergrow.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=True)
    result = classifier.evaluate(data, skip_unreadable=True, columns=options.names(columns), report=report)
    tasks = classifier.info()["tasks"] if details else None
    print(json.dumps(asdict(result), indent=2) if as_json else summaries.evaluation(result, tasks), flush=True)
    if report:
        log.info("Wrote %s.", report)
    if unknown := result.unknown_classes:
        log.warning("Left out %s that the model has not learned: %s.", counted(len(unknown), "class"), some(unknown))
    _end_on([ImageError(*entry) for entry in result.unreadable.items()])


@app.command()
def sort(
    model: options.Model,
    paths: options.Paths,
    out: Annotated[Path, Option(metavar="DIR", help="Gets sure/CLASS, unsure/CLASS and unknown.")],
    min_confidence: Annotated[float, Option(help="A photo is sure from this confidence, from 0 to 1.")] = 0.8,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Copy photos into folders by class, to be checked and then learned."""
    from evergrow.classifier import Classifier
    from evergrow.data.filing import check_sorting, sort_into

    check_sorting(paths, out := out.expanduser())
    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=True)
    with closing(classifier.predict_each(paths, min_confidence=min_confidence)) as results:
        counts, unreadable = sort_into(out, results)
    print(*map(printable, summaries.sorted_photos(model, out, counts)), sep="\n")
    _end_on(unreadable)


def _end_on(unreadable: list[ImageError]) -> None:
    sys.stdout.flush()
    for error in unreadable:
        log.warning("%s", error)
    if unreadable:
        raise typer.Exit(1)
