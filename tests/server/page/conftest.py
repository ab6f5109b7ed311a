import pytest
from playwright.sync_api import expect

from serving_support import serving, teach
from support import FIRST


@pytest.fixture
def client(shop, siglip, page):
    """A server with an empty model, whose page is open."""
    with serving(shop, siglip) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#name")).to_have_text("shop")
        yield client


@pytest.fixture
def taught(client, page):
    teach(client, FIRST, 12)
    page.reload()  # this is quicker than waiting for the next poll
    expect(page.locator(".class")).to_have_count(2)


@pytest.fixture
def only_in_chromium(browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Firefox cannot be made to choose a folder, report a download, or feel a finger.")
