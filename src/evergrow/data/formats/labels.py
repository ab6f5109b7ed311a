"""Which of a file's labels are classes, and under what names."""

import re
from collections.abc import Collection, Iterable

from evergrow.data.labelled import class_name
from evergrow.data.sources.layout import NO_CLASS
from evergrow.data.spelling import cleaned

PLACEHOLDER = re.compile(r"#(N/[A-Z]|NV|[A-Z/0\xa1\xbf]+[!?])|Err:\d+|<?NA>?|[Nn]/[Aa]|NaN|nan|null|NULL")
"""Spreadsheets and data frames write these for an error or an empty cell. `none` is often a real class."""
WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)([.,]0+)?")


def classes_by_label(labels: Iterable[str | None], expected: Collection[str]) -> dict[str, str]:
    """Leave out the labels that stand for none, unless such a class is known or was asked for.

    A column of numbers with an empty cell is saved as 0.0, 1.0 and so on, which are the classes 0 and 1.
    """
    texts = {label: text for label in set(labels) if label and (text := cleaned(label))}
    names = {
        label: class_name(text)
        for label, text in texts.items()
        if text in expected or not (PLACEHOLDER.fullmatch(text) or NO_CLASS.fullmatch(text))
    }
    known = {match[1]: name for name in expected if (match := WHOLE_NUMBER.fullmatch(name))}
    numbers = {label: match[1] for label, name in names.items() if (match := WHOLE_NUMBER.fullmatch(name))}
    for label, number in numbers.items():
        if names[label] not in expected:
            names[label] = known.get(number, number if len(numbers) == len(names) else names[label])
    return names
