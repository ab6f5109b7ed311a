"""The commands that ask a model about images."""

import gc
import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from evergrow.cli import options, predictions, summaries
from evergrow.cli.predictions import Format
from evergrow.cli.text import printable
from evergrow.errors import ImageError, counted, some
from evergrow.export.session import Opening, refuse_settings
from evergrow.results import Prediction
from evergrow.utils.files import is_exported

if TYPE_CHECKING:
    from evergrow.model.answerer import Answerer

log = logging.getLogger(__name__)

app = typer.Typer()


@app.command()
def predict(
    model: options.ModelOrFile,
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
    # Lines that stream to a terminal show progress by themselves, and a bar would draw over them.
    progress = form == Format.table or not sys.stdout.isatty()
    open_model = _opening(model, backbone, device, precision, progress)
    from evergrow.model import answers
    from evergrow.utils.progress import Progress

    question, opened = answers.Question(top_k, min_confidence, reject_unknown), open_model()
    results = answers.predict(opened, paths, question, Progress(progress))
    unreadable: list[ImageError] = []

    def watched() -> Iterator[Prediction | ImageError]:
        for result in results:
            if isinstance(result, ImageError):
                unreadable.append(result)
            yield result

    with closing(results):
        predictions.write(watched(), form, min(top_k, len(opened.classes.rows)))
    _end_on(unreadable)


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
    from evergrow.model import answers
    from evergrow.utils.progress import Progress

    opened, progress = _opening(model, backbone, device, precision)(), Progress(shown=True)
    result = answers.evaluate(
        opened, data, None, progress, skip_unreadable=True, columns=options.names(columns), report=report
    )
    tasks = opened.state.info()["tasks"] if details else None
    print(json.dumps(asdict(result), indent=2) if as_json else summaries.evaluation(result, tasks), flush=True)
    if report:
        log.info("Wrote %s.", report)
    if unknown := result.unknown_classes:
        log.warning("Left out %s that the model has not learned: %s.", counted(len(unknown), "class"), some(unknown))
    _end_on([ImageError(*entry) for entry in result.unreadable.items()])


@app.command()
def sort(
    model: options.ModelOrFile,
    paths: options.Paths,
    out: Annotated[Path, Option(metavar="DIR", help="Gets sure/CLASS, unsure/CLASS and unknown.")],
    min_confidence: Annotated[float, Option(help="A photo is sure from this confidence, from 0 to 1.")] = 0.8,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Copy photos into folders by class, to be checked and then learned."""
    from evergrow.data.filing import check_sorting, sort_into
    from evergrow.model import answers
    from evergrow.utils.progress import Progress

    check_sorting(paths, out := out.expanduser())
    question, opened = answers.Question(min_confidence=min_confidence), _opening(model, backbone, device, precision)()
    with closing(answers.predict(opened, paths, question, Progress(shown=True))) as results:
        counts, unreadable = sort_into(out, results)
    print(*map(printable, summaries.sorted_photos(model, out, counts)), sep="\n")
    _end_on(unreadable)


def _opening(
    path: Path, backbone: str | None, device: str, precision: str, progress: bool = True
) -> Callable[[], "Answerer"]:
    """Give the function that opens the model. An exported file starts to open now, while Python imports the rest."""
    if is_exported(path):
        refuse_settings(path, device, precision, backbone=backbone)
        return partial(_open_file, Opening(path))
    return partial(_open_folder, path, backbone, device, precision, progress)


def _open_file(opening: Opening) -> "Answerer":
    from evergrow.export.runtime import ExportedModel

    gc.freeze()  # the collector would walk every module once more at exit
    return ExportedModel(opening)


def _open_folder(path: Path, backbone: str | None, device: str, precision: str, progress: bool) -> "Answerer":
    gc.disable()  # the collector would walk PyTorch's modules again and again as they load, and once more at exit
    from evergrow.classifier import Classifier, model_of

    gc.freeze()
    gc.enable()
    return model_of(Classifier.load(path, backbone=backbone, device=device, precision=precision, progress=progress))


def _end_on(unreadable: list[ImageError]) -> None:
    sys.stdout.flush()
    for error in unreadable:
        log.warning("%s", error)
    if unreadable:
        raise typer.Exit(1)
