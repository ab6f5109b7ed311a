"""Random streams that depend only on the seed and a position in the run, never on earlier draws.

A model that was saved and reloaded therefore continues exactly like one that stayed in memory. The result also does not
depend on how the images are spread over threads or processes. Training uses these positions:

    ()                     the weights that all tasks share
    (task,)                the weights that a task adds, with tasks counted from 1
    (task, epoch)          the order of the images, and the draws for the guidance
    (task, epoch, image)   the crop of one image
"""

import numpy as np
import torch


def numpy_rng(seed: int, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=position))


def torch_rng(seed: int, *position: int) -> torch.Generator:
    """Return a generator on the CPU, so that new weights are the same on every device."""
    torch_seed = int(numpy_rng(seed, *position).integers(2**63))
    return torch.Generator().manual_seed(torch_seed)
