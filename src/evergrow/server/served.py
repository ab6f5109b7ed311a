"""The model that a server answers from. It takes up every change to its folder or file, whoever makes it."""

import errno
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from evergrow.classifier import Classifier
from evergrow.errors import ModelError, SettingsError, as_option
from evergrow.results import HistoryEntry
from evergrow.server.errors import UnavailableError
from evergrow.utils.files import is_exported, real_path
from evergrow.utils.reporting import Progress, warn
from evergrow.view import ModelView

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerOptions:
    """The arguments of `evergrow serve`, whose help describes them."""

    path: Path
    photos: Path | None = None
    read_only: bool = False
    recipe: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    device: str = "auto"
    precision: str = "auto"
    keeps_photos: bool = True
    collect: bool = False
    origins: Sequence[str] = ()
    label_studio: str | None = None


class ServedModel:
    """A model's folder, which may not exist yet, or an exported file. Creating this object loads the model.

    Attributes:
        path: The folder or file.
        name: The name that the page and a download use for the model.
        is_file: Whether it is an exported file.
        read_only: Whether the server may only predict.

    Raises:
        EvergrowError: The model cannot be served with these options.
    """

    def __init__(self, options: ServerOptions) -> None:
        self.options = options
        self.path = options.path.expanduser()
        self.is_file = is_exported(self.path)
        self.name = self.path.stem if self.is_file else real_path(self.path).name
        self.read_only = options.read_only or self.is_file
        if self.is_file:
            self._refuse_options_for_folders()

        self._lock = threading.Lock()
        self._classifier = self._load() if self.read_only else self._open_for_changes()
        assert self._classifier.repository
        self._repository = self._classifier.repository
        self._view = self._classifier.view()
        if not self._view.stamp:
            log.info("There is no model at %s yet. The first class that you teach creates it.", options.path)

    def current(self) -> ModelView:
        """Return the model as it is on disk now. That costs one `stat` unless it has changed.

        While the model is missing from its place, this is the one that was there last.
        """
        with self._lock:
            latest = self._classifier.latest()
            if latest is not self._classifier:
                self._view = latest.view()
                self._classifier = latest
            return self._view

    def require_learned(self) -> ModelView:
        """Return the current model. Raises ModelError if it has learned nothing."""
        model = self.current()
        if not model.has_learned:
            raise ModelError("The model has learned nothing yet. Add a class by name, or teach it photos.")
        return model

    def is_missing(self) -> bool:
        """Return whether the model has been moved or deleted while it was served."""
        return self._view.stamp is not None and self._repository.signature() is None

    def require_present(self) -> None:
        if self.is_missing():
            raise UnavailableError(
                f"The model {self.name} has been moved or deleted. The server still predicts, but it cannot learn "
                "until the model is back in its place. New labels wait in the inbox until then."
            )

    def require_writable(self) -> None:
        if self.read_only:
            raise HTTPException(403, "This server has --read-only or an exported file, so it changes nothing.")

    def history(self) -> list[HistoryEntry]:
        return self._repository.history() if self._repository.holds_model() else []

    def last_undone(self) -> HistoryEntry | None:
        return self._repository.last_undone() if self._repository.holds_model() else None

    def change(self, make_change: Callable[[Classifier], object], progress: Progress) -> Classifier:
        """Make a change in one transaction, and return the changed model. It is on disk and in effect by then."""
        with self._edit(progress) as classifier:
            self.require_present()  # or else this would start a new model
            make_change(classifier)
            self.require_present()
        self.current()
        return classifier

    def undo(self, steps: int, expected_stamp: str | None) -> ModelView:
        """Take back the last changes, as `Repository.undo` does, and return the model as it is afterwards."""
        self.require_learned()
        self.require_present()
        self._repository.undo(steps, expected_stamp)
        return self.current()

    def redo(self, expected_stamp: str | None) -> ModelView:
        """Take back the last undo, as `Repository.redo` does, and return the model as it is afterwards."""
        self.require_learned()
        self.require_present()
        self._repository.redo(expected_stamp)
        return self.current()

    def _edit(self, progress: Progress) -> AbstractContextManager[Classifier]:
        options = self.options
        return Classifier.edit(
            self.path,
            options.recipe,
            device=options.device,
            precision=options.precision,
            progress=progress,
            **options.settings,
        )

    def _load(self) -> Classifier:
        options = self.options
        backbone = options.settings.get("backbone")
        return Classifier.load(
            self.path, backbone=backbone, device=options.device, precision=options.precision, progress=True
        )

    def _open_for_changes(self) -> Classifier:
        """Begin a transaction and change nothing. That refuses a place or settings that no change could use."""
        try:
            with self._edit(Progress(shown=True)) as classifier:
                return classifier
        except ModelError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
            warn("%s", error)
            return self._load()  # on a full disk, the model can still predict

    def _refuse_options_for_folders(self) -> None:
        options = self.options
        given = [name for name in options.settings if name != "backbone"]
        if options.recipe:
            given.insert(0, "recipe")
        if options.photos and not options.collect:
            given.insert(0, "photos")
        if given:
            raise SettingsError(
                f"{self.path} always runs with the settings that it was exported with. "
                f"Leave {' and '.join(map(as_option, given))} out, or name the model's folder."
            )
