"""The model that a server answers from. It follows its folder, whoever changes that."""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evergrow.classifier import Classifier, model_of
from evergrow.errors import ModelError
from evergrow.model.model import Model
from evergrow.server.library import Library
from evergrow.storage.folder import MANIFEST, ModelFolder
from evergrow.training.hardware import choose_hardware
from evergrow.utils.progress import Progress


@dataclass(frozen=True)
class Options:
    """What `evergrow serve` was started with."""

    path: Path
    photos: Path | None = None
    read_only: bool = False
    recipe: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    device: str = "auto"
    precision: str = "auto"


class ServedModel:
    def __init__(self, options: Options) -> None:
        """Load the model, if there is one yet. Raises whatever would stop it from being served."""
        self.options, self.folder = options, ModelFolder(options.path)
        self.library = Library(options.photos, self.folder) if options.photos else None
        self._hardware = choose_hardware(options.device, options.precision)
        self._lock = threading.Lock()
        self._model: Model | None = None
        self._coming: Model | None = None
        """A change of ours is about to commit this, so it need not be read back."""
        self._signature: object = None
        if options.read_only:
            self.folder.manifest()
        else:
            with self._editing(Progress(shown=True)):  # it refuses a place or settings that no change could use
                pass
        self.current(Progress(shown=True))

    def current(self, progress: Progress | None = None) -> Model | None:
        """Give the model that the folder holds now, ready to predict. That costs one `stat` unless it has changed."""
        with self._lock:
            if (signature := self._signature_now()) != self._signature:
                earlier, self._model = self._model, self._read(progress or Progress()) if signature else None
                self._signature = signature
                if self.library and self._model:
                    self.library.follow(earlier, self._model)
            return self._model

    def required(self) -> Model:
        if not (model := self.current()):
            raise ModelError("The model has learned nothing yet. Add a class by name, or teach it photos.")
        return model

    def change(self, make: Callable[[Classifier], object], progress: Progress) -> Classifier:
        """Make a change in the one transaction. It is on disk and in effect when this returns."""
        with self._editing(progress) as classifier:
            make(classifier)
            _ = (model := model_of(classifier)).load().predictor
            self._coming = model
        self.current()
        return classifier

    def undo(self, steps: int, stamp: str | None) -> None:
        """With a `stamp`, refuse if the model is no longer in that state, so that no one else's change is undone."""
        self.required()
        with self.folder.locked():
            if stamp and stamp != self.folder.manifest().stamp:
                raise ModelError("The model has changed meanwhile, so nothing was undone. Look at its history again.")
            self.folder.undo(steps)
        self.current()

    def _editing(self, progress: Progress) -> AbstractContextManager[Classifier]:
        options = self.options
        hardware = {"device": options.device, "precision": options.precision}
        arguments: dict[str, Any] = {**options.settings, **hardware}
        return Classifier.edit(options.path, options.recipe, progress=progress, **arguments)

    def _read(self, progress: Progress) -> Model:
        stamp = self.folder.manifest().stamp
        if known := next((model for model in (self._coming, self._model) if model and model.stamp == stamp), None):
            return known
        model = Model.open(self.folder, self.options.settings.get("backbone"), self._hardware, progress, shared=True)
        _ = model.load().predictor
        return model

    def _signature_now(self) -> object:
        """A commit replaces the manifest with another file."""
        try:
            status = (self.folder.path / MANIFEST).stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
