"""Finds a backbone's files, in a folder or on the Hugging Face Hub, and reads them."""

import hashlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from evergrow.backbone import timm_format, transformers_format
from evergrow.backbone.checkpoint import Checkpoint, Statistics, WeightFile, unsupported
from evergrow.errors import BackboneError
from evergrow.hub import LOG_IN, is_gated
from evergrow.progress import Progress

log = logging.getLogger(__name__)

PROCESSOR = "preprocessor_config.json"


@dataclass(frozen=True)
class Pretrained:
    name: str
    """The name on the Hub, or the folder's absolute path."""
    fingerprint: str
    """The SHA-256 of the weight file."""
    mean: Statistics
    std: Statistics
    checkpoint: Checkpoint


def load_pretrained(name: str, progress: Progress) -> Pretrained:
    try:
        return _load(name, progress)
    except ValidationError as error:
        first = error.errors()[0]
        raise BackboneError(
            f"The configuration of the backbone {name} is not valid at {first['loc'][0]}: {first['msg']}."
        ) from None
    except (OSError, SafetensorError) as error:
        raise BackboneError(f"The backbone {name} cannot be read: {error}. Download or copy it again.") from error


def _load(name: str, progress: Progress) -> Pretrained:
    fetch = partial(_fetch, name, progress)
    config = _json(fetch("config.json"))
    if "architecture" in config:
        timm_format.arguments(name, config)  # refuse a variant before its weights are downloaded
        mean, std = timm_format.statistics(config)
        read = partial(timm_format.read, config)
    else:
        family = transformers_format.family_of(name, config)
        stated = not Path(name).is_dir() or Path(name, PROCESSOR).exists()
        mean, std = transformers_format.statistics(family, _json(fetch(PROCESSOR)) if stated else {})
        if not stated:
            log.warning(
                "%s has no %s. Its model type's usual pixel mean is %s, and std %s.", name, PROCESSOR, mean, std
            )
        read = partial(transformers_format.read, family, config)
    weights = fetch("model.safetensors")
    with ThreadPoolExecutor(1) as pool:
        fingerprint = pool.submit(_sha256, weights)
        checkpoint = read(WeightFile(name, load_file(weights)))
    if len(checkpoint.class_token) % checkpoint.heads:
        raise unsupported(name, f"{checkpoint.heads} heads in a width of {len(checkpoint.class_token)}")
    return Pretrained(name, fingerprint.result(), mean, std, checkpoint)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fetch(name: str, progress: Progress, filename: str) -> Path:
    """A cached file is used without asking the Hub, so a backbone works offline and does not change under a model."""
    if Path(name).is_dir():
        if not Path(name, filename).is_file():
            raise BackboneError(f"The backbone folder {name} has no {filename}. Save the checkpoint in that form.")
        return Path(name, filename)

    import huggingface_hub as hub  # slow to import, and a local backbone does not need it
    from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
    from tqdm import tqdm

    try:
        if isinstance(cached := hub.try_to_load_from_cache(name, filename), str):
            return Path(cached)
        bar: Any = None if progress.shown else partial(tqdm, disable=True)
        return Path(hub.hf_hub_download(name, filename, tqdm_class=bar))
    except HFValidationError as error:
        raise BackboneError(
            f"The backbone {name} is neither a folder nor a Hugging Face model name. Give one with --backbone."
        ) from error
    except RemoteEntryNotFoundError as error:
        raise BackboneError(f"The backbone {name} has no {filename}. Choose another with --backbone.") from error
    except Exception as error:  # the Hub's client also lets its HTTP library's errors through
        if is_gated(error):
            raise BackboneError(f"The backbone {name} is gated. {LOG_IN}") from error
        raise BackboneError(
            f"The backbone {name} is not a folder, is not cached, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name and the connection, or give a folder with --backbone."
        ) from error


def _json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise BackboneError(f"{file} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise BackboneError(f"{file} is not a JSON object.")
    return content
