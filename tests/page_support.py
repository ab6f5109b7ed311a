"""Doing things in the page."""

from playwright.sync_api import expect

from serving_support import png, settled, until

expect.set_options(timeout=30_000)
MILLISECONDS_TO_NOTICE = 550


def files(colours, count=1, start=50):
    pairs = [(colour, number) for colour in colours for number in range(start, start + count)]
    return [{"name": f"{one}-{other}.png", "mimeType": "image/png", "buffer": png(one, other)} for one, other in pairs]


def choose(page, button, chosen):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button, exact=True).click()
    chooser.value.set_files(chosen)


def calm(page, client):
    """Wait until the page shows the server's last word, and takes keys."""
    expect(page.locator("#uploading")).to_be_hidden()
    page.wait_for_function("() => !localStorage.length")
    until(
        lambda: page.evaluate("import('/page/grid.js').then((grid) => grid.shownVersion)") == settled(client)["version"]
    )
    page.wait_for_timeout(MILLISECONDS_TO_NOTICE)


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
