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
def test_names_that_mean_nothing(name):
    assert means_nothing(name)


@pytest.mark.parametrize("name", ["केला", "กล้วย", "ổi", "ไก่"])
def test_marks_belong_to_their_word_in_either_normal_form(name):
    for form in name, unicodedata.normalize("NFD", name):
        assert (lower_words(form), plain_words(f"01_{form}"), means_nothing(form)) == (form, name, False)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("Milk 1.5 L", "milk 1.5 l"),
        ("milk 0,5 l.", "milk 0,5 l"),
        ("pipe 1/2", "pipe 1/2"),
        ("Brewer's  Blackbird!", "brewers blackbird"),
        ("St._Bernard (young)", "st bernard young"),
        ("🍌", "🍌"),
    ],
)
def test_siglip_reads_no_punctuation_but_that_within_a_number(text, read):
    assert lower_words(text) == read


def test_spellings_differ_by_a_decimal_point_or_a_mark():
    assert spelling("milk 1.5 L") == spelling("Milk_1,5l") != spelling("milk 15 L")
    assert spelling("001.St. Bernard") == spelling("st-bernard")
    assert spelling("केला") != spelling("कल")
