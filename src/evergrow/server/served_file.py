"""An exported file on a server, which only predicts."""

from typing import Any

from evergrow.classifier import Classifier
from evergrow.export.runtime import refuse_options
from evergrow.model.predictor import Predictor
from evergrow.server.overview import overview
from evergrow.server.served import Download, Options, Served
from evergrow.utils.reporting import Progress


class ServedFile(Served[Predictor]):
    def __init__(self, options: Options) -> None:
        """Raises whatever would stop the file from being served."""
        self._options, self._file = options, options.path.expanduser()
        settings = dict.fromkeys(options.settings.keys() - {"backbone"}, True)
        refuse_options(self._file, photos=options.photos and not options.collect, recipe=options.recipe, **settings)
        super().__init__(self._file.stem, self._file, read_only=True)
        if not self.current():
            self._read(Progress())  # that says why there is no file

    def overview(self, model: Predictor) -> dict[str, Any]:
        return overview(model)

    def download(self) -> Download:
        self.require_present()
        return Download(self._file.suffix, "application/octet-stream", self._file)

    def _read(self, progress: Progress) -> Predictor:
        options = self._options
        backbone = options.settings.get("backbone")
        return Classifier.load(
            self._file, backbone=backbone, device=options.device, precision=options.precision
        )._predictor
