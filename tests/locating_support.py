"""Photos in which even a tiny random backbone can locate things: coloured squares on a grey, noisy table.

Such a backbone sees each patch almost alone. So a square fades from its middle, and the slope tells where that is.
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from evergrow import Classifier
from evergrow.locate.overlap import iou
from support import COLOURS, CPU_FLOAT32

WIDTH = 240
HEIGHT = 192
SQUARE = 0.2
CORNERS = [(0.08, 0.1), (0.62, 0.12), (0.12, 0.64), (0.66, 0.6)]
"""The places for squares, as fractions. Each photo shifts them a little."""


def table(seed, colours=(), first_corner=0):
    """Return an image with one square per colour, and the squares' boxes as fractions."""
    rng = np.random.default_rng(seed)
    pixels = rng.normal(0, 3, (HEIGHT, WIDTH, 3)) + np.linspace(105, 135, WIDTH)[:, None]
    boxes = []
    for number, colour in enumerate(colours):
        x, y = np.array(CORNERS[(first_corner + number) % 4]) + rng.uniform(0, 0.1, 2)
        boxes.append((x, y, x + SQUARE, y + SQUARE))
        left, top, right, bottom = np.round(np.array(boxes[-1]) * [WIDTH, HEIGHT, WIDTH, HEIGHT]).astype(int)
        xs, ys = np.meshgrid(np.linspace(-1, 1, right - left), np.linspace(-1, 1, bottom - top))
        pixels[top:bottom, left:right] = np.array(COLOURS[colour]) * (1 - (xs**2 + ys**2) / 2)[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), boxes


def write_tables(folder, seeds, colours=()):
    """Write one photo per seed, as SEED.png. Return the folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        table(seed, colours, seed)[0].save(Path(folder, f"{seed}.png"))
    return Path(folder)


def write_boxed(folder, seeds, colours=("red", "blue")):
    """Work like `write_tables`, and add a COCO file with the boxes."""
    coco = {"images": [], "annotations": [], "categories": [{"id": name, "name": name} for name in colours]}
    for seed in seeds:
        coco["images"].append({"id": seed, "file_name": f"{seed}.png", "width": WIDTH, "height": HEIGHT})
        for colour, (x, y, _, _) in zip(colours, table(seed, colours, seed)[1], strict=True):
            bbox = [x * WIDTH, y * HEIGHT, SQUARE * WIDTH, SQUARE * HEIGHT]
            coco["annotations"].append({"image_id": seed, "category_id": colour, "bbox": bbox})
    (write_tables(folder, seeds, colours) / "annotations.json").write_text(json.dumps(coco))
    return Path(folder)


def new_model(backbone):
    return Classifier(backbone=backbone, image_size=32, **CPU_FLOAT32)


def overlap(box, other):
    return iou(np.array([box]), np.array([other])).item()
