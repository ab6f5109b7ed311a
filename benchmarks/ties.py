"""How far rounding moves answers, without and with token merging. It sees only training photos."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.model.prediction import embed
from evergrow.utils.reporting import Progress

TAUGHT, ASKED = 2, 2
"""These are photos of each class."""


def rows(share: float, taught: list[Path], asked: list[Path]) -> list[list[str]]:
    model = Classifier(device="cpu", precision="float32", merged_share=share)
    with tempfile.TemporaryDirectory() as folder:
        model.learn(taught, [file.parent.name for file in taught]).save(folder)
        others = {
            "one at a time": np.vstack([model.embed([file]) for file in asked]),
            "PyTorch": np.vstack(list(embed(model._loaded.learner.encoder(), asked, Progress(), ""))),
            **{
                name: Classifier.load(folder, device="cpu", precision=name).embed(asked)
                for name in ("bfloat16", "int8")
            },
        }
    own, found = model._loaded.scored(model.embed(asked))[0], []
    for title, features in others.items():
        moved = model._loaded.scored(features)[0]
        same = 100 * np.mean(moved.argmax(1) == own.argmax(1))
        found.append([f"{share:g}", title, f"{same:.1f}", f"{100 * np.abs(moved - own).max():.2g}"])
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/")
    parser.add_argument("--shares", type=float, nargs="+", default=[0, 0.16])
    given = parser.parse_args()
    classes = [sorted(folder.iterdir()) for folder in sorted(given.data.glob("train/*"))]
    first, last = [file for own in classes for file in own[:TAUGHT]], [file for own in classes for file in own[-ASKED:]]
    header = ["merged share", "against a batch in float32", "same label, %", "largest change of a confidence, points"]
    print(table([header, *(row for share in given.shares for row in rows(share, first, last))], "<<>>"))
