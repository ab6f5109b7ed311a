"""What every request must pass before any of its body is read."""

import base64
import hmac
import ipaddress
import re
import time
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evergrow.utils.reporting import warn

TOKEN = "EVERGROW_TOKEN"
MOST_REQUEST_BYTES, MOST_JSON_BYTES, MOST_BYTES_AT_ONCE = 200 * 10**6, 10**6, 10**9
WEBHOOK = "/webhook"
MOST_WEBHOOK_BYTES = 50 * 10**6
"""One webhook can carry the labels of thousands of tasks."""
OF_LABEL_STUDIO = "/setup", "/predict", WEBHOOK
PROTECTED = "/api/", "/metrics", *OF_LABEL_STUDIO
"""All else is the page and the documentation, which are the same for every model."""
OWN_FILES_ONLY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
WITH_INLINE_CODE = f"{OWN_FILES_ONLY}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def origin_of(url: str) -> str | None:
    """Give an address's scheme, host and port as a browser writes them, or None unless it is a plain one of HTTP."""
    with suppress(ValueError):
        parts = urlsplit(url)
        usual = {"http": 80, "https": 443}.get(parts.scheme)
        if usual and parts.hostname and re.fullmatch(r"[\w.:\[\]-]+", parts.netloc):
            return f"{parts.scheme}://{parts.netloc.lower().removesuffix(f':{usual}' if parts.port else '')}"
    return None


class Guard:
    """With no token, only this machine can connect. Then the danger is another site's page in its browser."""

    def __init__(self, app: ASGIApp, token: str | None, origins: Collection[str]) -> None:
        """The pages of these `origins` are let through too."""
        self._app, self._token, self._origins = app, token, origins
        self._bytes = 0
        """The requests that are being answered have sent so many."""
        self._report_from = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, received = Headers(scope=scope), 0

        async def counted() -> Message:
            nonlocal received
            size = len((message := await receive()).get("body", b""))
            received, self._bytes = received + size, self._bytes + size
            self._check_size(scope, headers, received, 0)  # a body in chunks states no length
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = WITH_INLINE_CODE if scope["path"] == "/docs" else OWN_FILES_ONLY
                safety = {"content-security-policy": policy, "x-content-type-options": "nosniff"}
                MutableHeaders(scope=message).update(safety | {"cache-control": "no-cache"})
            await send(message)

        try:
            self._check_sender(scope, headers)
            stated = headers.get("content-length", "")
            self._check_size(scope, headers, *[int(stated) if stated.isdecimal() else 0] * 2)
        except HTTPException as error:
            return await JSONResponse({"detail": error.detail}, error.status_code, error.headers)(scope, receive, send)
        try:
            await self._app(scope, counted, with_headers)
        finally:
            self._bytes -= received

    def _check_sender(self, scope: Scope, headers: Headers) -> None:
        host, origin, site = headers.get("host", ""), headers.get("origin"), headers.get("sec-fetch-site")
        if not self._token and not is_loopback(_host_name(host)):
            raise HTTPException(403, f"This server answers only as localhost. For other names, set {TOKEN}.")
        is_link = scope["method"] == "GET" and headers.get("sec-fetch-mode") == "navigate"
        is_protected = scope["path"].startswith(PROTECTED)
        is_foreign = site in ("cross-site", "same-site") and (is_protected or not is_link)
        if origin not in self._origins and (is_foreign or (origin and not _is_own(origin, host, site))):
            flag = f"--allow-origin {origin_of(origin or '') or 'URL'}"
            raise HTTPException(403, f"This request comes from another site's page. To let it in, serve with {flag}.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if not (self._token and is_protected):
            return
        secret = given.encode("latin-1") if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic" and scope["path"] in OF_LABEL_STUDIO:  # it knows no other way to send one
            with suppress(ValueError):
                secret = base64.b64decode(given).partition(b":")[2]
        if not hmac.compare_digest(secret, self._token.encode()):
            if scope["path"] == WEBHOOK:
                self._report_refused_webhook()
            detail = "This server needs its token. Send it as 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    def _report_refused_webhook(self) -> None:
        """Label Studio shows nobody that a webhook was refused. One line per minute keeps the log from flooding."""
        if time.monotonic() >= self._report_from:
            self._report_from = time.monotonic() + 60
            warn(
                "A webhook was refused because it lacks the token, so its labels are not learned now. In Label Studio, "
                "give the webhook the header 'Authorization: Bearer TOKEN'. If this server keeps its photos, it "
                "fetches the missed labels at its next start."
            )

    def _check_size(self, scope: Scope, headers: Headers, size: int, still_coming: int) -> None:
        is_upload = headers.get("content-type", "").lower().startswith("multipart/form-data")
        most_json = MOST_WEBHOOK_BYTES if scope["path"] == WEBHOOK else MOST_JSON_BYTES
        if size > (most := MOST_REQUEST_BYTES if is_upload else most_json):
            remedy = "Send fewer photos at a time." if is_upload else "Send photos as multipart/form-data."
            raise HTTPException(413, f"The request is larger than {most // 10**6} MB. {remedy}")
        if size and self._bytes + still_coming > MOST_BYTES_AT_ONCE:
            raise HTTPException(503, "Too many uploads are under way. Try again in a moment.", {"retry-after": "1"})


def _is_own(origin: str, host: str, site: str | None) -> bool:
    """A proxy may drop the port from `Host`. Then the browser's word counts, which no page can forge."""
    sender = origin.partition("://")[2]
    return sender.lower() == host.lower() or (site == "same-origin" and _host_name(sender) == _host_name(host))


def _host_name(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
