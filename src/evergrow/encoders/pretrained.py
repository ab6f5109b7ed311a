"""Reading a backbone's files, for ONNX Runtime and PyTorch alike."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError

from evergrow.encoders import siglip_format, timm_format, transformers_format
from evergrow.encoders.mapped import read_apart
from evergrow.encoders.pretraining import Floats, Pretraining, Statistics
from evergrow.encoders.repository import CONFIG, PROCESSOR, WEIGHTS, Repository
from evergrow.encoders.text import SiglipText
from evergrow.encoders.weight_file import WeightFile, unsupported
from evergrow.encoders.weights import TransformerWeights
from evergrow.errors import BackboneError
from evergrow.utils.reporting import Progress, warn


@dataclass(frozen=True)
class Pretrained:
    """A backbone that has been read, and is not yet on a device."""

    repository: Repository
    pretraining: Pretraining
    weights: TransformerWeights | None
    """This is None for a model of timm's that is no plain ViT, which only PyTorch runs."""
    tensors: Callable[[], Iterable[Floats]]
    """Gives those that the features depend on, in a fixed order."""

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the tensors in float32. It stays the same when they are saved again, in whatever file."""
        whole = hashlib.sha256()
        for tensor in self.tensors():
            whole.update(repr(tensor.shape).encode())
            whole.update(read_apart(tensor).ravel().data)
        return whole.hexdigest()

    @cached_property
    def file_digest(self) -> str:
        """The SHA-256 of the weight file, by which benchmarks and some stored models know a backbone."""
        with self.repository.file(WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def load_pretrained(source: str, progress: Progress) -> Pretrained:
    """Read a folder, a name on the Hub, or name@revision. Raises BackboneError."""
    try:
        repository = Repository(source, progress)
        config = repository.json(CONFIG)
        return _from_timm(repository, config) if "architecture" in config else _from_transformers(repository, config)
    except ValidationError as error:
        first = error.errors()[0]
        raise BackboneError(
            f"The configuration of the backbone {source} is not valid at {first['loc'][0]}: {first['msg']}."
        ) from None
    except (OSError, SafetensorError) as error:
        raise BackboneError(f"The backbone {source} cannot be read: {error}. Download or copy it again.") from error


def _from_timm(repository: Repository, raw_config: dict[str, Any]) -> Pretrained:
    config = timm_format.TimmConfig.model_validate(raw_config)
    pretraining = Pretraining(repository.name, config.pretrained_cfg.mean, config.pretrained_cfg.std)
    file = WeightFile(repository.name, repository.file(WEIGHTS))
    if arguments := timm_format.plain_vit(config):
        return _transformer(repository, timm_format.read(arguments, file, pretraining))
    tensors = partial(file.tensors, without=config.pretrained_cfg.classifier_prefixes())
    return Pretrained(repository, pretraining, None, tensors)


def _from_transformers(repository: Repository, config: dict[str, Any]) -> Pretrained:
    name = repository.name
    if config.get("model_type") in siglip_format.MODEL_TYPES:
        return _siglip(repository, config)
    family = transformers_format.family_of(name, config)  # a variant is refused before its weights are downloaded
    pretraining = _pretraining(repository, family.mean, family.std)
    file = WeightFile(name, repository.file(WEIGHTS))
    return _transformer(repository, transformers_format.read(family, config, file, pretraining))


def _siglip(repository: Repository, config: dict[str, Any]) -> Pretrained:
    pretraining = replace(_pretraining(repository, *siglip_format.STATISTICS), resize="squash")
    file = WeightFile(repository.name, repository.file(WEIGHTS))
    if config["model_type"] == "siglip":
        text_config = siglip_format.SiglipConfig.model_validate(config.get("text_config") or {})
        tower = SiglipText(math.exp(file.take("logit_scale", 1)[0]), repository, text_config)
        pretraining = replace(pretraining, text_tower=tower)
    return _transformer(repository, siglip_format.read(config, file, pretraining))


def _pretraining(repository: Repository, usual_mean: Statistics, usual_std: Statistics) -> Pretraining:
    name, processor = repository.name, {}
    if repository.is_local and not Path(name, PROCESSOR).exists():
        warn(
            "%s has no %s. Its model type's usual pixel mean is %s, and std %s.", name, PROCESSOR, usual_mean, usual_std
        )
    else:
        processor = repository.json(PROCESSOR)
    return Pretraining(name, *transformers_format.statistics(processor, usual_mean, usual_std))


def _transformer(repository: Repository, weights: TransformerWeights) -> Pretrained:
    if weights.width % weights.heads:
        raise unsupported(repository.name, f"{weights.heads} heads in a width of {weights.width}")
    return Pretrained(repository, weights.pretraining, weights, weights.tensors)
