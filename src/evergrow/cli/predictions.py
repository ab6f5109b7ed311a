"""The commands that classify unlabelled images, and their output formats."""

import csv
import json
import logging
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from evergrow.cli import options
from evergrow.cli.text import percent, print_json, print_lines, printable, table
from evergrow.data.images.boxes import Box
from evergrow.errors import ImageError, SettingsError, counted
from evergrow.results import NONE_OF_THESE, NOTHING_FOUND, UNKNOWN, Prediction, to_json_object
from evergrow.utils.spreadsheets import FULL_PATH, escape_formula

log = logging.getLogger(__name__)

Results = Iterable[Prediction | ImageError]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


class PredictFormat(StrEnum):
    """`predict` can also write the result files of object detectors."""

    table = "table"
    csv = "csv"
    jsonl = "jsonl"
    coco = "coco"
    megadetector = "megadetector"


TopK = Annotated[int, Option(metavar="K", help="Show the K most likely classes for each image.")]
MinConfidence = Annotated[
    float, Option(metavar="FRACTION", help="Withhold the label if its confidence is below this value, from 0 to 1.")
]
RejectUnknown = Annotated[
    bool, Option("--reject-unknown", help="Withhold the label if the image is unlike everything that was learned.")
]
FORMAT_OPTION = Option("--format", case_sensitive=False, help="The output format.")
Grid = Annotated[
    str | None,
    Option(metavar="ROWSxCOLUMNS", help="Divide each image into a grid, such as 3x4, and classify each cell."),
]


def predict(
    model: options.ModelOrFile,
    paths: Annotated[list[str], Argument(metavar="PATH", help="Images, folders or archives of images, or videos.")],
    top_k: TopK = 1,
    min_confidence: MinConfidence = 0,
    reject_unknown: RejectUnknown = False,
    max_novelty: options.MaxNovelty = 0.5,
    similar: Annotated[int, Option(metavar="K", help="Also list the K most similar learned photos.")] = 0,
    box: options.Box = None,
    grid: Grid = None,
    boxes: Annotated[
        Path | None, Option(metavar="FILE", help="Classify each box in this file or folder from an object detector.")
    ] = None,
    layout: options.Layout = None,
    find: options.Find = False,
    min_score: options.MinScore = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Write a copy of each image with its boxes, labels and heat map.")
    ] = None,
    every: Annotated[
        float, Option(metavar="SECONDS", help="The time between the frames to take from a video. 0 takes every frame.")
    ] = 1,
    output_format: Annotated[PredictFormat, FORMAT_OPTION] = PredictFormat.table,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Predict the class of each image.

    Example: evergrow predict shop shelf.jpg --top-k 3
    """
    from evergrow.classifier import Classifier
    from evergrow.data.sources.unlabelled import list_photos
    from evergrow.data.sources.videos import has_videos

    has_regions = bool(box or grid or boxes or find)
    is_result_file = output_format in (PredictFormat.coco, PredictFormat.megadetector)
    if is_result_file and not has_regions:
        raise SettingsError(f"--format {output_format} lists boxes. Add --find or --boxes, or use csv or jsonl.")
    images: Any = list_photos(paths, f"listed with --format {output_format}") if is_result_file else paths

    # CSV and JSON lines are printed as they come. On a terminal, a progress bar would draw over them.
    shows_progress = output_format not in (PredictFormat.csv, PredictFormat.jsonl) or not sys.stdout.isatty()
    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=shows_progress)
    results = classifier.predict_each(
        images,
        top_k=top_k,
        min_confidence=min_confidence,
        reject_unknown=reject_unknown,
        max_novelty=max_novelty,
        similar=similar,
        box=box,
        grid=grid,
        boxes=boxes,
        layout=layout,
        find=find,
        min_score=min_score,
        draw=draw,
        every=every,
    )

    optional_columns = []
    if similar:
        optional_columns.append("similar")
    if has_regions:
        optional_columns.append("box")
    if has_videos(paths):
        optional_columns.append("time")
    if find:
        optional_columns.append("score")
    if classifier.view().classes.normal_ids:
        optional_columns.append("anomaly")

    unreadable: list[ImageError] = []
    ranked_classes = min(top_k, len(classifier.classes))
    with closing(results):
        noted = _collect_errors(results, unreadable)
        if is_result_file:
            _print_result_file(
                list(map(_without_searched_box, noted) if find else noted), output_format, classifier.classes, paths
            )
        else:
            print_predictions(noted, Format(output_format), ranked_classes, optional_columns)
    if draw:
        log.info("Wrote the drawn copies to %s.", draw)
    exit_if_unreadable(unreadable)


def _without_searched_box(result: Prediction | ImageError) -> Prediction | ImageError:
    """A --box or cell in which nothing was found has a row with its own box, which is not a detection."""
    if isinstance(result, Prediction) and result.score is None:
        return replace(result, box=None)
    return result


def _print_result_file(
    results: Sequence[Prediction | ImageError],
    output_format: PredictFormat,
    classes: Sequence[str],
    paths: Sequence[str],
) -> None:
    """If the user has named one folder, the file's paths are relative to it, as Timelapse expects."""
    from evergrow.data.result_files import coco_results, megadetector_results

    first_path = Path(paths[0]).expanduser()
    root = first_path if len(paths) == 1 and first_path.is_dir() else Path()
    write = coco_results if output_format == PredictFormat.coco else megadetector_results
    print_json(write(results, classes, root))


