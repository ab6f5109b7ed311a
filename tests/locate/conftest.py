import pytest

from locating_support import new_model, write_boxed, write_tables


@pytest.fixture(scope="session")
def boxed(tmp_path_factory):
    """Eight photos, each with a red and a blue square and their boxes."""
    return write_boxed(tmp_path_factory.mktemp("boxed"), range(8))


@pytest.fixture(scope="session")
def empty(tmp_path_factory):
    """Ten photos without a square."""
    return write_tables(tmp_path_factory.mktemp("empty"), range(100, 110))


@pytest.fixture
def finder(siglip, backbone, boxed, light_penalties):
    return new_model(siglip).learn(boxed, find=True, locator=backbone)


@pytest.fixture
def inspector(siglip, backbone, empty):
    return new_model(siglip).learn(empty, label="clean", normal=True, locator=backbone)
