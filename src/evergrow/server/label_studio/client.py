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
from evergrow.server.uploads import MOST_PHOTO_BYTES

KEY = "LABEL_STUDIO_API_KEY"
SECONDS = 30
TASKS_PER_PAGE = 100


class UnavailableError(DataError):
    """Label Studio cannot be reached or refuses the token, so a later try may succeed."""


class Client(urllib.request.HTTPRedirectHandler):
    def __init__(self, address: str) -> None:
        """Raises SettingsError."""
        self._base, self._origin = address.rstrip("/") + "/", origin_of(address)
        if not self._origin:
            example = as_option("label_studio", "http://localhost:8080")
            raise SettingsError(f"Label Studio's address must be a plain one of HTTP, such as {example}.")
        self._key, self._access = os.environ.get(KEY, "").strip(), ""
        self.offered_key = ""
        """Label Studio sends this one when it connects. It works only where legacy tokens are enabled."""
        self._opener = urllib.request.build_opener(self)

    def photo(self, address: str) -> ImageBytes:
        """Raises DataError."""
        if not address:
            raise DataError("The task has no photo.")
        url = self._own(quote(address, safe="%/:?=&@+"))
        name = unquote(url.partition("?d=")[2] or url.partition("?")[0]).rpartition("/")[2]
        return ImageBytes(name, self._fetch(url, name))

    def label_config(self, project: int) -> str:
        """Return a project's labelling interface. Raises DataError."""
        return str(self._json(f"api/projects/{project}/", "the project", "label_config")["label_config"])

    def tasks_updated_since(self, project: int, since: float) -> list[dict[str, Any]]:
        """Return the project's tasks that have changed since that Unix time, with annotations. Raises DataError."""
        start = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        updated = {"filter": "filter:tasks:updated_at", "operator": "greater", "type": "Datetime", "value": start}
        query = {"filters": {"conjunction": "and", "items": [updated]}, "ordering": ["tasks:id"]}
        # With `review`, Label Studio does not ask this server for a prediction for each task that it lists.
        asked = {"project": project, "fields": "all", "review": 1, "resolve_uri": 0, "query": json.dumps(query)}
        tasks: list[dict[str, Any]] = []
        for page in count(1):
            parameters = urlencode(asked | {"page": page, "page_size": TASKS_PER_PAGE})
            answer = self._json(f"api/tasks/?{parameters}", "the list of tasks", "tasks", "total")
            tasks += answer["tasks"]
            if not answer["tasks"] or len(tasks) >= answer["total"]:
                break
        return tasks

    def redirect_request(self, request: Any, *given: Any) -> urllib.request.Request | None:
        self._own(given[-1])
        return super().redirect_request(request, *given)

    def _json(self, path: str, name: str, *keys: str) -> dict[str, Any]:
        try:
            answer = json.loads(self._fetch(self._base + path, name))
            return {key: answer[key] for key in keys}
        except (ValueError, KeyError, TypeError):
            raise UnavailableError(f"{self._origin} does not give {name} as Label Studio does.") from None

    def _fetch(self, url: str, name: str) -> bytes:
        try:
            try:
                return self._read(url, self._authorisation())
            except HTTPError as error:
                if error.code != 401 or not self._access:
                    raise
                self._access = ""  # it lasts five minutes
                return self._read(url, self._authorisation())
        except HTTPError as error:
            message = f"Label Studio refuses {name}, with status {error.code}."
            if error.code in (401, 403):
                raise UnavailableError(f"{message} Set {KEY} to a token from your account there.") from None
            raise (UnavailableError if error.code >= 500 or error.code in (408, 429) else DataError)(message) from None
        except (OSError, HTTPException, ValueError, KeyError) as error:
            reason = getattr(error, "reason", error)
            raise UnavailableError(f"Label Studio at {self._origin} does not give {name}: {reason}.") from None

    def _own(self, address: str) -> str:
        try:
            url = urljoin(self._base, address)
        except ValueError:
            url = ""
        if origin_of(url) != self._origin:
            raise DataError(f"A photo is not at {self._origin}, so it is not fetched. Upload it to Label Studio.")
        return url

    def _authorisation(self) -> dict[str, str]:
        """A personal access token is a JWT, which is exchanged for a short-lived one."""
        if (key := self._key or self.offered_key).count(".") != 2:
            return {"authorization": f"Token {key}"} if key else {}
        if not self._access:
            body, headers = json.dumps({"refresh": key}).encode(), {"content-type": "application/json"}
            self._access = json.loads(self._read(f"{self._base}api/token/refresh/", headers, body))["access"]
        return {"authorization": f"Bearer {self._access}"}

    def _read(self, url: str, headers: dict[str, str], body: bytes | None = None) -> bytes:
        with self._opener.open(urllib.request.Request(url, body, headers), timeout=SECONDS) as response:
            if len(content := response.read(MOST_PHOTO_BYTES + 1)) > MOST_PHOTO_BYTES:
                raise DataError(f"Label Studio's answer is larger than {MOST_PHOTO_BYTES // 10**6} MB.")
            return content
