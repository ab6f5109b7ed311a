"""The commands that change a model, and those that show and take back its changes."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from evergrow.cli import options, summaries
from evergrow.cli.job import job
from evergrow.cli.text import printable
from evergrow.errors import ModelError, first_few
from evergrow.utils.files import path_from, real_path

if TYPE_CHECKING:
    from evergrow.classifier import Classifier

app = typer.Typer()

ON_THE_CPU: dict[str, Any] = {"device": "cpu", "precision": "float32"}
"""A change that encodes no photo gains nothing from a faster engine."""

Classes = Annotated[list[str], Argument(metavar="CLASS...", help="The classes' names.")]


@app.command()
def learn(
    model: options.Model,
    data: options.Data,
    label: Annotated[
        str | None, Option(metavar="NAME", help="DATA is a photo, a folder or a video, all of this class.")
    ] = None,
    unknown: Annotated[
        bool, Option("--unknown", help="DATA is one photo or one folder of photos that are none of the classes.")
    ] = False,
    box: options.Box = None,
    classes: Annotated[str | None, Option(metavar="A,B", help="Learn only these classes of DATA.")] = None,
    per_class: Annotated[int | None, Option(metavar="N", help="Use only the first N images of each class.")] = None,
    columns: options.Columns = None,
    again: Annotated[
        bool,
        Option(
            "--again",
            help="Use DATA's labels even where they undo your corrections, or are a class's former name.",
        ),
    ] = False,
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
    settings = options.model_settings(
        assignments,
        backbone=backbone,
        image_size=image_size,
        head=head,
        epochs=epochs,
        seed=seed,
        attributes=attributes,
    )
    from evergrow.classifier import Classifier

    _refuse_inside(model, data)
    with job(device) as shown:
        with Classifier.edit(model, recipe, device=device, precision=precision, progress=shown, **settings) as edited:
            known, asked, headings = edited.classes, options.names(classes), options.names(columns)
            edited.learn(
                data,
                label=label,
                unknown=unknown,
                box=box,
                classes=asked,
                per_class=per_class,
                columns=headings,
                again=again,
            )
        assert edited.review
        _say(*summaries.learned(model, known, edited.info(), edited.review))


@app.command()
def add(
    model: options.Model,
    classes: Classes,
    looks_like: Annotated[str | None, Option(metavar="TEXT", help="Describe a class whose name is a code.")] = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
) -> None:
    """Create MODEL, or add classes to it by name alone, with no photos."""
    settings = options.model_settings(assignments, backbone=backbone, image_size=image_size)
    from evergrow.classifier import Classifier

    with Classifier.edit(model, recipe, **ON_THE_CPU, progress=True, **settings) as edited:
        known = edited.classes
        edited.add(*classes, looks_like=looks_like)
    _say(summaries.added(model, known, edited.classes, looks_like))


@app.command()
def forget(
    model: options.Model,
    paths: Annotated[list[str] | None, Argument(metavar="[PATH...]", help="Images, or folders of them.")] = None,
    example: Annotated[
        list[str] | None, Option(metavar="ID", help="An id from `info --examples`, which needs no photo. Can repeat.")
    ] = None,
    box: options.Box = None,
    keep_undo: options.KeepUndo = True,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Take photos that were learned out of MODEL again."""
    with _editing(model, backbone, device=device, precision=precision, keep_undo=keep_undo) as edited:
        before = edited.info()
        edited.forget(paths or None, example=example or (), box=box)
    _say(
        summaries.forgotten(model, before["images"], edited.info()["images"]),
        *summaries.traces(model, before, keep_undo),
    )


@app.command()
def rename(
    model: options.Model,
    old: Annotated[str, Argument(metavar="OLD", help="The class's name.")],
    new: Annotated[str, Argument(metavar="NEW", help="The name that it gets.")],
    backbone: options.MovedBackbone = None,
) -> None:
    """Give one of MODEL's classes another name."""
    with _editing(model, backbone) as edited:
        edited.rename(old, new)
    _say(f"Renamed {old} to {new}.")


@app.command()
def merge(
    model: options.Model,
    classes: Classes,
    into: Annotated[str, Option(metavar="NAME", help="One of them, another class, or a new name.")],
    backbone: options.MovedBackbone = None,
) -> None:
    """Make one class of several."""
    with _editing(model, backbone) as edited:
        edited.merge(*classes, into=into)
    _say(
        f"Merged {first_few([name for name in classes if name != into])} into {into}.",
        summaries.knows(model, edited.classes),
    )


@app.command()
def remove(
    model: options.Model,
    classes: Classes,
    keep_undo: options.KeepUndo = True,
    backbone: options.MovedBackbone = None,
) -> None:
    """Retire classes from MODEL."""
    with _editing(model, backbone, keep_undo=keep_undo) as edited:
        before = edited.info()
        edited.remove(*classes)
    _say(*summaries.removed(model, before, edited.info()), *summaries.traces(model, before, keep_undo))


@app.command()
def combine(
    model: options.Model,
    others: Annotated[list[Path], Argument(metavar="OTHER...", help="Models on the same features, or snapshots.")],
    backbone: options.MovedBackbone = None,
) -> None:
    """Add to MODEL what other models know, with no photos."""
    with _editing(model, backbone) as edited:
        before = edited.info()["images"]
        edited.combine(*others)
    _say(summaries.combined(model, before, edited.info()["images"]))


@app.command()
def rebuild(
    model: options.Model,
    data: Annotated[Path, Argument(metavar="DATA", help="Where MODEL's photos are: a folder, an archive or a table.")],
    out: Annotated[Path, Option(metavar="NEW", help="The new model's folder.")],
    columns: options.Columns = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Learn MODEL's photos anew, with their corrected labels, on another backbone or recipe. Compare the two."""
    settings = options.model_settings(assignments, backbone=backbone, image_size=image_size)
    _refuse_inside(out, data)
    from evergrow.classifier import Classifier

    old = Classifier.load(model, device=device, precision=precision, progress=True)
    new = old.rebuild(data, recipe, out=out, columns=options.names(columns), **settings)
    assert old.review
    assert new.review
    _say(*summaries.rebuilt(model, old.review, out, new.review, new.classes))


@app.command()
def history(model: options.Model) -> None:
    """Show MODEL's last twenty changes."""
    from evergrow.storage.repository import Repository

    print(summaries.history(Repository(model).history()))


@app.command()
def undo(
    model: options.Model, steps: Annotated[int, Option(metavar="N", help="How many changes to take back.")] = 1
) -> None:
    """Take back MODEL's last changes."""
    from evergrow.storage.repository import Repository

    given_up, restored = Repository(model).undo(steps)
    _say(summaries.undone(model, steps, given_up.class_names, restored.class_names))


def _refuse_inside(model: Path, data: Path) -> None:
    if real_path(path_from("MODEL", model)).is_relative_to(real_path(path_from("DATA", data))):
        raise ModelError(f"{model} is inside {data}, where it would be taken for a class. Keep the model elsewhere.")


def _editing(model: Path, backbone: str | None, **arguments: Any) -> AbstractContextManager["Classifier"]:
    """Start a transaction on a model that exists."""
    from evergrow.classifier import Classifier
    from evergrow.storage.repository import Repository

    Repository(model).require_model()  # where there is no model, `edit` would start one
    arguments = {**ON_THE_CPU, **arguments, **({"backbone": backbone} if backbone else {})}
    return Classifier.edit(model, progress=True, **arguments)


def _say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")