def _collect_errors(results: Results, errors: list[ImageError]) -> Iterator[Prediction | ImageError]:
    """Yield all results as they come, and append those that are errors to `errors`."""
    for result in results:
        if isinstance(result, ImageError):
            errors.append(result)
        yield result


def exit_if_unreadable(errors: Sequence[ImageError]) -> None:
    """If any images could not be read, list them after the command's output, and exit with status 1."""
    sys.stdout.flush()
    for error in errors:
        log.warning("%s", error)
    if errors:
        raise typer.Exit(1)


def watch(
    model: options.ModelOrFile,
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE", help="A video, a stream's URL, a camera such as 0, or a folder where photos arrive."
        ),
    ],
    top_k: TopK = 1,
    min_confidence: MinConfidence = 0,
    reject_unknown: RejectUnknown = False,
    max_novelty: options.MaxNovelty = 0.5,
    box: options.Box = None,
    grid: Grid = None,
    find: options.Find = False,
    min_score: options.MinScore = None,
    every: Annotated[
        float, Option(metavar="SECONDS", help="The minimum time between the frames that are looked at.")
    ] = 0.2,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Follow a video, camera or folder, and report what it shows.

    The command prints a line of JSON whenever the prediction changes, or a new photo arrives in the folder.

    Example: evergrow watch shop belt.mp4
    """
    from evergrow.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=True)
    results = classifier.watch(
        source,
        top_k=top_k,
        min_confidence=min_confidence,
        reject_unknown=reject_unknown,
        max_novelty=max_novelty,
        box=box,
        grid=grid,
        find=find,
        min_score=min_score,
        every=every,
    )
    with closing(results):
        _print_json_lines(results)


def sort(
    model: options.ModelOrFile,
    paths: Annotated[list[str], Argument(metavar="PATH", help="Images, or folders or archives of images.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to copy the photos to.")],
    min_confidence: Annotated[
        float, Option(metavar="FRACTION", help="The confidence, from 0 to 1, that a photo needs to count as sure.")
    ] = 0.8,
    max_novelty: options.MaxNovelty = 0.5,
    box: options.Box = None,
    find: options.Find = False,
    min_score: options.MinScore = None,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Copy photos into folders by their predicted class.

    Each photo goes to DIR/sure/CLASS, DIR/unsure/CLASS or DIR/unknown/CLASS. You can check and correct those
    folders, and then pass them to `evergrow learn`.

    Example: evergrow sort shop inbox --out sorted
    """
    from evergrow.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=True)
    counts = classifier.sort(
        paths, out, min_confidence=min_confidence, max_novelty=max_novelty, box=box, find=find, min_score=min_score
    )
    print_lines(*_describe_sorting(model, out.expanduser(), counts))
    if counts["unreadable"]:
        raise typer.Exit(1)


