"""Helpers for the Hugging Face Hub, shared by the backbones and the language models."""

from pathlib import Path

LOGIN_ADVICE = "Accept its terms on its page at huggingface.co, and log in with `hf auth login`."


def is_gated(error: BaseException | None) -> bool:
    """Return whether a download failed because the repository needs a login.

    The whole chain of causes is searched, because transformers wraps the Hub's error in its own.
    """
    from huggingface_hub.errors import GatedRepoError

    while error is not None:
        if isinstance(error, GatedRepoError):
            return True
        error = error.__cause__ or error.__context__
    return False


def split_revision(source: str) -> tuple[str, str | None]:
    """Split `name@revision` into its two parts. A local folder has no revision, even if its name contains an @."""
    name, _, revision = source.partition("@")
    is_folder = Path(source).is_absolute() or Path(source).is_dir()
    if revision and not is_folder:
        return name, revision
    return source, None
