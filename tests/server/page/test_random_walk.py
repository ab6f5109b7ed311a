"""A seeded random order of keys, double clicks, stray words, Back, reloads, a second tab and restarts.

No label may be lost, and none may be given to a photo that the user has not seen.
"""

import random
from contextlib import ExitStack

from playwright.sync_api import expect

from evergrow import Classifier
from page_support import add, button, calm, click, double_click, files, react
from serving_support import serving, teach
from support import FIRST, SECOND

STEPS = 200
WORDS = ["plum\n", "blue 12\n", "plastic\n"]
KEYS = ["1", "2", "1", "2", "Enter", "Delete", "u", "u", "r", "ArrowRight", "ArrowDown", "End", "Home"]

# This script records what a person would have seen as the key went down, and which cards the key took away.
WITNESS = """
addEventListener("keydown", () => {
    const card = document.activeElement;
    const { top, bottom } = card.getBoundingClientRect();
    const before = [...document.querySelectorAll("#groups .photo")];
    const inView = top > -100 && bottom < innerHeight + 100;
    window.seen = { name: card.photo?.name, shown: card.querySelector("b")?.textContent, inView };
    window.taken = () => before.filter((each) => !each.isConnected).map((each) => each.photo.name);
}, true);
addEventListener("DOMContentLoaded", () => addEventListener("keydown", () => {
    Object.assign(seen, { taken: taken(), focused: document.activeElement.photo?.name });
}));
"""


class ExpectedLabels:
    """The label that each photo should end up with, given the keys that were pressed in both tabs."""

    def __init__(self):
        self.labels = {}
        self.last_step = {}
        self.undo_stacks = [[], []]

    def record(self, tab_number, step, key, seen):
        name = seen["name"]
        label = self.labels.get(name)
        self.undo_stacks[tab_number].append((name, step, label, self.last_step.get(name)))
        if label and key in ("Enter", "Delete"):
            return  # the other tab has labelled the photo, and neither key overrides that
        self.last_step[name] = step
        if key == "Enter":
            self.labels[name] = seen["shown"]
        elif key != "Delete":
            self.labels[name] = FIRST[int(key) - 1]

    def undo(self, tab_number):
        """Return the name of the photo that comes back. Its label stays if the other tab has changed it since."""
        name, step, previous_label, previous_step = self.undo_stacks[tab_number].pop()
        if self.last_step.get(name) == step:
            self.labels[name] = previous_label
            self.last_step[name] = previous_step
        return name


def press_and_check(tab, tab_number, step, key, expected):
    tab.evaluate("document.activeElement.photo || document.querySelector('#groups .photo')?.focus()")
    tab.keyboard.press(key)
    seen = tab.evaluate("seen")
    if key == "Enter" and not seen["taken"]:
        tab.keyboard.press("Escape")  # the page has asked for a name
    elif key == "u" and expected.undo_stacks[tab_number]:
        assert seen["focused"] == expected.undo(tab_number)
    elif seen["taken"]:
        assert seen["taken"] == [seen["name"]]
        assert seen["inView"]
        expected.record(tab_number, step, key, seen)


def type_a_stray_word(tab, word):
    """Outside a field, a word must do nothing. The arrow key ends it, as a pause would."""
    tab.evaluate("document.querySelector('#groups .photo').focus()")
    tab.keyboard.type(word)
    expect(tab.locator("[aria-selected=true], dialog[open]")).to_have_count(0)
    tab.keyboard.press("ArrowLeft")


def enlarge_and_go_back(tab):
    address = tab.url
    tab.locator("#groups .photo").first.press("e")
    tab.wait_for_function("() => history.state?.dialogs")
    tab.evaluate("history.back()")
    expect(tab.locator("#viewer")).to_be_hidden()
    assert tab.url == address


def double_click_confirm(tab, tab_number, step, milliseconds, expected):
    """Select a guessed photo, and confirm it with a double click. No other photo may be selected or labelled."""
    react(tab)
    card = tab.locator("#groups :is(.sure, .doubtful) .photo").first
    if not card.count():
        return
    click(card.locator(".meter"))
    selected = tab.locator("[aria-selected=true]")
    if not selected.count():
        return  # the order has just changed, so the page has ignored the click
    seen = selected.evaluate("(card) => ({ name: card.photo.name, shown: card.querySelector('b').textContent })")
    double_click(button(tab, f"Confirm {seen['shown']}"), milliseconds)
    expect(selected).to_have_count(0)
    expected.record(tab_number, step, "Enter", seen)


def test_a_random_walk(tmp_path, siglip, page):
    rng = random.Random(1)
    shop = tmp_path / "shop"
    expected = ExpectedLabels()
    page.context.add_init_script(WITNESS)
    with ExitStack() as server:
        client = server.enter_context(serving(shop, siglip))
        address = client.base_url
        teach(client, FIRST, 6)
        taught_first = {example.name for example in Classifier.load(shop).examples()}
        page.goto(str(address))
        add(page, client, files(FIRST + SECOND, 12))
        tabs = [page, page.context.new_page()]
        tabs[1].goto(str(address))

        for step in range(STEPS):
            tab_number = int(rng.random() < 0.3)
            tab = tabs[tab_number]
            draw = rng.random()
            if draw < 0.03:
                server.close()
                client = None
            elif not client and draw < 0.3:
                client = server.enter_context(serving(shop, siglip, port=address.port))
            elif client and draw < 0.08:
                tab.reload()
                expect(tab.locator(".photo").first).to_be_visible()
            elif draw < 0.14:
                tab.evaluate("(down) => scrollTo(0, down)", rng.randrange(2000))
            elif draw < 0.22:
                tab.wait_for_timeout(rng.randrange(700))
            elif draw < 0.25:
                type_a_stray_word(tab, rng.choice(WORDS))
            elif draw < 0.28:
                enlarge_and_go_back(tab)
            elif draw < 0.31:
                double_click_confirm(tab, tab_number, step, rng.randrange(150, 400), expected)
            else:
                press_and_check(tab, tab_number, step, rng.choice(KEYS), expected)

        client = client or server.enter_context(serving(shop, siglip, port=address.port))
        page.reload()
        calm(page, client)

    examples = Classifier.load(shop).examples()
    learned = {example.name: example.label for example in examples if example.name not in taught_first}
    assert learned == {name: label for name, label in expected.labels.items() if label}
    assert len(learned) > 15
