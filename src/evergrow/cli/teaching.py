"""The commands that create a model or teach it more: `demo`, `learn`, `add`, `combine` and `rebuild`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evergrow.cli import options
from evergrow.cli.corrections import edit_existing_model
from evergrow.cli.inspection import format_mistakes
from evergrow.cli.job import join_job
from evergrow.cli.text import describe_locator, describe_model, percent, print_lines, table
from evergrow.errors import ModelError, SettingsError, counted, first_few
from evergrow.results import NONE_OF_THESE, Preview, Review, is_notably_higher
from evergrow.utils.files import path_from, real_path

MIN_PHOTOS_FOR_ESTIMATE = 10
"""`learn` prints no accuracy estimate from fewer checked photos than this, because it would be too noisy."""
MAX_SUSPECTS_SHOWN = 5


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to save the model in. Default: a new temporary folder.")
    ] = None,
    backbone: options.Backbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Try evergrow on a small built-in set of images.

    The demo learns ten kinds of clothing in three tasks, saves the model, and predicts with it.
    """
    from evergrow.demo import run_demo

    result = run_demo(out, options.parse_settings(None, backbone=backbone), device, precision)
    rows = [["true class", "predicted", "confidence"]]
    for true_class, prediction in result.predictions.items():
        rows.append([true_class, prediction.label or "-", percent(prediction.confidence)])
    print_lines(
        f"Accuracy on all ten classes: {percent(result.accuracy)}.",
        "",
        f"The model is saved in {result.path}. These are its predictions for one test image per class:",
        "",
        *table(rows, "<<>").split("\n"),
        "",
        "To use your own photos, put them in one subfolder per class, and run `evergrow learn MODEL FOLDER`.",
    )


def learn(
    model: options.Model,
    data: options.Data,
    label: Annotated[
        str | None,
        Option(metavar="NAME", help="Learn all of DATA as this class. DATA is then a photo, a folder or a video."),
    ] = None,
    unknown: Annotated[
        bool,
        Option("--unknown", help="Learn that DATA shows none of the classes. Similar photos are then called unknown."),
    ] = False,
    find: Annotated[
        bool,
        Option(
            "--find",
            help="If DATA has boxes, also learn to find such objects. If it labels whole photos, learn the most "
            "prominent region of each, which needs a model that can locate.",
        ),
    ] = False,
    normal: Annotated[
        bool,
        Option(
            "--normal", help="Learn that DATA, with --label, is what normal looks like, in order to find anomalies."
        ),
    ] = False,
    locator: Annotated[
        str | None,
        Option(metavar="NAME|FOLDER", help="The backbone for --find and --normal. Default: facebook/dinov2-small."),
    ] = None,
    box: options.Box = None,
    classes: Annotated[str | None, Option(metavar="A,B", help="Learn only these classes of DATA.")] = None,
    per_class: Annotated[int | None, Option(metavar="N", help="Use only the first N images of each class.")] = None,
    columns: options.Columns = None,
    layout: options.Layout = None,
    again: Annotated[
        bool,
        Option(
            "--again",
            help="Take DATA's labels exactly as they are, even if that reverts your corrections "
            "or reuses a class's former name.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show how DATA is read and what would be learned, and learn nothing.")
    ] = False,
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="With --dry-run, write a web page with samples of each class."),
    ] = None,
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
    """Learn new classes, or more photos of known classes.

    If MODEL does not exist yet, it is created. Later calls do not need the earlier photos.

    Example: evergrow learn shop photos/fruit
    """
    settings = options.parse_model_settings(
        assignments,
        backbone=backbone,
        image_size=image_size,
        head=head,
        epochs=epochs,
        seed=seed,
        attributes=attributes,
    )
    if report and not dry_run:
        raise SettingsError("--report shows what would be learned. Add --dry-run, or leave it out.")
    reading: dict[str, Any] = {
        "label": label,
        "unknown": unknown,
        "box": box,
        "classes": options.parse_list(classes),
        "per_class": per_class,
        "columns": options.parse_list(columns),
        "layout": layout,
        "again": again,
    }
    from evergrow.classifier import Classifier

    _refuse_model_inside_data(model, data)
    with join_job(device) as shows_output:
        editing = Classifier.edit(model, recipe, device=device, precision=precision, progress=shows_output, **settings)
        with editing as classifier:
            if dry_run:
                logging.getLogger("evergrow").setLevel(logging.ERROR)  # the summary includes the warnings
                preview = classifier.preview(data, report=report, **reading)
                print_lines(*_describe_preview(preview, report, find))
                return
            stamp_before = classifier.stamp
            before = classifier.info() if stamp_before else {}
            classifier.learn(data, find=find, normal=normal, locator=locator, **reading)
        assert classifier.review
        has_changed = classifier.stamp != stamp_before
        print_lines(*_describe_learning(model, before, classifier.info(), classifier.review, has_changed))


