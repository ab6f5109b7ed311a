"""Measure how much rounding changes a model's answers, with and without token merging.

    python benchmarks/ties.py grocery --shares 0.16

Rounding can decide a near tie between two pairs of tokens, and so change which pair is merged. The script embeds the
same photos one at a time, in PyTorch and in int8. It compares the answers with those for a float32 batch
in ONNX Runtime. It reads only training photos.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.model.prediction import embed
from evergrow.utils.reporting import Progress
from measuring import files_by_class, folder_labels, percent_equal

TAUGHT_PER_CLASS = 2
TESTED_PER_CLASS = 2


def embed_in_other_ways(model: Classifier, files: list[Path]) -> dict[str, np.ndarray]:
    loaded = model._loaded
    pytorch_encoder = loaded.backbone.extractor.plain_encoder(
        "pytorch", loaded.recipe.embedding_options, norms=None, patch_blocks=(), text_width=loaded.encoder.text_width
    )
    embeddings = {
        "one at a time": np.vstack([model.embed([file]) for file in files]),
        "PyTorch": embed(pytorch_encoder, files, Progress()),
    }
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        embeddings["int8"] = Classifier.load(folder, device="cpu", precision="int8").embed(files)
    return embeddings


def compare(merged_share: float, taught: list[Path], tested: list[Path]) -> list[list[str]]:
    """Return a row of the table for each other way of embedding the photos. All are scored by the same head."""
    model = Classifier(device="cpu", precision="float32", merged_share=merged_share)
    model.learn(taught, folder_labels(taught))
    reference, _ = model._loaded.score(model.embed(tested))
    rows = []
    for title, embeddings in embed_in_other_ways(model, tested).items():
        confidences, _ = model._loaded.score(embeddings)
        same_label = percent_equal(confidences.argmax(1).tolist(), reference.argmax(1).tolist())
        largest_change = 100 * np.abs(confidences - reference).max()
        rows.append([f"{merged_share:g}", title, f"{same_label:.1f}", f"{largest_change:.2g}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with train/")
    parser.add_argument("--shares", type=float, nargs="+", default=[0, 0.16], help="the values of merged_share")
    options = parser.parse_args()
    classes = files_by_class(options.data / "train")
    taught = [file for files in classes for file in files[:TAUGHT_PER_CLASS]]
    tested = [file for files in classes for file in files[-TESTED_PER_CLASS:]]

    rows = [["merged share", "against a batch in float32", "same label, %", "largest change of a confidence, points"]]
    for merged_share in options.shares:
        rows += compare(merged_share, taught, tested)
    print(table(rows, "<<>>"))


if __name__ == "__main__":
    main()
