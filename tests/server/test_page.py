"""The page's main jobs, in a real browser."""

import base64
import zipfile

import pytest
from playwright.sync_api import expect

from evergrow.storage.folder import ModelFolder
from serving_support import png, serving, teach
from support import FIRST, write_folders

expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop"


@pytest.fixture
def client(shop, siglip, page):
    with serving(shop, siglip) as client:
        page.goto(str(client.base_url))
        yield client


def files(colours, count=1, start=50):
    pairs = [(colour, number) for colour in colours for number in range(start, start + count)]
    return [{"name": f"{one}-{other}.png", "mimeType": "image/png", "buffer": png(one, other)} for one, other in pairs]


def choose(page, button, chosen):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button, exact=True).click()
    chooser.value.set_files(chosen)


def group(page, title):
    return page.get_by_role("listbox", name=title).get_by_role("option")


def stored(shop):
    return ModelFolder(shop).summary().info()["images"]


def test_from_an_empty_model_to_guesses(client, page, shop):
    expect(page.get_by_text("Teach it to recognise your photos")).to_be_visible()
    page.get_by_role("button", name="Name a class").click()
    for name in "red", "class 7":
        page.keyboard.type(f"{name}\n")
        expect(page.locator(".class", has_text=name)).to_be_visible()
    assert stored(shop) == {"red": 0}
    choose(page, "Teach photos of red", files(["red"], 5))
    choose(page, "Teach photos of class 7", files(["green"], 5))
    expect(page.locator("#summary")).to_contain_text("2 classes · 10 photos")
    choose(page, "Add photos", [*files(["green"]), {"name": "broken.png", "mimeType": "image/png", "buffer": b"no"}])
    expect(group(page, "Sure")).to_contain_text("class 7")
    expect(group(page, "Unreadable")).to_contain_text("It cannot be read")


def test_answering_by_keyboard_improves_the_rest_and_can_be_undone(client, page, shop):
    teach(client, FIRST, 12)
    choose(page, "Add photos", files(["red"], 3, start=0) + files(["blue"], 8))
    expect(group(page, "Unknown")).to_have_count(8)
    assert "blue" in page.get_by_role("option").first.get_attribute("aria-label")
    page.get_by_role("option").first.focus()
    for key in [*["Shift+ArrowRight"] * 6, "l"]:
        page.keyboard.press(key)
    page.keyboard.type("blue\n")
    expect(page.get_by_role("option", name="png: blue")).to_have_count(1)
    assert stored(shop)["blue"] == 7

    page.keyboard.press("u")
    expect(group(page, "Unknown")).to_have_count(8)
    group(page, "Sure").first.focus()
    page.keyboard.press("1")
    expect(page.locator("#history-list")).to_contain_text("Learned 1 photo of green. 1 moved")
    group(page, "Unknown").first.focus()
    for key in "a", "Delete":
        page.keyboard.press(key)
    expect(page.get_by_role("option")).to_have_count(2)


def test_many_guesses_are_confirmed_at_once_on_a_phone(client, page, shop):
    teach(client, FIRST, 20)
    page.set_viewport_size({"width": 360, "height": 700})
    choose(page, "Add photos", files(FIRST, 3))
    expect(group(page, "Sure")).to_have_count(6)
    page.get_by_role("button", name="Select all: Sure").click()
    page.get_by_role("button", name="Confirm the guesses").click()
    expect(page.locator("#summary")).to_contain_text("46 photos")
    assert (stored(shop), page.evaluate("document.documentElement.scrollWidth")) == ({"green": 23, "red": 23}, 360)
    page.get_by_role("button", name="History").click()
    expect(page.get_by_text("Learned 6 photos of green, red.").first).to_be_visible()


def test_folders_are_taught_and_classes_are_managed_with_their_names_as_text(client, page, shop, tmp_path):
    choose(page, "Add a folder", write_folders(tmp_path / "photos", [*FIRST, "blue", "cyan"], 3))
    page.get_by_role("button", name="Yes, teach them").click()
    expect(page.locator(".class", has_text="red")).to_contain_text("Teach it 2 more photos.")
    page.get_by_role("button", name="Edit red").click()
    page.keyboard.type(f"{MARKUP}\n")
    expect(page.locator(".class", has_text=MARKUP)).to_be_visible()
    page.get_by_role("button", name="Edit cyan").click()
    page.get_by_label("If it is the same").select_option("blue")
    page.get_by_role("button", name="Merge", exact=True).click()
    page.get_by_role("button", name="Edit green").click()
    page.get_by_role("button", name="Remove the class").click()
    expect(page.locator(".class")).to_have_count(2)
    assert (stored(shop), page.locator("img[src=x]").count()) == ({"blue": 6, MARKUP: 3}, 0)
    page.get_by_role("button", name="Undo: Removed green.").click()
    expect(page.locator(".class")).to_have_count(3)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert "shop/manifest.json" in zipfile.ZipFile(download.value.path()).namelist()


def test_a_photo_dropped_on_a_class_teaches_it_and_a_weak_class_is_shown(client, page):
    photos = [("images", (each["name"], each["buffer"])) for each in files(["red"], 60)]
    client.post("/api/learn", files=photos, data={"label": ["red", "rose"] * 30})
    expect(page.locator(".class.weak").first).to_contain_text("It is taken for r")
    dropped = page.evaluate_handle(
        """(content) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], "a.png"));
            return transfer;
        }""",
        base64.b64encode(png("red")).decode(),
    )
    page.dispatch_event("[data-class=rose]", "drop", {"dataTransfer": dropped})
    expect(page.locator("[data-class=rose]")).to_contain_text("31 photos")


def test_the_camera_teaches_and_guesses(client, page, shop):
    page.get_by_role("button", name="Camera").click()
    expect(page.locator("#live-guess")).to_have_text("Teach it what this is.")
    page.get_by_label("Class of what the camera sees").fill("green")
    page.keyboard.press("Enter")
    expect(page.locator("#live-guess")).to_contain_text("green")
    assert stored(shop) == {"green": 1}


def test_the_page_asks_for_the_token_and_outlasts_its_server(shop, siglip, page):
    with serving(shop, siglip, token="secret") as client:
        page.goto(str(client.base_url))
        page.get_by_label("Enter the token").fill("wrong")
        page.keyboard.press("Enter")
        page.get_by_label("That token was not accepted").fill("secret")
        page.keyboard.press("Enter")
        client.headers["authorization"] = "Bearer secret"
        teach(client, FIRST, 12)
        expect(page.locator(".class")).to_have_count(2)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    choose(page, "Add photos", files(["red"], start=0))
    with serving(shop, siglip, token="secret", port=client.base_url.port):
        expect(group(page, "Sure")).to_contain_text("red")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_the_openapi_page_needs_no_other_host(client, page):
    page.goto(str(client.base_url.join("/docs")))
    expect(page.get_by_text("/api/learn", exact=True)).to_be_visible()


def test_a_photo_is_taught_as_none_of_the_classes(client, page, shop):
    photos = [("images", (each["name"], each["buffer"])) for each in files(FIRST, 6)]
    client.post("/api/learn", files=photos, data={"label": ["green"] * 6 + ["red"] * 6})
    expect(page.locator(".class")).to_have_count(2)
    choose(page, "Add photos", files(["blue"], 1))
    page.locator(".photo").click()
    page.get_by_role("button", name="None of these").click()
    expect(page.locator(".class", has_text="(none of these)")).to_contain_text("are called unknown")
    assert stored(shop)["(none of these)"] == 1
