"""A language model behind an OpenAI-compatible endpoint that the user names."""

import json
import logging
import os
import time
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from evergrow.errors import LanguageError, SettingsError
from evergrow.language.answers import Messages

log = logging.getLogger(__name__)

KEY_VARIABLE = "OPENAI_API_KEY"
TRIES = 5
LONGEST_WAIT = 120
MOST_BYTES = 10**6
MOST_TOKENS = 400


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the key to a host that the user did not name."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Endpoint:
    def __init__(self, url: str, model: str, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.username or parts.password or parts.query or not url.isascii():
            raise SettingsError(
                f"--endpoint takes an address such as http://localhost:8000/v1, with no key in it: set {KEY_VARIABLE}."
            )
        if not 0 < timeout <= 3600:
            raise SettingsError(f"--timeout cannot be {timeout}. Give seconds, up to 3600.")
        self.url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self.model, self.timeout = model, timeout
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise SettingsError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")

    def __call__(self, messages: Messages, attempt: int) -> str:
        body = {"model": self.model, "messages": messages, "max_tokens": MOST_TOKENS, "temperature": min(attempt, 0.7)}
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        request = urllib.request.Request(self.url, json.dumps(body).encode(), headers)
        for tried in range(1, TRIES + 1):
            wait: float = 2 ** (tried - 1)
            try:
                with urllib.request.build_opener(_NoRedirects).open(request, timeout=self.timeout) as response:
                    return self._content(response.read(MOST_BYTES))
            except HTTPError as error:
                with error:
                    trouble = f"answered {error.code}"
                    if error.code not in (408, 429) and error.code < 500:
                        raise self._refusal(error) from None
                    wait = _retry_after(error.headers.get("Retry-After", ""), wait)
            except (OSError, HTTPException) as error:
                cause = getattr(error, "reason", error)
                slow = isinstance(cause, TimeoutError)
                trouble = f"gave no answer in {self.timeout:g} s" if slow else f"failed ({self._safe(str(cause))})"
            if wait > LONGEST_WAIT:
                raise LanguageError(f"{self.url} {trouble}, and asks for a wait of {wait:.0f} s. Try again then.")
            if tried < TRIES:
                log.info("The endpoint %s. Trying again in %.0f s.", trouble, wait)
                time.sleep(wait)
        raise LanguageError(f"{self.url} {trouble}, on the last of {TRIES} tries. Check the endpoint, and try again.")

    def _content(self, body: bytes) -> str:
        try:
            content = json.loads(body)["choices"][0]["message"].get("content")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LanguageError(f"{self.url} did not answer with a chat completion. Check --endpoint.") from None
        return self._without_key(content) if isinstance(content, str) else ""

    def _refusal(self, error: HTTPError) -> LanguageError:
        said = ""
        with suppress(OSError, HTTPException):
            said = self._safe(error.read(MOST_BYTES).decode(errors="replace"))
        remedy = f"Check the key in {KEY_VARIABLE}" if error.code in (401, 403) else "Check --endpoint and --model"
        return LanguageError(f"{self.url} answered {error.code}{f' ({said})' if said else ''}. {remedy}.")

    def _safe(self, text: str) -> str:
        return " ".join(self._without_key(text).split())[:200]

    def _without_key(self, text: str) -> str:
        """A server may echo the key. One too short to be a secret is left, or it would eat ordinary words."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _retry_after(header: str, otherwise: float) -> float:
    """The header gives seconds or a date."""
    with suppress(ValueError):
        return max(0, float(header))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return otherwise
