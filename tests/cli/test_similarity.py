import json
from pathlib import Path

import pytest

from support import COLOURS


@pytest.mark.parametrize("mode", ["images", "names", "attributes", "none"])
def test_every_form_foretells_what_learn_does(evergrow, small, bert, mode):
    Path("a.csv").write_text("".join(f"{name},{name}\n{name},round\n" for name in COLOURS))
    flags = ["--set", f"similarity_encoder={bert}", *(["--attributes", "a.csv"] if mode == "attributes" else [])]
    evergrow(f"learn shop first --recipe convprompt --set similarity={mode}", *small, *flags)
    forms = ["shop second", f"first second --mode {mode} {' '.join(small[:4])}"]
    if mode != "images":
        forms += ["shop --new blue,cyan,yellow", f"--old green,red --new blue,cyan,yellow --mode {mode}"]
    told = [json.loads(evergrow(f"similarity {form} --json", *flags).out) for form in forms]
    shown = evergrow("similarity shop second").out

    assert evergrow("learn shop second").status == 0
    task = json.loads(evergrow("info shop --json").out)["tasks"][1]
    for result in told:
        assert (result["mode"], result["generators"]) == (mode, task["generators"])
        assert result["similarity"] == pytest.approx(task["similarity"])
    assert f"would get {task['generators']} generator" in shown
    assert ("closest earlier" in shown) == (mode != "none")


def test_two_sets_of_one_folder_and_another_mode_than_the_models(evergrow, shop, small, bert):
    result = json.loads(evergrow("similarity second --old blue,yellow --new cyan --json", *small[:4]).out)
    assert (result["mode"], [pair["new"] for pair in result["pairs"]]) == ("images", ["cyan"])
    by_name = evergrow(f"similarity shop --new red --mode names --json --set similarity_encoder={bert}")
    assert json.loads(by_name.out)["similarity"] == pytest.approx(1)


def test_the_page_shows_each_match_with_its_classes_and_keeps_text_as_text(evergrow, bert):
    attributes = {"red": ["round", "flat"], "green": ["Round"], "blue": ["round", "<b>long</b>"]}
    Path("a.json").write_text(json.dumps(attributes))
    line = f"similarity --old red,green --new blue --attributes a.json --set similarity_encoder={bert}"
    closest, other = json.loads(evergrow(f"{line} --json --report page.html").out)["pairs"]
    assert (closest["old_classes"], closest["new_classes"]) == (["red", "green"], ["blue"])
    page = Path("page.html").read_text("utf-8")
    assert ">Round<small>red, green</small>" in page
    assert (">1.00<" in page, f">{other['cosine']:.2f}<" in page, "&lt;b&gt;long" in page) == (True, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no two sets"),
        ("first --old red", "no two sets"),
        ("shop", "no new classes"),
        ("shop --new blue", "by images needs them"),
        ("shop second --old red", "brings its own"),
        ("shop second --mode attributes", "Give --attributes"),
        ("--old apple --new okapi --attributes cifar100", "no attributes for okapi"),
        ("--old a --new b --attributes absent.json", "absent.json is not a file"),
        ("shop second --report page.pdf", "End it in .html"),
        ("shop second --mode none --report page.html", "nothing to draw"),
        ("first second --recipe l2p", "l2p does not compare"),
    ],
)
def test_a_mistake_is_named(evergrow, shop, arguments, message):
    status, out, err = evergrow(f"similarity {arguments}")
    assert (status, out) == (2, "")
    assert message in err
