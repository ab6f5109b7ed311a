"""What happens when a user clicks twice, types in the wrong place, goes back, or meets a failure."""

import errno

from playwright.sync_api import expect

from evergrow import Classifier
from evergrow.server.review.pictures import PictureFolder
from page_support import (
    HAS_SENT_ALL_ACTIONS,
    add,
    button,
    calm,
    cards,
    choose,
    click,
    double_click,
    edit,
    files,
    focused,
    middle_of,
    press,
    react,
)
from serving_support import png, settled, stored, teach
from support import FIRST, write_folders

PHONE = {"width": 360, "height": 700}
DROP_FOLDER = """([target, paths]) => {
    const fileEntry = (name) => ({ name, isFile: true, file: (done) => done(new File([name], name)) });
    const folderEntry = (name, children) => ({
        name, createReader: () => ({ readEntries: (done) => done(children.splice(0)) }),
    });
    const classes = paths.map((path) => folderEntry(path.split("/")[0], [fileEntry(path.split("/")[1])]));
    const item = { kind: "file", webkitGetAsEntry: () => folderEntry("dropped", classes) };
    const event = new Event("drop", { bubbles: true });
    event.dataTransfer = { types: ["Files"], items: [item] };
    document.querySelector(target).dispatchEvent(event);
}"""


def test_a_second_click_does_not_act_on_what_slid_under_the_pointer(client, taught, page, shop):
    add(page, client, files(["red"], 3) + files(["green"], 2))
    double_click(button(page, "Confirm these 3"), 150)
    calm(page, client)
    assert stored(shop) == {"green": 12, "red": 15}

    click(button(page, "History"))
    expect(page.locator("#history-list li")).to_have_count(3)
    double_click(page.get_by_role("button", name="Undo: Learned 3 photos"), 350)
    redo = page.get_by_role("button", name="Redo: Learned 3 photos")
    expect(redo).to_be_visible()
    calm(page, client)
    assert stored(shop) == {"green": 12, "red": 12}
    click(redo)
    expect(page.locator("#summary")).to_contain_text("27 photos")


def test_the_cameras_button_stays_where_it_is(client, page):
    click(button(page, "Camera"))
    expect(page.locator("#live-guess")).to_have_text("Teach it what this is.")
    teach_button = button(page.locator("#camera"), "Teach")
    place = teach_button.bounding_box()
    page.get_by_label("Class of what the camera sees").fill("green")
    click(teach_button)
    expect(page.locator("#camera .note")).to_be_visible()
    assert teach_button.bounding_box() == place


def test_typed_words_are_names_or_nothing(client, taught, page, shop):
    add(page, client, files(["blue"], 2))
    cards(page).first.focus()
    page.set_viewport_size({"width": 1000, "height": 200})
    page.evaluate("scrollTo(0, 0)")
    press(page, "Enter")
    page.keyboard.type("plastic\n")
    page.set_viewport_size({"width": 1000, "height": 700})
    calm(page, client)

    edit(page, "red")
    page.get_by_label("Name", exact=True).fill("Red-Bell-Pepper")
    page.get_by_label("What it looks like").fill("a red vegetable")
    press(page, "Enter")
    expect(page.locator(".class .about", has_text="Pepper")).to_be_focused()
    page.keyboard.type("plum\n")
    expect(page.locator(".note")).to_contain_text("your typing was ignored")
    calm(page, client)
    assert stored(shop) == {"green": 12, "Red-Bell-Pepper": 12, "plastic": 1}
    assert Classifier.load(shop).history()[0].description.endswith("Changed the description of Red-Bell-Pepper.")

    click(button(page, "Select all"))
    press(page, "l")
    page.keyboard.type("red bell pepper")
    expect(page.locator("#selection")).to_contain_text("That is Red-Bell-Pepper.")
    press(page, "Enter")
    calm(page, client)

    # Undo gets past the rename although the model has changed twice since, and redo goes all the way back.
    press(page, "u", "u")
    expect(page.locator("[data-class=red]")).to_be_visible()
    press(page, "u")
    calm(page, client)
    assert stored(shop) == {"green": 12, "red": 12}
    press(page, "Shift+U", "Shift+U")
    expect(page.locator("[data-class=Red-Bell-Pepper]")).to_be_visible()
    press(page, "Shift+U")
    calm(page, client)
    assert stored(shop) == {"green": 12, "Red-Bell-Pepper": 13, "plastic": 1}
    assert cards(page).count() == 0


