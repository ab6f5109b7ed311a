"""Finding a model's backbone, when it is first needed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from evergrow.encoders.pretrained import load_pretrained
from evergrow.encoders.repository import cached_commits
from evergrow.errors import BackboneError, option
from evergrow.model.loaded_backbone import LoadedBackbone
from evergrow.recipes.settings import ModelSettings
from evergrow.storage.records import BackboneRecord, Preprocessing
from evergrow.utils.hardware import Hardware
from evergrow.utils.hub import split_revision
from evergrow.utils.progress import Progress


class Expected(NamedTuple):
    """What a model was trained on."""

    place: object
    backbone: BackboneRecord
    preprocessing: Preprocessing


_in_use: WeakValueDictionary[object, LoadedBackbone] = WeakValueDictionary()
_kept: list[LoadedBackbone] = []
"""The last backbone that a transaction used stays loaded for the next."""


@dataclass
class BackboneLoader:
    """All states of one model have one loader. With `shared`, it takes a backbone that this process has loaded."""

    settings: ModelSettings
    hardware: Hardware
    progress: Progress
    expected: Expected | None = None
    shared: bool = False
    _loaded: LoadedBackbone | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy finds the same backbone again."""
        return BackboneLoader, (self.settings, self.hardware, self.progress, self.known, True)

    @property
    def known(self) -> Expected | None:
        """A backbone that has been loaded is known best: by its tensors, and by the revision that had them."""
        if not self._loaded:
            return self.expected
        place = self.expected.place if self.expected else "The model"
        return Expected(place, self._loaded.record, self._loaded.preprocessing)

    def load(self, meanwhile: Callable[[LoadedBackbone], object] = id) -> LoadedBackbone:
        """`meanwhile` may prepare a backbone while its weights are being hashed. Raises BackboneError."""
        if self._loaded:
            return self._loaded
        if expected := self.expected:
            in_use = self.shared and _in_use.get(self._key(expected.backbone, expected.preprocessing))
            loaded = in_use or self._find(expected, meanwhile)
        else:
            found = load_pretrained(self.settings.backbone, self.progress)
            loaded = LoadedBackbone(found, self.settings.preprocessing(found.pretraining), self.hardware)
        for record in (loaded.record, *([expected.backbone] if expected else [])):
            _in_use.setdefault(self._key(record, loaded.preprocessing), loaded)
        if self.shared:
            _kept[:] = [loaded]
        self._loaded = loaded
        return loaded

    def _key(self, record: BackboneRecord, preprocessing: Preprocessing) -> object:
        return record.name, record.fingerprint, preprocessing, self.hardware

    def _find(self, expected: Expected, meanwhile: Callable[[LoadedBackbone], object]) -> LoadedBackbone:
        """Take the first revision that has the expected weights, so a new commit upstream locks no model out."""
        own, errors, tried = expected.backbone, [], set()
        for source in self._sources(own):
            try:
                pretrained = load_pretrained(source, self.progress)
            except BackboneError as error:
                errors.append(error)
                continue
            if pretrained.repository.pinned not in tried:
                tried.add(pretrained.repository.pinned)
                candidate = LoadedBackbone(pretrained, expected.preprocessing, self.hardware)
                with ThreadPoolExecutor(1) as pool, suppress(Exception):  # a fault comes again if this is the one
                    found = pool.submit(
                        getattr, pretrained, "file_digest" if own.fingerprint_of == "file" else "fingerprint"
                    )
                    meanwhile(candidate)
                if found.result() == own.fingerprint:
                    return candidate
        raise self._mismatch(expected) if tried else errors[0]

    def _sources(self, own: BackboneRecord) -> Iterator[str]:
        name, asked = split_revision(self.settings.backbone)
        if own.revision:
            yield f"{name}@{own.revision}"
        if own.revision or not asked:
            yield from (f"{name}@{commit}" for commit in cached_commits(name))
        yield self.settings.backbone

    def _mismatch(self, expected: Expected) -> BackboneError:
        own, (name, _) = expected.backbone, split_revision(self.settings.backbone)
        if name != own.name:
            return BackboneError(
                f"{expected.place} was trained on {own.name}, and a model cannot change its backbone. "
                f"{name} is another one. Leave {option('backbone')} out, or rebuild the model on it."
            )
        return BackboneError(
            f"The backbone {name} no longer has the weights that {expected.place} was trained on, "
            f"whose SHA-256 starts {own.fingerprint[:16]}. Give {option('backbone')} a copy of the original or "
            "NAME@REVISION, or start a new model."
        )
