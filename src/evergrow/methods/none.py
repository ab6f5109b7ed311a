"""The frozen backbone's own features."""

from typing import Any

from evergrow.methods.base import PlainMethod


class Frozen(PlainMethod):
    trains = False

    @classmethod
    def training_budget(cls, settings: Any, classes: int, share: float) -> None:
        return None
