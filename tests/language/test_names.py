import pytest

from evergrow.language.names import means_nothing, plain_words


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("001.Black_footed_Albatross", "Black footed Albatross"),
        ("aquarium_fish", "aquarium fish"),
        ("n01443537", "goldfish"),
        ("03_Granny-Smith", "Granny Smith"),
        ("7-up", "7 up"),
        ("1.5_litre", "1.5 litre"),
        ("\u732b", "\u732b"),
    ],
)
def test_names_become_plain_words(name, words):
    assert plain_words(name) == words
    assert not means_nothing(name)


@pytest.mark.parametrize("name", ["class_07", "Class7", "12", "c3", "n99999999", "SKU-0042", "__"])
def test_names_that_mean_nothing(name):
    assert means_nothing(name)
