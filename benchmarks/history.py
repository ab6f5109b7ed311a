"""How long a model takes to load, after few changes and after many. Its classes stay the same."""

import argparse
import tempfile
import time
from statistics import median

import numpy as np

from evergrow import Classifier

CHANGES, ROUNDS = (10, 1000), 15

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="tests/stored/backbone", help="a tiny one, so that it hides nothing")
    parser.add_argument("--image-size", type=int, default=32)
    asked = parser.parse_args()
    model = Classifier("classic-fast", backbone=asked.backbone, image_size=asked.image_size)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as root:
        for change in range(1, max(CHANGES) + 1):
            model.learn([rng.integers(256, size=(32, 32, 3), dtype=np.uint8)], [f"class {change % min(CHANGES)}"])
            if change in CHANGES:
                model.save(f"{root}/{change}")
        seconds = {changes: [] for changes in CHANGES}
        for changes in CHANGES * ROUNDS:
            started = time.perf_counter()
            Classifier.load(f"{root}/{changes}")
            seconds[changes].append(time.perf_counter() - started)
    for changes, times in seconds.items():
        print(f"After {changes:,} changes: {1000 * median(times):.1f} ms")
