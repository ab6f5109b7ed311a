"""The arguments and options that several commands share, and the functions that parse them."""

import csv
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evergrow.errors import SettingsError

ON_THE_CPU: dict[str, Any] = {"device": "cpu", "precision": "float32"}
"""The hardware for commands that encode no photos, and so would gain nothing from a GPU or a lower precision."""

RESERVED_NAMES = {"path", "recipe", "keep_undo", "device", "precision", "progress", "out", "data", "columns", "layout"}
"""The named arguments of `Classifier.edit` and `Classifier.rebuild`, which take settings as keyword arguments too."""


def _recipe_option(metavar: str, text: str) -> Any:
    """Declare an option that --help lists under "Recipe"."""
    return Option(metavar=metavar, help=text, rich_help_panel="Recipe")


def _hardware_option(text: str) -> Any:
    """Declare an option that --help lists under "Hardware"."""
    return Option(metavar="NAME", help=text, rich_help_panel="Hardware")


Model = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
ModelOrFile = Annotated[Path, Argument(metavar="MODEL", help="The model's folder, or an exported .onnx or .zip file.")]
Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="Labelled images: a folder with one subfolder per class, a labelling tool's export, a table, "
        "or an archive of any of those.",
    ),
]
Classes = Annotated[list[str], Argument(metavar="CLASS", help="One or more class names.")]
MaxNovelty = Annotated[
    float, Option(metavar="FRACTION", help="Call an image unknown if its novelty, from 0 to 1, is above this value.")
]
Columns = Annotated[
    str | None,
    Option(metavar="PATH,LABEL", help="The headings of a table's image and label columns, if they cannot be guessed."),
]
Layout = Annotated[
    str | None,
    Option(metavar="NAME", help="The layout of ambiguous labels or boxes, such as folders, coco or yolo."),
]
Box = Annotated[
    str | None,
    Option(
        metavar="X0,Y0,X1,Y1",
        help="Use only this region of each photo: its left, top, right and bottom, as fractions from 0 to 1.",
    ),
]
Find = Annotated[
    bool, Option("--find", help="Locate objects or anomalies first, and classify those regions instead of the photo.")
]
MinScore = Annotated[
    float | None,
    Option(metavar="FRACTION", help="The score, from 0 to 1, that a region needs. Default: 0.5, or 0.2 with --boxes."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
MovedBackbone = Annotated[
    str | None,
    Option("--backbone", metavar="NAME|FOLDER", help="The new location of the model's backbone, if it has moved."),
]

Recipe = Annotated[
    str | None, _recipe_option("NAME|FILE", "A packaged recipe, such as default, fast or convprompt, or a TOML file.")
]
Backbone = Annotated[
    str | None,
    _recipe_option("NAME|FOLDER", "The pretrained ViT, DINOv2, SigLIP or timm model that computes the embeddings."),
]
ImageSize = Annotated[int | None, _recipe_option("PIXELS", "The width and height of the backbone's input.")]
Head = Annotated[str | None, _recipe_option("NAME", "The head that classifies the embeddings, such as prototype.")]
Epochs = Annotated[int | None, _recipe_option("N", "The number of training passes over each task's images.")]
Seed = Annotated[int | None, _recipe_option("N", "The random seed. The same seed gives the same model.")]
Attributes = Annotated[
    str | None,
    _recipe_option(
        "FILE|NAME",
        "The visual attributes by which ConvPrompt compares tasks: a JSON or CSV file, "
        "or one of the packaged lists cifar100, cub200 and imagenet-r.",
    ),
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change any setting of the recipe. Can be repeated.",
        rich_help_panel="Recipe",
    ),
]

Device = Annotated[str, _hardware_option("The device to run on: auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, _hardware_option("The number format: auto, float32, bfloat16, float16 or int8.")]


def parse_settings(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Collect the recipe settings from each --set KEY=VALUE, and from those `flags` that the user gave.

    The values of --set stay strings, because the recipe converts each setting to its own type.
    """
    from evergrow.utils.settings import normalised_keys

    pairs = [(key, value) for key, value in flags.items() if value is not None]
    for assignment in assignments or []:
        key, equals_sign, value = assignment.partition("=")
        if not equals_sign or not key.strip():
            raise SettingsError(f"--set takes KEY=VALUE, such as epochs=3, but got {assignment}.")
        pairs.append((key, value.strip()))
    return normalised_keys(pairs)


def parse_model_settings(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Work like `parse_settings`, but refuse a key that `Classifier` would take for one of its own arguments."""
    model_settings = parse_settings(assignments, **flags)
    reserved = sorted(model_settings.keys() & RESERVED_NAMES)
    if reserved:
        raise SettingsError(f"The setting {reserved[0]} is unknown. `evergrow learn --help` lists the options.")
    return model_settings


def parse_list(text: str | None) -> list[str] | None:
    """Split a comma-separated list. As in CSV, an item that contains a comma goes in double quotes."""
    if text is None:
        return None
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    items = [item.strip() for row in rows for item in row]
    return [item for item in items if item]
