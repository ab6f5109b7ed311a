"""The command `similarity`. The folder first/ has green and red, and second/ has blue, cyan and yellow."""

import json
from pathlib import Path

import pytest

from support import COLOURS


@pytest.fixture
def backbone_flags(backbone):
    return f"--backbone {backbone} --image-size 32"


@pytest.mark.parametrize("mode", ["images", "names", "attributes", "none"])
def test_every_form_of_the_command_predicts_what_learn_then_does(evergrow, small, backbone_flags, bert, mode):
    flags = ["--set", f"similarity_encoder={bert}"]
    if mode == "attributes":
        Path("a.csv").write_text("".join(f"{name},{name}\n{name},round\n" for name in COLOURS))
        flags += ["--attributes", "a.csv"]
    evergrow(f"learn shop first --recipe convprompt --set similarity={mode}", *small, *flags)

    forms = ["shop second", f"first second --mode {mode} {backbone_flags}"]
    if mode != "images":  # these two forms are given no images
        forms += ["shop --new blue,cyan,yellow", f"--old green,red --new blue,cyan,yellow --mode {mode}"]
    comparisons = [json.loads(evergrow(f"similarity {form} --json", *flags).out) for form in forms]
    printed = evergrow("similarity shop second").out

    assert evergrow("learn shop second").status == 0
    learned_task = json.loads(evergrow("info shop --json").out)["tasks"][1]
    for comparison in comparisons:
        assert comparison["mode"] == mode
        assert comparison["generators"] == learned_task["generators"]
        assert comparison["similarity"] == pytest.approx(learned_task["similarity"])
    assert f"would get {learned_task['generators']} generator" in printed
    has_table_of_pairs = "closest earlier" in printed
    assert has_table_of_pairs == (mode != "none")


def test_both_sets_of_classes_can_come_from_one_folder(evergrow, backbone_flags):
    result = evergrow(f"similarity second --old blue,yellow --new cyan --json {backbone_flags}")
    comparison = json.loads(result.out)
    assert comparison["mode"] == "images"
    assert [pair["new"] for pair in comparison["pairs"]] == ["cyan"]


def test_a_model_can_be_compared_in_another_mode_than_it_was_trained_with(evergrow, shop, bert):
    result = evergrow(f"similarity shop --new red --mode names --json --set similarity_encoder={bert}")
    assert json.loads(result.out)["similarity"] == pytest.approx(1)


def test_the_report_shows_each_match_with_its_classes_and_escapes_html(evergrow, bert):
    attributes = {"red": ["round", "flat"], "green": ["Round"], "blue": ["round", "<b>long</b>"]}
    Path("a.json").write_text(json.dumps(attributes))
    command = f"similarity --old red,green --new blue --attributes a.json --set similarity_encoder={bert}"
    result = evergrow(f"{command} --json --report page.html")

    closest_pair, other_pair = json.loads(result.out)["pairs"]
    assert closest_pair["old_classes"] == ["red", "green"]
    assert closest_pair["new_classes"] == ["blue"]
    page = Path("page.html").read_text("utf-8")
    assert ">Round<small>red, green</small>" in page
    assert ">1.00<" in page
    assert f">{other_pair['cosine']:.2f}<" in page
    assert "&lt;b&gt;long" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Two sets of classes are needed"),
        ("first --old red", "Two sets of classes are needed"),
        ("shop", "no new classes"),
        ("shop --new blue", "by images needs the images"),
        ("shop second --old red", "brings its own"),
        ("shop second --mode attributes", "Pass --attributes"),
        ("--old apple --new okapi --attributes cifar100", "no attributes for okapi"),
        ("--old a --new b --attributes absent.json", "absent.json is not a file"),
        ("shop second --report page.pdf", "End it in .html"),
        ("shop second --mode none --report page.html", "nothing to draw"),
        ("first second --recipe l2p", "l2p does not compare"),
    ],
)
def test_invalid_arguments_give_an_error_that_explains_them(evergrow, shop, arguments, message):
    result = evergrow(f"similarity {arguments}")
    assert result.status == 2
    assert result.out == ""
    assert message in result.err
