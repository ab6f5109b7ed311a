"""What int8 costs in accuracy: evergrow's, and that of the peers' quantisers which `runtimes.py` times.

A model learns a few photos of each class. OpenVINO's quantiser is calibrated on those; the others take no photos.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import mean

import runners
from evergrow import Classifier
from evergrow.cli.text import table
from jobs import Setup
from runtimes import PEERS, write_with_exports


def scores(data: Path, recipe: str, per_class: int, scratch: Path) -> str:
    photos = [file for folder in sorted(data.glob("train/*")) for file in sorted(folder.glob("*.jpg"))[:per_class]]
    model = Classifier(recipe, device="cpu").learn(photos, [file.parent.name for file in photos])
    folder = write_with_exports(model, scratch / "model")
    setup = Setup("", "", 0, 0, "cpu", "", model=str(folder), calibration=list(map(str, photos)))
    files, labels = sorted(data.glob("test/*/*.jpg")), {}
    for name, precision in [("file", "float32"), *((name, "int8") for name in ("file", *PEERS))]:
        predict = getattr(runners, name)(replace(setup, precision=precision))
        labels[name, precision] = [predict([file])[0] for file in files]  # ONNX Runtime's scales depend on the batch

    def share(given: list[str], expected: list[str]) -> str:
        return f"{100 * mean(first == second for first, second in zip(given, expected, strict=True)):.1f}"

    truth = [file.parent.name for file in files]
    rows = [[*entry, share(given, truth), share(given, labels["file", "float32"])] for entry, given in labels.items()]
    return table([[f"{len(files)} photos", "precision", "right, %", "as in float32, %"], *rows], "<<>>")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with train and test, each of class folders of .jpg files")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--per-class", type=int, default=5)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(scores(asked.data, asked.recipe, asked.per_class, Path(scratch)))
