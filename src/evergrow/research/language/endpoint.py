"""A language model behind an OpenAI-compatible endpoint that the user names."""

import json
import os
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from evergrow.errors import LanguageError, SettingsError, option
from evergrow.research.language.answers import MOST, Messages, without_thoughts

KEY_VARIABLE = "OPENAI_API_KEY"
TRIES = 5
TOKEN_LIMITS = 400, 4000, 16_000
"""The first holds any list. A model that thinks before it answers gets the next, for as long as it is cut off."""


class Endpoint:
    def __init__(self, url: str, model: str, timeout: float) -> None:
        import openai

        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.username or parts.password or parts.query or not (url.isascii() and url.isprintable()):
            raise SettingsError(
                f"{option('endpoint')} takes an address such as http://localhost:8000/v1, with no key in it: "
                f"set {KEY_VARIABLE}."
            )
        if not 0 < timeout <= 3600:
            raise SettingsError(f"{option('timeout')} cannot be {timeout}. Give seconds, up to 3600.")
        self.url = url.rstrip("/").removesuffix("/chat/completions")
        self.model, self.timeout = model, timeout
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise SettingsError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",  # the client insists on a key, and a local server needs none
            timeout=timeout,
            max_retries=TRIES - 1,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),  # only the named host may be asked
        )
        self._headers = {
            "User-Agent": f"evergrow/{version('evergrow')}",
            "Authorization": f"Bearer {self._key}" if self._key else openai.omit,
        }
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
                    f"Choose a model that thinks less with {option('model')}."
                )

    def _ask(self, body: dict[str, Any]) -> tuple[str, bool] | None:
        """Give the answer and whether it was cut off, or None if a parameter was refused that can be done without."""
        import openai

        try:
            response = self._client.chat.completions.with_raw_response.create(**body, extra_headers=self._headers)
        except openai.APITimeoutError:
            trouble = f"gave no answer in {self.timeout:g} s. Raise {option('timeout')}"
        except openai.APIConnectionError as error:
            trouble = f"cannot be reached ({self._safe(str(error.__cause__))}). Check {option('endpoint')}"
        except openai.APIStatusError as error:
            status, said = error.status_code, str(error.body or "")
            named = {key for key in ("max_tokens", "temperature") if key in body and key in said}
            if status in (400, 422) and named:
                self._refused |= named
                return None
            trouble = f"answered {status}{f' ({self._safe(said)})' if said else ''}. {_remedy(status)}"
        else:
            return self._content(response.content)
        raise LanguageError(f"{self.url} {trouble}.")  # it has no cause, since the client's error may quote the key

    def _content(self, body: bytes) -> tuple[str, bool]:
        try:
            choice = json.loads(body)["choices"][0]
            content = choice["message"].get("content")
            if isinstance(content, list):  # of parts, where thoughts have a type of their own
                content = "".join(part["text"] for part in content if part.get("type") == "text")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LanguageError(f"{self.url} gave no chat completion. Check {option('endpoint')}.") from None
        return self._without_key(content) if isinstance(content, str) else "", choice.get("finish_reason") == "length"

    def _safe(self, text: str) -> str:
        return " ".join(self._without_key(text).split())[:200]

    def _without_key(self, text: str) -> str:
        """A server may echo the key. One too short to be a secret is left, or it would eat ordinary words."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _remedy(status: int) -> str:
    if status in (401, 403):
        return f"Check the key in {KEY_VARIABLE}"
    if status in (408, 429) or status >= 500:
        return "Try again later"
    return f"Check {option('endpoint')} and {option('model')}"
