"""The page's main jobs, in a real browser."""

import base64
import threading
import zipfile

from playwright.sync_api import expect

from evergrow.server.review.queue import ReviewQueue
from page_support import add, button, calm, cards, choose, click, edit, files, focused, press
from serving_support import png, serving, stored, teach
from support import FIRST, SECOND, write_folders

MARKUP = "<img src=x onerror=alert(1)>"


def test_from_an_empty_model_each_group_is_one_name(client, page, shop):
    expect(page.get_by_text("Teach it to recognise your photos")).to_be_visible()
    add(page, client, files(SECOND, 6))
    for _ in SECOND:
        colour = cards(page, "alike").first.get_attribute("title").split("-")[0]
        page.get_by_label("Class of this group").first.fill(colour)
        expect(page.get_by_text(f"“{colour}” will be a new class.")).to_be_visible()
        press(page, "Enter")
        calm(page, client)
        assert focused(page) is None  # or the next name's letters would be commands
    assert stored(shop) == dict.fromkeys(SECOND, 6)


def test_the_work_goes_on_in_another_browser(client, taught, page, browser):
    add(page, client, files(["blue"], 3))
    page.get_by_label("Name of a new class").fill("class 7")
    press(page, "Enter")
    expect(page.locator(".class.draft")).to_be_visible()
    cards(page).first.focus()
    press(page, "3", "Delete")
    calm(page, client)
    with browser.new_context(viewport={"width": 360, "height": 700}) as phone:
        other = phone.new_page()
        other.goto(page.url)
        expect(cards(other, "aside")).to_have_count(1)
        expect(cards(other)).to_have_count(2)
        expect(other.locator("#summary")).to_contain_text("3 classes · 25 photos")
        assert other.evaluate("document.documentElement.scrollWidth") <= 360


def test_bad_files_are_named_with_their_folders_and_the_rest_is_learned(only_in_chromium, client, page, shop, tmp_path):
    root = write_folders(tmp_path / "photos", FIRST, 5)
    for name in "red/empty.jpg", "red/logo.svg", "green/clip.mp4", "blue/damaged.jpg":
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(name * ("empty" not in name))
    (root / "loose.png").write_bytes(png("cyan"))
    choose(page, "Add a folder", root)
    expect(page.locator("#folders-title")).to_be_focused()
    for warning in "Left out 1 video", "Left out 1 other picture":
        expect(page.locator("#folders-text")).to_contain_text(warning)
    (root / "red/4.png").rename(tmp_path / "renamed.png")
    click(button(page, "Teach these classes"))
    for name in "empty.jpg: it is damaged", "photos/red/4.png: it has been moved":
        expect(page.get_by_role("alert")).to_contain_text(name)
    expect(page.locator(".done")).to_contain_text("Taught 9 photos as green, red.")
    calm(page, client)
    assert stored(shop) == {"green": 5, "red": 4}
    assert cards(page).count() == 1


def test_a_flat_folder_and_splits_are_no_classes(only_in_chromium, client, page, shop, tmp_path):
    choose(page, "Add a folder", write_folders(tmp_path, ["red"], 2) / "red")
    expect(cards(page)).to_have_count(2)
    for split in "train", "test":
        write_folders(tmp_path / "set" / split, FIRST, 1)
    choose(page, "Add a folder", tmp_path / "set")
    expect(page.get_by_role("dialog")).to_contain_text("train and test folders, which look like splits")
    assert not button(page, "Teach these classes").is_visible()
    assert not shop.exists()


def test_a_new_ranking_never_changes_what_is_under_a_key(client, taught, page, shop):
    add(page, client, files(["blue"], 8))
    cards(page).first.focus()
    press(page, "Shift+ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight", "Shift+ArrowLeft")
    expect(page.locator("#selected-count")).to_have_text("3 photos")
    press(page, "Enter")  # they are unknown, so this asks for a name
    page.keyboard.type("blue\n")
    focus_before = focused(page)
    texts_before = cards(page).all_text_contents()
    calm(page, client)
    assert focused(page) == focus_before
    assert cards(page).all_text_contents() == texts_before
    assert stored(shop)["blue"] == 3
    click(button(page, "Show the new guesses"))
    expect(cards(page).first).to_contain_text("blue ")


def test_a_key_only_scrolls_to_a_photo_that_is_out_of_view(client, taught, page, shop):
    add(page, client, files(["blue"], 60))
    cards(page).first.focus()
    page.evaluate("scrollTo(0, 9999)")
    press(page, "1")
    expect(cards(page).first).to_be_in_viewport()
    assert cards(page).count() == 60


