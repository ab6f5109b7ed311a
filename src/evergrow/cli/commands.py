"""The command, and those of its subcommands that belong to no group.

Every subcommand imports what it needs when it runs, so that `--help` never waits for PyTorch.
"""

import json
import logging
import runpy
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from evergrow.cli import answers, changes, lab, language, options, summaries
from evergrow.cli.text import percent, printable, table
from evergrow.errors import SettingsError
from evergrow.utils.files import is_exported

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
app.add_typer(changes.app)
app.add_typer(answers.app)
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
def info(
    model: options.ModelOrFile,
    details: Annotated[bool, Option("--details", help="Also show the recipe's parts, and what each task got.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show MODEL's classes, and when they were learned."""
    from evergrow.storage.folder import ModelFolder

    if is_exported(model):
        from evergrow.export.runtime import ExportedModel

        summary = ExportedModel(model).state
    else:
        summary = ModelFolder(model).summary()
    print(json.dumps(summary.info(), indent=2) if as_json else summaries.model(summary, details))


@app.command()
def export(
    model: options.Model,
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
    int8: Annotated[bool, Option("--int8", help="Smaller and often faster. Labels may change.")] = False,
    backbone: options.MovedBackbone = None,
) -> None:
    """Write MODEL and its backbone as one ONNX file, which runs without PyTorch."""
    from evergrow.export.onnx import export_onnx
    from evergrow.utils.progress import Progress

    size, difference, same_labels, probes = export_onnx(model, file, backbone, Progress(shown=True), int8)
    checked = f"In onnxruntime, its confidences are within {max(difference, 1e-7):.0e} of the model's"
    if int8:
        checked = (
            f"On {probes} made-up pictures, it gives {same_labels} the model's label, and its confidences are within "
            f"{100 * difference:.1f} points of the model's. `evergrow evaluate` measures it on your own photos"
        )
    print(printable(f"Wrote {file}, {size / 1e6:.1f} MB. {checked}."))


@app.command()
def serve(
    model: options.ModelOrFile,
    host: Annotated[str, Option(help="Any address but loopback needs a token in EVERGROW_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any that is free.")] = 8000,
    photos: Annotated[Path | None, Option(metavar="DIR", help="Keep taught photos here, by class.")] = None,
    read_only: Annotated[bool, Option("--read-only", help="Predict, and change nothing.")] = False,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Use, teach and correct MODEL in a browser and over HTTP. MODEL may be new."""
    settings = options.model_settings(assignments, backbone=backbone, image_size=image_size)
    from evergrow.server.app import serve
    from evergrow.server.served import Options

    serve(Options(model, photos, read_only, recipe, settings, device, precision), host, port)
