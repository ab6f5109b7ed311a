"""Loading a model with transformers or sentence-transformers, quietly and without touching the caller's state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

from evergrow.errors import LanguageError, one_line
from evergrow.utils.hub import LOG_IN, is_gated
from evergrow.utils.progress import Progress

Loaded = TypeVar("Loaded")


def load(what: str, name: str, loader: Callable[[bool], Loaded], progress: Progress) -> Loaded:
    """`loader` is told whether to keep to local files. A cached model is used without asking the Hub.

    A download that was cut off fails in many ways, so after any failure the Hub is asked for what is missing.
    """
    try:
        if not Path(name).is_dir():
            with suppress(Exception), quietly():
                return loader(True)
        with quietly(bars=progress.shown and not Path(name).is_dir()):
            return loader(False)
    except LanguageError:
        raise
    except Exception as error:  # these libraries raise errors of many kinds
        if is_gated(error):
            raise LanguageError(f"The {what} {name} is gated. {LOG_IN}") from error
        cause = one_line(error, 200).rstrip(".")
        raise LanguageError(
            f"The {what} {name} cannot be loaded ({cause}). Check the name and the connection, or give a folder."
        ) from error


@contextmanager
def quietly(bars: bool = False) -> Iterator[None]:
    """Hold back transformers' reports, and keep its weight initialisation from drawing on the global random state."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars and not bars:
        logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def require_weights(name: str, missing: list[str]) -> None:
    """transformers fills missing weights with random ones."""
    if missing:
        raise LanguageError(f"The model {name} lacks the weight {min(missing)}. Use a complete checkpoint.")


def require_vocabulary(name: str, tokenizer: Any) -> None:
    """Without its vocabulary's file, transformers makes a tokenizer to which all words are the same unknown one."""
    words = [tuple(tokenizer(word)["input_ids"]) for word in ("a", "of", "photo", "red")]
    if len(set(words)) == 1:
        raise LanguageError(
            f"The model {name} lacks its tokenizer's vocabulary. Connect, so that it can be fetched, "
            "or give a folder that has all of the model's files."
        )
