"""Class names as plain words, and as text embeddings."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from evergrow.encoders.embeddings import Floats
from evergrow.encoders.weights import TextTower
from evergrow.errors import first_few
from evergrow.results import NONE_OF_THESE
from evergrow.utils.reporting import warn

TEMPLATES = ("this is a photo of a {}", "{}")
"""A class's text embedding is the normalised sum over these prompts."""
BLANK = "blank image"
"""The description of a frame that shows nothing."""

WORDNET_ID = r"n\d{8}"
LEADING_NUMBER = r"^(\d+\.|0\d+[-_ ])[-_ ]*(?=[^\W\d])"
"""Matches the numbering in 001.Albatross and 03_apple, but not the digit in 7-up or 2_stroke."""
SEPARATORS = r"[-\s'\u2019.,]+"
PLACEHOLDER_WORDS = {"category", "class", "cls", "folder", "group", "id", "img", "item", "label", "sku", "type"}


def plain_words(name: str) -> str:
    """Turn a folder's name into words.

    001.Black_footed_Albatross becomes "Black footed Albatross", and the WordNet id n01443537 becomes "goldfish".
    """
    if re.fullmatch(WORDNET_ID, name):
        return _imagenet_names().get(name, name)
    text = unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters
    text = re.sub(LEADING_NUMBER, "", text)
    words = re.sub(r"[-_]", " ", text).split()
    return " ".join(words) or name


def lower_words(text: str) -> str:
    """Return a text as SigLIP saw texts in training: in lower case, and without punctuation except inside a number.

    Vowel signs, accents and symbols all stay, as they do in SigLIP 2's tokenizer.
    """

    def remove_if_punctuation(match: re.Match[str]) -> str:
        return "" if unicodedata.category(match[0]).startswith("P") else match[0]

    sign_not_between_digits = r"(?<!\d)\W|\W(?!\d)"
    text = re.sub(sign_not_between_digits, remove_if_punctuation, text.replace("_", " "))
    return " ".join(text.lower().split())


def spelling(name: str) -> str:
    """Return a key that is equal for names that differ only in numbering, letter case, spacing or separators.

    A separator between two digits still counts, so 1.5 equals 1,5 but not 15.
    """
    text = unicodedata.normalize("NFKC", plain_words(name)).casefold()
    parts = re.split(rf"(?<=\d){SEPARATORS}(?=\d)", text)
    return ".".join(re.sub(SEPARATORS, "", part) for part in parts)


def means_nothing(name: str) -> bool:
    """Return whether a name is only a code, such as class_07 or c3."""
    words = re.findall(r"[^\W\d_]+", plain_words(name).lower())  # runs of letters
    return all(word in PLACEHOLDER_WORDS or (len(word) == 1 and word.isascii()) for word in words)


def warn_of_empty_names(classes: Sequence[str], earlier: Sequence[str] = ()) -> None:
    """Warn of class names that mean nothing, unless an earlier task had such a name and so has warned already."""
    meaningless = [name for name in classes if means_nothing(name)]
    if meaningless and not any(means_nothing(name) for name in earlier):
        warn(
            "Class names such as %s mean nothing to a language model. Name classes after what they show.",
            first_few(meaningless, 2),
        )


def words_for(name: str) -> str | None:
    """Return the text to embed for a class, or None if its name means nothing."""
    if name == NONE_OF_THESE or means_nothing(name):
        return None
    return plain_words(name)


def embed_classes(tower: TextTower, words: Sequence[str | None], width: int, cut: bool) -> Floats:
    """Return a unit vector for each class's words, or zeros for None, (classes, width).

    `cut` is passed on to `TextTower.embed`.
    """
    embeddings = np.zeros((len(words), width), np.float32)
    rows = [row for row, text in enumerate(words) if text]
    if rows:
        prompts = [template.format(words[row]) for row in rows for template in TEMPLATES]
        sums = tower.embed(prompts, cut).reshape(len(rows), len(TEMPLATES), width).sum(1)
        embeddings[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return embeddings


@cache
def _imagenet_names() -> dict[str, str]:
    """Return the name of each ImageNet class by its WordNet id."""
    lines = files(__package__).joinpath("wordnet/imagenet.txt").read_text("utf-8").splitlines()
    return dict(line.split(maxsplit=1) for line in lines)