def test_a_word_that_starts_with_a_shortcut_leaves_no_trace(client, taught, page, shop):
    client.post("/api/rename", json={"old": "green", "new": "lime"})
    add(page, client, files(["red"], 4))
    cards(page).first.press("Enter")
    for word in "avocado", "egg", "unsalted", "1up":
        press(page, "ArrowLeft")
        react(page)
        page.keyboard.type(f"{word}\n")
        expect(page.locator("[aria-selected=true], dialog[open]")).to_have_count(0)
        expect(cards(page)).to_have_count(3)
    press(page, "ArrowLeft")
    page.keyboard.type("lime\n")
    calm(page, client)
    assert stored(shop) == {"lime": 13, "red": 13}


def test_such_a_word_leaves_no_trace_in_a_class_or_on_an_enlarged_photo(client, taught, page, shop):
    click(page.locator(".class .about", has_text="red"))
    examples = page.locator("#examples .photo")

    def type_on_a_photo(word, enlarged=False):
        examples.first.focus()
        press(page, "ArrowLeft")
        if enlarged:
            press(page, "e")
            expect(page.locator("#verdict")).to_have_text("Taught as red")
        react(page)
        page.keyboard.type(f"{word}\n")
        page.wait_for_function(HAS_SENT_ALL_ACTIONS)
        settled(client)
        assert stored(shop) == {"green": 12, "red": 12}
        expect(examples).to_have_count(12)
        expect(page.locator("#viewer")).to_be_visible(visible=enlarged)

    type_on_a_photo("egg")
    type_on_a_photo("1kg")  # the key 1 stands for green
    type_on_a_photo("1kg", enlarged=True)


def test_only_the_key_l_can_have_been_the_first_letter_of_a_name(client, taught, page, shop):
    client.post("/api/rename", json={"old": "green", "new": "lace"})
    expect(page.locator("[data-class=lace]")).to_be_visible()
    click(page.locator(".class .about", has_text="red"))
    page.locator("#examples .photo").first.press("Enter")
    page.keyboard.type("ace\n")
    calm(page, client)
    assert stored(shop) == {"lace": 12, "red": 11, "ace": 1}


def test_classes_that_need_attention_come_first_and_a_suspect_moves_with_one_click(client, page, shop):
    client.post("/api/add", json={"classes": [f"shade {letter}" for letter in "abcdefghijkl"]})
    teach(client, [*FIRST, "blue"], 12)
    client.post("/api/learn", files={"images": ("odd.png", png("green", 70))}, data={"label": "red"})
    mixed = [("images", (f"{n}.png", png(colour, 80 + n))) for n, colour in enumerate(["blue", "green"] * 2)]
    client.post("/api/learn", files=mixed, data={"label": "mixed"})
    expect(page.locator(".class").first).to_contain_text("mixed4 photos · 0 % right")
    expect(page.locator("[data-class=red].weak")).to_contain_text("1 photo may belong to another class")
    expect(page.locator(".class").nth(1)).to_contain_text("red")
    click(page.locator("#suspects"))
    click(page.locator("#examples .photo", has_text="taught as red").get_by_text("Move to green"))
    calm(page, client)
    assert (stored(shop)["red"], stored(shop)["green"]) == (12, 13)