def _describe_preview(preview: Preview, report: Path | None, find: bool) -> list[str]:
    """Return the lines that `learn --dry-run` prints."""
    facts = {
        "Layout": preview.layout,
        "Files read": first_few(preview.files),
        "Fields not read": ", ".join(preview.unread_fields),
        "Boxes": preview.boxes,
        "Moving from another class": preview.moved,
        "Skipped as already learned": preview.already_learned,
        "Skipped to keep your corrections": preview.corrected,
    }
    lines = [f"{name}: {value}" for name, value in facts.items() if value]
    if preview.counts:
        rows = [["class", "images"], *([name, f"{count:,}"] for name, count in preview.counts.items())]
        lines += ["", *table(rows, "<>").split("\n")]
    if preview.warnings:
        lines += ["", *preview.warnings]
    total = counted(sum(preview.counts.values()), "image")
    lines += ["", f"This was a dry run. Without --dry-run, {total} would be learned."]
    if find and not preview.boxes:
        lines.append("A dry run does not locate. With --find, a photo in which nothing is found will be left out.")
    if report:
        lines.append(f"{report} shows samples of each class.")
    return lines


def _describe_learning(
    model: Path, before: Mapping[str, Any], info: Mapping[str, Any], review: Review, has_changed: bool
) -> list[str]:
    """Return the lines that `learn` prints. `before` and `info` describe the model before and after learning."""
    lines = []
    if review.images:
        classes_before = before.get("classes", [])
        task = _describe_task(info["tasks"][-1]["classes"], classes_before)
        outcome = describe_model(model, info["classes"], classes_before)
        lines.append(f"Learned {task} from {counted(review.images, 'image')}. {outcome}")
    if "locator" in info and info["locator"] != before.get("locator"):
        lines.append(f"`evergrow predict --find` now locates {describe_locator(info['locator'])}.")
    if not lines:
        lines.append("The locator has learned more from known photos." if has_changed else "Nothing has changed.")

    if review.moved:
        lines.append(f"Moved {counted(review.moved, 'photo')} from another class.")
    if review.already_learned:
        lines.append(f"Skipped {counted(review.already_learned, 'photo')} that the model has already learned.")
    if review.corrected:
        lines.append(
            f"Skipped {counted(review.corrected, 'photo')} to keep your corrections, such as a moved photo or a "
            "renamed class. To revert those corrections, repeat the command with --again."
        )
    if review.images:
        lines += _describe_estimate(review)
    return lines


def _describe_task(task_classes: Sequence[str], classes_before: Sequence[str]) -> str:
    """Say what a task taught, as in '1 new class (pear) and more of apple'."""
    new_classes = [name for name in task_classes if name not in classes_before and name != NONE_OF_THESE]
    known_classes = [name for name in task_classes if name in classes_before]
    phrases = []
    if new_classes:
        phrases.append(_describe_new_classes(new_classes))
    if known_classes:
        phrases.append(f"more of {first_few(known_classes)}")
    if NONE_OF_THESE in task_classes:
        phrases.append("what to call unknown")
    return " and ".join(phrases)


def _describe_new_classes(names: Sequence[str]) -> str:
    return f"{counted(len(names), 'new class')} ({first_few(names)})"


def _describe_estimate(review: Review) -> list[str]:
    """Report the leave-one-out check of a task's photos. Each paragraph starts with an empty line."""
    lines = []
    if review.checked >= MIN_PHOTOS_FOR_ESTIMATE:
        accuracy = percent(review.estimated_accuracy, decimals=0)
        on_similar = review.estimated_accuracy_on_similar
        if is_notably_higher(on_similar, review.estimated_accuracy):
            lines += [
                "",
                f"Estimated accuracy: {accuracy} on later photos, and {percent(on_similar, decimals=0)} within "
                "the same photos, bursts or sessions.",
                "Photos from other days will teach the model the most.",
            ]
        else:
            lines += ["", f"Estimated accuracy: {accuracy}, from validating {review.checked:,} photos."]
        if review.min_confidence:  # 0 means that no threshold is needed
            lines.append(f"With --min-confidence {review.min_confidence:g}, 95 % of the remaining labels were right.")
        elif review.min_confidence is None and review.estimated_accuracy != 1:
            lines.append("Too few photos were classified reliably to suggest a --min-confidence. Teach more photos.")
    if review.suspects:
        suspects = format_mistakes(review.suspects[:MAX_SUSPECTS_SHOWN])
        lines += ["", "These photos may be mislabelled:", *suspects.split("\n")]
    return lines


