"""Writes a copy of CIFAR-100's Parquet files whose test split is training images that cifar100-small leaves out.

python benchmarks/validation.py cifar100 cifar100-validation

`--data cifar100-validation` then scores on those, so that settings are chosen without the test images.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evergrow.research.bench.protocols import PROTOCOLS

LEARNED, HELD_OUT = PROTOCOLS["cifar100-small"].train_per_class, 100
"""These count each class's images, in the order of the files."""


def write(source: Path, out: Path) -> None:
    if not (files := sorted(source.glob("train-*.parquet"))):
        raise SystemExit(f"{source} has no files named train-*.parquet. Name a folder with CIFAR-100 in that form.")
    if out.exists():
        raise SystemExit(f"{out} exists already. Name a new folder.")
    table = pa.concat_tables(map(pq.read_table, files))
    labels = table["fine_label"].to_numpy()
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    out.mkdir()
    for split, part in (("train", slice(LEARNED)), ("test", slice(LEARNED, LEARNED + HELD_OUT))):
        rows = np.sort(np.concatenate([own[part] for own in members]))
        pq.write_table(table.take(rows), out / f"{split}-00000-of-00001.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    write(**vars(parser.parse_args()))
