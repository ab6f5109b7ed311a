"""The commands that put a model to use outside the command line: `serve` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evergrow.cli import options
from evergrow.cli.text import print_lines
from evergrow.errors import as_argument

MIN_REPORTED_DIFFERENCE = 1e-7
"""The smallest difference in confidence that `export` reports, which is about the rounding error of float32."""


def serve(
    model: options.ModelOrFile,
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            help="The address to listen on. If other machines can reach it, EVERGROW_TOKEN must be set to a secret.",
        ),
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="The port to listen on. 0 picks a free one.")] = 8000,
    photos: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to keep uploaded photos in. Default: MODEL-photos.")
    ] = None,
    no_photos: Annotated[bool, Option("--no-photos", help="Keep no uploaded photos after the server stops.")] = False,
    collect: Annotated[
        bool, Option("--collect", help="Add photos with doubtful or unknown predictions to the inbox for review.")
    ] = False,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="Allow this site's pages to call the API. Can be repeated.")
    ] = None,
    label_studio: Annotated[
        str | None, Option(metavar="URL", help="Act as the ML back end for the Label Studio at this address.")
    ] = None,
    read_only: Annotated[
        bool, Option("--read-only", help="Only predict, and refuse all changes to the model.")
    ] = False,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Use, teach and correct a model in a browser or over HTTP.

    If MODEL does not exist yet, it is created when you teach the first class.

    Example: evergrow serve shop
    """
    settings = options.parse_model_settings(assignments, backbone=backbone, image_size=image_size)
    from evergrow.server import app as server
    from evergrow.server.served import ServerOptions

    server_options = ServerOptions(
        model,
        photos=photos,
        read_only=read_only,
        recipe=recipe,
        settings=settings,
        device=device,
        precision=precision,
        keeps_photos=not no_photos,
        collect=collect,
        origins=allow_origin or (),
        label_studio=label_studio,
    )
    server.serve(server_options, host, port)


def export(
    model: options.Model,
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="FILE.onnx includes the backbone, and can only predict. FILE.zip is a snapshot, which can go on "
            "learning. With --web, this is a folder.",
        ),
    ],
    int8: Annotated[
        bool,
        Option("--int8", help="Quantise the ONNX file to make it smaller and often faster. A few labels may change."),
    ] = False,
    web: Annotated[bool, Option("--web", help="Write a folder that runs the model in a browser.")] = False,
    backbone: options.MovedBackbone = None,
) -> None:
    """Write a model as an ONNX file, a snapshot or a web page.

    The file has no history, and no names or paths of photos. It does contain each class's mean embedding. For a
    class with only one photo, that is the photo's own embedding, so the command warns about such classes.

    Example: evergrow export shop shop.onnx
    """
    from evergrow.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, progress=True, **options.ON_THE_CPU)
    result = classifier.export(file, int8=int8, web=web)

    message = f"Wrote {file}, {result.size / 1e6:.1f} MB."
    if result.checked and (int8 or web):
        message += (
            f" It agrees with the model in float32 on {result.agreeing} of {result.checked} synthetic test images, "
            f"with confidences within {100 * result.difference:.1f} points. "
            "Use `evergrow evaluate` to measure it on your own photos."
        )
    elif result.checked:
        difference = max(result.difference, MIN_REPORTED_DIFFERENCE)
        message += f" In ONNX Runtime, its confidences are within {difference:.0e} of the model's in float32."
    print_lines(message)
    if web:
        command = f"python -m http.server -b 127.0.0.1 -d {as_argument(file)}"
        print_lines(f"To try it, run `{command}`, and open the address that it prints.")
