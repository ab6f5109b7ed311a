"""The list of commands, and the options that go before a command's name.

A command's docstring is its help text. Each command imports the library only when it runs, so that `--help` is fast
and does not need PyTorch.
"""

import inspect
import runpy
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup

from evergrow.cli import benchmarks, corrections, deployment, inspection, language, predictions, teaching
from evergrow.errors import SettingsError

COMMANDS_BY_HEADING: dict[str, list[Callable[..., None]]] = {
    "Teach a model": [
        teaching.demo,
        teaching.learn,
        teaching.add,
        predictions.suggest,
        teaching.combine,
        teaching.rebuild,
    ],
    "Use a model": [predictions.predict, predictions.sort, predictions.watch, deployment.serve, deployment.export],
    "Check a model": [inspection.info, inspection.evaluate, inspection.audit],
    "Correct a model": [
        corrections.forget,
        corrections.rename,
        corrections.merge,
        corrections.remove,
        corrections.history,
        corrections.undo,
        corrections.redo,
    ],
    "Research": [benchmarks.bench, benchmarks.sweep, benchmarks.report, language.similarity, language.describe],
}
"""The commands, grouped and ordered as `evergrow --help` shows them."""

MIN_TYPO_SIMILARITY = 0.75
"""An unknown command gets a suggestion only if it is this similar to a real one. A looser match, such as `remove` for
`restore`, could lead the user to a command that does something very different."""


class _PlainFlags:
    """Keeps typer from showing a flag as `--json <bool>` in the help, which looks as if it took a value."""

    def get_params(self, ctx: Any) -> list[Any]:
        params = super().get_params(ctx)  # type: ignore[misc]
        for param in params:
            if getattr(param, "is_flag", False):
                param.metavar = ""
        return params


class _Command(_PlainFlags, TyperCommand):
    pass


class _CommandGroup(_PlainFlags, TyperGroup):
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Look up a command, and report an unknown one in a single line."""
        if cmd_name in self.commands or cmd_name.startswith("-"):
            return super().get_command(ctx, cmd_name)
        matches = get_close_matches(cmd_name.lower(), self.commands, n=1, cutoff=MIN_TYPO_SIMILARITY)
        hint = f"Did you mean {matches[0]}?" if matches else "`evergrow --help` lists the commands."
        raise SettingsError(f"There is no command {cmd_name}. {hint}")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"evergrow {version('evergrow')}")
        raise typer.Exit


def _global_options(
    _version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    plugin: Annotated[
        list[Path] | None,
        Option(metavar="FILE.py", help="Run this file first, to register your own method or head. Can be repeated."),
    ] = None,
) -> None:
    """Teach an image classifier new classes over time, without the old images.

    Start with `evergrow demo`. Run `evergrow COMMAND --help` to see a command's arguments and options.
    """
    for file in plugin or []:
        if not file.is_file():
            raise SettingsError(f"The plugin {file} is not a file. Pass the path of a Python file.")
        runpy.run_path(str(file))


def _help_text(command: Callable[..., None]) -> str:
    """Return a command's docstring with each paragraph on one line, so that typer wraps it to fit the terminal."""
    paragraphs = (inspect.getdoc(command) or "").split("\n\n")
    return "\n\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)


def _build_app() -> typer.Typer:
    app = typer.Typer(cls=_CommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_global_options)
    for heading, commands in COMMANDS_BY_HEADING.items():
        for command in commands:
            app.command(cls=_Command, help=_help_text(command), rich_help_panel=heading)(command)
    return app


app = _build_app()
