"""An exported file on a server, which only predicts and needs no PyTorch."""

from typing import Any

from evergrow.export.runtime import ExportedModel
from evergrow.export.session import refuse_settings
from evergrow.server.overview import overview
from evergrow.server.served import Download, Options, Served
from evergrow.utils.files import EXPORT_SUFFIX
from evergrow.utils.progress import Progress


class ServedFile(Served[ExportedModel]):
    def __init__(self, options: Options) -> None:
        """Raises whatever would stop the file from being served."""
        others = {"photos": options.photos, "recipe": options.recipe} | dict.fromkeys(options.settings, True)
        refuse_settings(options.path, options.device, options.precision, **others)
        self._file = options.path.expanduser()
        super().__init__(self._file.stem, self._file, read_only=True)
        self.required()

    def required(self) -> ExportedModel:
        return self.current() or ExportedModel(self._file)  # that says why the file is gone

    def overview(self, model: ExportedModel) -> dict[str, Any]:
        return overview(model)

    def download(self) -> Download:
        self.required()
        return Download(EXPORT_SUFFIX, "application/octet-stream", self._file)

    def _read(self, progress: Progress) -> ExportedModel:
        return ExportedModel(self._file)
