"""Writing an attribute file by asking a language model about one class at a time. This is `evergrow describe`.

Language models format their answers in many ways, so much of this module extracts a clean list from an answer.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evergrow.encoders.names import plain_words, spelling, warn_of_empty_names
from evergrow.errors import LanguageError, as_option, counted, first_few
from evergrow.research.language.attributes import add_attributes, read_attributes
from evergrow.utils.files import explain_write_errors, path_from, probe_writable, real_path
from evergrow.utils.reporting import Progress, warn

MAX_ATTEMPTS = 3
"""How many times the model is asked about a class before the class is skipped."""
MIN_ATTRIBUTES = 2
"""An answer with fewer usable attributes than this is not a list, and is rejected."""
MAX_ATTRIBUTES = 10
"""The number of attributes that are kept from a longer list."""
MAX_ATTRIBUTE_WORDS = 12
"""A list item with more words than this is a sentence, not an attribute."""
MAX_ATTRIBUTE_CHARACTERS = 100
"""A list item with more characters than this is not an attribute either."""
MAX_INLINE_ITEM_WORDS = 5
"""A single line counts as a comma-separated list only if none of its parts has more words than this."""

BULLET = re.compile(r"^\s*(?:[-*\u2022\u2013]|\d+[.)])\s+")
"""The bullet or number at the start of a list item."""
CATEGORY_LABEL = re.compile(r"^(colou?rs?|shapes?|parts?|textures?|sizes?)(:\s*|$)", re.IGNORECASE)
"""A label in front of an attribute, as in "Shape: long neck", or on a line of its own."""
SMALL_TALK = re.compile(r"^(i|i'm|i am|sorry|sure|here|as an ai|unfortunately|please|let me)\b|\?$", re.IGNORECASE)
"""Text in which the model addresses the user."""
EXPLANATION_SEPARATOR = re.compile(r": | [-\u2013\u2014] ")
"""The colon or dash between an attribute and its explanation, as in "Long neck: it lets the bird reach ..."."""

Messages = list[dict[str, str]]
"""A conversation in the usual chat format, where each message has a "role" and a "content"."""

LanguageModel = Callable[[Messages, int], str]
"""Returns an answer, given a conversation and the number of unusable answers that it has already had."""


@dataclass(frozen=True)
class DescribeResult:
    """What `describe` did for each class."""

    kept: list[str]
    """The classes that were already in the file."""
    added: list[str]
    """The classes whose attributes were added."""
    missing: list[str]
    """The classes that still have no attributes."""


def describe(
    classes: Sequence[str], out: Path, open_model: Callable[[], LanguageModel], progress: Progress
) -> DescribeResult:
    """Add attributes to the file `out` for each of `classes` that has none there yet.

    `open_model` is called only if there is something to ask. Each answer is saved as soon as it arrives. Raises
    LanguageError if attributes are needed and none could be added.
    """
    out = real_path(path_from(as_option("out"), out))
    kept = []
    if out.exists():
        existing = read_attributes(str(out))
        kept = [name for name in classes if existing.find(name)]
    needed = [name for name in classes if name not in kept]
    if not needed:
        return DescribeResult(kept, added=[], missing=[])

    with explain_write_errors(out):
        probe_writable(out.parent)
    warn_of_empty_names(needed)
    added = _describe_classes(needed, open_model(), out, progress)
    if not added:
        raise LanguageError(
            f"The language model gave no list of attributes for {first_few(needed)}, "
            f"in {counted(MAX_ATTEMPTS, 'attempt')} each. Choose a larger model with {as_option('model')}, "
            f"or write the attributes in {out} yourself."
        )
    missing = [name for name in needed if name not in added]
    return DescribeResult(kept, added, missing)


def _describe_classes(classes: Sequence[str], model: LanguageModel, out: Path, progress: Progress) -> list[str]:
    """Ask about each class, and return those that were added to `out`.

    If the model fails after some classes have been added, this stops with a warning instead of an error.
    """
    added: list[str] = []
    with progress.stage("Describing", len(classes), "classes") as advance:
        for name in classes:
            try:
                phrases = _ask_for_attributes(name, model)
            except LanguageError as error:
                if not added:
                    raise
                warn("%s", error)
                break
            if phrases:
                add_attributes(out, name, phrases)
                added.append(name)
            advance(1)
    return added


def _ask_for_attributes(name: str, model: LanguageModel) -> list[str]:
    """Return the attributes in the first usable answer, or an empty list if there was no such answer."""
    for attempt in range(MAX_ATTEMPTS):
        answer = model(question_about(name), attempt)
        if phrases := parse_attributes(answer, name):
            return phrases
    return []


def question_about(name: str) -> Messages:
    """Return the conversation that asks for a class's attributes.

    The question has no worked example, because a small model would copy it. The class name is quoted, so that the model
    does not read it as part of the instruction.
    """
    quoted_name = json.dumps(plain_words(name), ensure_ascii=False)
    content = (
        f"List seven short visual attributes of {quoted_name}, as seen in a photo. "
        "Give a numbered list, two to five words each, with no explanation."
    )
    return [{"role": "user", "content": content}]


def parse_attributes(answer: str, name: str) -> list[str]:
    """Return the distinct attributes in an answer about the class `name`, or an empty list if there are too few."""
    answer = strip_reasoning(answer)
    answer = re.sub(r"```\w*", "", answer).strip()  # Markdown code fences
    phrases: dict[str, str] = {}
    for item in _list_items(answer):
        phrase = _attribute_in(item)
        if phrase and spelling(phrase) != spelling(name):
            phrases.setdefault(phrase.casefold(), phrase)
    if len(phrases) < MIN_ATTRIBUTES:
        return []
    return list(phrases.values())[:MAX_ATTRIBUTES]


def strip_reasoning(answer: str) -> str:
    """Remove a reasoning model's <think> section.

    Either tag may be missing. Some chat templates put the opening tag in the prompt, and an answer that was truncated
    may lack the closing tag.
    """
    after_reasoning = answer.rpartition("</think>")[2]
    return after_reasoning.partition("<think>")[0]


def _list_items(answer: str) -> list[str]:
    """Split an answer into items. It may be a JSON array, a bulleted list, one item per line, or a single line."""
    try:
        parsed = json.loads(answer)
    except (ValueError, RecursionError):
        parsed = None
    if isinstance(parsed, list):
        return [item for item in parsed if isinstance(item, str)]

    lines = [line for line in answer.splitlines() if line.strip()]
    bulleted_items = [BULLET.sub("", line) for line in lines if BULLET.match(line)]
    if bulleted_items:
        return bulleted_items
    if len(lines) == 1:
        return _inline_items(lines[0])
    return lines


def _inline_items(line: str) -> list[str]:
    """Split a line such as "Attributes: long neck, grey wings, yellow bill". Return no items if the line is prose."""
    listing = line.rpartition(":")[2]
    has_second_sentence = re.search(r"[.!?] ", line)
    if has_second_sentence or SMALL_TALK.search(listing.strip()):
        return []
    items = re.split(r"[,;]", listing)
    all_are_short = all(len(item.split()) <= MAX_INLINE_ITEM_WORDS for item in items)
    return items if len(items) > 2 and all_are_short else []


def _attribute_in(item: str) -> str | None:
    """Return the attribute in one list item, without formatting or explanation, or None if the item has none."""
    phrase = re.sub(r"[*`]", "", item)  # Markdown emphasis
    phrase = " ".join(phrase.split())
    phrase = CATEGORY_LABEL.sub("", phrase)
    if phrase.endswith(":") or SMALL_TALK.search(phrase):
        return None
    if not _is_short_phrase(phrase):
        phrase, *explanation = EXPLANATION_SEPARATOR.split(phrase)
        if not explanation:
            return None
    phrase = re.sub(r"\s*[;|]", ",", phrase)  # in a table, these two characters would split the attribute
    phrase = phrase.strip("\"' .,")
    return phrase if _is_short_phrase(phrase) and phrase.isprintable() else None


def _is_short_phrase(text: str) -> bool:
    has_letters = any(character.isalpha() for character in text)
    return has_letters and len(text.split()) <= MAX_ATTRIBUTE_WORDS and len(text) <= MAX_ATTRIBUTE_CHARACTERS
