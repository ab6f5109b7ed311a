"""Gathering the images of many requests into batches, which one thread classifies."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from evergrow.data.images.boxes import Region
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.sketches import Sketches
from evergrow.errors import ImageError
from evergrow.heads.arrays import Rows
from evergrow.model.prediction import PredictionOptions, predict_embeddings
from evergrow.model.predictor import Predictor
from evergrow.results import Prediction
from evergrow.server.refusals import BusyError
from evergrow.utils.reporting import Progress

MOST_WAITING = 256


@dataclass(frozen=True)
class Classified:
    prediction: Prediction
    embedding: Rows
    sketch: Sketches
    model: Predictor


@dataclass(frozen=True)
class _Item:
    model: Predictor
    image: ImageBytes | Region
    question: PredictionOptions
    result: Future[Classified | ImageError] = field(default_factory=Future)


class Batcher:
    """It never waits for more images: a batch is whatever came while the last one ran."""

    def __init__(self, observe: Callable[[int], None]) -> None:
        self._observe = observe
        self._waiting: deque[_Item] = deque()
        self._arrival, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, name="predictions", daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(
        self, model: Predictor, images: Sequence[ImageBytes | Region], question: PredictionOptions
    ) -> list[Future[Classified | ImageError]]:
        """All these images are answered by this state of the model, whatever changes come meanwhile."""
        items = [_Item(model, image, question) for image in images]
        with self._arrival:
            if len(self._waiting) + len(items) > MOST_WAITING:
                raise BusyError(f"{len(self._waiting)} images are waiting already. Try again in a moment.")
            self._waiting.extend(items)
            self._arrival.notify()
        return [item.result for item in items]

    def close(self) -> None:
        with self._arrival:
            self._is_closed = True
            self._arrival.notify()
        self._thread.join()

    def _work(self) -> None:
        while items := self._take():
            model = items[0].model
            items = [item for item in items if item.result.set_running_or_notify_cancel()]
            try:
                self._classify(model, items)
            except Exception as error:  # it belongs to these requests, and the next ones may fare better
                for item in (item for item in items if not item.result.done()):
                    item.result.set_exception(error)

    def _take(self) -> list[_Item]:
        """Wait for images, and return a batch of those for one model. Return none once the batcher is closed."""
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return []
            items = [self._waiting.popleft()]
            model = items[0].model
            while self._waiting and self._waiting[0].model is model and len(items) < model.encoder.batch_size:
                items.append(self._waiting.popleft())
            return items

    def _classify(self, model: Predictor, items: Sequence[_Item]) -> None:
        for batch in model.encoder.batches([item.image for item in items], Progress(), "Predicting"):
            for index, error in batch.errors.items():
                items[index].result.set_result(error)
            read, embeddings, blank = [items[index] for index in batch.indices], batch.embeddings, batch.blank
            for question in {item.question for item in read}:
                rows = [row for row, item in enumerate(read) if item.question == question]
                predictions = predict_embeddings(
                    model, embeddings[rows], blank[rows], [read[row].image for row in rows], question
                )
                self._observe(len(predictions))
                for row, prediction in zip(rows, predictions, strict=True):
                    read[row].result.set_result(
                        Classified(prediction, embeddings[row].copy(), batch.sketches[row], model)
                    )
