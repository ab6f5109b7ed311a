"""The files of a pretrained checkpoint: finding them in a folder or on the Hugging Face Hub, and reading tensors."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from evergrow.encoders.embeddings import Floats
from evergrow.encoders.weights import Affine
from evergrow.errors import BackboneError, as_option, first_few
from evergrow.utils.hub import LOGIN_ADVICE, is_gated, split_revision
from evergrow.utils.reporting import Progress

CONFIG_FILE = "config.json"
PROCESSOR_FILE = "preprocessor_config.json"
WEIGHTS_FILE = "model.safetensors"

UNSUPPORTED_ADVICE = "Use a ViT, DINOv2 or SigLIP in transformers' format, or any model in timm's."

BFLOAT16 = np.dtype("<u2")
"""NumPy has no bfloat16, so it is read as 16 bits. They are the upper half of the same number in float32."""

NUMPY_TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": BFLOAT16.str,
    "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?",
}  # fmt: skip
"""NumPy's name for each type of safetensors."""


class CheckpointFiles:
    """The files in a local folder, or in one commit of a repository on the Hub.

    A cached file is used without asking the Hub. So a backbone works offline, and does not change under a model.

    Args:
        source: A folder, a name on the Hub, or name@revision.
        option: The option by which a user can choose another source, for error messages.

    Attributes:
        revision: The hash of the commit, for a checkpoint on the Hub.
    """

    def __init__(self, source: str, progress: Progress, option: str = "backbone") -> None:
        self._option = option
        self.name, self.revision = split_revision(source)
        self.is_local = Path(source).is_dir()
        self._progress = progress
        config = self.path(CONFIG_FILE)
        if not self.is_local:
            # The cache keeps a file in a folder named after its commit. All other files must come from that commit.
            self.revision = config.parent.name

    @property
    def pinned_source(self) -> str:
        """The source under which exactly these files are found again."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def path(self, filename: str) -> Path:
        """Return the local path of a file, after downloading it if necessary. Raises BackboneError."""
        if not self.is_local:
            return self._fetch(filename)
        path = Path(self.name, filename)
        if not path.is_file():
            raise BackboneError(f"The backbone folder {self.name} has no {filename}. Save the checkpoint in that form.")
        return path

    def read_json(self, filename: str) -> dict[str, Any]:
        path = self.path(filename)
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise BackboneError(f"{path} is not valid JSON: {error}.") from error
        if not isinstance(content, dict):
            raise BackboneError(f"{path} is not a JSON object.")
        return content

    def open_weights(self) -> "WeightFile":
        return WeightFile(self.name, self.path(WEIGHTS_FILE))

    def _fetch(self, filename: str) -> Path:
        name = self.name
        if self.revision:
            in_cache = _snapshots_folder(name) / self.revision / filename
            if in_cache.is_file():
                return in_cache

        # The Hub's client is slow to import, and a cached commit does not need it.
        import huggingface_hub as hub
        from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
        from tqdm import tqdm

        try:
            cached = hub.try_to_load_from_cache(name, filename, revision=self.revision)
            if isinstance(cached, str):
                return Path(cached)
            progress_bar: Any = None if self._progress.shown else partial(tqdm, disable=True)
            return Path(hub.hf_hub_download(name, filename, revision=self.revision, tqdm_class=progress_bar))
        except HFValidationError as error:
            raise BackboneError(
                f"The backbone {name} is neither a folder nor a Hugging Face model name. "
                f"Choose one with {as_option(self._option)}."
            ) from error
        except RemoteEntryNotFoundError as error:
            raise BackboneError(
                f"The backbone {name} has no {filename}. Choose another with {as_option(self._option)}."
            ) from error
        except Exception as error:  # the Hub's client also lets its HTTP library's errors through
            if is_gated(error):
                raise BackboneError(f"The backbone {name} is gated. {LOGIN_ADVICE}") from error
            raise BackboneError(
                f"The backbone {self.pinned_source} is not a folder, is not cached, and could not be fetched from "
                f"Hugging Face ({type(error).__name__}). Check the name and the connection, or give a folder "
                f"with {as_option(self._option)}."
            ) from error


def cached_commits(name: str) -> list[str]:
    """Return the commits of a repository on the Hub whose weights are in the cache."""
    if Path(name).is_dir():
        return []
    return sorted(file.parent.name for file in _snapshots_folder(name).glob(f"*/{WEIGHTS_FILE}"))


def _snapshots_folder(name: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")


class WeightFile:
    """A safetensors file, from which a reader takes each tensor once, by its name and expected shape.

    A missing or left-over tensor means that the checkpoint computes something else than evergrow would, so both raise
    BackboneError. The file is memory-mapped and a float32 tensor is a view of it, so nothing is read before it is used.
    """

    def __init__(self, backbone_name: str, path: Path) -> None:
        self.backbone_name = backbone_name
        # The library validates the header. It does not read the tensors here, because it would copy each one.
        with safe_open(path, "np") as validated:
            names = validated.keys()
        # The file has the header's length in 8 bytes, the header in JSON, and then the tensors.
        content = np.asarray(np.memmap(path.resolve(), mode="c"))
        data_start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        header = json.loads(content[8:data_start].tobytes())
        self._data = content[data_start:]
        self._remaining = {name: header[name] for name in names}

    def remove_prefix(self, prefix: str) -> None:
        """Remove a prefix from the names that have it. A model with a classifier keeps its backbone under one."""
        self._remaining = {name.removeprefix(prefix): entry for name, entry in self._remaining.items()}

    def keep_only_prefix(self, prefix: str) -> None:
        """Drop the tensors whose names lack this prefix, and remove it from the names of the others."""
        self._remaining = {name: entry for name, entry in self._remaining.items() if name.startswith(prefix)}
        self.remove_prefix(prefix)

    def take(self, name: str, *shape: int) -> Floats:
        tensor = self._take_as_stored(name)
        if tensor.shape != shape:
            raise BackboneError(
                f"In the backbone {self.backbone_name}, {name} has the shape {tensor.shape}, and config.json calls "
                f"for {shape}. Use the configuration that was saved with the weights."
            )
        return _as_float32(tensor)

    def take_linear(self, name: str, outputs: int, *inputs: int, has_bias: bool = True) -> Affine:
        """Take a linear layer. A convolution has several `inputs`, which are flattened into one axis."""
        weight = self.take(f"{name}.weight", outputs, *inputs).reshape(outputs, -1)
        bias = self.take(f"{name}.bias", outputs) if has_bias else np.zeros(outputs, np.float32)
        return Affine(weight, bias)

    def take_norm(self, name: str, width: int) -> Affine:
        return Affine(self.take(f"{name}.weight", width), self.take(f"{name}.bias", width))

    def take_token_embeddings(self, name: str, token_ids: NDArray[np.int64]) -> Floats:
        """Read only the rows of a vocabulary's matrix that belong to these tokens."""
        vocabulary = self._take_as_stored(name)
        if (token_ids >= len(vocabulary)).any():
            raise BackboneError(
                f"The tokenizer of {self.backbone_name} is not its own. Use the one that was saved with it."
            )
        return _as_float32(vocabulary[token_ids])

    def remaining_tensors(self, ignored_prefixes: tuple[str, ...]) -> Iterator[Floats]:
        """Yield the tensors that have not been taken, in the order of their names."""
        for name in self._remaining_names(ignored_prefixes):
            yield _as_float32(self._view(name))

    def check_all_taken(self, ignored_prefixes: Iterable[str]) -> None:
        """Raise BackboneError if a tensor is left. Ignore the parts that come after the embedding, such as a head."""
        unknown = self._remaining_names(tuple(ignored_prefixes))
        if unknown:
            raise BackboneError(
                f"The backbone {self.backbone_name} has unknown weights: {first_few(unknown, 3)}. {UNSUPPORTED_ADVICE}"
            )

    def _remaining_names(self, ignored_prefixes: tuple[str, ...]) -> list[str]:
        return sorted(name for name in self._remaining if not name.startswith(ignored_prefixes))

    def _take_as_stored(self, name: str) -> NDArray[Any]:
        if name not in self._remaining:
            raise BackboneError(
                f"The backbone {self.backbone_name} lacks the weight {name}. Use a complete checkpoint."
            )
        tensor = self._view(name)
        del self._remaining[name]
        return tensor

    def _view(self, name: str) -> NDArray[Any]:
        entry = self._remaining[name]
        if entry["dtype"] not in NUMPY_TYPES:
            raise unsupported_error(self.backbone_name, f"weights of the type {entry['dtype']}")
        start, end = entry["data_offsets"]
        return self._data[start:end].view(NUMPY_TYPES[entry["dtype"]]).reshape(entry["shape"])


def _as_float32(tensor: NDArray[Any]) -> Floats:
    if tensor.dtype == BFLOAT16:
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return np.require(tensor, np.float32, ["ALIGNED"])


def unsupported_error(backbone_name: str, feature: str) -> BackboneError:
    return BackboneError(f"The backbone {backbone_name} has {feature}, which evergrow cannot run. {UNSUPPORTED_ADVICE}")
