"""Putting the application together, and running it."""

import logging
import mimetypes
import os
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from evergrow.errors import EvergrowError, SettingsError, as_option, command_line_wording
from evergrow.server.batching import Batcher
from evergrow.server.errors import body_error_response, error_response
from evergrow.server.guard import TOKEN_VARIABLE, Guard, is_loopback, origin_of
from evergrow.server.jobs import Jobs
from evergrow.server.label_studio.client import LabelStudio
from evergrow.server.label_studio.routes import label_studio_routes
from evergrow.server.metrics import API_PREFIX, Metrics, RequestTimer
from evergrow.server.requests import refuse_unknown_fields, refuse_unknown_query
from evergrow.server.review.queue import ReviewQueue
from evergrow.server.routes.changes import change_routes
from evergrow.server.routes.inbox import inbox_routes
from evergrow.server.routes.model import model_routes
from evergrow.server.routes.photos import photo_routes
from evergrow.server.routes.predictions import prediction_routes
from evergrow.server.served import ServedModel, ServerOptions

log = logging.getLogger(__name__)

PAGE_FOLDER = Path(__file__).with_name("page")
SHUTDOWN_SECONDS = 5
"""How long open requests get to finish when the server stops."""


def serve(options: ServerOptions, host: str, port: int) -> None:
    """Run until interrupted. The address is taken first, so a port that is in use is refused before anything loads."""
    token = _read_token(host)
    with listen(host, port) as listener:
        app = create_app(options, token)
        url_host = f"[{host}]" if ":" in host else host
        log.info("Serving %s at http://%s:%d. Press Ctrl-C to stop.", options.path, url_host, listener.getsockname()[1])
        if folder := app.state.queue.store.pictures.root:
            log.info("The server keeps its photos in %s.", folder)
        with command_line_wording(False):  # a client has no command line
            Server(app).run([listener])


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        # The error's own text repeats the address. The number is negative if the host's name was not found.
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise SettingsError(f"{host}:{port} cannot be used: {cause}. Choose another port or host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or else a small answer waits 40 ms for an ACK
    return listener


class Server(uvicorn.Server):
    """Cancels all changes before it shuts down.

    uvicorn answers 500 to the requests that it gives up on, so a change that went on would contradict its answer.
    """

    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=SHUTDOWN_SECONDS)
        super().__init__(config)
        self._state = app.state

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._state.queue.stop()
        await run_in_threadpool(self._state.jobs.close)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit and sig == signal.SIGINT:
            os._exit(128 + sig)  # a second Ctrl-C acts as a kill, which always leaves a whole model
        super().handle_exit(sig, frame)


def create_app(options: ServerOptions, token: str | None) -> FastAPI:
    """Load the model, and return the application that serves it."""
    origins = [_parse_origin(url) for url in options.origins]
    label_studio = LabelStudio(options.label_studio) if options.label_studio else None
    queue = ReviewQueue(ServedModel(options))
    metrics = Metrics()
    batcher = Batcher(on_batch=metrics.batch_sizes.observe)
    jobs = Jobs()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        queue.start()
        yield
        await run_in_threadpool(queue.close)
        await run_in_threadpool(batcher.close)

    app = FastAPIOffline(
        title="evergrow",
        version=version("evergrow"),
        description="An image classifier that can be corrected while it serves. An error has its cause in `detail`.",
        redoc_url=None,
        favicon_url="/page/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
    )
    app.state.jobs = jobs
    app.state.queue = queue
    _add_middleware(app, token, origins, metrics)
    _add_error_handlers(app)

    checks = [Depends(refuse_unknown_query)]
    if token:
        checks.append(Depends(HTTPBearer(auto_error=False)))  # this only documents the token, which `Guard` checks
    routers = [
        prediction_routes(queue, batcher, metrics),
        model_routes(queue),
        change_routes(queue, jobs),
        inbox_routes(queue),
        photo_routes(queue),
    ]
    for router in routers:
        app.include_router(router, prefix=API_PREFIX, dependencies=[*checks, Depends(refuse_unknown_fields)])
    if label_studio:  # its messages have many fields that are of no use here, so those are not refused
        app.include_router(label_studio_routes(label_studio, queue, batcher), dependencies=checks)

    @app.get("/health", dependencies=[Depends(refuse_unknown_query)])
    async def health() -> dict[str, str]:
        """The server answers only once its model is loaded, so any answer means that it is ready."""
        return {"status": "ready"}

    @app.get("/metrics", response_class=Response, dependencies=checks)
    def prometheus() -> Response:
        """Return counts and times in Prometheus's text format."""
        metrics.set_classes(queue.served.current().classes)
        metrics.waiting.labels("images").set(batcher.count_waiting())
        metrics.waiting.labels("changes").set(len(jobs.unfinished()))
        metrics.waiting.labels("inbox").set(queue.store.count_waiting())
        metrics.unknown_share.set(queue.usage.unknown_share())
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE_FOLDER / "index.html")

    mimetypes.add_type("text/javascript", ".js")  # Windows may say plain text, which no browser runs as a module
    app.mount("/page", StaticFiles(directory=PAGE_FOLDER))
    return app


def _add_middleware(app: FastAPI, token: str | None, origins: Sequence[str], metrics: Metrics) -> None:
    """A request passes through these from the last to the first."""
    app.add_middleware(Guard, token=token, allowed_origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["location", "retry-after"],
            allow_private_network=True,
        )
    app.add_middleware(RequestTimer, metrics=metrics)


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(EvergrowError)
    @app.exception_handler(OSError)
    @app.exception_handler(400)
    async def on_error(_: Request, error: EvergrowError | OSError | HTTPException) -> JSONResponse:
        status, body = body_error_response(error) if isinstance(error, HTTPException) else error_response(error)
        headers = {"retry-after": "1"} if status == 503 else None
        return JSONResponse(body, status, headers)

    @app.exception_handler(RequestValidationError)
    async def on_malformed_request(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        field_names = [part for part in first["loc"] if isinstance(part, str)]
        field_name = field_names[-1] if field_names else "body"
        return JSONResponse({"detail": f"{field_name}: {first['msg']}. /docs shows what this route takes."}, 422)


def _read_token(host: str) -> str | None:
    """Return the token from the environment. Raises SettingsError if it is unusable, or if this host needs one."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not token and not is_loopback(host):
        raise SettingsError(
            f"On {host}, other machines could use and change the model. Set {TOKEN_VARIABLE} to a long secret, which "
            f"they must then send, or leave {as_option('host')} out."
        )
    if token and not (token.isascii() and token.isprintable()):
        raise SettingsError(
            f"{TOKEN_VARIABLE} has characters that a browser cannot send. Use plain letters and digits."
        )
    return token


def _parse_origin(url: str) -> str:
    origin = origin_of(url)
    if not origin:
        example = as_option("allow_origin", "https://shop.example")
        raise SettingsError(f"{url} is not the address of a site. Give one such as {example}.")
    return origin
