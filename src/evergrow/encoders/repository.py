"""A backbone's files: a folder, or one commit of a repository on the Hugging Face Hub."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from evergrow.errors import BackboneError, as_option
from evergrow.utils.hub import LOGIN_ADVICE, is_gated, split_revision
from evergrow.utils.reporting import Progress

CONFIG, PROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"


class Repository:
    """A cached file is used without asking the Hub, so a backbone works offline and does not change under a model."""

    def __init__(self, source: str, progress: Progress) -> None:
        """`source` is a folder, a name on the Hub, or name@revision."""
        self.name, self.revision = split_revision(source)
        self.is_local, self._progress = Path(source).is_dir(), progress
        config = self.file(CONFIG)
        if not self.is_local:
            self.revision = config.parent.name  # the commit, from which all other files must then come

    @property
    def pinned(self) -> str:
        """The name under which these very files are found again."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def file(self, filename: str) -> Path:
        if not self.is_local:
            return self._fetch(filename)
        if not Path(self.name, filename).is_file():
            raise BackboneError(f"The backbone folder {self.name} has no {filename}. Save the checkpoint in that form.")
        return Path(self.name, filename)

    def json(self, filename: str) -> dict[str, Any]:
        try:
            content = json.loads((file := self.file(filename)).read_bytes())
        except ValueError as error:
            raise BackboneError(f"{file} is not valid JSON: {error}.") from error
        if not isinstance(content, dict):
            raise BackboneError(f"{file} is not a JSON object.")
        return content

    def _fetch(self, filename: str) -> Path:
        if self.revision and (known := _snapshots(self.name) / self.revision / filename).is_file():
            return known
        import huggingface_hub as hub  # its client is slow to import, and a cached commit does not need it
        from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
        from tqdm import tqdm

        name = self.name
        try:
            if isinstance(cached := hub.try_to_load_from_cache(name, filename, revision=self.revision), str):
                return Path(cached)
            bar: Any = None if self._progress.shown else partial(tqdm, disable=True)
            return Path(hub.hf_hub_download(name, filename, revision=self.revision, tqdm_class=bar))
        except HFValidationError as error:
            raise BackboneError(
                f"The backbone {name} is neither a folder nor a Hugging Face model name. "
                f"Give one with {as_option('backbone')}."
            ) from error
        except RemoteEntryNotFoundError as error:
            raise BackboneError(
                f"The backbone {name} has no {filename}. Choose another with {as_option('backbone')}."
            ) from error
        except Exception as error:  # the Hub's client also lets its HTTP library's errors through
            if is_gated(error):
                raise BackboneError(f"The backbone {name} is gated. {LOGIN_ADVICE}") from error
            raise BackboneError(
                f"The backbone {self.pinned} is not a folder, is not cached, and could not be fetched from "
                f"Hugging Face ({type(error).__name__}). Check the name and the connection, or give a folder "
                f"with {as_option('backbone')}."
            ) from error


def cached_commits(name: str) -> list[str]:
    """List the commits of a repository whose weights are in the cache."""
    return [] if Path(name).is_dir() else sorted(file.parent.name for file in _snapshots(name).glob(f"*/{WEIGHTS}"))


def _snapshots(name: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