def add(
    model: options.Model,
    classes: options.Classes,
    looks_like: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="A few words that describe one class, if its name is only a code. An empty TEXT removes them.",
        ),
    ] = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
) -> None:
    """Add classes by name alone, without photos.

    If MODEL does not exist yet, it is created. You can teach photos of these classes later.

    Example: evergrow add shop apple "glass bottle"
    """
    settings = options.parse_model_settings(assignments, backbone=backbone, image_size=image_size)
    from evergrow.classifier import Classifier

    with Classifier.edit(model, recipe, progress=True, **options.ON_THE_CPU, **settings) as classifier:
        classes_before = classifier.classes
        stamp_before = classifier.stamp
        classifier.add(*classes, looks_like=looks_like)

    new_classes = [name for name in classifier.classes if name not in classes_before]
    if new_classes:
        print_lines(f"Added {first_few(new_classes)} by name. {describe_model(model, classifier.classes)}")
    elif classifier.stamp == stamp_before:
        print_lines("Nothing has changed.")
    elif looks_like:
        print_lines(f"Saved the description of {classes[0]}.")
    else:
        print_lines(f"Removed the description of {classes[0]}.")


def combine(
    model: options.Model,
    others: Annotated[
        list[Path], Argument(metavar="OTHER", help="The other models' folders or snapshots. They are not changed.")
    ],
    backbone: options.MovedBackbone = None,
) -> None:
    """Add everything that other models have learned.

    This needs no photos. All the models must have been made with the same recipe and settings.

    Example: evergrow combine shop branch
    """
    with edit_existing_model(model, backbone, **options.ON_THE_CPU) as classifier:
        counts_before = classifier.info()["images"]
        classifier.combine(*others)
    counts = classifier.info()["images"]

    if counts == counts_before:
        print_lines(f"Nothing has changed, because {model} already has all of those classes and photos.")
        return
    added = counted(sum(counts.values()) - sum(counts_before.values()), "photo")
    new_classes = [name for name in counts if name not in counts_before]
    if new_classes:
        added += f" and {_describe_new_classes(new_classes)}"
    print_lines(f"Added {added}. {describe_model(model, counts)}")


def rebuild(
    model: options.Model,
    data: Annotated[
        Path, Argument(metavar="DATA", help="A folder, archive or table with MODEL's photos. Its labels are ignored.")
    ],
    out: Annotated[Path, Option(metavar="NEW", help="The folder to save the new model in.")],
    columns: options.Columns = None,
    layout: options.Layout = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Relearn a model's photos with another backbone or recipe.

    The new model gets the labels that the photos have in MODEL, including your corrections. MODEL is not changed.
    The command then prints the estimated accuracy of both models.

    Example: evergrow rebuild shop photos --recipe fast --out shop-fast
    """
    settings = options.parse_model_settings(assignments, backbone=backbone, image_size=image_size)
    _refuse_model_inside_data(out, data)
    from evergrow.classifier import Classifier

    old = Classifier.load(model, device=device, precision=precision, progress=True)
    new = old.rebuild(data, recipe, out=out, columns=options.parse_list(columns), layout=layout, **settings)
    assert old.review
    assert new.review

    print_lines(f"Relearned {counted(new.review.images, 'photo')}. {describe_model(out, new.classes)}", "")
    rows: list[list[object]] = [
        ["model", "estimated accuracy"],
        [model, percent(old.review.estimated_accuracy)],
        [out, percent(new.review.estimated_accuracy)],
    ]
    print(table(rows, "<>"))
    if not (old.review.checked and new.review.checked):
        reason = "An estimate needs stored examples of several classes, and several photos of a class."
        print_lines("", f"{reason} Compare the two with `evergrow evaluate`.")


def _refuse_model_inside_data(model: Path, data: Path) -> None:
    model_folder = real_path(path_from("MODEL", model))
    data_folder = real_path(path_from("DATA", data))
    if model_folder.is_relative_to(data_folder):
        raise ModelError(f"{model} is inside {data}, where it would be read as a class. Keep the model elsewhere.")
