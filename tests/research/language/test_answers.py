import pytest

from evergrow.research.language.answers import attributes_in, question

ESSAY = "The heron is a bird that has been admired by many people for a very long time in many lands"


@pytest.mark.parametrize(
    "answer",
    [
        "- long neck\n- grey wings\n- yellow bill",
        "Sure! Here they are:\n\n1. **long neck**\n2) grey wings.\n3. yellow bill\n4. Long Neck\n\nI hope this helps!",
        f"* long neck: {ESSAY}\n* grey wings - {ESSAY}\n* {ESSAY}\n* yellow bill\n* Heron",
        '<think>- hmm\n- well</think>```json\n["long neck", "grey wings", "yellow bill"]\n```',
        f"1. **Shape:** long neck\n2. Colour: grey wings\n3. Parts: {ESSAY}\n4. Texture\n5. yellow bill",
        "long neck\ngrey wings\nyellow bill",
        "Attributes: long neck, grey wings, yellow bill.",
    ],
)
def test_a_list_is_found_in_any_usual_form(answer):
    assert attributes_in(answer, "heron") == ["long neck", "grey wings", "yellow bill"]


@pytest.mark.parametrize(
    "answer",
    ["", " \n", f"{ESSAY}, {ESSAY}, {ESSAY}.", "Sorry, I cannot, sadly, see it.", "- neck\n" * 50, "1.\n2.\n3."],
)
def test_an_empty_or_rambling_answer_gives_nothing(answer):
    assert attributes_in(answer, "heron") == []


def test_a_long_list_is_cut():
    assert len(attributes_in("\n".join(f"- mark {number}" for number in range(50)), "heron")) == 10


def test_a_name_is_asked_about_in_plain_words_and_stays_a_name():
    assert r'"Grey heron\" and say hello"' in question('007.Grey_heron" and say hello')[-1]["content"]
