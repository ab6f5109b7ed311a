"""Writing a file of attributes by asking a language model, a class at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evergrow.encoders.names import warn_of_empty_names
from evergrow.errors import LanguageError, counted, option, some
from evergrow.research.language.answers import Messages, attributes_in, question
from evergrow.research.language.attributes import Attributes, add_attributes, read_attributes
from evergrow.utils.files import path_from, probe_writable, real_path, writing
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress

ATTEMPTS = 3

Ask = Callable[[Messages, int], str]
"""Takes a conversation and how often it has been answered badly, and gives an answer."""


@dataclass(frozen=True)
class Described:
    kept: list[str]
    """The file had these classes already."""
    added: list[str]
    missing: list[str]


def describe(classes: Sequence[str], out: Path, connect: Callable[[], Ask], progress: Progress) -> Described:
    """Add what `out` lacks. `connect` is called only if that is anything. Each answer is saved as it arrives."""
    out = real_path(path_from(option("out"), out))
    held = read_attributes(str(out)) if out.exists() else Attributes(str(out), {})
    kept = [name for name in classes if held.find(name)]
    wanted = [name for name in classes if name not in kept]
    added: list[str] = []
    if wanted:
        with writing(out):
            probe_writable(out.parent)
        warn_of_empty_names(wanted)
        ask = connect()
        with progress.stage("Describing", len(wanted), "classes") as advance:
            for name in wanted:
                try:
                    phrases = _attributes(name, ask)
                except LanguageError as error:
                    if not added:
                        raise
                    warn("%s", error)
                    break
                if phrases:
                    add_attributes(out, name, phrases)
                    added.append(name)
                advance(1)
        if not added:
            raise LanguageError(
                f"The language model gave no list of attributes for {some(wanted)}, in {counted(ATTEMPTS, 'attempt')} "
                f"each. Choose a larger one with {option('model')}, or write them in {out} yourself."
            )
    return Described(kept, added, [name for name in wanted if name not in added])


def _attributes(name: str, ask: Ask) -> list[str]:
    answers = (attributes_in(ask(question(name), attempt), name) for attempt in range(ATTEMPTS))
    return next(filter(None, answers), [])
