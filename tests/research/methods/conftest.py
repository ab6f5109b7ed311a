import pytest
import torch

from support import open_backbone


@pytest.fixture
def vit(backbone):
    """A tiny random ViT with 3 blocks, 2 heads and a width of 32. Each test gets its own copy, and may change it."""
    return open_backbone(backbone)


@pytest.fixture
def rng():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def method_of():
    """A function that returns the `Method` inside a classifier, whose weights the public interface does not show."""
    return lambda classifier: classifier._loaded.learner.method
