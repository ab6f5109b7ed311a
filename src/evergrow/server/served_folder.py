"""A model's folder on a server, which may change it."""

import errno
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict
from typing import Any

from evergrow.classifier import Classifier
from evergrow.encoders.hardware import choose_hardware
from evergrow.errors import ModelError
from evergrow.model.loaded import LoadedModel
from evergrow.model.opening import open_model
from evergrow.server.overview import overview
from evergrow.server.served import Download, Options, Served
from evergrow.storage.folder import MANIFEST, ModelFolder
from evergrow.storage.history import history
from evergrow.storage.repository import Repository
from evergrow.storage.snapshot import zipped
from evergrow.utils.files import SNAPSHOT_SUFFIX
from evergrow.utils.reporting import Progress, warn

log = logging.getLogger(__name__)


class ServedFolder(Served[LoadedModel]):
    def __init__(self, options: Options) -> None:
        """Load the model, if there is one yet. Raises whatever would stop it from being served."""
        self._options, self.folder = options, ModelFolder(options.path)
        super().__init__(self.folder.real_path.name, self.folder.path / MANIFEST, options.read_only)
        self._untaught: LoadedModel | None = None
        self._hardware = choose_hardware(options.device, options.precision)
        if options.read_only:
            self.folder.manifest()
        else:
            self._check_editing()
        if not self.current(Progress(shown=True)):
            log.info("There is no model at %s yet. The first class that you teach creates it.", options.path)

    def for_embeddings(self) -> LoadedModel | None:
        return self.current() or self._untaught

    def change(self, make: Callable[[Classifier], object], progress: Progress) -> dict[str, Any]:
        """Make a change in the one transaction, and say what it did. It is on disk and in effect when this returns."""
        with ExitStack() as held:
            with self._editing(progress) as classifier:
                self.require_present()  # or else this would start a new model
                make(classifier)
                self.require_present()
                held.enter_context(self.folder.locked())  # so the state that is read back is this change's
            stamp = self.required().model.stamp
        review = asdict(classifier.review) if classifier.review else {}
        return review | {"classes": classifier.classes, "warnings": classifier.warnings, "stamp": stamp}

    def undo(self, steps: int, stamp: str | None) -> None:
        """With a `stamp`, refuse if the model is no longer in that state, so that no one else's change is undone."""
        self.required()
        self.require_present()
        Repository(self.folder.path).undo(steps, stamp)
        self.current()

    def overview(self, model: LoadedModel) -> dict[str, Any]:
        head = model.model.head
        changes = [] if self.is_missing() else history(self.folder.summaries())
        return overview(model, changes, bool(head and head.has_texts()), model.model.exposed_classes())

    def download(self) -> Download:
        return Download(SNAPSHOT_SUFFIX, "application/zip", zipped(self.required().state_to_save(), self.name))

    def _check_editing(self) -> None:
        """Refuse a place or settings that no change could use. A full disk is not refused: the model still predicts."""
        try:
            with self._editing(Progress(shown=True)) as new:
                if not new._loaded.model.stamp and new._loaded.can_embed:
                    self._untaught = new._loaded
        except ModelError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
            warn("%s", error)

    def _editing(self, progress: Progress) -> AbstractContextManager[Classifier]:
        options = self._options
        hardware = {"device": options.device, "precision": options.precision}
        arguments: dict[str, Any] = {**options.settings, **hardware}
        return Classifier.edit(options.path, options.recipe, progress=progress, **arguments)

    def _read(self, progress: Progress) -> LoadedModel:
        backbone = self._options.settings.get("backbone")
        model = open_model(Repository(self.folder.path), self._hardware, progress, backbone=backbone, shared=True)
        _ = model.load().scorer
        return model
