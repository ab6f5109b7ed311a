"""The command, and those of its subcommands that belong to no group.

Every subcommand imports what it needs when it runs, so that `--help` is quick.
"""

import json
import runpy
from dataclasses import asdict
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from evergrow.cli import answers, benchmarks, changes, language, options, summaries
from evergrow.cli.text import percent, printable, table
from evergrow.errors import SettingsError, as_argument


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
app.add_typer(benchmarks.app)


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
    from evergrow.demo import run_demo

    shown = run_demo(out, options.settings(None, backbone=backbone), device, precision)
    rows = [[truth, best.label, percent(best.confidence)] for truth, best in shown.examples]
    print(f"It is right on {percent(shown.accuracy)} of the test images of all classes.", end="\n\n")
    print(printable(f"Saved to {shown.path}. Opened again, on a test image of each class:"), end="\n\n")
    print(table([["image of", "predicted", "confidence"], *rows], "<<>"), end="\n\n")
    print("Now with your own photos, a folder for each class: evergrow learn MODEL FOLDER")


@app.command()
def info(
    model: options.ModelOrFile,
    details: Annotated[bool, Option("--details", help="Also show the recipe's parts, and what each task got.")] = False,
    examples: Annotated[bool, Option("--examples", help="List the photos that it keeps an example of.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show MODEL's classes, and when they were learned."""
    from evergrow.export.runtime import read_summary

    summary = read_summary(model.expanduser(), whole=examples)
    if examples:
        from evergrow.model.examples import examples_in

        listed = examples_in(summary)
        print(json.dumps(list(map(asdict, listed)), indent=2) if as_json else summaries.examples(listed))
    else:
        print(json.dumps(summary.info(), indent=2) if as_json else summaries.model(summary, details))


@app.command()
def export(
    model: options.Model,
    file: Annotated[Path, Argument(metavar="FILE", help="FILE.onnx; FILE.zip, a snapshot; or with --web a folder.")],
    int8: Annotated[bool, Option("--int8", help="Smaller and often faster. Labels may change.")] = False,
    web: Annotated[bool, Option("--web", help="Write a folder that runs the model in a browser.")] = False,
    backbone: options.MovedBackbone = None,
) -> None:
    """Write MODEL as one file to hand on, without its photos' names, paths or history.

    The file holds each class's mean embedding. For a class of one photo, that is the photo's own embedding, so the
    command names such classes.
    """
    from evergrow.classifier import Classifier

    done = Classifier.load(model, backbone=backbone, **changes.ON_THE_CPU, progress=True).export(
        file, int8=int8, web=web
    )
    checked = f" In ONNX Runtime, its confidences are within {max(done.difference, 1e-7):.0e} of the model's."
    if int8 or web:
        checked = (
            f" It agrees with the model on {done.agreeing} of {done.checked} synthetic test images, with confidences "
            f"within {100 * done.difference:.1f} points. `evergrow evaluate` measures it on your own photos."
        )
    print(printable(f"Wrote {file}, {done.size / 1e6:.1f} MB.{checked if done.checked else ''}"))
    if web:
        print(
            printable(
                f"To try it, run `python -m http.server -b 127.0.0.1 -d {as_argument(file)}`, and open its address."
            )
        )


@app.command()
def serve(
    model: options.ModelOrFile,
    host: Annotated[str, Option(help="Any address but loopback needs a token in EVERGROW_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any that is free.")] = 8000,
    photos: Annotated[Path | None, Option(metavar="DIR", help="Keep photos here, not in MODEL-photos.")] = None,
    no_photos: Annotated[bool, Option("--no-photos", help="Keep no photo past the server's end.")] = False,
    collect: Annotated[bool, Option("--collect", help="Put doubtful and unknown predictions up for review.")] = False,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="Let this site's pages call the API. Can repeat.")
    ] = None,
    label_studio: Annotated[str | None, Option(metavar="URL", help="Be the ML back end of this Label Studio.")] = None,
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

    keeping, callers = (not no_photos, collect), (allow_origin or (), label_studio)
    serve(Options(model, photos, read_only, recipe, settings, device, precision, *keeping, *callers), host, port)
