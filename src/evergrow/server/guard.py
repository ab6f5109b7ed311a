"""The checks that every request must pass before any of its body is read: its host, origin, token and size."""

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

TOKEN_VARIABLE = "EVERGROW_TOKEN"

MAX_UPLOAD_BYTES = 200 * 10**6
MAX_JSON_BYTES = 10**6
MAX_WEBHOOK_BYTES = 50 * 10**6
"""One webhook can carry the labels of thousands of tasks."""
MAX_BYTES_IN_FLIGHT = 10**9
"""The limit on the bodies of all the requests that are being answered."""

WEBHOOK_PATH = "/webhook"
LABEL_STUDIO_PATHS = ("/setup", "/predict", WEBHOOK_PATH)
PROTECTED_PATHS = ("/api/", "/metrics", *LABEL_STUDIO_PATHS)
"""All other paths are the page and the documentation, which are the same for every model."""

CONTENT_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
DOCS_CONTENT_POLICY = f"{CONTENT_POLICY}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def origin_of(url: str) -> str | None:
    """Return a URL's scheme, host and port as a browser writes them. Return None unless it is plain HTTP or HTTPS."""
    with suppress(ValueError):
        parts = urlsplit(url)
        default_port = {"http": 80, "https": 443}.get(parts.scheme)
        if default_port and parts.hostname and re.fullmatch(r"[\w.:\[\]-]+", parts.netloc):
            address = parts.netloc.lower()
            if parts.port:
                address = address.removesuffix(f":{default_port}")
            return f"{parts.scheme}://{address}"
    return None


class Guard:
    """ASGI middleware that refuses requests, and adds security headers to the responses.

    Without a token, only this machine can connect. The danger is then another site's page in the user's browser.

    Args:
        allowed_origins: The other sites whose pages may call the API.
    """

    def __init__(self, app: ASGIApp, token: str | None, allowed_origins: Collection[str]) -> None:
        self._app = app
        self._token = token
        self._allowed_origins = allowed_origins
        self._bytes_in_flight = 0
        self._next_webhook_warning = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        received_bytes = 0

        async def receive_within_limits() -> Message:
            """A body that is sent in chunks states no length, so the size is checked again as it arrives."""
            nonlocal received_bytes
            message = await receive()
            size = len(message.get("body", b""))
            received_bytes += size
            self._bytes_in_flight += size
            self._check_size(scope, headers, received_bytes, still_coming=0)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                response_headers = MutableHeaders(scope=message)
                policy = DOCS_CONTENT_POLICY if scope["path"] == "/docs" else CONTENT_POLICY
                response_headers["content-security-policy"] = policy
                response_headers["x-content-type-options"] = "nosniff"
                response_headers["cache-control"] = "no-cache"
            await send(message)

        content_length = headers.get("content-length", "")
        stated_size = int(content_length) if content_length.isdecimal() else 0
        try:
            self._check_host(headers)
            self._check_origin(scope, headers)
            self._check_token(scope, headers)
            self._check_size(scope, headers, stated_size, still_coming=stated_size)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send)
            return
        try:
            await self._app(scope, receive_within_limits, send_with_headers)
        finally:
            self._bytes_in_flight -= received_bytes

    def _check_host(self, headers: Headers) -> None:
        """Refuse a foreign name that resolves to this machine, as in DNS rebinding."""
        if not self._token and not is_loopback(_host_name(headers.get("host", ""))):
            raise HTTPException(403, f"This server answers only as localhost. For other names, set {TOKEN_VARIABLE}.")

    def _check_origin(self, scope: Scope, headers: Headers) -> None:
        """Refuse a request from another site's page. A link from there to our page is fine."""
        origin = headers.get("origin")
        if origin in self._allowed_origins:
            return
        site = headers.get("sec-fetch-site")
        is_link = scope["method"] == "GET" and headers.get("sec-fetch-mode") == "navigate"
        is_link_to_page = is_link and not scope["path"].startswith(PROTECTED_PATHS)
        is_from_other_site = site in ("cross-site", "same-site") and not is_link_to_page
        if is_from_other_site or (origin and not _is_own_origin(origin, headers.get("host", ""), site)):
            flag = f"--allow-origin {origin_of(origin or '') or 'URL'}"
            raise HTTPException(403, f"This request comes from another site's page. To let it in, serve with {flag}.")

    def _check_token(self, scope: Scope, headers: Headers) -> None:
        if not (self._token and scope["path"].startswith(PROTECTED_PATHS)):
            return
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        secret = b""
        if scheme.lower() == "bearer":
            secret = credentials.encode("latin-1")
        elif scheme.lower() == "basic" and scope["path"] in LABEL_STUDIO_PATHS:  # Label Studio knows no other scheme
            with suppress(ValueError):
                secret = base64.b64decode(credentials).partition(b":")[2]
        if hmac.compare_digest(secret, self._token.encode()):
            return
        if scope["path"] == WEBHOOK_PATH:
            self._warn_of_refused_webhook()
        detail = "This server needs its token. Send it as 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    def _warn_of_refused_webhook(self) -> None:
        """Label Studio shows nobody that a webhook was refused. One line per minute keeps the log from flooding."""
        if time.monotonic() >= self._next_webhook_warning:
            self._next_webhook_warning = time.monotonic() + 60
            warn(
                "A webhook was refused because it lacks the token, so its labels are not learned now. In Label Studio, "
                "give the webhook the header 'Authorization: Bearer TOKEN'. If this server keeps its photos, it "
                "fetches the missed labels at its next start."
            )

    def _check_size(self, scope: Scope, headers: Headers, size: int, still_coming: int) -> None:
        if headers.get("content-type", "").lower().startswith("multipart/form-data"):
            limit = MAX_UPLOAD_BYTES
            remedy = "Send fewer photos at a time."
        else:
            limit = MAX_WEBHOOK_BYTES if scope["path"] == WEBHOOK_PATH else MAX_JSON_BYTES
            remedy = "Send photos as multipart/form-data."
        if size > limit:
            raise HTTPException(413, f"The request is larger than {limit // 10**6} MB. {remedy}")
        if size and self._bytes_in_flight + still_coming > MAX_BYTES_IN_FLIGHT:
            raise HTTPException(503, "Too many uploads are under way. Try again in a moment.", {"retry-after": "1"})


def _is_own_origin(origin: str, host: str, site: str | None) -> bool:
    """A proxy may drop the port from `Host`. Then `Sec-Fetch-Site` decides, which no page can forge."""
    sender = origin.partition("://")[2]
    if sender.lower() == host.lower():
        return True
    return site == "same-origin" and _host_name(sender) == _host_name(host)


def _host_name(host: str) -> str:
    """Return a host without its port, or an empty text if it is malformed."""
    if "@" in host:
        return ""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
