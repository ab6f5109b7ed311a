import pytest

from support import FIRST, pictures


@pytest.fixture(scope="module")
def extractor(tiny):
    """The tiny backbone in PyTorch, for the tests that call the training loop directly."""
    return tiny("fast").learn(pictures(FIRST))._loaded.backbone.extractor