def test_undo_brings_back_just_its_photo_for_the_next_key(client, taught, page, shop):
    add(page, client, files(["red"], 3) + files(["red"], start=0))
    cards(page).first.focus()
    first = focused(page)
    press(page, "1", "u")
    assert focused(page) == first
    press(page, "2", "Delete", "u")
    calm(page, client)
    assert stored(shop) == {"green": 12, "red": 13}
    assert cards(page).count() == 3
    cards(page, "taught").first.focus()
    press(page, "Enter")
    expect(page.locator(".done")).to_contain_text("It already had that label.")
    teach(client, ["blue"])
    click(page.locator(".done").get_by_role("button", name="Undo"))
    calm(page, client)
    assert stored(shop) == {"green": 12, "red": 13, "blue": 6}
    assert cards(page).count() == 3


def test_undo_after_a_reload_and_after_a_merge_shows_true_groups(client, taught, page):
    add(page, client, files(["red"], 3) + files(["green"], 2))
    click(button(page, "Confirm these 3"))
    calm(page, client)
    page.reload()
    calm(page, client)
    press(page, "u")
    expect(page.locator("#groups h3")).to_have_text(["Brought back · 3", "green · 2"])
    teach(client, ["blue"])
    edit(page, "green")
    page.get_by_label("If it is the same").fill("red")
    click(button(page, "Merge"))
    expect(page.locator("#groups h3")).to_have_text(["red · 5"])
    press(page, "u")
    expect(page.locator("#groups h3")).to_have_text(["red · 3", "green · 2"])


def test_a_digit_keeps_its_class_when_another_goes(client, taught, page):
    client.post("/api/remove", json={"classes": ["green"]})
    expect(page.locator(".class kbd")).to_have_text(["2"])
    page.reload()
    expect(page.locator(".class kbd")).to_have_text(["2"])


def test_undoing_a_class_change_asks_before_it_undoes_later_changes(client, taught, page, shop):
    page.get_by_label("Name of a new class").fill("yellow")
    press(page, "Enter")
    undo = page.locator(".done").get_by_role("button", name="Undo")
    undo.hover()
    teach(client, ["blue"])
    click(undo)
    expect(page.get_by_role("alert")).to_contain_text("nothing was undone")
    click(button(page, "History"))
    expect(page.locator("#history-list li").first.locator("img")).to_have_count(6)
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    click(page.get_by_role("button", name="Undo with 1 later change"))
    expect(page.locator(".class")).to_have_count(2)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert "Learned 6 photos of blue.\nAdded yellow by name." in asked[0]


def test_typing_a_name_hides_confirm_and_escape_leaves_nothing(client, taught, page):
    client.post("/api/rename", json={"old": "green", "new": "Oatly-Oat-Milk"})
    add(page, client, files(["red"], 2))
    cards(page).first.focus()
    press(page, "l")
    expect(button(page, "Confirm red")).to_be_visible()
    page.keyboard.type("oat milk")
    expect(button(page, "Confirm red")).to_be_hidden()
    expect(page.locator("#selection").get_by_role("button", name="Oatly-Oat-Milk")).to_be_visible()
    press(page, "Escape")
    assert page.locator("[aria-selected=true]").count() == 0
    assert page.input_value("#label") == ""
    assert bool(focused(page))


def test_guesses_are_confirmed_and_strangers_taught_on_a_phone(client, taught, page, shop):
    page.set_viewport_size({"width": 360, "height": 700})
    add(page, client, files(["red"], 3) + files(["blue"]))
    click(cards(page, "unknown"))
    expect(page.locator("#confirm")).to_be_hidden()
    click(button(page, "None of these"))
    calm(page, client)
    click(button(page, "Confirm these 3"))
    calm(page, client)
    assert stored(shop) == {"green": 12, "red": 15, "(none of these)": 1}


def test_a_class_opens_to_its_photos_with_the_suspect_first(client, taught, page, shop):
    client.post("/api/learn", files={"images": ("odd.png", png("green", 70))}, data={"label": "red"})
    teach(client, ["red"], 13)
    click(page.locator(".class .about", has_text="14 photos"))
    suspect = page.locator("#examples .photo").first
    expect(suspect).to_contain_text("looks like green")
    suspect.press("e")
    expect(page.locator("#nearest figcaption").first).to_have_text("green")
    page.wait_for_function("() => document.querySelector('#large img').naturalWidth === 44")
    press(page, "Escape", " ")
    page.get_by_label("Class to move them to").fill("green")
    press(page, "Enter")
    expect(page.locator("#class .done")).to_contain_text("1 moved from red")
    click(suspect.locator(".caption"))
    click(button(page, "Forget"))
    expect(page.locator("#class-facts")).to_contain_text("12 photos")
    assert stored(shop) == {"green": 13, "red": 12}


