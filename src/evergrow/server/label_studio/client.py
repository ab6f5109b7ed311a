"""Fetching photos from the one Label Studio that the user has named, and from nowhere else."""

import json
import os
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urljoin

from evergrow.data.images.formats import Encoded
from evergrow.errors import DataError, SettingsError, option
from evergrow.server.guard import origin_of
from evergrow.server.uploads import MOST_PHOTO_BYTES

KEY = "LABEL_STUDIO_API_KEY"
SECONDS = 30


class Client(urllib.request.HTTPRedirectHandler):
    def __init__(self, address: str) -> None:
        """Raises SettingsError."""
        self._base, self._origin = address.rstrip("/") + "/", origin_of(address)
        if not self._origin:
            example = option("label_studio", "http://localhost:8080")
            raise SettingsError(f"Label Studio's address must be a plain one of HTTP, such as {example}.")
        self._key, self._access = os.environ.get(KEY, "").strip(), ""
        self.offered_key = ""
        """Label Studio sends this one when it connects. It works only where legacy tokens are enabled."""
        self._opener = urllib.request.build_opener(self)

    def photo(self, address: str) -> Encoded:
        """Raises DataError."""
        if not address:
            raise DataError("The task has no photo.")
        url = self._own(quote(address, safe="%/:?=&@+"))
        name = unquote(url.partition("?d=")[2] or url.partition("?")[0]).rpartition("/")[2]
        try:
            try:
                return Encoded(name, self._read(url, self._authorisation()))
            except HTTPError as error:
                if error.code != 401 or not self._access:
                    raise
                self._access = ""  # it lasts five minutes
                return Encoded(name, self._read(url, self._authorisation()))
        except HTTPError as error:
            remedy = f" Set {KEY} to a token from your account there." * (error.code in (401, 403))
            raise DataError(f"Label Studio refuses {name}, with status {error.code}.{remedy}") from None
        except (OSError, HTTPException, ValueError, KeyError) as error:
            raise DataError(
                f"{name} cannot be fetched from {self._origin}: {getattr(error, 'reason', error)}."
            ) from None

    def redirect_request(self, request: Any, *given: Any) -> urllib.request.Request | None:
        self._own(given[-1])
        return super().redirect_request(request, *given)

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
                raise ValueError(f"it is larger than {MOST_PHOTO_BYTES // 10**6} MB")
            return content
