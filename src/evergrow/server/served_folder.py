"""A model's folder on a server, which may change it."""

import io
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evergrow.classifier import Classifier, model_of
from evergrow.data.filing import folder_name
from evergrow.errors import ModelError
from evergrow.heads.base import TextHead
from evergrow.heads.means import MeansHead
from evergrow.model.model import Model
from evergrow.server.library import Library
from evergrow.server.overview import overview
from evergrow.server.served import Download, Options, Served
from evergrow.storage.folder import MANIFEST, ModelFolder
from evergrow.storage.history import history
from evergrow.training.hardware import choose_hardware
from evergrow.utils.progress import Progress


class ServedFolder(Served[Model]):
    def __init__(self, options: Options) -> None:
        """Load the model, if there is one yet. Raises whatever would stop it from being served."""
        self._options, self.folder = options, ModelFolder(options.path)
        super().__init__(self.folder.real_path.name, self.folder.path / MANIFEST, options.read_only)
        self.library = Library(options.photos, self.folder) if options.photos else None
        self._hardware = choose_hardware(options.device, options.precision)
        self._coming: Model | None = None
        """A change of ours is about to commit this, so it need not be read back."""
        if options.read_only:
            self.folder.manifest()
        else:
            with self._editing(Progress(shown=True)):  # it refuses a place or settings that no change could use
                pass
        self.current(Progress(shown=True))

    def change(self, make: Callable[[Classifier], object], progress: Progress) -> dict[str, Any]:
        """Make a change in the one transaction, and say what it did. It is on disk and in effect when this returns."""
        with self._editing(progress) as classifier:
            make(classifier)
            _ = (model := model_of(classifier)).load().predictor
            self._coming = model
        self.current()
        review = asdict(classifier.review) if classifier.review else {}
        return review | {"classes": classifier.classes, "warnings": classifier.warnings, "stamp": model.stamp}

    def undo(self, steps: int, stamp: str | None) -> None:
        """With a `stamp`, refuse if the model is no longer in that state, so that no one else's change is undone."""
        self.required()
        with self.folder.locked():
            if stamp and stamp != self.folder.manifest().stamp:
                raise ModelError("The model has changed meanwhile, so nothing was undone. Look at its history again.")
            self.folder.undo(steps)
        self.current()

    def overview(self, model: Model) -> dict[str, Any]:
        head = model.learner.head
        reads_names = isinstance(head, TextHead) and head.has_texts()
        return overview(model, history(self.folder), reads_names, head.nearest if isinstance(head, MeansHead) else None)

    def download(self) -> Download:
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            self.required().save(Path(folder))
            for file in Path(folder).glob("[!.]*"):
                archive.write(file, f"{folder_name(self.name)}/{file.name}")
        return Download(".zip", "application/zip", content.getvalue())

    def _editing(self, progress: Progress) -> AbstractContextManager[Classifier]:
        options = self._options
        hardware = {"device": options.device, "precision": options.precision}
        arguments: dict[str, Any] = {**options.settings, **hardware}
        return Classifier.edit(options.path, options.recipe, progress=progress, **arguments)

    def _read(self, progress: Progress) -> Model:
        stamp, backbone = self.folder.manifest().stamp, self._options.settings.get("backbone")
        model = next((model for model in (self._coming, self._model) if model and model.stamp == stamp), None)
        model = model or Model.open(self.folder, backbone, self._hardware, progress, shared=True)
        _ = model.load().predictor
        if self.library:
            self.library.follow(self._model, model)
        return model