def _describe_sorting(model: Path, out: Path, counts: Mapping[str, int]) -> list[str]:
    used_find = "nothing" in counts
    copied = counts["sure"] + counts["unsure"] + counts["unknown"] + counts.get("nothing", 0)
    lines = [
        f"Copied {counted(copied, 'photo')} to {out}: "
        f"{counts['sure']:,} sure, {counts['unsure']:,} unsure, {counts['unknown']:,} unknown."
    ]
    if counts.get("nothing"):
        lines.append(f"Nothing was found in {counted(counts['nothing'], 'photo')}. Those are in {out / 'nothing'}.")
    if counts["sorted"]:
        lines.append(f"Skipped {counted(counts['sorted'], 'photo')} that had already been sorted.")
    if counts["sure"] or counts["unsure"]:
        subfolder = "unsure" if counts["unsure"] else "sure"  # the unsure photos teach the model more
        command = shlex.join(["evergrow", "learn", str(model), str(out / subfolder)])
        if used_find:
            command += " --find"
        lines.append(f"Move any wrongly sorted photos to the right class's folder, and then run `{command}`.")
    if counts["unknown"] and used_find:
        lines.append(f"The photos in {out / 'unknown'} show something new, or are false alarms. Teach those too.")
    return lines


def suggest(
    model: options.Model,
    paths: Annotated[list[str], Argument(metavar="PATH", help="Unlabelled images, or folders or archives of them.")],
    count: Annotated[int, Option(metavar="N", help="The number of photos to pick.")] = 30,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Copy the photos to DIR/CLASS by their guesses."),
    ] = None,
    output_format: Annotated[Format, FORMAT_OPTION] = Format.table,
    backbone: options.MovedBackbone = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Pick the unlabelled photos that are most worth labelling.

    Use this when the camera, the light or the season has changed. A few typical new photos teach the model the most.

    Example: evergrow suggest shop inbox --count 30 --out to-label
    """
    from evergrow.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, device=device, precision=precision, progress=True)
    predictions = classifier.suggest(paths, count, out=out)
    if out is None or output_format != Format.table:
        print_predictions(predictions, output_format, top_k=1)
        return
    folder = out.expanduser()
    command = shlex.join(["evergrow", "learn", str(model), str(folder)])
    if "locator" in classifier.info():
        command += " --find"
    lines = [
        f"Picked {counted(len(predictions), 'photo')}, and copied those that were not there yet to {folder}/CLASS."
    ]
    if unknown_count := sum(prediction.unknown for prediction in predictions):
        lines.append(
            f"Of these, the model calls {unknown_count:,} unknown, and CLASS is then only the nearest class. "
            f"A photo that shows no class at all belongs in a folder named '{NONE_OF_THESE}'."
        )
    lines.append(f"Move each wrongly guessed photo to its class's folder, which may be new. Then run `{command}`.")
    print_lines(*lines)


def print_predictions(
    results: Results, output_format: Format, top_k: int, optional_columns: Sequence[str] = ()
) -> None:
    """Print CSV and JSON lines as the results come, or a table once they are all there.

    Args:
        top_k: The number of classes that each prediction ranks.
        optional_columns: Which of the columns similar, box, time, score and anomaly are shown.
    """
    if output_format == Format.jsonl:
        _print_json_lines(results)
    elif output_format == Format.csv:
        _print_csv(results, top_k, optional_columns)
    else:
        _print_table(results, top_k, [name for name in ("score", "anomaly") if name in optional_columns])


def _print_json_lines(results: Results) -> None:
    for result in results:
        print(json.dumps(to_json_object(result)), flush=True)


def _print_csv(results: Results, top_k: int, optional_columns: Sequence[str]) -> None:
    columns = ["path", "label", "confidence"]
    for rank in range(2, top_k + 1):
        columns += [f"label_{rank}", f"confidence_{rank}"]
    columns += ["error", "best_guess", FULL_PATH, "novelty", "unknown", *optional_columns]

    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for result in results:
        writer.writerow(_csv_row(result))


def _csv_row(result: Prediction | ImageError) -> dict[str, object]:
    """Return a result's cells by column. The writer leaves a cell empty if it is missing or None."""
    if isinstance(result, ImageError):
        return {
            "path": _csv_text(result.source),
            "error": _csv_text(result.reason),
            FULL_PATH: _csv_full_path(result.source),
        }
    row: dict[str, object] = {
        "path": _csv_text(result.path),
        "label": _csv_text(result.label),
        "confidence": f"{result.confidence:.6f}",
        "best_guess": _csv_text(result.best_guess),
        FULL_PATH: _csv_full_path(result.path),
        "novelty": f"{result.novelty:.6f}",
        "unknown": str(result.unknown).lower(),
        "similar": _csv_text("; ".join(map(str, result.similar or ()))),
        "box": Box(*result.box) if result.box else None,
        "time": result.time,
        "score": None if result.score is None else f"{result.score:.6f}",
        "anomaly": None if result.anomaly is None else f"{result.anomaly:.6f}",
    }
    for rank, candidate in enumerate(result.top[1:], start=2):
        row[f"label_{rank}"] = _csv_text(candidate.label)
        row[f"confidence_{rank}"] = f"{candidate.confidence:.6f}"
    return row


