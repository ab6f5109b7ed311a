"""Class names as plain words."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from evergrow.errors import first_few
from evergrow.utils.reporting import warn

SEPARATORS = r"[-\s'\u2019.,]+"
PLACEHOLDERS = {"category", "class", "cls", "folder", "group", "id", "img", "item", "label", "sku", "type"}


def plain_words(name: str) -> str:
    """001.Black_footed_Albatross, aquarium_fish and n01443537 are Black footed Albatross, aquarium fish, goldfish."""
    if re.fullmatch(r"n\d{8}", name):
        return _wordnet().get(name, name)
    composed = unicodedata.normalize("NFC", name)  # macOS gives a folder's accents apart from their letters
    unnumbered = re.sub(r"^(\d+\.|0\d+[-_ ])[-_ ]*(?=[^\W\d])", "", composed)  # 7-up and 2_stroke keep their numbers
    return " ".join(re.sub(r"[-_]", " ", unnumbered).split()) or name


def lower_words(text: str) -> str:
    """Give a text as SigLIP reads it: in lower case, and without punctuation, except within a number.

    Vowel signs, accents and symbols all stay, as they do in SigLIP 2's tokenizer.
    """

    def unless_punctuation(sign: re.Match[str]) -> str:
        return "" if unicodedata.category(sign[0]).startswith("P") else sign[0]

    return " ".join(re.sub(r"(?<!\d)\W|\W(?!\d)", unless_punctuation, text.replace("_", " ")).lower().split())


def spelling(name: str) -> str:
    """Give a form that is equal for names that differ only in numbering, letter case, spacing or separators.

    Digits that are apart stay apart, so 1.5 is 1,5 and is not 15.
    """
    parts = re.split(rf"(?<=\d){SEPARATORS}(?=\d)", unicodedata.normalize("NFKC", plain_words(name)).casefold())
    return ".".join(re.sub(SEPARATORS, "", part) for part in parts)


def means_nothing(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", plain_words(name).lower())
    return all(word in PLACEHOLDERS or (len(word) == 1 and word.isascii()) for word in words)


def warn_of_empty_names(classes: Sequence[str], earlier: Sequence[str] = ()) -> None:
    """Warn of names that mean nothing, in the first task that has any."""
    if (empty := list(filter(means_nothing, classes))) and not any(map(means_nothing, earlier)):
        warn(
            "Class names such as %s mean nothing to a language model. Name classes after what they show.",
            first_few(empty, 2),
        )


@cache
def _wordnet() -> dict[str, str]:
    lines = files(__package__).joinpath("wordnet/imagenet.txt").read_text("utf-8").splitlines()
    return {line[:9]: line[10:] for line in lines}
