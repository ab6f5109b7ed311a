"""Fetching photos and labels from the one Label Studio that the user has named, and from nowhere else."""

import json
import os
import urllib.request
from datetime import UTC, datetime
from http.client import HTTPException
from itertools import count
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlencode, urljoin

from evergrow.data.images.formats import ImageBytes
from evergrow.errors import DataError, SettingsError, as_option
from evergrow.server.guard import origin_of
from evergrow.server.requests import MAX_PHOTO_BYTES

KEY_VARIABLE = "LABEL_STUDIO_API_KEY"
TIMEOUT_SECONDS = 30
TASKS_PER_PAGE = 100


class StudioUnavailableError(DataError):
    """Label Studio cannot be reached or refuses the token, so a later try may succeed."""


class LabelStudio(urllib.request.HTTPRedirectHandler):
    """A client of Label Studio's API. It is its own redirect handler, so that no redirect leads to another host.

    Its methods raise StudioUnavailableError if a later try may succeed, and otherwise DataError.

    Attributes:
        offered_key: The key that Label Studio sends when it connects. It works only where legacy tokens are enabled.
    """

    def __init__(self, address: str) -> None:
        self._base_url = address.rstrip("/") + "/"
        self._origin = origin_of(address)
        if not self._origin:
            example = as_option("label_studio", "http://localhost:8080")
            raise SettingsError(f"Label Studio's address must be a plain HTTP or HTTPS address, such as {example}.")
        self.offered_key = ""
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._access_token = ""
        self._opener = urllib.request.build_opener(self)

    def photo(self, address: str) -> ImageBytes:
        if not address:
            raise DataError("The task has no photo.")
        url = self._checked_url(quote(address, safe="%/:?=&@+"))
        # A file in Label Studio's local storage has its path in the parameter `d`.
        path = url.partition("?d=")[2] or url.partition("?")[0]
        name = unquote(path).rpartition("/")[2]
        return ImageBytes(name, self._fetch(url, name))

    def label_config(self, project: int) -> str:
        """Return the XML of a project's labelling interface."""
        answer = self._fetch_json(f"api/projects/{project}/", "the project", keys=["label_config"])
        return str(answer["label_config"])

    def tasks_updated_since(self, project: int, since: float) -> list[dict[str, Any]]:
        """Return the project's tasks that have changed since a Unix time, with their annotations."""
        start = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        updated = {"filter": "filter:tasks:updated_at", "operator": "greater", "type": "Datetime", "value": start}
        query = {"filters": {"conjunction": "and", "items": [updated]}, "ordering": ["tasks:id"]}
        parameters = {
            "project": project,
            "fields": "all",
            "review": 1,  # without this, Label Studio asks this server to predict every task that it lists
            "resolve_uri": 0,
            "query": json.dumps(query),
            "page_size": TASKS_PER_PAGE,
        }
        tasks: list[dict[str, Any]] = []
        for page in count(1):
            path = "api/tasks/?" + urlencode({**parameters, "page": page})
            answer = self._fetch_json(path, "the list of tasks", keys=["tasks", "total"])
            tasks += answer["tasks"]
            if not answer["tasks"] or len(tasks) >= answer["total"]:
                break
        return tasks

    def redirect_request(self, request: Any, *arguments: Any) -> urllib.request.Request | None:
        new_url = arguments[-1]
        self._checked_url(new_url)
        return super().redirect_request(request, *arguments)

    def _checked_url(self, address: str) -> str:
        """Return an address as a whole URL. Raises DataError if it is not at Label Studio."""
        try:
            url = urljoin(self._base_url, address)
        except ValueError:
            url = ""
        if origin_of(url) != self._origin:
            raise DataError(f"A photo is not at {self._origin}, so it is not fetched. Upload it to Label Studio.")
        return url

    def _fetch_json(self, path: str, description: str, keys: list[str]) -> dict[str, Any]:
        try:
            answer = json.loads(self._fetch(self._base_url + path, description))
            return {key: answer[key] for key in keys}
        except (ValueError, KeyError, TypeError):
            raise StudioUnavailableError(
                f"{self._origin} does not return {description} as Label Studio does."
            ) from None

    def _fetch(self, url: str, description: str) -> bytes:
        try:
            return self._read_authorised(url)
        except HTTPError as error:
            message = f"Label Studio refuses {description}, with status {error.code}."
            if error.code in (401, 403):
                advice = f"Set {KEY_VARIABLE} to a token from your account there."
                raise StudioUnavailableError(f"{message} {advice}") from None
            if error.code >= 500 or error.code in (408, 429):
                raise StudioUnavailableError(message) from None
            raise DataError(message) from None
        except (OSError, HTTPException, ValueError, KeyError) as error:
            reason = getattr(error, "reason", error)
            message = f"Label Studio at {self._origin} does not return {description}: {reason}."
            raise StudioUnavailableError(message) from None

    def _read_authorised(self, url: str) -> bytes:
        try:
            return self._read(url, self._authorisation())
        except HTTPError as error:
            if error.code != 401 or not self._access_token:
                raise
            self._access_token = ""  # it lasts five minutes, so it has probably expired
            return self._read(url, self._authorisation())

    def _authorisation(self) -> dict[str, str]:
        """Return the header for the key. A personal access token must first be exchanged for a short-lived one."""
        key = self._key or self.offered_key
        if not key:
            return {}
        is_personal_token = key.count(".") == 2  # it is a JWT, which has three parts
        if not is_personal_token:
            return {"authorization": f"Token {key}"}
        if not self._access_token:
            body = json.dumps({"refresh": key}).encode()
            answer = self._read(f"{self._base_url}api/token/refresh/", {"content-type": "application/json"}, body)
            self._access_token = json.loads(answer)["access"]
        return {"authorization": f"Bearer {self._access_token}"}

    def _read(self, url: str, headers: dict[str, str], body: bytes | None = None) -> bytes:
        with self._opener.open(urllib.request.Request(url, body, headers), timeout=TIMEOUT_SECONDS) as response:
            content = response.read(MAX_PHOTO_BYTES + 1)
        if len(content) > MAX_PHOTO_BYTES:
            raise DataError(f"Label Studio's answer is larger than {MAX_PHOTO_BYTES // 10**6} MB.")
        return content
