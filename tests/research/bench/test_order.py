import pytest

from evergrow import SettingsError
from evergrow.research.bench.order import ordered

CLASSES = ["apple", "aquarium_fish", "cream, sour", "003.Sooty_Albatross"]


def test_the_seed_1993_gives_the_order_of_other_code_bases():
    assert ordered(list(map(str, range(100))), "1993")[0][:5] == ["68", "56", "78", "8", "23"]


@pytest.mark.parametrize(
    "text",
    [
        "cream, sour\napple\n003.Sooty_Albatross\naquarium_fish\n",
        '\ufeff"cream, sour", Apple,\r\n\r\nsooty albatross;Aquarium Fish',
        "2 0 3 1",
        "[2, 0,\n 3, 1]\n",
        '["cream, sour", "apple", "Sooty Albatross", "aquarium_fish"]',
    ],
)
def test_a_list_by_name_or_number(tmp_path, text):
    (file := tmp_path / "order.txt").write_text(text, "utf-8")
    assert ordered(CLASSES, str(file)) == ([CLASSES[place] for place in (2, 0, 3, 1)], "listed")


def test_a_name_that_is_a_number_is_a_name():
    assert ordered(["1", "2", "3"], "3,1,2")[0] == ["3", "1", "2"]


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("0,1,2", "leaves out: 003"),
        ("0,1,2,3,apple", "repeats: apple"),
        ("0,1,2,pear", "no class: pear"),
        ("random", "takes natural"),
        ("9" * 11, "too large"),
    ],
)
def test_an_unclear_order_is_refused(order, cause):
    with pytest.raises(SettingsError, match=cause):
        ordered(CLASSES, order)


@pytest.mark.parametrize("text", ["Our order\n\nclass\npear\napple\n", "sep=;\nNote;Class\nfirst;pear\n;apple\n"])
def test_a_title_a_header_and_other_columns_are_passed_over(tmp_path, text):
    (file := tmp_path / "order.csv").write_text(text)
    assert ordered(["apple", "pear"], str(file))[0] == ["pear", "apple"]
