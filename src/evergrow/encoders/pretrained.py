"""Loading a pretrained backbone, for ONNX Runtime and PyTorch alike. The checkpoint's format is recognised here."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError

from evergrow.encoders import checkpoint_formats as formats
from evergrow.encoders.cache import cached_result
from evergrow.encoders.checkpoint_files import (
    CONFIG_FILE,
    PROCESSOR_FILE,
    WEIGHTS_FILE,
    CheckpointFiles,
    cached_commits,
    unsupported_error,
)
from evergrow.encoders.embeddings import Floats
from evergrow.encoders.text_tower import SiglipText
from evergrow.encoders.weights import PerChannel, Pretraining, TransformerWeights, read_unmapped
from evergrow.errors import BackboneError
from evergrow.storage.schema import BackboneRecord
from evergrow.utils.hub import split_revision
from evergrow.utils.reporting import Progress, warn


@dataclass(frozen=True)
class Pretrained:
    """A backbone that has been read, and is not yet on a device.

    Attributes:
        weights: None for a model of timm's that is not a plain ViT. Only PyTorch can run such a model.
        tensors: Returns the tensors that the embeddings depend on, in a fixed order.
    """

    files: CheckpointFiles
    pretraining: Pretraining
    weights: TransformerWeights | None
    tensors: Callable[[], Iterable[Floats]]

    @property
    def text_width(self) -> int:
        """The width of a text embedding, and of the text-aligned part of an image's. It is 0 without a text tower."""
        return self.weights.width if self.weights and self.pretraining.text_tower else 0

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the tensors in float32. It stays the same when they are saved again in another file."""
        config = self.files.read_json(CONFIG_FILE)  # it says which tensors are read
        return cached_result(self.files.path(WEIGHTS_FILE), ("tensor hash", config), self._hash_tensors).hex()

    @cached_property
    def file_digest(self) -> str:
        """The SHA-256 of the weight file. Benchmarks and models of format 1 identify a backbone by it."""
        return cached_result(self.files.path(WEIGHTS_FILE), "file hash", self._hash_file).hex()

    @property
    def record(self) -> BackboneRecord:
        """What a stored model keeps to recognise this backbone."""
        return BackboneRecord(name=self.files.name, revision=self.files.revision, fingerprint=self.fingerprint)

    def matches(self, record: BackboneRecord) -> bool:
        """Compare the kind of hash that the record has. Models of format 1 recorded that of the weight file."""
        return record.fingerprint == (self.file_digest if record.fingerprint_of == "file" else self.fingerprint)

    def _hash_tensors(self) -> bytes:
        sha256 = hashlib.sha256()
        for tensor in self.tensors():
            sha256.update(repr(tensor.shape).encode())
            sha256.update(read_unmapped(tensor).ravel().data)
        return sha256.digest()

    def _hash_file(self) -> bytes:
        with self.files.path(WEIGHTS_FILE).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


def load_pretrained(source: str, progress: Progress, option: str = "backbone") -> Pretrained:
    """Load a backbone, with the arguments of `CheckpointFiles`. Raises BackboneError."""
    try:
        files = CheckpointFiles(source, progress, option)
        config = files.read_json(CONFIG_FILE)
        if "architecture" in config:
            return _load_timm(files, config)
        if config.get("model_type") in formats.SIGLIP_MODEL_TYPES:
            return _load_siglip(files, config)
        return _load_vit(files, config)
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {first['loc'][0]}" if first["loc"] else ""
        raise BackboneError(
            f"The configuration of the backbone {source} is not valid{place}: {first['msg']}."
        ) from None
    except (OSError, SafetensorError) as error:
        raise BackboneError(f"The backbone {source} cannot be read: {error}. Download or copy it again.") from error


def find_pretrained(
    record: BackboneRecord, source: str, progress: Progress, option: str = "backbone"
) -> Pretrained | None:
    """Return the first revision of a source that has the recorded weights, or None if all have other weights.

    A new commit on the Hub then locks no model out. Raises BackboneError if no revision can be loaded.
    """
    errors = []
    tried = set()
    for revision in _revisions_to_try(record, source):
        try:
            pretrained = load_pretrained(revision, progress, option)
        except BackboneError as error:
            errors.append(error)
            continue
        if pretrained.files.pinned_source not in tried and pretrained.matches(record):
            return pretrained
        tried.add(pretrained.files.pinned_source)
    if tried:
        return None
    raise errors[0]


def _revisions_to_try(record: BackboneRecord, source: str) -> Iterator[str]:
    """Yield the recorded revision, any other in the cache, and the source as it is."""
    name, requested_revision = split_revision(source)
    if record.revision:
        yield f"{name}@{record.revision}"
    if record.revision or not requested_revision:
        for commit in cached_commits(name):
            yield f"{name}@{commit}"
    yield source


def _load_timm(files: CheckpointFiles, raw_config: dict[str, Any]) -> Pretrained:
    config = formats.TimmConfig.model_validate(raw_config)
    pretraining = Pretraining(files.name, config.pretrained_cfg.mean, config.pretrained_cfg.std)
    file = files.open_weights()
    arguments = formats.timm_vit_arguments(config)
    if arguments:
        return _from_transformer(files, formats.read_timm_vit(arguments, file, pretraining))
    tensors = partial(file.remaining_tensors, config.pretrained_cfg.classifier_prefixes())
    return Pretrained(files, pretraining, None, tensors)


def _load_siglip(files: CheckpointFiles, config: dict[str, Any]) -> Pretrained:
    mean, std = _pixel_statistics(files, formats.SIGLIP_MEAN, formats.SIGLIP_STD)
    pretraining = Pretraining(files.name, mean, std, resize="squash")
    file = files.open_weights()
    if config["model_type"] == "siglip":  # the other type has only the image tower
        text_config = formats.SiglipConfig.model_validate(config.get("text_config") or {})
        scale = math.exp(file.take("logit_scale", 1)[0])
        pretraining = replace(pretraining, text_tower=SiglipText(scale, files, text_config))
    return _from_transformer(files, formats.read_siglip(config, file, pretraining))


def _load_vit(files: CheckpointFiles, config: dict[str, Any]) -> Pretrained:
    # An unknown model is refused before its weights are downloaded.
    model_type = str(config.get("model_type"))
    if model_type not in formats.VIT_FAMILIES:
        raise unsupported_error(files.name, f"the model type {model_type}")
    family = formats.VIT_FAMILIES[model_type]
    mean, std = _pixel_statistics(files, family.mean, family.std)
    weights = formats.read_vit(family, config, files.open_weights(), Pretraining(files.name, mean, std))
    return _from_transformer(files, weights)


def _pixel_statistics(
    files: CheckpointFiles, default_mean: PerChannel, default_std: PerChannel
) -> tuple[PerChannel, PerChannel]:
    """Return the mean and the standard deviation by which a checkpoint of transformers normalises pixels."""
    if files.is_local and not Path(files.name, PROCESSOR_FILE).exists():
        message = "%s has no %s. Its model type's usual pixel mean %s and std %s are used."
        warn(message, files.name, PROCESSOR_FILE, default_mean, default_std)
        return default_mean, default_std
    processor = formats.ProcessorConfig.model_validate(files.read_json(PROCESSOR_FILE))
    if not processor.do_normalize:
        return (0, 0, 0), (1, 1, 1)
    return processor.image_mean or default_mean, processor.image_std or default_std


def _from_transformer(files: CheckpointFiles, weights: TransformerWeights) -> Pretrained:
    if weights.width % weights.heads:
        raise unsupported_error(files.name, f"{weights.heads} heads in a width of {weights.width}")
    return Pretrained(files, weights.pretraining, weights, weights.tensors)