def test_failures_and_work_are_shown_on_a_phone_without_moving_the_page(client, taught, page, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    page.set_viewport_size(PHONE)
    tabs_place = middle_of(page.locator("nav"))
    for name in "a.jpg", "b.jpg":
        choose(page, "Add photos", [{"name": name, "mimeType": "image/jpeg", "buffer": b"torn"}])
        expect(page.locator(".caution").last).to_contain_text(name)
    monkeypatch.setattr(PictureFolder, "put", full)
    choose(page, "Add photos", files(["red"], 2))
    expect(page.locator("#uploading")).to_contain_text("No space left on device")
    click(button(page, "Stop"))
    expect(page.locator(".caution")).to_contain_text(["a.jpg", "b.jpg", "2 photos were not sent:\nred-50.png"])

    held_requests = []
    page.route("**/api/add", lambda route: held_requests.append(route))
    click(button(page, "Classes"))
    page.get_by_label("Name of a new class").fill("yellow")
    press(page, "Enter")
    expect(page.locator("#work")).to_have_text("Adding yellow…")
    assert middle_of(page.locator("nav")) == tabs_place

    click(page.locator(".class .about").first)
    page.route("**/api/page/status", lambda route: route.abort())
    expect(page.locator("#class #trouble")).to_be_in_viewport()
    held_requests[0].abort()
    press(page, "Escape")
    page.evaluate("document.documentElement.style.fontSize = '30px'")
    for tab in page.locator("nav button").all():
        area = tab.bounding_box()
        assert area["x"] + area["width"] <= PHONE["width"]


def test_a_photo_in_two_class_folders_waits_and_every_dropped_folder_gets_its_question(
    only_in_chromium, client, page, shop, tmp_path
):
    root = write_folders(tmp_path / "photos", FIRST, 3)
    (root / "red/scan").write_bytes(png("red", 9))
    (root / "red/0.aae").write_text("edits")
    (root / "green/copy.png").write_bytes((root / "red/1.png").read_bytes())
    choose(page, "Add a folder", root)
    click(button(page, "Teach these classes"))
    expect(page.locator(".caution")).to_have_count(1)
    expect(page.locator(".caution")).to_contain_text("photos/green/copy.png and photos/red/1.png")
    calm(page, client)
    assert stored(shop) == {"green": 3, "red": 3}
    expect(page.locator(".failed .hint")).to_contain_text("came with two labels")

    page.evaluate(DROP_FOLDER, ["[data-class=red]", ["apple/a.png", "pear/b.png"]])
    page.evaluate(DROP_FOLDER, ["main", ["fig/a.png", "plum/b.png"]])
    expect(button(page, "Teach all as red")).to_be_visible()
    click(button(page, "Cancel"))
    expect(page.locator("#folders-text")).to_contain_text("fig, plum")


def test_undo_does_not_show_a_photo_that_was_deleted(client, taught, page):
    add(page, client, files(["blue"]))
    cards(page).first.press("Delete")
    calm(page, client)
    click(cards(page, "aside"))
    page.once("dialog", lambda dialog: dialog.accept())
    click(button(page, "Delete"))
    press(page, "u")
    calm(page, client)
    assert cards(page).count() == 0


def test_the_view_keeps_its_place(client, taught, page):
    add(page, client, files(["red"], 100) + files(["green"], 20))
    expect(page.locator(".sure h3").first).to_contain_text("red · 60 of")
    click(button(page, "Show more of these"))
    expect(cards(page)).to_have_count(120)
    assert page.evaluate("scrollY") > 500
    react(page)
    click(page.locator(".sure").last.get_by_role("button", name="Confirm these"))
    calm(page, client)
    assert page.evaluate("scrollY") > 500

    click(button(page, "History"))
    page.reload()
    click(page.locator(".class .about").first)
    page.locator("#examples .photo").first.press("e")
    expect(page.locator("#verdict")).to_have_text("Taught as green")
    for dialog in "#viewer", "#class":
        expect(page.locator(dialog)).to_be_visible()
        page.evaluate("history.back()")
        expect(page.locator(dialog)).to_be_hidden()
    expect(page.locator("#history")).to_be_visible()
    page.evaluate("history.back()")
    expect(page.locator("#photos")).to_be_visible()


def test_a_new_photo_opens_from_its_message_and_the_keys_work_there(client, taught, page, shop):
    page.set_viewport_size(PHONE)
    choose(page, "Add photos", files(["red", "green", "blue"]))
    click(button(page, "Show them"))
    expect(page.locator("#verdict")).to_contain_text("red ·")
    press(page, "ArrowRight")
    expect(page.locator("#verdict")).to_contain_text("green ·")
    press(page, "Enter")
    expect(page.locator("#verdict")).to_contain_text("Unknown")
    press(page, "u")
    expect(page.locator("#viewer-title")).to_have_text("green-50.png")
    expect(page.locator("#large .loaded")).to_be_visible()
    press(page, "2")
    expect(page.locator("#viewer-title")).to_have_text("blue-50.png")
    press(page, "Escape")
    calm(page, client)
    assert stored(shop) == {"green": 12, "red": 13}
    assert focused(page) != "green-50.png"
