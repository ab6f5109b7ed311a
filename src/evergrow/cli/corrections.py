"""The commands that correct a model: `forget`, `rename`, `merge`, `remove`, `history`, `undo` and `redo`.

The last three call the model's `Repository` and not a `Classifier`, so that they work without the backbone.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evergrow.cli import options
from evergrow.cli.text import describe_model, local_time, print_lines, table
from evergrow.errors import as_command, counted, first_few

if TYPE_CHECKING:
    from evergrow.classifier import Classifier
    from evergrow.storage.schema import Manifest

KeepUndo = Annotated[
    bool,
    Option(
        "--undo/--no-undo",
        help="Whether to keep the model's earlier states for undo. They still contain what you take out, "
        "so use --no-undo to erase it for good.",
    ),
]


def edit_existing_model(model: Path, backbone: str | None, **arguments: Any) -> AbstractContextManager["Classifier"]:
    """Call `Classifier.edit`, but raise ModelError if there is no model, where `edit` would start a new one."""
    from evergrow.classifier import Classifier
    from evergrow.storage.repository import Repository

    Repository(model).require_model()
    if backbone:
        arguments["backbone"] = backbone
    return Classifier.edit(model, progress=True, **arguments)


def forget(
    model: options.Model,
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH", help="The same photos or videos that were learned, or folders of such photos."),
    ] = None,
    example: Annotated[
        list[str] | None,
        Option(
            metavar="ID",
            help="Forget the photo with this id from `evergrow info --examples`. You then do not need its file. "
            "Can be repeated.",
        ),
    ] = None,
    box: Annotated[
        str | None,
        Option(metavar="X0,Y0,X1,Y1", help="Forget only the part of each photo that was learned with this --box."),
    ] = None,
    keep_undo: KeepUndo = True,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Take learned photos out of a model.

    A class that loses its last photo is removed, unless it was added by name.

    Example: evergrow forget shop blurry.jpg
    """
    with edit_existing_model(model, backbone, device=device, precision=precision, keep_undo=keep_undo) as classifier:
        before = classifier.info()
        classifier.forget(paths or None, example=example or (), box=box)
    counts_before = before["images"]
    counts = classifier.info()["images"]

    affected_classes = [name for name, count in counts_before.items() if counts.get(name, 0) != count]
    photos = counted(sum(counts_before.values()) - sum(counts.values()), "photo")
    print_lines(f"Forgot {photos} of {first_few(affected_classes)}. {describe_model(model, counts, counts_before)}")
    _print_what_remains(model, before, keep_undo)


def rename(
    model: options.Model,
    old: Annotated[str, Argument(metavar="OLD", help="The class's current name.")],
    new: Annotated[str, Argument(metavar="NEW", help="The class's new name.")],
    backbone: options.MovedBackbone = None,
) -> None:
    """Change the name of a class.

    Example: evergrow rename shop milk "whole milk"
    """
    with edit_existing_model(model, backbone, **options.ON_THE_CPU) as classifier:
        classifier.rename(old, new)
    print_lines(f"Renamed {old} to {new}.")


def merge(
    model: options.Model,
    classes: options.Classes,
    into: Annotated[
        str, Option(metavar="NAME", help="The name of the merged class. It can be an existing class or a new name.")
    ],
    backbone: options.MovedBackbone = None,
) -> None:
    """Merge several classes into one.

    Example: evergrow merge shop lemon lime --into citrus
    """
    with edit_existing_model(model, backbone, **options.ON_THE_CPU) as classifier:
        classifier.merge(*classes, into=into)
    merged_classes = [name for name in classes if name != into]
    print_lines(f"Merged {first_few(merged_classes)} into {into}. {describe_model(model, classifier.classes)}")


def remove(
    model: options.Model,
    classes: options.Classes,
    keep_undo: KeepUndo = True,
    backbone: options.MovedBackbone = None,
) -> None:
    """Remove classes from a model.

    Example: evergrow remove shop banana
    """
    with edit_existing_model(model, backbone, keep_undo=keep_undo, **options.ON_THE_CPU) as classifier:
        before = classifier.info()
        classifier.remove(*classes)
    after = classifier.info()

    removed_classes = [name for name in before["images"] if name not in after["images"]]
    print_lines(f"Removed {first_few(removed_classes)}. {describe_model(model, after['classes'])}")
    removed_photos = sum(before["images"][name] for name in removed_classes)
    removed_examples = before["examples"] - after["examples"]
    if removed_photos != removed_examples:
        print_lines(
            f"The model kept no example of {counted(removed_photos - removed_examples, 'removed photo')}, "
            "so a small influence on the other classes remains."
        )
    _print_what_remains(model, before, keep_undo)


def _print_what_remains(model: Path, info: Mapping[str, Any], keep_undo: bool) -> None:
    """Say what the model's folder still contains of the photos that were just forgotten or removed."""
    if info["recipe"]["method"] != "none":
        print_lines("If the model was trained on those photos, the effect of that training stays in its weights.")
    if keep_undo:
        print_lines(
            "For undo, the photos' names, paths and embeddings are kept for twenty more changes.",
            f"To erase them now, run `{as_command('undo', model)}`, and then repeat this command with --no-undo.",
        )
    else:
        print_lines("The photos' names, paths and embeddings are erased, and so are all earlier states of the model.")


def history(model: options.Model) -> None:
    """List a model's last twenty changes.

    The latest change comes first. The first column shows the --steps with which `evergrow undo` takes back that
    change and all later ones.
    """
    from evergrow.storage.repository import Repository

    rows: list[list[object]] = [["undo --steps", "date", "change", "source"]]
    for entry in Repository(model).history():
        rows.append([entry.steps or "-", local_time(entry.date), entry.description, entry.source or "-"])
    print(table(rows, "><<<"))


def undo(
    model: options.Model,
    steps: Annotated[int, Option(metavar="N", help="The number of changes to take back.")] = 1,
    keep_redo: Annotated[
        bool,
        Option(
            "--redo/--no-redo",
            help="Whether to keep the undone changes for redo. They still contain the names and embeddings of "
            "their photos, so use --no-redo to erase those for good.",
        ),
    ] = True,
) -> None:
    """Take back a model's last changes.

    `evergrow history` lists the changes. Until the next change, `evergrow redo` can bring them back.
    """
    from evergrow.storage.repository import Repository

    before, after = Repository(model).undo(steps, keep_redo=keep_redo)

    changes = "change" if steps == 1 else f"{steps} changes"
    print_lines(f"Took back the last {changes}. {_describe_restored(model, before, after)}")


def redo(model: options.Model) -> None:
    """Bring back the changes that were last undone.

    That is possible until the model is changed in any other way.
    """
    from evergrow.storage.repository import Repository

    before, after = Repository(model).redo()
    print_lines(f"Brought back what was last undone. {_describe_restored(model, before, after)}")


def _describe_restored(model: Path, before: "Manifest", after: "Manifest") -> str:
    message = describe_model(model, after.class_names, before.class_names)
    restored_classes = [name for name in after.class_names if name not in before.class_names]
    if restored_classes:
        message += f" It has {first_few(restored_classes)} again."
    return message
