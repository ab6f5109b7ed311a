"""Class names: cleaning them, detecting names that look alike, and mapping them to and from folder names."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence, Set

from evergrow.data.sources.trees import is_hidden
from evergrow.errors import DataError, SettingsError

PASTED_CHARACTERS = re.compile("[\xad\u200b\u2060\ufeff]")
"""Characters that come along with pasted text: the soft hyphen, zero-width space, word joiner and byte-order mark."""
PADDING = re.compile(r"^{0}+|(?<!{0}){0}+$".format(r"[\s\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"))
"""Spaces and text direction marks at either end of a name."""
FULL_WIDTH = re.compile("[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]")
"""Full-width digits and Latin letters. Full-width punctuation is kept, because Chinese and Japanese use it."""
INVISIBLE = re.compile(
    "[\u034f\u061c\u115f\u1160\u180b-\u180f\u200c-\u200f\u202a-\u202e\u2061-\u206f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]|(?<![\U0001f3f4\U000e0000-\U000e007f])[\U000e0000-\U000e007f]+"
)
"""Joiners, variation selectors, fillers and tags. Real names contain them, but they do not tell two names apart.

The exception is the tags inside a flag emoji, which select the flag.
"""
LOOK_ALIKES = str.maketrans(
    "\u0430\u0441\u0435\u043e\u0440\u0445\u0443\u0456\u0458\u0455\u03bf\u2018\u2019\u2010\u2013\u2212_",
    "aceopxyijso''--- ",
)
"""Plain equivalents for Cyrillic and Greek letters that look Latin, typographic apostrophes and dashes, and `_`."""

UNLABELLED_NAME = re.compile(r"no_label|_*unlabell?ed_*|Photos from \d{4}", re.IGNORECASE)
"""Names that mean "no class". CVAT, Roboflow and Google Photos give such names to folders of unlabelled photos."""

MAX_FOLDER_NAME_BYTES = 150
UNSAFE_IN_FOLDER_NAME = re.compile(r"""[\x00-\x1f\x7f<>:"/\\|?*]|%(?=[0-9A-F]{2})|^ |[ .]$""")
"""Characters that some file system forbids or drops, and any % that would be mistaken for an escape."""
WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class RequestedClasses(tuple[str, ...]):
    """Classes that the user named explicitly, as opposed to classes that a model merely knows."""


def clean_name(text: str) -> str:
    """Remove the characters that nobody meant to type, and normalise the rest.

    Accents are composed (NFC), because operating systems differ in how they encode them in file names.
    """
    text = PASTED_CHARACTERS.sub("", text)
    text = FULL_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = unicodedata.normalize("NFC", text)
    return PADDING.sub("", text)


def is_valid_name(text: str) -> bool:
    """Return whether text has something visible in it, and no control characters or lone surrogates."""
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        return False
    visible_text = INVISIBLE.sub("", clean_name(text)).strip()
    return bool(visible_text)


def class_name(label: object) -> str:
    """Convert a label to the class name that a model stores. Raises DataError if it is not a valid name."""
    name = clean_name(str(label))
    if not is_valid_name(name):
        raise DataError(f"{str(label)!a} cannot name a class. Use printable text.")
    return name


def known_names(names: object, known: Collection[str]) -> tuple[str, ...]:
    """Convert one label or several to class names, using the stored spelling for the `known` classes.

    An old model may have stored names that are not clean, or even two that are equal after cleaning. An exact match
    therefore wins, so that each of them can still be named.
    """
    if not isinstance(names, Iterable):
        raise SettingsError(f"classes cannot be {names!r}. Give a list of their names.")
    stored = {clean_name(name): name for name in known} | {name: name for name in known}
    texts = [names] if isinstance(names, str) else map(str, names)
    return tuple(stored.get(text) or stored.get(clean_name(text)) or class_name(text) for text in texts)


def known_name(name: object, known: Collection[str]) -> str:
    """Apply `known_names` to a single label."""
    return known_names([name], known)[0]


def look_alike_key(name: str) -> str:
    """Return a key that is equal for names that look alike, or differ only in letter case or spacing."""
    visible_text = INVISIBLE.sub("", clean_name(name))
    plain_text = "".join(map(_plain_character, visible_text))
    folded = unicodedata.normalize("NFD", plain_text.casefold()).translate(LOOK_ALIKES)
    return " ".join(folded.split())


def look_alikes_among(labels: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Return the labels that are not `known` but look like a known class, each with that class."""
    names_by_key = {look_alike_key(name): name for name in known}
    matches = {label: names_by_key.get(look_alike_key(label)) for label in labels if label not in known}
    return {label: name for label, name in matches.items() if name}


def _plain_character(character: str) -> str:
    """Decompose ligatures and the like. Superscripts, subscripts and circled characters look distinct, and stay."""
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>", "<circle>")):
        return character
    return unicodedata.normalize("NFKD", character)


def require_distinct(names: Sequence[str], known: Set[str]) -> None:
    """Raise DataError if the name of a new class looks like that of a known class or another new one."""
    names_by_key = {look_alike_key(name): name for name in known}
    for name in names:
        if name in known:
            continue
        other = names_by_key.setdefault(look_alike_key(name), name)
        if other == name:
            continue
        difference = "letter case or spacing"
        if not (name + other).isascii():
            difference += f" or characters that look alike ({name!a} and {other!a})"
        raise DataError(
            f"The classes '{name}' and '{other}' differ only in {difference}. "
            "Give them the same name if they are one class, or names that differ more if they are two."
        )


def folder_name(text: str) -> str:
    """Escape text for use as a folder name, so that `Fruit/Veg` becomes `Fruit%2FVeg`.

    The result is valid on every system, is never hidden, and is different for different texts.
    """
    name = UNSAFE_IN_FOLDER_NAME.sub(lambda match: _percent_escape(match[0]), text)
    if is_hidden(name) or WINDOWS_DEVICE_NAME.match(name):
        name = _percent_escape(name[0]) + name[1:]
    encoded = name.encode(errors="surrogateescape")
    if len(encoded) <= MAX_FOLDER_NAME_BYTES:
        return name
    start = encoded[:MAX_FOLDER_NAME_BYTES].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(encoded).hexdigest()[:8]}"


def _percent_escape(character: str) -> str:
    return f"%{ord(character):02X}"


def classes_of_folders(folders: Iterable[str], known: Collection[str] = ()) -> list[str]:
    """Return the class that each folder name stands for, by undoing `folder_name`.

    A name is not unescaped if it already is a known class, or if `folder_name` could not have produced it.
    """
    stored = {clean_name(name): name for name in known} | {clean_name(folder_name(name)): name for name in known}
    return [stored.get(clean_name(folder)) or _unescape_folder_name(folder) for folder in folders]


def _unescape_folder_name(folder: str) -> str:
    text = re.sub("%([0-9A-F]{2})", lambda match: chr(int(match[1], 16)), folder)
    if is_valid_name(text) and folder_name(text) == folder:
        return text
    return folder
