"""The application, put together, and running it."""

import logging
import mimetypes
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from types import FrameType
from typing import Any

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
from evergrow.model.classes import ClassTable
from evergrow.server import asking, changing, reviewing, showing
from evergrow.server.batching import Batcher
from evergrow.server.guard import TOKEN, Guard, is_loopback, origin_of
from evergrow.server.jobs import Jobs
from evergrow.server.label_studio.client import Client
from evergrow.server.label_studio.routes import routes as label_studio_routes
from evergrow.server.metrics import API, Metrics, Timing
from evergrow.server.parameters import refuse_unknown_fields, refuse_unknown_query
from evergrow.server.refusals import parsing_refusal, refusal
from evergrow.server.served import Options, Served
from evergrow.server.served_file import ServedFile
from evergrow.server.served_folder import ServedFolder
from evergrow.server.workplace.workplace import Workplace
from evergrow.utils.files import is_exported

log = logging.getLogger(__name__)

PAGE = Path(__file__).with_name("page")
SECONDS_TO_FINISH = 5


class Server(uvicorn.Server):
    """uvicorn answers 500 to the requests that it gives up on, so no change may outlive its request."""

    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=SECONDS_TO_FINISH)
        super().__init__(config)
        self._state = app.state

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._state.workplace.stop()
        await run_in_threadpool(self._state.jobs.close)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit and sig == signal.SIGINT:
            os._exit(128 + sig)  # a second Ctrl-C acts as a kill, which leaves one whole model
        super().handle_exit(sig, frame)


def serve(options: Options, host: str, port: int) -> None:
    """Run until interrupted. The address is taken first, so a port that is in use is refused before anything loads."""
    token = os.environ.get(TOKEN, "").strip() or None
    if not (token or is_loopback(host)):
        raise SettingsError(
            f"On {host}, other machines could use and change the model. Set {TOKEN} to a long secret, which they must "
            f"then send, or leave {as_option('host')} out."
        )
    if token and not (token.isascii() and token.isprintable()):
        raise SettingsError(f"{TOKEN} has characters that a browser cannot send. Use plain letters and digits.")
    with listening(host, port) as listener:
        app = create_app(options, token)
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving %s at http://%s:%d. Ctrl-C stops it.", options.path, shown, listener.getsockname()[1])
        if folder := app.state.workplace.pictures.root:
            log.info("Photos that it is given are kept in %s.", folder)
        with command_line_wording(False):  # a client has no command line
            Server(app).run([listener])


def open_served(options: Options) -> Served[Any]:
    if is_exported(options.path):
        return ServedFile(options)
    return ServedFolder(options)


def create_app(options: Options, token: str | None) -> FastAPI:
    origins, studio = list(map(_site, options.origins)), Client(options.label_studio) if options.label_studio else None
    served, metrics, jobs = open_served(options), Metrics(), Jobs()
    workplace, batcher = Workplace(served, options), Batcher(metrics.batches.observe)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        workplace.start()
        yield
        await run_in_threadpool(workplace.close)
        await run_in_threadpool(batcher.close)

    app = FastAPIOffline(
        title="evergrow",
        version=version("evergrow"),
        description="An image classifier that is corrected while it serves. A refusal has its cause in `detail`.",
        redoc_url=None,
        favicon_url="/page/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
    )
    app.state.jobs, app.state.workplace = jobs, workplace
    app.add_middleware(Guard, token=token, origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["location", "retry-after"],
            allow_private_network=True,
        )
    app.add_middleware(Timing, metrics=metrics)
    documented = [Depends(HTTPBearer(auto_error=False))] if token else []  # the guard has checked the token
    checks = [*documented, Depends(refuse_unknown_query)]
    for router in (
        asking.routes(served, batcher, workplace, metrics),
        changing.routes(served, jobs, workplace),
        reviewing.routes(workplace),
        showing.routes(workplace),
    ):
        app.include_router(router, prefix=API, dependencies=[*checks, Depends(refuse_unknown_fields)])

    if studio:  # its messages have many fields that are of no use here
        app.include_router(label_studio_routes(studio, workplace, batcher), dependencies=checks)

    @app.get("/health", dependencies=[Depends(refuse_unknown_query)])
    async def health() -> dict[str, str]:
        """The server answers only once its model is loaded, so any answer means that it is ready."""
        return {"status": "ready"}

    @app.get("/metrics", response_class=Response, dependencies=checks)
    def prometheus() -> Response:
        """Give counts and times in Prometheus's text format."""
        classes = model.classes if (model := served.current()) else ClassTable()
        metrics.classes.set(len(classes.rows))
        metrics.drop_classes_not_in(classes)
        metrics.waiting.labels("images").set(len(batcher))
        metrics.waiting.labels("changes").set(len(jobs.open()))
        metrics.waiting.labels("inbox").set(workplace.status()["waiting"])
        metrics.unknown_share.set(workplace.production.unknown_share())
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    @app.exception_handler(EvergrowError)
    @app.exception_handler(OSError)
    @app.exception_handler(400)
    async def refused(_: Request, error: EvergrowError | OSError | HTTPException) -> JSONResponse:
        status, body = parsing_refusal(error) if isinstance(error, HTTPException) else refusal(error)
        return JSONResponse(body, status, {"retry-after": "1"} if status == 503 else None)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        where = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "body")
        return JSONResponse({"detail": f"{where}: {first['msg']}. /docs shows what this route takes."}, 422)

    mimetypes.add_type("text/javascript", ".js")  # Windows may say plain text, which no browser runs as a module
    app.mount("/page", StaticFiles(directory=PAGE))
    return app


def _site(url: str) -> str:
    if not (origin := origin_of(url)):
        raise SettingsError(f"{url} is no site. Name one, such as {as_option('allow_origin', 'https://shop.example')}.")
    return origin


def listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno and error.errno > 0 else error
        raise SettingsError(f"{host}:{port} cannot be used: {cause}. Choose another port or host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small answer waits 40 ms for an ACK
    return listener
