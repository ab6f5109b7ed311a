"""The frozen backbone's own features."""

from typing import Any

from evergrow.backbones.base import Backbone
from evergrow.methods.base import Encoder, SharedMethod


class Frozen(SharedMethod):
    @classmethod
    def training_budget(cls, settings: Any, classes: int, share: float) -> None:
        return None

    def encoder(self, backbone: Backbone) -> Encoder:
        return backbone.features
