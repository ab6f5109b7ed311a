"""The commands. Each imports what it needs when it runs, so that `--help` never waits for PyTorch."""

import gc
import json
import logging
import runpy
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from evergrow.cli import lab, language, options, predictions, summaries
from evergrow.cli.job import job
from evergrow.cli.predictions import Format
from evergrow.cli.text import percent, printable, table
from evergrow.errors import ImageError, ModelError, SettingsError, counted, some
from evergrow.results import Prediction
from evergrow.utils.files import path_from, real_path

log = logging.getLogger(__name__)


class _Commands(TyperGroup):
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Suggest a command only for a slip of the finger."""
        if cmd_name not in self.commands and not cmd_name.startswith("-"):
            close = get_close_matches(cmd_name.lower(), self.commands, n=1, cutoff=0.75)
            hint = f"Did you mean {close[0]}?" if close else "`evergrow --help` lists the commands."
            raise SettingsError(f"There is no command {cmd_name}. {hint}")
        return super().get_command(ctx, cmd_name)


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(language.app)
app.add_typer(lab.app)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"evergrow {version('evergrow')}")
        raise typer.Exit


@app.callback()
def evergrow(
    _: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
    plugin: Annotated[
        list[Path] | None, Option(metavar="FILE.py", help="Run this first, to register a method. Can repeat.")
    ] = None,
) -> None:
    """Teach an image classifier new classes over time, without the old images."""
    for file in plugin or []:
        if not file.is_file():
            raise SettingsError(f"The plugin {file} is not a file. Name a Python file.")
        runpy.run_path(str(file))


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="The model's folder. Default: a new temporary one.")] = None,
    backbone: options.Backbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Learn a small built-in sample task by task, save the model, and predict with it."""
    from evergrow.lab.demo import run_demo

    shown = run_demo(
        out,
        options.settings(None, backbone=backbone),
        lambda sequence, matrix: log.info("%s", summaries.after_demo_task(sequence.classes, matrix)),
        device=device,
        precision=precision,
    )
    rows = [[truth, best.label, percent(best.confidence)] for truth, best in shown.examples]
    print(f"It is right on {percent(shown.metrics['pooled_accuracy'])} of the test images of all classes.", end="\n\n")
    print(printable(f"Saved to {shown.path}. Opened again, on a test image of each class:"), end="\n\n")
    print(table([["image of", "predicted", "confidence"], *rows], "<<>"), end="\n\n")
    print("Now with your own photos, a folder for each class: evergrow learn MODEL FOLDER")


@app.command()
def learn(
    model: options.Model,
    data: options.Data,
    classes: Annotated[str | None, Option(metavar="A,B", help="Learn only these classes of DATA.")] = None,
    per_class: Annotated[int | None, Option(metavar="N", help="Use only the first N images of each class.")] = None,
    columns: options.Columns = None,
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
    """Create MODEL, or teach it DATA as a new task: new classes, or more photos of known ones."""
    settings = options.settings(
        assignments,
        backbone=backbone,
        image_size=image_size,
        head=head,
        epochs=epochs,
        seed=seed,
        attributes=attributes,
    )
    from evergrow.classifier import Classifier

    if real_path(path_from("MODEL", model)).is_relative_to(real_path(path_from("DATA", data))):
        raise ModelError(f"{model} is inside {data}, where it would be taken for a class. Keep the model elsewhere.")
    if flags := sorted(settings.keys() & {"path", "recipe", "keep_undo", "device", "precision", "progress"}):
        raise SettingsError(f"The setting {flags[0]} is unknown. `evergrow learn --help` lists the flags.")
    with job(device) as shown:
        with Classifier.edit(model, recipe, device=device, precision=precision, progress=shown, **settings) as edited:
            edited.learn(data, classes=options.names(classes), per_class=per_class, columns=options.names(columns))
        print(printable(summaries.learned(model, edited.info())))


@app.command()
def undo(model: options.Model) -> None:
    """Take back MODEL's last change."""
    from evergrow.storage.folder import ModelFolder

    given_up, restored = ModelFolder(model).undo()
    print(printable(summaries.undone(model, given_up.class_names, restored.class_names)))


@app.command()
def remove(
    model: options.Model,
    classes: Annotated[list[str], Argument(metavar="CLASS...", help="The classes' names.")],
    keep_undo: Annotated[bool, Option("--undo/--no-undo", help="Keep the model as it was, for undo.")] = True,
    backbone: options.MovedBackbone = None,
) -> None:
    """Retire classes from MODEL."""
    from evergrow.classifier import Classifier
    from evergrow.storage.folder import ModelFolder

    ModelFolder(model).manifest()  # where there is no model, `edit` would start one
    moved: dict[str, Any] = {"backbone": backbone} if backbone else {}
    with Classifier.edit(model, keep_undo=keep_undo, device="cpu", progress=True, **moved) as edited:
        edited.remove(*classes)
    print(*map(printable, summaries.removed(model, classes, edited.classes, keep_undo)), sep="\n")


@app.command()
def predict(
    model: options.Model,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, or folders of them.")],
    top_k: Annotated[int, Option(help="How many classes to show for each image.")] = 1,
    min_confidence: Annotated[float, Option(help="Give no label below this confidence, from 0 to 1.")] = 0,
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
    results = classifier.predict_each(paths, top_k=top_k, min_confidence=min_confidence)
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
    details: Annotated[bool, Option("--details", help="Also show each task's accuracy, and the calibration.")] = False,
    as_json: options.Json = False,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Measure MODEL's accuracy on labelled images."""
    from evergrow.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=True)
    result = classifier.evaluate(data, skip_unreadable=True, columns=options.names(columns))
    tasks = classifier.info()["tasks"] if details else None
    print(json.dumps(asdict(result), indent=2) if as_json else summaries.evaluation(result, tasks), flush=True)
    if unknown := result.unknown_classes:
        log.warning("Left out %s that the model has not learned: %s.", counted(len(unknown), "class"), some(unknown))
    _end_on([ImageError(*entry) for entry in result.unreadable.items()])


@app.command()
def info(
    model: options.Model,
    details: Annotated[bool, Option("--details", help="Also show the recipe's parts, and what each task got.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show MODEL's classes, and when they were learned."""
    from evergrow.storage.folder import ModelFolder

    summary = ModelFolder(model).summary()
    print(json.dumps(summary.info(), indent=2) if as_json else summaries.model(summary, details))


@app.command()
def export(
    model: options.Model,
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
    backbone: options.MovedBackbone = None,
) -> None:
    """Write MODEL and its backbone as one ONNX file, which runs without PyTorch."""
    from evergrow.export.onnx import export_onnx
    from evergrow.utils.progress import Progress

    size, difference = export_onnx(model, file, backbone, Progress(shown=True))
    checked = f"In onnxruntime, its confidences are within {max(difference, 1e-7):.0e} of the model's"
    print(printable(f"Wrote {file}, {size / 1e6:.1f} MB. {checked}."))


def _end_on(unreadable: list[ImageError]) -> None:
    sys.stdout.flush()
    for error in unreadable:
        log.warning("%s", error)
    if unreadable:
        raise typer.Exit(1)
