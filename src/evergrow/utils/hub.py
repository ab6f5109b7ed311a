"""What the backbones and the language models share of Hugging Face's Hub."""

from pathlib import Path

LOG_IN = "Accept its terms on its page at huggingface.co, and log in with `hf auth login`."


def is_gated(error: BaseException | None) -> bool:
    """Say whether a repository refused us for want of a login. transformers wraps that in errors of its own."""
    from huggingface_hub.errors import GatedRepoError

    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__ or error.__context__
    return error is not None


def split_revision(source: str) -> tuple[str, str | None]:
    """Split name@revision. A folder's name may hold an @, and has no revision."""
    name, _, revision = source.partition("@")
    is_folder = Path(source).is_absolute() or Path(source).is_dir()
    return (name, revision) if revision and not is_folder else (source, None)
