"""The thread that predicts. It gathers the images of concurrent requests into batches."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from evergrow.data.images.inputs import ImageSource
from evergrow.errors import ImageError
from evergrow.server.errors import UnavailableError
from evergrow.view import ImageResult, ModelView, PredictionOptions, ScoredImage

MAX_WAITING = 256

Result = ScoredImage | ImageResult | ImageError


@dataclass(frozen=True)
class _WaitingImage:
    model: ModelView
    image: ImageSource
    options: PredictionOptions
    result: Future[Result] = field(default_factory=Future)


class Batcher:
    """A batch is whatever has arrived while the last one ran, so no request waits for a batch to fill.

    Args:
        on_batch: Is called with the number of images that each batch has predicted.
    """

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._on_batch = on_batch
        self._waiting: deque[_WaitingImage] = deque()
        self._arrival = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="predictions", daemon=True)
        self._thread.start()

    def count_waiting(self) -> int:
        return len(self._waiting)

    def submit(
        self, model: ModelView, images: Sequence[ImageSource], options: PredictionOptions
    ) -> list[Future[Result]]:
        """Queue images. `model` predicts all of them, even if the server moves on to a newer state."""
        items = [_WaitingImage(model, image, options) for image in images]
        with self._arrival:
            if len(self._waiting) + len(items) > MAX_WAITING:
                raise UnavailableError(f"{len(self._waiting)} images are waiting already. Try again in a moment.")
            self._waiting.extend(items)
            self._arrival.notify()
        return [item.result for item in items]

    def close(self) -> None:
        with self._arrival:
            self._is_closed = True
            self._arrival.notify()
        self._thread.join()

    def _run(self) -> None:
        while batch := self._next_batch():
            model = batch[0].model
            batch = [item for item in batch if item.result.set_running_or_notify_cancel()]
            try:
                results = model.predict([item.image for item in batch], [item.options for item in batch])
            except Exception as error:  # these requests fail, and the thread goes on
                for item in batch:
                    item.result.set_exception(error)
                continue
            if predicted := sum(not isinstance(result, ImageError) for result in results):
                self._on_batch(predicted)
            for item, result in zip(batch, results, strict=True):
                item.result.set_result(result)

    def _next_batch(self) -> list[_WaitingImage]:
        """Wait for images, and return the first ones that are for the same model. Return none once it is closed."""
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return []
            batch = [self._waiting.popleft()]
            model = batch[0].model
            while self._waiting and self._waiting[0].model is model and len(batch) < model.batch_size:
                batch.append(self._waiting.popleft())
            return batch
