"""Loading a text encoder or a language model with transformers, and checking that its files are complete."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

from evergrow.errors import LanguageError, one_line
from evergrow.utils.hub import LOGIN_ADVICE, is_gated
from evergrow.utils.reporting import Progress

Model = TypeVar("Model")


def load_model(kind: str, name: str, loader: Callable[[bool], Model], progress: Progress) -> Model:
    """Load a model from local files if possible, and otherwise from the Hugging Face Hub.

    Args:
        kind: What to call the model in error messages, such as "text encoder".
        name: The model's name on the Hub, or its folder.
        loader: Loads the model. Its argument says whether it must use local files only.
        progress: Decides whether a download shows progress bars.

    Raises:
        LanguageError: If the model cannot be loaded.
    """
    try:
        is_hub_name = not Path(name).is_dir()
        if is_hub_name:
            # A cached model is used without contacting the Hub. An interrupted download can fail in many ways, so
            # after any kind of failure we try again and let the Hub supply the missing files.
            with suppress(Exception), quiet_transformers():
                return loader(True)
        with quiet_transformers(show_progress_bars=progress.shown and is_hub_name):
            return loader(False)
    except LanguageError:
        raise
    except Exception as error:  # transformers and sentence-transformers raise errors of many types
        if is_gated(error):
            raise LanguageError(f"The {kind} {name} is gated. {LOGIN_ADVICE}") from error
        cause = one_line(error, 200).rstrip(".")
        raise LanguageError(
            f"The {kind} {name} cannot be loaded ({cause}). Check the name and the connection, or give a folder."
        ) from error


@contextmanager
def quiet_transformers(show_progress_bars: bool = False) -> Iterator[None]:
    """Silence the logging of transformers inside this block, and restore PyTorch's global random state after it.

    The random state needs protecting because transformers draws initial weights from it before it loads the real ones.
    """
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_progress_bars and not show_progress_bars:
        logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def require_weights(name: str, missing_keys: list[str]) -> None:
    """Raise LanguageError if a checkpoint lacks weights, which transformers would fill with random values."""
    if missing_keys:
        raise LanguageError(f"The model {name} lacks the weight {min(missing_keys)}. Use a complete checkpoint.")


def require_vocabulary(name: str, tokenizer: Any) -> None:
    """Raise LanguageError if a tokenizer has no vocabulary.

    When the vocabulary file is missing, transformers builds a tokenizer that maps every word to the unknown token.
    """
    distinct_encodings = {tuple(tokenizer(word)["input_ids"]) for word in ("a", "of", "photo", "red")}
    if len(distinct_encodings) == 1:
        raise LanguageError(
            f"The model {name} lacks its tokenizer's vocabulary. Connect to the internet so that it can be downloaded, "
            "or give a folder that has all of the model's files."
        )
