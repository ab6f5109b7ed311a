import pytest

from serving_support import serving, teach
from support import FIRST


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop"


@pytest.fixture
def client(shop, siglip):
    with serving(shop, siglip) as client:
        teach(client, FIRST)
        yield client
