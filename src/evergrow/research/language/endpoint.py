"""A language model behind an OpenAI-compatible API, for `evergrow describe --endpoint`.

The API key is sent only to the host that the user names, and is removed from every answer and error message.
"""

import json
import os
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evergrow.errors import LanguageError, SettingsError, as_option
from evergrow.research.language.descriptions import MAX_ATTRIBUTES, Messages, strip_reasoning

KEY_VARIABLE = "OPENAI_API_KEY"
"""The environment variable that holds the API key."""
MIN_SECRET_LENGTH = 8
"""A shorter key is only a placeholder. It is not redacted, because that would also remove parts of ordinary words."""
MAX_TRIES = 5
"""How many times a request is sent if it times out or gets the status 429 or 5xx."""
MAX_TIMEOUT_SECONDS = 3600
MAX_QUOTED_CHARACTERS = 200
"""How much of a server's error text is quoted in our own message."""
TOKEN_LIMITS = (400, 4000, 16_000)
"""The limits on an answer's length. The first is enough for any list, and the others are for reasoning models."""
RETRY_TEMPERATURE = 0.7
"""The temperature for asking again after an unusable answer. The first attempt uses 0."""
OPTIONAL_PARAMETERS = ("max_tokens", "temperature")
"""The request parameters that reasoning models refuse, and that we can do without."""


class Completion(NamedTuple):
    text: str
    is_truncated: bool
    """Whether the model was stopped by the token limit."""


class Endpoint:
    """A `LanguageModel` that sends each conversation to a chat completions API.

    It remembers which parameters the model refused and how many tokens it needed, so later requests start from those.
    """

    def __init__(self, url: str, model: str, timeout: float) -> None:
        """Set up the client, without sending anything. Raises SettingsError for an invalid URL, timeout or key."""
        import openai

        if not _is_plain_http_url(url):
            raise SettingsError(
                f"{as_option('endpoint')} takes an address such as http://localhost:8000/v1, with no key in it. "
                f"Put the key in {KEY_VARIABLE}."
            )
        if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
            raise SettingsError(
                f"{as_option('timeout')} cannot be {timeout}. Give a number of seconds, up to {MAX_TIMEOUT_SECONDS}."
            )
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not _is_printable_ascii(self._key):
            raise SettingsError(f"{KEY_VARIABLE} contains characters that cannot be part of a key. Set it again.")

        self.url = url.rstrip("/").removesuffix("/chat/completions")
        self.model = model
        self.timeout = timeout
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",  # the client insists on a key, although a local server needs none
            timeout=timeout,
            max_retries=MAX_TRIES - 1,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),  # a redirect could lead to another host
        )
        self._headers = {
            "User-Agent": f"evergrow/{version('evergrow')}",
            "Authorization": f"Bearer {self._key}" if self._key else openai.omit,
        }
        self._token_limit, *self._higher_token_limits = TOKEN_LIMITS
        self._refused_parameters: set[str] = set()

    def __call__(self, messages: Messages, attempt: int) -> str:
        """Return the model's answer. If it is truncated before the list is complete, ask again with more tokens."""
        while True:
            completion = self._complete(messages, attempt)
            if not completion.is_truncated:
                return completion.text

            complete_lines = strip_reasoning(completion.text).rpartition("\n")[0]
            has_enough_lines = complete_lines.count("\n") >= MAX_ATTRIBUTES
            if has_enough_lines:
                return complete_lines
            if self._higher_token_limits:
                self._token_limit = self._higher_token_limits.pop(0)
            elif complete_lines.strip():
                return complete_lines
            else:
                raise LanguageError(
                    f"{self.model} spent all of its {self._token_limit:,} tokens on thinking, and gave no answer. "
                    f"Choose a model that thinks less with {as_option('model')}."
                )

    def _complete(self, messages: Messages, attempt: int) -> Completion:
        """Request one completion. If the model refuses an optional parameter, send the request again without it."""
        import openai

        while True:
            request = self._request_body(messages, attempt)
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    **request, extra_headers=self._headers
                )
            except openai.APITimeoutError:
                problem = f"gave no answer in {self.timeout:g} s. Raise {as_option('timeout')}"
            except openai.APIConnectionError as error:
                problem = f"cannot be reached ({self._quote(str(error.__cause__))}). Check {as_option('endpoint')}"
            except openai.APIStatusError as error:
                server_message = str(error.body or "")
                refused = _refused_parameters(request, error.status_code, server_message)
                if refused:
                    self._refused_parameters |= refused
                    continue
                detail = f" ({self._quote(server_message)})" if server_message else ""
                problem = f"answered {error.status_code}{detail}. {_remedy_for(error.status_code)}"
            else:
                return self._parse_completion(response.content)
            # Raising outside the except blocks leaves out the client's own error, which may quote the key.
            raise LanguageError(f"{self.url} {problem}.")

    def _request_body(self, messages: Messages, attempt: int) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "messages": messages}
        if "max_tokens" in self._refused_parameters:
            body["max_completion_tokens"] = self._token_limit
        else:
            body["max_tokens"] = self._token_limit
        if "temperature" not in self._refused_parameters:
            body["temperature"] = RETRY_TEMPERATURE if attempt > 0 else 0
        return body

    def _parse_completion(self, body: bytes) -> Completion:
        try:
            choice = json.loads(body)["choices"][0]
            content = choice["message"].get("content")
            if isinstance(content, list):  # some APIs return typed parts, with the reasoning in a part of its own
                content = "".join(part["text"] for part in content if part.get("type") == "text")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LanguageError(f"{self.url} gave no chat completion. Check {as_option('endpoint')}.") from None
        text = self._redact_key(content) if isinstance(content, str) else ""
        return Completion(text, is_truncated=choice.get("finish_reason") == "length")

    def _quote(self, text: str) -> str:
        """Prepare a server's or the client's error text for our own message: one short line, without the key."""
        single_line = " ".join(self._redact_key(text).split())
        return single_line[:MAX_QUOTED_CHARACTERS]

    def _redact_key(self, text: str) -> str:
        """Replace the key wherever a server has echoed it."""
        if len(self._key) < MIN_SECRET_LENGTH:
            return text
        return text.replace(self._key, "[key]")


def _is_plain_http_url(url: str) -> bool:
    """Return whether `url` is a valid HTTP or HTTPS address with no credentials or query, which could hold a key."""
    try:
        parts = urlsplit(url)
        port = parts.port  # raises ValueError if the port is invalid
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0:
        return False
    if parts.username or parts.password or parts.query:
        return False
    return _is_printable_ascii(url)


def _is_printable_ascii(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _refused_parameters(request: dict[str, Any], status: int, server_message: str) -> set[str]:
    """Return the optional parameters of `request` that an error response complains about."""
    if status not in (400, 422):
        return set()
    return {name for name in OPTIONAL_PARAMETERS if name in request and name in server_message}


def _remedy_for(status: int) -> str:
    if status in (401, 403):
        return f"Check the key in {KEY_VARIABLE}"
    if status in (408, 429) or status >= 500:
        return "Try again later"
    return f"Check {as_option('endpoint')} and {as_option('model')}"
