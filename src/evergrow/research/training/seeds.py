"""Random streams that follow from the seed and a place in the run, and from nothing that came before.

That is why a reloaded model goes on exactly as one that stayed in memory, however its images are spread over threads.
"""

import numpy as np
import torch


def numpy_rng(seed: int, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=place))


def torch_rng(seed: int, *place: int) -> torch.Generator:
    """Make a generator on the CPU, so that new weights are the same on every device."""
    return torch.Generator().manual_seed(int(numpy_rng(seed, *place).integers(2**63)))
