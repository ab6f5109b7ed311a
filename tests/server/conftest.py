import pytest

from evergrow.model import locator_learning
from serving_support import serving, teach
from support import FIRST


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop"


@pytest.fixture
def tiny_locator(monkeypatch, backbone):
    """The page cannot choose the locator's backbone, so this replaces the default one."""
    monkeypatch.setattr(locator_learning, "DEFAULT_BACKBONE", str(backbone))


@pytest.fixture
def client(shop, siglip):
    with serving(shop, siglip) as client:
        teach(client, FIRST)
        yield client
