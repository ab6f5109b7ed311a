import unicodedata

import pytest

from evergrow.encoders.names import lower_words, means_nothing, plain_words, spelling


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
def test_codes_mean_nothing(name):
    assert means_nothing(name)


@pytest.mark.parametrize("name", ["केला", "กล้วย", "ổi", "ไก่"])
def test_accents_and_vowel_signs_are_kept_in_either_normal_form(name):
    for form in name, unicodedata.normalize("NFD", name):
        assert lower_words(form) == form
        assert plain_words(f"01_{form}") == name
        assert not means_nothing(form)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Milk 1.5 L", "milk 1.5 l"),
        ("milk 0,5 l.", "milk 0,5 l"),
        ("pipe 1/2", "pipe 1/2"),
        ("Brewer's  Blackbird!", "brewers blackbird"),
        ("St._Bernard (young)", "st bernard young"),
        ("🍌", "🍌"),
    ],
)
def test_punctuation_is_removed_except_inside_a_number(text, expected):
    assert lower_words(text) == expected


def test_spelling_ignores_numbering_case_and_separators():
    assert spelling("milk 1.5 L") == spelling("Milk_1,5l")
    assert spelling("001.St. Bernard") == spelling("st-bernard")


def test_spelling_keeps_decimal_points_and_vowel_signs():
    assert spelling("Milk_1,5l") != spelling("milk 15 L")
    assert spelling("केला") != spelling("कल")
