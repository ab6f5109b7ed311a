"""Helpers that operate the page in a browser."""

from playwright.sync_api import expect

from serving_support import png, settled, until

expect.set_options(timeout=30_000)
REACTION_MILLISECONDS = 550
HANDLED_VERSION = "import('/page/inbox.js').then((inbox) => inbox.handledVersion)"


def files(colours, count=1, start=50):
    return [
        {"name": f"{colour}-{number}.png", "mimeType": "image/png", "buffer": png(colour, number)}
        for colour in colours
        for number in range(start, start + count)
    ]


def choose(page, button, chosen):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button, exact=True).click()
    chooser.value.set_files(chosen)


def calm(page, client):
    """Wait until the page has the server's latest order, and accepts keys again."""
    expect(page.locator("#uploading")).to_be_hidden()
    page.wait_for_function("() => !localStorage.length")
    until(lambda: page.evaluate(HANDLED_VERSION) == settled(client)["version"])
    page.wait_for_timeout(REACTION_MILLISECONDS)


def add(page, client, chosen):
    choose(page, "Add photos", chosen)
    expect(page.locator("#notices")).to_contain_text("Added")
    calm(page, client)


def cards(page, kind=None):
    return page.locator(f"#groups {f'.{kind}' if kind else ''} .photo")


def focused(page):
    return page.evaluate("document.activeElement.photo?.name")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
