"""Finding and loading a model's backbone, when it is first needed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch

from evergrow.backbones.pretrained import Pretrained, load_pretrained
from evergrow.backbones.repository import cached_commits
from evergrow.errors import BackboneError
from evergrow.model.recipe import ModelSettings
from evergrow.storage.records import BackboneRecord, Preprocessing
from evergrow.training.features import FeatureExtractor
from evergrow.training.hardware import Hardware, needing_memory
from evergrow.utils.hub import split_revision
from evergrow.utils.progress import Progress


class Expected(NamedTuple):
    """What the model in a folder was trained on."""

    folder: Path
    backbone: BackboneRecord
    preprocessing: Preprocessing


@dataclass(frozen=True)
class LoadedBackbone:
    extractor: FeatureExtractor
    record: BackboneRecord


_in_use: WeakValueDictionary[object, LoadedBackbone] = WeakValueDictionary()
_kept: list[LoadedBackbone] = []
"""The last backbone that a transaction used stays loaded for the next."""


@dataclass(frozen=True)
class BackboneLoader:
    """All states of one model have one loader. With `shared`, it takes a backbone that this process has loaded."""

    settings: ModelSettings
    hardware: Hardware
    progress: Progress
    expected: Expected | None = None
    shared: bool = False

    @property
    def is_loaded(self) -> bool:
        return "loaded" in vars(self)

    @cached_property
    def loaded(self) -> LoadedBackbone:
        """Raises BackboneError, or SettingsError where the backbone does not suit the settings or the device."""
        expected = self.expected
        loaded = _in_use.get(self._key(expected.backbone, expected.preprocessing)) if expected and self.shared else None
        loaded = loaded or (self._find(expected) if expected else self._build(self._read(self.settings.backbone)))
        for record in (loaded.record, *([expected.backbone] if expected else [])):
            _in_use[self._key(record, loaded.extractor.preprocessing)] = loaded
        if self.shared:
            _kept[:] = [loaded]
        return loaded

    def _key(self, record: BackboneRecord, preprocessing: Preprocessing) -> object:
        return record.name, record.fingerprint, preprocessing, self.hardware

    def _find(self, expected: Expected) -> LoadedBackbone:
        """Take the first revision that has the expected weights, so a new commit upstream locks no model out."""
        own, errors, tried = expected.backbone, [], set()
        for source in self._sources(own):
            try:
                pretrained = self._read(source)
            except BackboneError as error:
                errors.append(error)
                continue
            if pretrained.repository.pinned in tried:
                continue
            tried.add(pretrained.repository.pinned)
            is_same_name = pretrained.repository.name == own.name
            # Building beside the hashing saves time where they will agree, and would blame the image size where not.
            if own.fingerprint_of == "tensors" and is_same_name and len(tried) == 1:
                if (loaded := self._build(pretrained)).record.fingerprint == own.fingerprint:
                    return loaded
            elif own.fingerprint == (
                pretrained.file_digest if own.fingerprint_of == "file" else pretrained.fingerprint
            ):
                return self._build(pretrained)
        raise self._mismatch(expected) if tried else errors[0]

    def _sources(self, own: BackboneRecord) -> Iterator[str]:
        name, asked = split_revision(self.settings.backbone)
        if own.revision:
            yield f"{name}@{own.revision}"
        if own.revision or not asked:
            yield from (f"{name}@{commit}" for commit in cached_commits(name))
        yield self.settings.backbone

    def _read(self, source: str) -> Pretrained:
        return load_pretrained(source, self.progress)

    @torch.inference_mode(False)  # tensors made in a caller's inference mode could never be trained with
    @needing_memory("the backbone")
    def _build(self, pretrained: Pretrained) -> LoadedBackbone:
        settings, hardware = self.settings, self.hardware
        with ThreadPoolExecutor(1) as pool:
            fingerprint = pool.submit(lambda: pretrained.fingerprint)
            portable = hardware.portable or hardware.int8  # packing is wasted on weights that are about to be rounded
            backbone = pretrained.build(settings.image_size, hardware.device, hardware.dtype, portable)
        repository = pretrained.repository
        record = BackboneRecord(name=repository.name, revision=repository.revision, fingerprint=fingerprint.result())
        preprocessing = self.expected.preprocessing if self.expected else settings.preprocessing(backbone.pretraining)
        extractor = FeatureExtractor(backbone, preprocessing, hardware.ranks)
        return LoadedBackbone(extractor.quantised() if hardware.int8 else extractor, record)

    def _mismatch(self, expected: Expected) -> BackboneError:
        own, (name, _) = expected.backbone, split_revision(self.settings.backbone)
        if name != own.name:
            return BackboneError(
                f"{expected.folder} was trained on {own.name}, and a model cannot change its backbone. "
                f"{name} is another one. Leave --backbone out, or start a new model with it."
            )
        return BackboneError(
            f"The backbone {name} no longer has the weights that {expected.folder} was trained on, "
            f"whose SHA-256 starts {own.fingerprint[:16]}. Give --backbone a copy of the original or NAME@REVISION, "
            "or start a new model."
        )
