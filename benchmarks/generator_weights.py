"""Prints, for each prompted block of a saved ConvPrompt model, how much its generators' weights vary between images.

python benchmarks/generator_weights.py MODEL DATA

A size is the root mean square over all images and entries. A spread is the same after the mean over the images has been
taken off. So a share of 0 % means that all images get the same values, and 100 % that they have nothing in common.
"""

import argparse
from unittest.mock import patch

import torch

from evergrow import Classifier
from evergrow.data.sources.opening import open_labelled
from evergrow.research.methods import convprompt


def recorded(classifier: Classifier, images: list) -> list[tuple[torch.Tensor, ...]]:
    """Give each block's class tokens and generator weights, with a row for each image."""
    tokens, weights = [], []

    def project(projector, vit, token, real=convprompt.Projector.forward):
        tokens[-1].append(token)
        return real(projector, vit, token)

    def cosines(*arguments, real=convprompt.cosines):
        weights[-1].append(real(*arguments))
        return weights[-1][-1]

    with patch.object(convprompt.Projector, "forward", project), patch.object(convprompt, "cosines", cosines):
        for image in images:
            tokens.append([])
            weights.append([])
            classifier.embed([image])
    if not tokens[0]:
        raise SystemExit("The model has no generators. Name one that was learned with the recipe convprompt.")
    by_block = (map(torch.cat, zip(*each, strict=True)) for each in (tokens, weights))
    return list(zip(*by_block, strict=True))


def size_and_spread(rows: torch.Tensor) -> tuple[float, float]:
    return rows.square().mean().sqrt().item(), rows.var(0, correction=0).mean().sqrt().item()


def table(blocks: list[tuple[torch.Tensor, ...]]) -> str:
    lines = ["| Block | Weights' size | Weights' spread | Spread, % of size | The same for the class token, % |"]
    lines.append("| ---: " * 5 + "|")
    for block, values in enumerate(blocks):
        (token_size, token_spread), (size, spread) = map(size_and_spread, values)
        shares = f"{100 * spread / size:.1f} | {100 * token_spread / token_size:.1f}"
        lines.append(f"| {block} | {size:.3f} | {spread:.4f} | {shares} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", help="labelled images, of which the first of each class is taken")
    parser.add_argument("--images", type=int, default=64)
    given = parser.parse_args()
    data = open_labelled(given.data).select(per_class=1)
    chosen = [data[index] for index in range(min(given.images, len(data)))]
    print(table(recorded(Classifier.load(given.model, device="cpu", precision="float32"), chosen)))
