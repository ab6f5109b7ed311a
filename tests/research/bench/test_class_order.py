import pytest

from evergrow import SettingsError
from evergrow.research.bench.class_order import order_classes

CLASSES = ["apple", "aquarium_fish", "cream, sour", "003.Sooty_Albatross"]


def test_the_seed_1993_gives_the_order_of_other_code_bases():
    classes = [str(number) for number in range(100)]
    assert order_classes(classes, "1993").names[:5] == ["68", "56", "78", "8", "23"]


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
def test_a_file_can_list_classes_by_name_or_index(tmp_path, text):
    file = tmp_path / "order.txt"
    file.write_text(text, "utf-8")
    order = order_classes(CLASSES, str(file))
    assert order.names == [CLASSES[index] for index in (2, 0, 3, 1)]
    assert order.description == "listed"


def test_a_numeric_name_takes_precedence_over_an_index():
    assert order_classes(["1", "2", "3"], "3,1,2").names == ["3", "1", "2"]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ("0,1,2", "leaves out: 003"),
        ("0,1,2,3,apple", "repeats: apple"),
        ("0,1,2,pear", "not a class: pear"),
        ("random", "takes natural"),
        ("9" * 11, "too large"),
    ],
)
def test_an_invalid_order_is_refused(order, message):
    with pytest.raises(SettingsError, match=message):
        order_classes(CLASSES, order)


@pytest.mark.parametrize("text", ["Our order\n\nclass\npear\napple\n", "sep=;\nNote;Class\nfirst;pear\n;apple\n"])
def test_a_title_a_header_and_other_columns_are_ignored(tmp_path, text):
    file = tmp_path / "order.csv"
    file.write_text(text)
    assert order_classes(["apple", "pear"], str(file)).names == ["pear", "apple"]
