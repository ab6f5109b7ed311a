"""Writes a validation version of CIFAR-100, so that settings can be chosen without looking at its test images.

    python benchmarks/validation.py cifar100 cifar100-validation

The new training split has the images that the protocol cifar100-small learns. The validation split has other training
images. Pass `--data cifar100-validation` to `evergrow bench` or `evergrow sweep` to use it.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evergrow.research.bench.protocols import PROTOCOLS

TRAIN_IMAGES_PER_CLASS = PROTOCOLS["cifar100-small"].train_per_class
VALIDATION_IMAGES_PER_CLASS = 100


def write_validation_set(source: Path, out: Path) -> None:
    files = sorted(source.glob("train-*.parquet"))
    if not files:
        raise SystemExit(f"{source} has no files named train-*.parquet. Name a folder with CIFAR-100 in that form.")
    if out.exists():
        raise SystemExit(f"{out} exists already. Name a new folder.")

    table = pa.concat_tables([pq.read_table(file) for file in files])
    labels = table["fine_label"].to_numpy()
    rows_per_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    splits = {
        "train": slice(TRAIN_IMAGES_PER_CLASS),
        "validation": slice(TRAIN_IMAGES_PER_CLASS, TRAIN_IMAGES_PER_CLASS + VALIDATION_IMAGES_PER_CLASS),
    }
    out.mkdir()
    for split, positions in splits.items():
        rows = np.sort(np.concatenate([class_rows[positions] for class_rows in rows_per_class]))
        pq.write_table(table.take(rows), out / f"{split}-00000-of-00001.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a folder with CIFAR-100's Parquet files")
    parser.add_argument("out", type=Path, help="the folder to create")
    arguments = parser.parse_args()
    write_validation_set(arguments.source, arguments.out)


if __name__ == "__main__":
    main()
