"""An image classifier that keeps learning new classes, without needing the old images.

Start with `Classifier`. The public interface is the names in `__all__` of this package, of `evergrow.sklearn` and of
`evergrow.extend`. All other modules are internal.
"""

import logging
from typing import TYPE_CHECKING

from evergrow.errors import (
    BackboneError,
    DataError,
    EvergrowError,
    ImageError,
    LanguageError,
    ModelError,
    SettingsError,
    TrainingError,
)
from evergrow.results import (
    Audit,
    Candidate,
    Confusion,
    Evaluation,
    Example,
    Export,
    HistoryEntry,
    Mistake,
    Prediction,
    Preview,
    Review,
    Suspect,
)

__all__ = [
    "Audit",
    "BackboneError",
    "Candidate",
    "Classifier",
    "Confusion",
    "DataError",
    "Evaluation",
    "EvergrowError",
    "Example",
    "Export",
    "HistoryEntry",
    "ImageError",
    "LanguageError",
    "Mistake",
    "ModelError",
    "Prediction",
    "Preview",
    "Review",
    "SettingsError",
    "Suspect",
    "TrainingError",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from evergrow.classifier import Classifier
else:

    def __getattr__(name: str) -> type:
        """Import `Classifier` on first use. Its dependencies are slow to load, and `evergrow --help` needs none."""
        if name != "Classifier":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from evergrow.classifier import Classifier

        return Classifier
