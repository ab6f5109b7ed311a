"""Measure how much a ConvPrompt model's generator weights vary between images, in each block that has prompts.

    python benchmarks/generator_weights.py MODEL DATA

The size of the weights is their root mean square over all images and generators. Their spread is the same figure after
subtracting the mean over the images. A spread of 0 % of the size means that all images get the same weights, and 100 %
means that the weights have nothing in common. The class token, from which the weights are computed, is measured too.
"""

import argparse
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

from evergrow import Classifier
from evergrow.data.sources.opening import open_labelled
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods import convprompt


class BlockValues(NamedTuple):
    class_tokens: Tensor
    """The class token as it enters the block, (images, width)."""
    weights: Tensor
    """The generators' weights, (images, generators)."""


def record_blocks(classifier: Classifier, images: list) -> list[BlockValues]:
    """Embed the images one at a time, and return the values that each block computed."""
    project = convprompt.Projector.forward
    compute_weights = convprompt.cosines
    class_tokens = []  # one entry per image and block, with the blocks of each image in a row
    weights = []

    def record_class_token(projector: convprompt.Projector, vit: ViT, class_token: Tensor) -> Tensor:
        class_tokens.append(class_token)
        return project(projector, vit, class_token)

    def record_weights(*arguments: Tensor) -> Tensor:
        weights.append(compute_weights(*arguments))
        return weights[-1]

    with (
        patch.object(convprompt.Projector, "forward", record_class_token),
        patch.object(convprompt, "cosines", record_weights),
    ):
        for image in images:
            classifier.embed([image])
    if not weights:
        raise SystemExit("The model has no generators. Use a model that was learned with the recipe convprompt.")
    block_count = len(weights) // len(images)
    return [
        BlockValues(torch.cat(class_tokens[block::block_count]), torch.cat(weights[block::block_count]))
        for block in range(block_count)
    ]


def size_and_spread(rows: Tensor) -> tuple[float, float]:
    size = rows.square().mean().sqrt().item()
    spread = rows.var(0, correction=0).mean().sqrt().item()
    return size, spread


def markdown_table(blocks: list[BlockValues]) -> str:
    lines = [
        "| Block | Weights' size | Weights' spread | Spread, % of size | The same for the class token, % |",
        "| ---: | ---: | ---: | ---: | ---: |",
    ]
    for index, block in enumerate(blocks):
        size, spread = size_and_spread(block.weights)
        token_size, token_spread = size_and_spread(block.class_tokens)
        percentages = f"{100 * spread / size:.1f} | {100 * token_spread / token_size:.1f}"
        lines.append(f"| {index} | {size:.3f} | {spread:.4f} | {percentages} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the folder of a ConvPrompt model")
    parser.add_argument("data", help="labelled images, of which the first of each class is used")
    parser.add_argument("--images", type=int, default=64, help="the maximum number of images")
    options = parser.parse_args()
    data = open_labelled(options.data).select(per_class=1)
    images = [data[index] for index in range(min(options.images, len(data)))]
    classifier = Classifier.load(options.model, device="cpu", precision="float32")
    print(markdown_table(record_blocks(classifier, images)))


if __name__ == "__main__":
    main()