def test_classes_are_managed_with_their_names_as_text(client, page, shop):
    teach(client, [*FIRST, "blue", "cyan"], 3)
    expect(page.locator(".class", has_text="red")).to_contain_text("Teach it 2 more photos.")
    edit(page, "red")
    page.get_by_label("Name", exact=True).fill("green")
    press(page, "Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has a class named green already")
    expect(page.get_by_label("Name", exact=True)).to_have_value("green")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    press(page, "Enter")
    expect(page.locator(".class .about", has_text=MARKUP)).to_be_focused()
    edit(page, "cyan")
    page.get_by_label("If it is the same").fill("lu")
    click(button(page.locator("#merge"), "blue"))
    click(button(page, "Merge"))
    edit(page, "green")
    click(button(page, "Remove the class"))
    expect(page.locator(".class")).to_have_count(2)
    assert stored(shop) == {"blue": 6, MARKUP: 3}
    assert page.locator("img[src=x]").count() == 0
    click(page.locator(".done", has_text="Removed").get_by_role("button", name="Undo"))
    expect(page.locator(".class")).to_have_count(3)


def test_the_model_can_be_downloaded(only_in_chromium, client, taught, page):
    with page.expect_download() as download:
        click(page.get_by_role("button", name="Download"))
    assert "shop/manifest.json" in zipfile.ZipFile(download.value.path()).namelist()


def test_a_long_list_has_its_weak_classes_first_and_finds_words(client, page):
    client.post("/api/add", json={"classes": ["Oatly-Oat-Milk", *(f"shade {word}" for word in "abcdefghijkl")]})
    photos = [("images", (each["name"], each["buffer"])) for each in files(["red"], 60)]
    client.post("/api/learn", files=photos, data={"label": ["red", "rose"] * 30})
    expect(page.locator(".class").first).to_contain_text("It is mistaken for r")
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
    page.get_by_label("Find a class").fill("oat milk")
    expect(page.locator(".class")).to_have_count(1)


def test_the_camera_teaches_guesses_and_stops_even_after_a_double_click(client, page, shop):
    page.evaluate(
        """() => {
            const real = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
            window.streams = [];
            navigator.mediaDevices.getUserMedia = async (wish) => streams[streams.push(await real(wish)) - 1];
            for (const id of ["open-camera", "open-camera", "snap"]) document.getElementById(id).click();
        }"""
    )
    expect(page.locator("#live-guess")).to_have_text("Teach it what this is.")
    page.get_by_label("Class of what the camera sees").fill("green")
    press(page, "Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Too few photos to be reliable")
    expect(page.locator("#live-guess")).to_contain_text("green")
    press(page, "Escape")
    page.wait_for_function("() => streams.every((stream) => !stream.active)")
    assert stored(shop) == {"green": 1}
    assert client.get("/api/inbox").json()["total"] == 0
    assert client.get("/api/page/usage").json()["hours"] == []


def test_predictions_are_shown_in_the_in_use_view(client, taught, page):
    client.post("/api/predict", files=[("images", (colour, png(colour))) for colour in ("red", "blue")])
    click(button(page, "In use"))
    expect(page.locator("#usage")).to_contain_text("2 photos, of which 50 % were unknown")
    expect(page.locator("#by-class li")).to_have_text(["red1"])


def test_the_page_asks_for_the_token_and_outlasts_its_server(shop, siglip, page):
    page.set_viewport_size({"width": 360, "height": 700})
    with serving(shop, siglip, token="secret") as client:
        page.goto(str(client.base_url))
        page.get_by_label("Enter the token").fill("wrong")
        press(page, "Enter")
        page.get_by_label("That token was not accepted").fill("secret")
        press(page, "Enter")
        client.headers["authorization"] = "Bearer secret"
        teach(client, FIRST, 12)
        add(page, client, files(["green"]))
        page.wait_for_function("() => document.querySelector('.photo img').naturalWidth")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    click(button(page, "Confirm it"))
    choose(page, "Add photos", files(["red"]))
    button(page, "History").click(timeout=5000)  # nothing covers the tabs
    with serving(shop, siglip, token="secret", port=client.base_url.port):
        expect(page.locator("#summary")).to_contain_text("25 photos")
        expect(cards(page, "sure")).to_contain_text("red")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_server_that_hangs_is_noticed(client, page, monkeypatch):
    gate = threading.Event()
    real = ReviewQueue.status
    monkeypatch.setattr(ReviewQueue, "status", lambda self: gate.wait(60) and real(self))
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    gate.set()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_openapi_page_needs_no_other_host(client, page):
    page.goto(str(client.base_url.join("/docs")))
    expect(page.get_by_text("/api/learn", exact=True)).to_be_visible()


def test_many_unknown_photos_lead_to_suggestions(client, taught, page):
    expect(page.locator("#conditions")).to_be_hidden()
    add(page, client, files(SECOND, 12))
    expect(page.locator("#conditions")).to_be_visible()
    expect(page.locator("#groups h3").first).to_have_text("Worth labelling · 12")
    expect(cards(page)).to_have_count(36)
    colours = {card.get_attribute("title").split("-")[0] for card in cards(page, "suggested").all()}
    assert colours == set(SECOND)
