"""Teaching a model to find things, with the page alone."""

import io

import pytest
from playwright.sync_api import expect

from locating_support import overlap, table
from page_support import add, button, calm, cards, click, press, react
from serving_support import settled, stored

pytestmark = pytest.mark.usefixtures("tiny_locator", "light_penalties")

SHOWN_BOXES = """() => [...document.querySelectorAll("#large .box")].map((box) =>
    ["--left", "--top", "--right", "--bottom"].map((edge) => Number(box.style.getPropertyValue(edge))))"""


def tables(seeds, colours=()):
    photos = []
    for seed in seeds:
        file = io.BytesIO()
        table(seed, colours, seed)[0].save(file, "PNG")
        photos.append({"name": f"{seed}.png", "mimeType": "image/png", "buffer": file.getvalue()})
    return photos


def on_picture(page, x, y):
    area = page.locator("#large .frame.loaded").bounding_box()
    return area["x"] + x * area["width"], area["y"] + y * area["height"]


def drag(page, x0, y0, x1, y1):
    page.mouse.move(*on_picture(page, x0, y0))
    page.mouse.down()
    page.mouse.move(*on_picture(page, x1, y1), steps=2)
    page.mouse.up()


def test_boxes_on_a_few_photos_teach_it_to_find_them_in_another(client, page, shop):
    add(page, client, tables(range(6), ["red"]))
    cards(page).first.press("e")
    for number in range(6):
        expect(page.locator("#viewer-position")).to_have_text(f"{number + 1} of 6")
        expect(page.locator("#verdict")).not_to_have_text("Looking…")
        if button(page, "Discard the boxes").is_visible():
            click(button(page, "Discard the boxes"))
        seed = int(page.inner_text("#viewer-title").removesuffix(".png"))
        drag(page, *table(seed, ["red"], seed)[1][0])
        if number < 2:
            page.keyboard.type("red\n")  # the later boxes get the same class
        click(button(page, "Teach 1 box"))
    expect(page.locator("#viewer")).to_be_hidden()
    calm(page, client)
    assert stored(shop) == {"red": 6}

    add(page, client, tables([20], ["red"]))
    cards(page, "found").press("Enter")
    expect(page.locator("#large .tag").first).to_contain_text("red")
    assert overlap(page.evaluate(SHOWN_BOXES)[0], table(20, ["red"], 20)[1][0]) > 0.4


def test_boxes_are_moved_resized_deleted_and_kept_until_they_are_taught(client, page, shop):
    add(page, client, tables([0], ["red"]))
    cards(page).first.press("e")
    drag(page, 0.1, 0.1, 0.4, 0.4)
    drag(page, 0.38, 0.12, 0.6, 0.4)  # this starts on the first box's edge, and still draws another
    drag(page, 0.25, 0.25, 0.25, 0.55)
    drag(page, 0.4, 0.7, 0.5, 0.9)  # the corner of the box that was just moved
    expected = [pytest.approx(box, abs=0.01) for box in ([0.1, 0.4, 0.5, 0.9], [0.38, 0.12, 0.6, 0.4])]
    assert page.evaluate(SHOWN_BOXES) == expected
    click(button(page, "Teach 2 boxes"))
    expect(page.locator(".note")).to_contain_text("2 boxes have no class yet")
    page.keyboard.type("red\n")

    page.reload()
    cards(page).first.press("e")
    page.mouse.click(*on_picture(page, 0.39, 0.13))
    press(page, "Delete")
    assert page.evaluate(SHOWN_BOXES) == expected[:1]
    press(page, "Control+z")
    assert page.evaluate(SHOWN_BOXES) == expected
    page.mouse.click(*on_picture(page, 0.5, 0.25))
    page.keyboard.type("unsalted\n")
    drag(page, 0.7, 0.7, 0.9, 0.9)
    page.keyboard.type("lemon\n")
    press(page, "Enter")
    calm(page, client)
    assert stored(shop) == {"red": 1, "unsalted": 1, "lemon": 1}


def test_a_finger_draws_and_moves_a_box(only_in_chromium, client, page, browser):
    add(page, client, tables([0], ["red"]))
    with browser.new_context(viewport={"width": 360, "height": 700}, has_touch=True) as context:
        phone = context.new_page()
        phone.goto(page.url)
        phone.locator(".enlarge").tap()
        session = context.new_cdp_session(phone)
        for start, end in ((0.1, 0.1), (0.5, 0.5)), ((0.3, 0.3), (0.6, 0.3)):
            for kind, point in ("touchStart", start), ("touchMove", end):
                x, y = on_picture(phone, *point)
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
            session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert phone.evaluate(SHOWN_BOXES) == [pytest.approx([0.4, 0.1, 0.8, 0.5], abs=0.01)]


def test_a_normal_class_shows_where_a_defect_is_and_the_next_one_gets_its_name(client, page, shop):
    photos = [("images", (photo["name"], photo["buffer"])) for photo in tables(range(100, 110))]
    client.post("/api/learn", files=photos, data={"label": "clean"})
    click(page.locator(".class .about"))
    click(button(page, "Mark as normal"))
    expect(page.locator(".class")).to_contain_text("normal")
    add(page, client, tables([4, 8], ["red"]))
    cards(page, "unknown").first.press("e")
    expect(page.locator("#verdict")).to_have_text("Unknown region")
    expect(page.locator("#large .heat")).to_be_visible()
    assert overlap(page.evaluate(SHOWN_BOXES)[-1], table(4, ["red"], 4)[1][0]) > 0.3
    press(page, "l")
    page.keyboard.type("stain\n")
    expect(page.locator("#viewer-title")).to_have_text("8.png")
    expect(button(page, "Confirm stain")).to_be_enabled()
    react(page)
    press(page, "Enter")
    calm(page, client)
    assert stored(shop) == {"clean": 10, "stain": 2}

    click(button(page, "Camera"))
    expect(page.locator("#camera .box").first).to_be_visible()
    click(button(page, "None of these"))
    expect(page.locator("#camera .done")).to_contain_text("Taught 1 photo as (none of these).")
    expect(page.locator("#camera .done")).not_to_contain_text("new class")
    settled(client)
    assert stored(shop)["(none of these)"] == 1