def _csv_text(text: str | None) -> str:
    """Make text safe to print, and to open in a spreadsheet."""
    return escape_formula(printable(text or ""))


def _csv_full_path(path: str | None) -> str:
    return _csv_text(str(Path(path).absolute())) if path else ""


def _print_table(results: Results, top_k: int, locator_columns: Sequence[str]) -> None:
    number_columns = ["novelty", *locator_columns]
    rows = [["image", "class", "confidence", *number_columns, "next most likely" if top_k > 1 else ""]]
    for result in results:
        if isinstance(result, ImageError):
            rows.append([result.source, "(unreadable)", "-", *["-"] * len(number_columns), ""])
            continue
        # A confidence only compares the known classes, so it says nothing about an image that belongs to none of them.
        if result.unknown or not result.top:
            confidence = "-"
            runners_up = [candidate.label for candidate in result.top[1:]]
        else:
            confidence = percent(result.confidence)
            runners_up = [f"{candidate.label} {percent(candidate.confidence)}" for candidate in result.top[1:]]
        values = [getattr(result, name) for name in number_columns]
        numbers = ["-" if value is None else f"{value:.2f}" for value in values]
        rows.append([_image_name(result), _label_text(result), confidence, *numbers, ", ".join(runners_up)])
        for example in result.similar or ():
            rows.append([f"  similar to {example.name or example.example}", example.label, *[""] * (len(numbers) + 2)])
    print(table(rows, "<<>" + ">" * len(number_columns) + "<"))


def _image_name(prediction: Prediction) -> str:
    """Return the path with any frame time and box, as in `clip.mp4#t=1.5#0,0,0.5,1`."""
    name = prediction.path or ""
    if prediction.time is not None:
        name += f"#t={prediction.time:g}"
    if prediction.box:
        name += f"#{Box(*prediction.box)}"
    return name


def _label_text(prediction: Prediction) -> str:
    """Return the label for the table. If the image is unknown or its label was withheld, show the best guess."""
    best_guess = prediction.best_guess
    if best_guess is None:
        return UNKNOWN if prediction.unknown else NOTHING_FOUND
    if prediction.unknown:
        return f"(unknown; nearest: {best_guess})"
    return prediction.label or f"(unsure: {best_guess})"
