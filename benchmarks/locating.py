"""Measure how well objects and defects are found, on the folder `scenes` that docs/research/locating.md describes.

    python benchmarks/locating.py SCENES
    python benchmarks/locating.py SCENES --only tiles --draw pictures

Each line is a model that has learned only from the training part, with the default settings.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from evergrow import Classifier
from evergrow.data.images.boxes import Box
from evergrow.data.regions import group_by_photo
from evergrow.data.sources.opening import open_labelled
from evergrow.locate import objects
from evergrow.locate.patches import PatchEncoder
from evergrow.utils.reporting import Progress

OBJECT_JOBS = {"shelves": ("untaught", (10, 30, 100)), "blood": ("test", (30,))}
"""For each data set with boxes, the part to test on and the numbers of photos to learn from."""


def some_photos(folder, count, draw_number, out):
    """Write a COCO file with `count` of a folder's photos. Draw 0 takes the first ones, and later draws are random."""
    coco = json.loads((folder / "annotations.json").read_text())
    images = coco["images"]
    if draw_number:
        images = np.random.default_rng(draw_number).permutation(images).tolist()
    coco["images"] = [{**image, "file_name": str(folder.resolve() / image["file_name"])} for image in images[:count]]
    ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [annotation for annotation in coco["annotations"] if annotation["image_id"] in ids]
    file = Path(out, "annotations.json")
    file.write_text(json.dumps(coco))
    return file


def measure_objects(folder, draws, pictures):
    test_part, counts = OBJECT_JOBS[folder.name]
    for count in counts:
        for draw_number in range(draws):
            with tempfile.TemporaryDirectory() as scratch:
                model = Classifier().learn(some_photos(folder / "train", count, draw_number, scratch), find=True)
            result = model.evaluate(folder / test_part, find=True)
            naming = (
                f"found and named {result.accuracy:.1%}" if result.images else f"unknown {result.strangers_caught:.1%}"
            )
            print(
                f"{folder.name}, {count} photos, draw {draw_number}: AP50 {result.ap50:.1%}, "
                f"precision {result.precision:.1%}, recall {result.recall:.1%}, "
                f"count error {result.count_error:.2f}, {naming}",
                flush=True,
            )
    if pictures:
        model.predict(sorted((folder / test_part).glob("*.jpg"))[:12], find=True, draw=pictures / folder.name)


def touches_defect(prediction, masks):
    mask = Image.open(masks / f"{Path(prediction.path).stem}.png").convert("L")
    return mask.crop(Box(*prediction.box).in_pixels(*mask.size)).getextrema()[1] > 127


def measure_defects(folder, pictures):
    model = Classifier().learn(folder / "train/good", label="good", normal=True)
    result = model.evaluate(folder / "test", find=True)
    best_regions = {}
    for prediction in model.predict(folder / "test/faulty", find=True, draw=pictures and pictures / folder.name):
        if prediction.box:
            best_regions.setdefault(prediction.path, prediction)
    touching = np.mean([touches_defect(prediction, folder / "masks/test") for prediction in best_regions.values()])
    print(
        f"{folder.name}: AUROC {result.auroc:.1%}, caught {result.strangers_caught:.1%}, "
        f"false alarms {result.false_alarms:.1%}, best region touches the defect {touching:.1%}",
        flush=True,
    )


def measure_traps(folder, pictures):
    model = Classifier().learn(folder / "early/empty", label="empty", normal=True)
    result = model.learn(folder / "early", find=True).evaluate(folder / "later", find=True)
    missed = sum(mistake.predicted == "empty" for mistake in result.mistakes)
    misnamed = sum("empty" not in (mistake.label, mistake.predicted) for mistake in result.mistakes)
    print(
        f"traps: right {result.accuracy:.1%} of {result.images}, empty frames {result.per_class['empty']:.1%}, "
        f"{missed} missed, {misnamed} misnamed, AUROC {result.auroc:.1%}, "
        f"known called unknown {result.false_alarms:.1%}, untaught called unknown {result.strangers_caught:.1%}",
        flush=True,
    )
    if pictures:
        model.predict(sorted((folder / "later").glob("*/*.jpg"))[::20], find=True, draw=pictures / "traps")


def measure_learning_time(folder):
    """Compare `learn` with running both backbones alone. A first, small round loads them."""
    for count in (3, 100):
        with tempfile.TemporaryDirectory() as scratch:
            file = some_photos(folder / "train", count, 0, scratch)
            model = Classifier()
            model.embed(np.zeros((17, 8, 8, 3), np.uint8))
            started = time.perf_counter()
            model.learn(file, find=True)
            learning_seconds = time.perf_counter() - started
            boxes = open_labelled(file)

        loaded = model._loaded
        patches = PatchEncoder(loaded.model.locators.backbone, loaded.loader.hardware, shows_download=False)
        started = time.perf_counter()
        for _ in loaded.encoder.batches(boxes, Progress(), ""):
            pass
        for _ in patches.batches(group_by_photo(boxes)[0], objects.BLOCKS, objects.SIDES[0], Progress(), ""):
            pass
        encoding_seconds = time.perf_counter() - started
    print(f"learning {count} photos: {learning_seconds:.1f} s, encoding them and their boxes: {encoding_seconds:.1f} s")


def main():
    jobs = ["shelves", "blood", "tiles", "circuits", "traps", "time"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--draws", type=int, default=1, help="the number of choices of training photos with boxes")
    parser.add_argument("--draw", type=Path, help="a folder for drawn results")
    arguments = parser.parse_args()
    for job in arguments.only:
        folder = arguments.scenes / job
        if job in OBJECT_JOBS:
            measure_objects(folder, arguments.draws, arguments.draw)
        elif job == "traps":
            measure_traps(folder, arguments.draw)
        elif job == "time":
            measure_learning_time(arguments.scenes / "shelves")
        else:
            measure_defects(folder, arguments.draw)


if __name__ == "__main__":
    main()
