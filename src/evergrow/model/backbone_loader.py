"""Finding a model's backbone when it is first needed, and checking that it has the right weights."""

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.hardware import settle_precision
from evergrow.encoders.pretrained import Pretrained, find_pretrained, load_pretrained
from evergrow.errors import BackboneError, as_option
from evergrow.recipes.recipe import Recipe
from evergrow.storage.schema import BackboneRecord, Preprocessing
from evergrow.utils.hardware import Hardware
from evergrow.utils.hub import split_revision
from evergrow.utils.reporting import Progress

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
        hardware: What the user has chosen. The loaded backbone has the precision that it really runs in.
        expected: The backbone that a stored model needs. It is None for a new model.
        shared: Whether to reuse a backbone that another model of this process has loaded.
    """

    recipe: Recipe
    hardware: Hardware
    progress: Progress
    expected: ExpectedBackbone | None = None
    shared: bool = False
    _loaded: LoadedBackbone | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle the loader without its backbone. The copy loads the same one again when it needs it."""
        return BackboneLoader, (self.recipe, self.hardware, self.progress, self.known, True)

    @property
    def known(self) -> ExpectedBackbone | None:
        """The best description of the backbone so far. Loading adds its revision and the hash of its tensors."""
        if not self._loaded:
            return self.expected
        place = self.expected.place if self.expected else "The model"
        return ExpectedBackbone(place, self._loaded.record, self._loaded.preprocessing)

    def load(self) -> LoadedBackbone:
        """Return the backbone. Raises BackboneError."""
        if self._loaded:
            return self._loaded
        expected = self.expected
        if not expected:
            pretrained = load_pretrained(self.recipe.model.backbone, self.progress)
            backbone = self._on_hardware(pretrained, self.recipe.model.preprocessing(pretrained.pretraining))
        else:
            key = self._key(expected.record, expected.preprocessing)
            in_use = _loaded_backbones.get(key) if self.shared else None
            backbone = in_use or self._find(expected)
            _loaded_backbones.setdefault(key, backbone)
        _loaded_backbones.setdefault(self._key(backbone.record, backbone.preprocessing), backbone)
        if self.shared:
            _last_shared[:] = [backbone]
        self._loaded = backbone
        return backbone

    def _key(self, record: BackboneRecord, preprocessing: Preprocessing) -> object:
        return record.name, record.fingerprint, preprocessing, self.hardware, self.recipe.is_frozen

    def _on_hardware(self, pretrained: Pretrained, preprocessing: Preprocessing) -> LoadedBackbone:
        is_frozen_transformer = self.recipe.is_frozen and pretrained.weights is not None
        return LoadedBackbone(pretrained, preprocessing, settle_precision(self.hardware, is_frozen_transformer))

    def _find(self, expected: ExpectedBackbone) -> LoadedBackbone:
        pretrained = find_pretrained(expected.record, self.recipe.model.backbone, self.progress)
        if not pretrained:
            raise self._mismatch_error(expected)
        return self._on_hardware(pretrained, expected.preprocessing)

    def _mismatch_error(self, expected: ExpectedBackbone) -> BackboneError:
        name, _ = split_revision(self.recipe.model.backbone)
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
