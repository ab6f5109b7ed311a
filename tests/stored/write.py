"""Writes the stored test models of the current format: one per pair of a method and a head, and four of `default`.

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

from locating_support import table  # noqa: E402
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


def write_with_locators(folder):
    """The detector's photos are all unlike `photos`, so the recorded predictions depend on it."""
    model = Classifier(backbone=HERE / "siglip", image_size=32, **CPU_FLOAT32)
    model.learn([table(seed)[0] for seed in range(2)], label="clean", normal=True, locator=HERE / "backbone")
    model.learn(table(3, ["blue"])[0], label="blue", find=True)
    for seed in 4, 5:
        image, (box,) = table(seed, ["red"], seed)
        model.learn(image, label="red", box=box, find=True)
    save_with_predictions(model, folder, "siglip")
    found = model.predict(table(6, ["red"])[0], find=True)
    (folder / "found.json").write_text(json.dumps([[*one.box, one.score] for one in found], indent=1) + "\n")


def save_with_predictions(model, folder, backbone_name):
    """Save a model and its answers. `backbone_name` replaces the backbone's path, which includes this checkout's."""
    state = internals(model).state
    recipe = state.manifest.recipe | {"backbone": backbone_name}
    backbone = state.manifest.backbone.model_copy(update={"name": backbone_name})
    if locators := state.manifest.locators:
        locator_backbone = locators.backbone.model_copy(update={"name": "backbone"})
        state = state.with_manifest(locators=locators.model_copy(update={"backbone": locator_backbone}))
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
    for name in "locators", "taught-regions":  # the first was written before the detector had its discriminant
        if not (root / name).exists():
            write_with_locators(root / name)


if __name__ == "__main__":
    main()
