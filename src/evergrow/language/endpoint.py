"""A language model behind an OpenAI-compatible endpoint that the user names."""

import json
import logging
import os
import time
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from importlib.metadata import version
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from evergrow.errors import LanguageError, SettingsError
from evergrow.language.answers import MOST, Messages, without_thoughts

log = logging.getLogger(__name__)

KEY_VARIABLE = "OPENAI_API_KEY"
TRIES = 5
LONGEST_WAIT = 120
MOST_BYTES = 10**6
TOKEN_LIMITS = 400, 4000, 16_000
"""The first holds any list. A model that thinks before it answers gets the next, for as long as it is cut off."""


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
        self._limits = list(TOKEN_LIMITS)
        self._refused: set[str] = set()
        """These are parameters that this model does not take, as reasoning models refuse max_tokens and temperature."""

    def __call__(self, messages: Messages, attempt: int) -> str:
        while True:
            limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
            options = {limit: self._limits[0]} | (
                {} if "temperature" in self._refused else {"temperature": min(attempt, 0.7)}
            )
            if not (reply := self._ask({"model": self.model, "messages": messages, **options})):
                continue
            answer, cut_off = reply
            if not cut_off:
                return answer
            whole_lines = without_thoughts(answer).rpartition("\n")[0]
            if whole_lines.count("\n") >= MOST:  # it has long finished its list, and rambles on
                return whole_lines
            if len(self._limits) > 1:
                del self._limits[0]
            elif whole_lines.strip():
                return whole_lines
            else:
                raise LanguageError(
                    f"{self.model} spent all of its {self._limits[0]:,} tokens on thinking, and gave no answer. "
                    "Choose a model that thinks less with --model."
                )

    def _ask(self, body: dict[str, Any]) -> tuple[str, bool] | None:
        """Give the answer and whether it was cut off, or None if a parameter was refused that can be done without."""
        headers = {"Content-Type": "application/json", "User-Agent": f"evergrow/{version('evergrow')}"}
        headers |= {"Authorization": f"Bearer {self._key}"} if self._key else {}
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
                        said = _text(error)
                        named = {key for key in ("max_tokens", "temperature") if key in body and key in said}
                        if error.code in (400, 422) and named:
                            self._refused |= named
                            return None
                        raise self._refusal(error.code, said) from None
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

    def _content(self, body: bytes) -> tuple[str, bool]:
        try:
            choice = json.loads(body)["choices"][0]
            content = choice["message"].get("content")
            if isinstance(content, list):  # of parts, where thoughts have a type of their own
                content = "".join(part["text"] for part in content if part.get("type") == "text")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LanguageError(f"{self.url} did not answer with a chat completion. Check --endpoint.") from None
        return self._without_key(content) if isinstance(content, str) else "", choice.get("finish_reason") == "length"

    def _refusal(self, status: int, said: str) -> LanguageError:
        remedy = f"Check the key in {KEY_VARIABLE}" if status in (401, 403) else "Check --endpoint and --model"
        return LanguageError(f"{self.url} answered {status}{f' ({self._safe(said)})' if said else ''}. {remedy}.")

    def _safe(self, text: str) -> str:
        return " ".join(self._without_key(text).split())[:200]

    def _without_key(self, text: str) -> str:
        """A server may echo the key. One too short to be a secret is left, or it would eat ordinary words."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _text(error: HTTPError) -> str:
    with suppress(OSError, HTTPException):
        return error.read(MOST_BYTES).decode(errors="replace").strip()
    return ""


def _retry_after(header: str, otherwise: float) -> float:
    """The header gives seconds or a date."""
    with suppress(ValueError):
        return max(0, float(header))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return otherwise
