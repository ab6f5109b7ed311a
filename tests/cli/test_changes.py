"""More photos, undo and remove."""

from pathlib import Path

import pytest

from support import contents, write_folders


@pytest.fixture
def shop(evergrow, small):
    evergrow("learn shop first", *small)
    return Path("shop")


@pytest.mark.parametrize(
    ("change", "said"), [("learn shop second", "Gone: blue, cyan, yellow."), ("remove shop red", "Back: red.")]
)
def test_undo_restores_every_byte_once(evergrow, shop, change, said):
    before = contents(shop)
    assert evergrow(change).status == 0
    assert contents(shop) != before
    status, out, _ = evergrow("undo shop")
    assert (status, said in out, contents(shop)) == (0, True, before)
    assert "nothing to undo" in evergrow("undo shop").err


def test_undo_never_gives_up_a_whole_model_for_a_damaged_one(evergrow, shop):
    (earlier,) = shop.glob("weights-*")
    evergrow("learn shop second")
    earlier.write_bytes(b"damaged")
    before = contents(shop)
    status, _, err = evergrow("undo shop")
    assert (status, f"{earlier} is damaged" in err, contents(shop)) == (2, True, before)


@pytest.mark.parametrize(("flag", "kept"), [("", True), ("--no-undo", False)])
def test_remove_says_what_remains(evergrow, shop, flag, kept):
    out = evergrow(f"remove shop green {flag}").out
    assert ("weights that all classes share" in out, "The undo copy holds" in out) == (True, kept)
    assert ("green" in (shop / "manifest.json").read_text(), len(list(shop.glob("weights-*")))) == (kept, 1 + kept)


def test_learn_tells_new_classes_from_known_ones(evergrow, shop):
    write_folders(Path("more"), ["blue", "red"], 3, start=10)
    _, out, err = evergrow("learn shop more")
    assert out.startswith("Learned 1 new class (blue) and more of red from 6 images.")
    assert "Too few photos to be reliable: blue (3)." in err


def test_evaluate_starts_with_the_weakest_class_and_shows_its_confusions(evergrow, shop):
    Path("first/green/0.png").rename("first/red/wrong.png")
    rows = [line.split() for line in evergrow("evaluate shop first").out.splitlines()]
    assert rows[1] == ["red", "85.7", "%"]
    assert ["red", "green", "1"] in rows
