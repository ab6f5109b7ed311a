"""Show which prompts the images choose in an L2P model with one selected prompt, and how accurate each prompt is.

    python benchmarks/prompt_use.py MODEL DATA

The last line gives the accuracy if every image is made to take the most used prompt.
"""

import argparse
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from evergrow import Classifier
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.opening import open_labelled
from evergrow.research.methods import l2p


def answers(classifier: Classifier, data: LabelledImages, select: Callable[[Tensor], Tensor]) -> tuple[np.ndarray, ...]:
    """Return each image's prompt, and whether it was classified correctly. `select` maps key scores to prompts."""
    chosen = []

    def record(scores: Tensor, *_: object) -> Tensor:
        chosen.append(select(scores))
        return chosen[-1][:, None]

    is_right = []
    with patch.object(l2p, "select_prompts", record):
        # With one image per call, the prompts are recorded in the order of the images.
        for index, label in enumerate(data.labels):
            [prediction] = classifier.predict(data[index])
            is_right.append(prediction.best_guess == data.classes[label])
    return torch.cat(chosen).numpy(), np.array(is_right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the folder of an L2P model")
    parser.add_argument("data", help="labelled images, of which those of the model's classes are used")
    parser.add_argument("--per-class", type=int, default=20, help="the maximum number of images per class")
    options = parser.parse_args()
    classifier = Classifier.load(options.model, device="cpu", precision="float32")
    data = open_labelled(options.data).select(classifier.classes, options.per_class)

    prompts, is_right = answers(classifier, data, lambda scores: scores.argmax(1))
    counts = np.bincount(prompts)
    for prompt in np.argsort(-counts)[: np.count_nonzero(counts)]:
        print(f"Prompt {prompt}: {counts[prompt]} images, {is_right[prompts == prompt].mean():.1%} right")
    print(f"All {len(data)} images: {is_right.mean():.1%} right")
    _, is_right = answers(classifier, data, lambda scores: torch.full((len(scores),), counts.argmax()))
    print(f"With prompt {counts.argmax()} for all: {is_right.mean():.1%} right")


if __name__ == "__main__":
    main()
