"""What a server counts, for Prometheus."""

import time
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evergrow.results import Prediction
from evergrow.view import ClassTable

API_PREFIX = "/api"


class Metrics:
    def __init__(self) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.registry = registry
        self.requests = Histogram(
            "evergrow_request_seconds", "The time to answer a request.", ["route", "status"], registry=registry
        )
        self.waiting = Gauge(
            "evergrow_waiting", "The images, changes or inbox photos that wait.", ["kind"], registry=registry
        )
        self.unknown_share = Gauge(
            "evergrow_unknown_share", "The share of unknown images in this hour and the last.", registry=registry
        )
        powers_of_two = [2**power for power in range(8)]
        self.batch_sizes = Histogram(
            "evergrow_batch_images", "The images in a batch.", buckets=powers_of_two, registry=registry
        )
        self._classes = Gauge("evergrow_classes", "The classes that the model knows.", registry=registry)
        self._images = Counter("evergrow_predictions", "The images that were classified.", registry=registry)
        self._unknown = Counter("evergrow_unknown", "The images that were called unknown.", registry=registry)
        self._answers = Counter(
            "evergrow_answers", "The known images, by predicted class.", ["class"], registry=registry
        )

    def count_predictions(self, predictions: Sequence[Prediction]) -> None:
        self._images.inc(len(predictions))
        for prediction in predictions:
            if prediction.unknown:
                self._unknown.inc()
            elif prediction.best_guess:
                self._answers.labels(prediction.best_guess).inc()

    def set_classes(self, classes: ClassTable) -> None:
        """Record the number of classes, and drop the counts of removed ones, so that their names are not shown."""
        self._classes.set(len(classes.rows))
        names = {sample.labels["class"] for metric in self._answers.collect() for sample in metric.samples}
        for name in names:
            if not classes.current_name(name):
                self._answers.remove(name)


class RequestTimer:
    """ASGI middleware that times each request under its route's pattern, so that clients cannot add new labels."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_and_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds = time.perf_counter() - started
                self._metrics.requests.labels(_route_pattern(scope), message["status"]).observe(seconds)
            await send(message)

        await self._app(scope, receive, send_and_time)


def _route_pattern(scope: Scope) -> str:
    pattern = getattr(scope.get("route"), "path", "")
    if not pattern:
        return "other"
    if scope["path"].startswith(API_PREFIX):
        # Some releases of FastAPI give the pattern without the prefix that its router was included under.
        return API_PREFIX + pattern.removeprefix(API_PREFIX)
    return pattern
