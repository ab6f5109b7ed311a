"""What a server counts, for Prometheus."""

import time
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evergrow.model.classes import ClassTable
from evergrow.results import Prediction

API = "/api"


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram(
            "evergrow_request_seconds", "The time to answer a request.", ["route", "status"], registry=registry
        )
        self.classes = Gauge("evergrow_classes", "The classes that the model knows.", registry=registry)
        self.waiting = Gauge(
            "evergrow_waiting",
            "The images, the changes or the photos of the inbox that wait.",
            ["kind"],
            registry=registry,
        )
        self._images = Counter("evergrow_predictions", "The images that were classified.", registry=registry)
        self._unknown = Counter("evergrow_unknown", "The images that were called unknown.", registry=registry)
        self._answers = Counter(
            "evergrow_answers", "The known images, by predicted class.", ["class"], registry=registry
        )
        self.unknown_share = Gauge(
            "evergrow_unknown_share", "The share of unknown images in this hour and the last.", registry=registry
        )
        self.batches = Histogram(
            "evergrow_batch_images",
            "The images in a batch.",
            buckets=[2**power for power in range(8)],
            registry=registry,
        )

    def observe(self, predictions: Sequence[Prediction]) -> None:
        self._images.inc(len(predictions))
        self._unknown.inc(sum(prediction.unknown for prediction in predictions))
        for prediction in (prediction for prediction in predictions if not prediction.unknown):
            self._answers.labels(prediction.top[0].label).inc()

    def drop_classes_not_in(self, classes: ClassTable) -> None:
        """A class that was removed leaves no name behind."""
        names = {sample.labels["class"] for metric in self._answers.collect() for sample in metric.samples}
        for name in names:
            if not classes.current_name(name):
                self._answers.remove(name)


class Timing:
    """A request counts under its route's pattern, so that no client can add labels without end."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(_route(scope), message["status"]).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, timed)


def _route(scope: Scope) -> str:
    """Some releases of FastAPI give a route's pattern without the prefix that it was included under."""
    if not (pattern := getattr(scope.get("route"), "path", "")):
        return "other"
    return API + pattern.removeprefix(API) if scope["path"].startswith(API) else pattern
