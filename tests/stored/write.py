"""Writes the stored test models of the current format: one per pair of a method and a head, and two of `default`.

Run it as `python tests/stored/write.py`. It never changes a model that already exists.
"""

import io
import json
import sys
from pathlib import Path

from PIL import ExifTags, Image

from evergrow import Classifier
from evergrow.storage.repository import Repository
from evergrow.storage.schema import FORMAT

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))

from support import (  # noqa: E402
    CPU_FLOAT32,
    FIRST,
    PAIRS,
    SECOND,
    confidences_by_label,
    internals,
    picture,
    pictures,
    save_tiny_siglip,
    save_tiny_vit,
)

SMALL_SETTINGS = {
    "convprompt": {"length": 2, "kernel_size": 3, "max_generators": 2},
    "l2p": {"pool_size": 4, "length": 2, "selected": 2},
    "coda": {"components": 2, "length": 1},
    "ranpac": {"bottleneck": 2},
    "ease": {"bottleneck": 2},
    "inflora": {"rank": 2},
    "projected": {"projected_width": 16},
    "aligned": {"covariance_rank": 2},
}
"""Settings that keep the stored files small, by the name of a method or a head."""


def write_backbones_and_photos():
    if not (HERE / "backbone").exists():
        save_tiny_vit(HERE / "backbone")
        (HERE / "photos").mkdir()
        for first, second in (("red", "blue"), ("green", "cyan")):
            mixed = picture(first) // 2 + picture(second) // 2  # so that no confidence is exactly 0 or 1
            Image.fromarray(mixed).save(HERE / f"photos/{first}-{second}.png")
    if not (HERE / "siglip").exists():
        save_tiny_siglip(HERE / "siglip")


def write_pair(method, head, folder):
    settings = SMALL_SETTINGS.get(method, {}) | SMALL_SETTINGS.get(head, {})
    model = Classifier(
        "classic", backbone=HERE / "backbone", image_size=32, method=method, head=head, **CPU_FLOAT32, **settings
    )
    model.learn(pictures(FIRST)).learn(pictures(SECOND))
    save_with_predictions(model, folder, "backbone")
    if internals(model).recipe.is_revisable():
        # A second save gives the folder an earlier state to undo to.
        model.learn(pictures(["red"], start=6)).remove("yellow")
        save_with_predictions(model, folder, "backbone")


def write_default(folder):
    model = Classifier(backbone=HERE / "siglip", image_size=32, **CPU_FLOAT32)
    model.learn(pictures(FIRST)).add("blue").add("sku 7", looks_like="cyan")
    save_with_predictions(model, folder, "siglip")


def write_with_capture_times(folder):
    photos = []
    images, labels = pictures(FIRST)
    for second, image in enumerate(images):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 12:00:{second:02}"
        file = io.BytesIO()
        Image.fromarray(image).save(file, "JPEG", exif=exif.tobytes())
        photos.append(file.getvalue())
    model = Classifier(backbone=HERE / "siglip", image_size=32, **CPU_FLOAT32).learn(photos, labels)
    save_with_predictions(model, folder, "siglip")


def save_with_predictions(model, folder, backbone_name):
    """Save a model and its answers. `backbone_name` replaces the backbone's path, which includes this checkout's."""
    state = internals(model).state
    recipe = state.manifest.recipe | {"backbone": backbone_name}
    backbone = state.manifest.backbone.model_copy(update={"name": backbone_name})
    Repository(folder).save(state.with_manifest(recipe=recipe, backbone=backbone))
    (folder / ".lock").unlink(missing_ok=True)

    answers = [confidences_by_label(prediction) for prediction in model.predict(HERE / "photos", top_k=9)]
    (folder / "predictions.json").write_text(json.dumps(answers, indent=1) + "\n")


def main():
    write_backbones_and_photos()
    root = HERE / f"format-{FORMAT}"
    for method, head in PAIRS:
        folder = root / f"{method}-{head}"
        if not folder.exists():
            write_pair(method, head, folder)
    if not (root / "default").exists():
        write_default(root / "default")
    if not (root / "capture-times").exists():
        write_with_capture_times(root / "capture-times")


if __name__ == "__main__":
    main()
