"""Finding a model's backbone when it is first needed, and checking that it has the right weights."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.checkpoint_files import cached_commits
from evergrow.encoders.pretrained import Pretrained, load_pretrained
from evergrow.errors import BackboneError, as_option
from evergrow.recipes.settings import ModelSettings
from evergrow.storage.schema import BackboneRecord, Preprocessing
from evergrow.utils.hardware import Hardware
from evergrow.utils.hub import split_revision
from evergrow.utils.reporting import Progress

Preparation = Callable[[LoadedBackbone], object]

_loaded_backbones: WeakValueDictionary[object, LoadedBackbone] = WeakValueDictionary()
"""Every backbone that some model of this process still uses."""

_last_shared: list[LoadedBackbone] = []
"""A strong reference to the last shared backbone, which keeps it loaded from one `Classifier.edit` to the next."""


class ExpectedBackbone(NamedTuple):
    """The backbone that a model was trained on. `place` is how error messages refer to the model."""

    place: object
    record: BackboneRecord
    preprocessing: Preprocessing


@dataclass
class BackboneLoader:
    """Loads a backbone once, for all states of one model.

    Attributes:
        expected: The backbone that a stored model needs. It is None for a new model.
        shared: Whether to reuse a backbone that another model of this process has loaded.
    """

    settings: ModelSettings
    hardware: Hardware
    progress: Progress
    expected: ExpectedBackbone | None = None
    shared: bool = False
    _loaded: LoadedBackbone | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle the loader without its backbone. The copy loads the same one again when it needs it."""
        return BackboneLoader, (self.settings, self.hardware, self.progress, self.known, True)

    @property
    def known(self) -> ExpectedBackbone | None:
        """The best description of the backbone so far. Loading adds its revision and the hash of its tensors."""
        if not self._loaded:
            return self.expected
        place = self.expected.place if self.expected else "The model"
        return ExpectedBackbone(place, self._loaded.record, self._loaded.preprocessing)

    def load(self, meanwhile: Preparation | None = None) -> LoadedBackbone:
        """Return the backbone. Raises BackboneError.

        Args:
            meanwhile: Slow work on the backbone that can start while its weights are still being hashed.
        """
        if self._loaded:
            return self._loaded
        expected = self.expected
        if not expected:
            pretrained = load_pretrained(self.settings.backbone, self.progress)
            backbone = LoadedBackbone(pretrained, self.settings.preprocessing(pretrained.pretraining), self.hardware)
        else:
            key = self._key(expected.record, expected.preprocessing)
            in_use = _loaded_backbones.get(key) if self.shared else None
            backbone = in_use or self._find(expected, meanwhile)
            _loaded_backbones.setdefault(key, backbone)
        _loaded_backbones.setdefault(self._key(backbone.record, backbone.preprocessing), backbone)
        if self.shared:
            _last_shared[:] = [backbone]
        self._loaded = backbone
        return backbone

    def _key(self, record: BackboneRecord, preprocessing: Preprocessing) -> object:
        return record.name, record.fingerprint, preprocessing, self.hardware

    def _find(self, expected: ExpectedBackbone, meanwhile: Preparation | None) -> LoadedBackbone:
        """Return the first revision that has the expected weights. A new commit on the Hub then locks no model out."""
        errors = []
        tried = set()
        for source in self._sources(expected.record):
            try:
                pretrained = load_pretrained(source, self.progress)
            except BackboneError as error:
                errors.append(error)
                continue
            if pretrained.files.pinned_source in tried:
                continue
            tried.add(pretrained.files.pinned_source)
            candidate = LoadedBackbone(pretrained, expected.preprocessing, self.hardware)
            with ThreadPoolExecutor(1) as pool:
                fingerprint = pool.submit(_fingerprint, pretrained, expected.record)
                if meanwhile:
                    # The candidate may be the wrong backbone. If it is the right one, the error comes again later.
                    with suppress(Exception):
                        meanwhile(candidate)
            if fingerprint.result() == expected.record.fingerprint:
                return candidate
        if tried:
            raise self._mismatch_error(expected)
        raise errors[0]

    def _sources(self, record: BackboneRecord) -> Iterator[str]:
        """Yield the places to try: the recorded revision, any other in the cache, and what the recipe names."""
        name, requested_revision = split_revision(self.settings.backbone)
        if record.revision:
            yield f"{name}@{record.revision}"
        if record.revision or not requested_revision:
            for commit in cached_commits(name):
                yield f"{name}@{commit}"
        yield self.settings.backbone

    def _mismatch_error(self, expected: ExpectedBackbone) -> BackboneError:
        name, _ = split_revision(self.settings.backbone)
        if name != expected.record.name:
            return BackboneError(
                f"{expected.place} was trained on {expected.record.name}, and a model cannot change its backbone. "
                f"{name} is another one. Leave {as_option('backbone')} out, or rebuild the model on it."
            )
        return BackboneError(
            f"The backbone {name} no longer has the weights that {expected.place} was trained on, "
            f"whose SHA-256 starts {expected.record.fingerprint[:16]}. Use {as_option('backbone')} to name a copy "
            "of the original or NAME@REVISION, or start a new model."
        )


def _fingerprint(pretrained: Pretrained, record: BackboneRecord) -> str:
    """Compute the kind of hash that the record has. Models of format 1 recorded that of the weight file."""
    return pretrained.file_digest if record.fingerprint_of == "file" else pretrained.fingerprint
