"""Measure what int8 costs in accuracy, with evergrow's quantiser and with those of ONNX Runtime and OpenVINO.

    python benchmarks/quantisers.py waste

A model learns a few photos per class, and each quantised version labels the test photos. OpenVINO's quantiser is
calibrated on the learned photos, and the other two need no photos. The script needs the packages `openvino nncf`.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from evergrow import Classifier
from evergrow.cli.text import table
from measuring import folder_labels, percent_equal
from runtime_contenders import PREDICTORS
from runtimes import save_with_exports
from workers import Setup

REFERENCE = ("file", "float32")
ENTRIES = [REFERENCE, ("file", "int8"), ("onnxruntime", "int8"), ("openvino", "int8")]


def accuracy_table(data: Path, recipe: str, per_class: int, model_folder: Path) -> str:
    taught = [file for folder in sorted(data.glob("train/*")) for file in sorted(folder.glob("*.jpg"))[:per_class]]
    test_files = sorted(data.glob("test/*/*.jpg"))
    model = Classifier(recipe, device="cpu", precision="float32").learn(taught, folder_labels(taught))
    save_with_exports(model, model_folder)

    # The predictors read only the model, the precision and the calibration photos from a setup.
    setup = Setup(backbone="", photos="", batch=1, steps=0, device="cpu", precision="float32")
    setup = replace(setup, model=str(model_folder), calibration=[str(file) for file in taught])
    labels = {}
    for name, precision in ENTRIES:
        predict = PREDICTORS[name](replace(setup, precision=precision))
        # The photos go one at a time, because ONNX Runtime's scales depend on the rest of a batch.
        labels[name, precision] = [predict([file])[0] for file in test_files]

    rows = [[f"{len(test_files)} photos", "precision", "right, %", "same as in float32, %"]]
    for entry in ENTRIES:
        accuracy = percent_equal(labels[entry], folder_labels(test_files))
        agreement = percent_equal(labels[entry], labels[REFERENCE])
        rows.append([*entry, f"{accuracy:.1f}", f"{agreement:.1f}"])
    return table(rows, "<<>>")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with train/CLASS/*.jpg and test/CLASS/*.jpg")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--per-class", type=int, default=5, help="the number of photos to learn per class")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(accuracy_table(options.data, options.recipe, options.per_class, Path(scratch, "model")))


if __name__ == "__main__":
    main()
