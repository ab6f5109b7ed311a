"""Keys, reloads, a second tab and restarts in a seeded random order: no answer is lost, or given to a hidden photo."""

import random
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from evergrow import Classifier
from page_support import add, calm, files
from serving_support import serving, teach
from support import FIRST, SECOND

STEPS = 200
KEYS = ["1", "2", "1", "2", "Enter", "Delete", "u", "u", "r", "ArrowRight", "ArrowDown", "End", "Home"]

# It notes what a person would have seen as the key went down, and which cards the key took away.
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


@pytest.mark.parametrize("seed", [0, 1])
def test_a_random_walk(tmp_path, siglip, page, seed):
    rng, shop, servers = random.Random(seed), tmp_path / "shop", ExitStack()
    page.context.add_init_script(WITNESS)
    with servers:
        teach(client := servers.enter_context(serving(shop, siglip)), FIRST, 6)
        page.goto(address := str(client.base_url))
        add(page, client, files(FIRST + SECOND, 12))
        tabs, undoable = [page, page.context.new_page()], [[], []]
        tabs[1].goto(address)
        expected, last = {}, {}
        """Each answered photo's class, and the step that was the last on it."""
        for step in range(STEPS):
            tab = tabs[which := int(rng.random() < 0.3)]
            if (luck := rng.random()) < 0.03:
                servers.close()
                client = None
            elif not client and luck < 0.3:
                client = servers.enter_context(serving(shop, siglip, port=int(address.split(":")[2].strip("/"))))
            elif client and luck < 0.08:
                tab.reload()
                expect(tab.locator(".photo").first).to_be_visible()
            elif luck < 0.14:
                tab.evaluate("(down) => scrollTo(0, down)", rng.randrange(2000))
            elif luck < 0.22:
                tab.wait_for_timeout(rng.randrange(700))
            else:
                tab.evaluate("document.activeElement.photo || document.querySelector('#groups .photo')?.focus()")
                tab.keyboard.press(key := rng.choice(KEYS))
                seen = tab.evaluate("seen")
                if key == "Enter" and not seen["taken"]:
                    tab.keyboard.press("Escape")
                elif key == "u" and undoable[which]:
                    name, own, label, earlier = undoable[which].pop()
                    assert tab.evaluate("seen.focused") == name
                    if last.get(name) == own:
                        expected[name], last[name] = label, earlier
                elif seen["taken"]:
                    name = seen["name"]
                    assert (seen["taken"], seen["inView"]) == ([name], True)
                    undoable[which].append((name, step, expected.get(name), last.get(name)))
                    if key == "Enter" and expected.get(name):
                        continue  # the other tab has answered, and a guess does not override that
                    if key != "Delete":
                        expected[name], last[name] = seen["shown"] if key == "Enter" else FIRST[int(key) - 1], step
                    elif not expected.get(name):
                        last[name] = step
        client = client or servers.enter_context(serving(shop, siglip, port=int(address.split(":")[2].strip("/"))))
        page.reload()
        calm(page, client)
    learned = {each.name: each.label for each in Classifier.load(shop).examples() if len(each.name.split("-")[1]) > 5}
    assert learned == {name: label for name, label in expected.items() if label}
    assert len(learned) > 15
