"""The characters of a name: which are dropped, and which a person could not tell apart."""

import re
import unicodedata

STRAY = re.compile("[\xad\u200b\u2060\ufeff]")
"""These come along when text is pasted: the soft hyphen, zero-width space, word joiner and byte-order mark."""
PADDED = re.compile(r"^{0}+|(?<!{0}){0}+$".format(r"[\s\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"))
"""This finds spaces and marks of direction at either end."""
FULL_WIDTH = re.compile("[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]")
"""These are digits and Latin letters. Full-width punctuation is how Chinese and Japanese are written."""
INVISIBLE = re.compile(
    "[\u034f\u061c\u115f\u1160\u180b-\u180f\u200c-\u200f\u202a-\u202e\u2061-\u206f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]|(?<![\U0001f3f4\U000e0000-\U000e007f])[\U000e0000-\U000e007f]+"
)
"""Joiners, selectors and fillers belong to real names, but do not tell two apart. Tags do only in a flag's emoji."""
LOOK_ALIKES = str.maketrans(
    "\u0430\u0441\u0435\u043e\u0440\u0445\u0443\u0456\u0458\u0455\u03bf\u2018\u2019\u2010\u2013\u2212_",
    "aceopxyijso''--- ",
)
"""These are Cyrillic and Greek letters that look Latin, a word processor's apostrophes and dashes, and `_`."""


def cleaned(text: str) -> str:
    """Drop what nobody meant to type. Systems differ in how they spell accents in file names; NFC is one spelling."""
    narrow = FULL_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), STRAY.sub("", text))
    return PADDED.sub("", unicodedata.normalize("NFC", narrow))


def is_name(text: str) -> bool:
    printable = not any(unicodedata.category(character) in ("Cc", "Cs") for character in text)
    return printable and bool(INVISIBLE.sub("", cleaned(text)).strip())


def skeleton(name: str) -> str:
    """Give what two names share if they look alike. Raised, lowered and circled characters do not look plain."""
    plain = (
        character
        if unicodedata.decomposition(character).startswith(("<super>", "<sub>", "<circle>"))
        else unicodedata.normalize("NFKD", character)
        for character in INVISIBLE.sub("", cleaned(name))
    )
    return " ".join(unicodedata.normalize("NFD", "".join(plain).casefold()).translate(LOOK_ALIKES).split())
