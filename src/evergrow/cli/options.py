"""The arguments and flags that several commands share, and how their text is parsed."""

import csv
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evergrow.errors import SettingsError

RECIPE = "Recipe"
HARDWARE = "Hardware"

Model = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
ModelOrFile = Annotated[Path, Argument(metavar="MODEL", help="The model's folder, or an exported .onnx or .zip file.")]
Data = Annotated[
    Path, Argument(metavar="DATA", help="Class folders, a labelling tool's export, a table, or an archive.")
]
Paths = Annotated[list[str], Argument(metavar="PATH...", help="Images, folders or archives of them, or videos.")]
Columns = Annotated[
    str | None, Option(metavar="PATH,LABEL", help="The headings of a table's two columns, where they are unclear.")
]
Box = Annotated[
    str | None, Option(metavar="X0,Y0,X1,Y1", help="Only this part of each photo, in fractions of its sides.")
]
KeepUndo = Annotated[bool, Option("--undo/--no-undo", help="With --no-undo, erase all earlier states too.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Recipe = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="A packaged recipe, such as fast, or a TOML file.", rich_help_panel=RECIPE),
]
Backbone = Annotated[
    str | None, Option(metavar="NAME|FOLDER", help="A ViT, DINOv2, SigLIP or timm model.", rich_help_panel=RECIPE)
]
ImageSize = Annotated[int | None, Option(help="The side of the input, in pixels.", rich_help_panel=RECIPE)]
Head = Annotated[str | None, Option(metavar="NAME", help="How a feature becomes a class.", rich_help_panel=RECIPE)]
Epochs = Annotated[int | None, Option(help="Passes over a task's images.", rich_help_panel=RECIPE)]
Seed = Annotated[int | None, Option(help="The same seed gives the same model.", rich_help_panel=RECIPE)]
Attributes = Annotated[
    str | None,
    Option(
        metavar="FILE|NAME",
        help="Compare tasks by visual attributes: JSON, CSV, or cifar100, cub200 or imagenet-r.",
        rich_help_panel=RECIPE,
    ),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Can repeat.", rich_help_panel=RECIPE)
]

MovedBackbone = Annotated[
    str | None, Option("--backbone", metavar="NAME|FOLDER", help="Where the model's backbone is, if it has moved.")
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel=HARDWARE)]
Precision = Annotated[
    str, Option(metavar="NAME", help="auto, float32, bfloat16, float16 or int8.", rich_help_panel=HARDWARE)
]


def settings(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Give the flags that were given, and each --set. Values stay text: each setting converts its own."""
    from evergrow.utils.settings import normalised_keys

    pairs = [(key, value) for key, value in flags.items() if value is not None]
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise SettingsError(f"--set takes KEY=VALUE, such as epochs=3, and got {assignment}.")
        pairs.append((key, value.strip()))
    return normalised_keys(pairs)


def model_settings(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Do as `settings` does, for `Classifier.edit`, whose own arguments are no settings."""
    found = settings(assignments, **flags)
    if own := sorted(
        found.keys() & {"path", "recipe", "keep_undo", "device", "precision", "progress", "out", "data", "columns"}
    ):
        raise SettingsError(f"The setting {own[0]} is unknown. `evergrow learn --help` lists the flags.")
    return found


def names(text: str | None) -> list[str] | None:
    """Read a list with commas. As in CSV, a name that holds a comma goes in double quotes."""
    if text is None:
        return None
    return [
        name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row if name.strip()
    ]


def seeds(text: str | None) -> list[int] | None:
    if (parts := names(text)) is None:
        return None
    numbers = [int(part) for part in parts if part.isdecimal()]
    if not parts or len(set(numbers)) != len(parts):
        raise SettingsError(f"--seeds takes different whole numbers, such as 0,1,2, and got '{text}'.")
    return numbers


def shard(text: str | None) -> slice:
    """I/N is every Nth run, from the Ith. N/N is 0/N, so a job array may count from 0 or from 1."""
    index, _, count = (text or "0/1").replace(" ", "").partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) <= int(count) > 0):
        raise SettingsError(f"--shard takes I/N with I from 0 to N, such as 3/8, and got '{text}'.")
    return slice(int(index) % int(count), None, int(count))
