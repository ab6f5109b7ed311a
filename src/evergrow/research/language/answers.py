"""What a language model is asked about a class, and how its answer becomes attributes."""

import json
import re
from contextlib import suppress

from evergrow.encoders.names import plain_words, spelling

FEWEST, MOST = 2, 10
MOST_WORDS, MOST_CHARACTERS = 12, 100

BULLET = re.compile(r"^\s*(?:[-*\u2022\u2013]|\d+[.)])\s+")
HEADING = re.compile(r"^(colou?rs?|shapes?|parts?|textures?|sizes?)(:\s*|$)", re.IGNORECASE)
TALK = re.compile(r"^(i|i'm|i am|sorry|sure|here|as an ai|unfortunately|please|let me)\b|\?$", re.IGNORECASE)

Messages = list[dict[str, str]]


def question(name: str) -> Messages:
    """It holds no worked example, which a small model would copy. The name is quoted, so it stays a name."""
    words = json.dumps(plain_words(name), ensure_ascii=False)
    content = (
        f"List seven short visual attributes of {words}, as seen in a photo. "
        "Give a numbered list, two to five words each, with no explanation."
    )
    return [{"role": "user", "content": content}]


def attributes_in(answer: str, name: str) -> list[str]:
    """Give the short list items of an answer, or nothing if it holds too few to be a list."""
    answer = re.sub(r"```\w*", "", without_thoughts(answer)).strip()
    found: dict[str, str] = {}
    for item in _items(answer):
        phrase = HEADING.sub("", " ".join(re.sub(r"[*`]", "", item).split()))
        if phrase.endswith(":") or TALK.search(phrase):
            continue
        if not _is_short(phrase):  # "Long neck: it lets the bird reach ..."
            phrase = re.split(r": | [-\u2013\u2014] ", phrase)[0] if re.search(r": | [-\u2013\u2014] ", phrase) else ""
        phrase = re.sub(r"\s*[;|]", ",", phrase).strip("\"' .,")
        if _is_short(phrase) and phrase.isprintable() and spelling(phrase) != spelling(name):
            found.setdefault(phrase.casefold(), phrase)
    return list(found.values())[:MOST] if len(found) >= FEWEST else []


def without_thoughts(answer: str) -> str:
    """Some chat templates open the thoughts themselves, so that an answer holds only their end."""
    return answer.rpartition("</think>")[2].partition("<think>")[0]


def _is_short(phrase: str) -> bool:
    return any(map(str.isalpha, phrase)) and len(phrase.split()) <= MOST_WORDS and len(phrase) <= MOST_CHARACTERS


def _items(answer: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(answer), list):
            return [item for item in listed if isinstance(item, str)]
    lines = [line for line in answer.splitlines() if line.strip()]
    if bullets := [BULLET.sub("", line) for line in lines if BULLET.match(line)]:
        return bullets
    if len(lines) != 1:
        return lines
    # One line is a list only if all of its parts are short and it holds no second sentence.
    parts = re.split(r"[,;]", lines[0].rpartition(":")[2])
    is_list = len(parts) > 2 and all(len(part.split()) <= 5 for part in parts) and not re.search(r"[.!?] ", lines[0])
    return parts if is_list and not TALK.search(lines[0].rpartition(":")[2].strip()) else []
