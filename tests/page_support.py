"""Helpers that operate the page in a browser."""

from playwright.sync_api import expect

from serving_support import png, settled, until

expect.set_options(timeout=30_000)
REACTION_MILLISECONDS = 550
HAS_SENT_ALL_ACTIONS = "() => !Object.keys(localStorage).some((key) => key.startsWith('evergrow /'))"
HANDLED_VERSION = "import('/page/inbox.js').then((inbox) => inbox.handledVersion)"


def files(colours, count=1, start=50):
    return [
        {"name": f"{colour}-{number}.png", "mimeType": "image/png", "buffer": png(colour, number)}
        for colour in colours
        for number in range(start, start + count)
    ]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def choose(page, name, chosen):
    if page.context.browser.browser_type.name == "firefox":  # its file chooser can be driven only once
        page.set_input_files("#photo-files", chosen)
        return
    with page.expect_file_chooser() as chooser:
        button(page, name).press("Enter")
    chooser.value.set_files(chosen)


def calm(page, client):
    """Wait until the page has the server's latest order, and accepts keys again."""
    expect(page.locator("#uploading")).to_be_hidden()
    page.wait_for_function(HAS_SENT_ALL_ACTIONS)
    until(lambda: page.evaluate(HANDLED_VERSION) == settled(client)["version"])
    react(page)


def add(page, client, chosen):
    choose(page, "Add photos", chosen)
    expect(page.locator("#notices")).to_contain_text("Added")
    calm(page, client)


def react(page):
    """Wait as a person would. The page ignores a click that follows too closely on a change under the pointer."""
    page.wait_for_timeout(REACTION_MILLISECONDS)


def click(locator):
    """Click as a person does, who takes the pointer there from elsewhere."""
    locator.page.mouse.move(0, 0)
    locator.click()


def middle_of(locator):
    locator.scroll_into_view_if_needed()
    area = locator.bounding_box()
    return area["x"] + area["width"] / 2, area["y"] + area["height"] / 2


def double_click(locator, milliseconds):
    """Click twice at one place, whatever is there by the second click."""
    page = locator.page
    page.mouse.move(0, 0)
    place = middle_of(locator)
    page.mouse.click(*place)
    page.wait_for_timeout(milliseconds)
    page.mouse.click(*place)


def edit(page, name):
    click(page.locator(".class .about", has_text=name))
    click(page.get_by_text("Rename, describe, merge or remove"))


def cards(page, kind=None):
    return page.locator(f"#groups {f'.{kind}' if kind else ''} .photo")


def focused(page):
    return page.evaluate("document.activeElement.photo?.name")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
