"""The REST client that commands use."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from loopplan.base.errors import ApiError


class Client:
    def __init__(self, url: str, key: str) -> None:
        if not (key.isascii() and key.isprintable()):
            raise ApiError(401, "unauthorized", "LOOPPLAN_API_KEY has characters that no key has")
        self.url = url
        with self._reaching():
            self._http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=90)

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        with self._reaching():
            return _checked(self._http.request(method, path, json=body, **options)).json()

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, params={name: value for name, value in query.items() if value is not None})

    def items(self, path: str, **query: Any) -> Iterator[Any]:
        """Every item of a list, page after page."""
        page = self.get(path, **query)
        yield from page["items"]
        while page["next"]:
            page = self.get(path, **query, cursor=page["next"])
            yield from page["items"]

    def events(self, method: str, path: str, body: Any = None, **options: Any) -> Iterator[tuple[str, Any]]:
        """The name and data of each server-sent event."""
        accept = {"Accept": "text/event-stream"}
        with self._reaching(), self._http.stream(method, path, json=body, headers=accept, **options) as response:
            name, rest = "message", b""
            # Not iter_lines, which also breaks at U+2028 and the like inside users' text.
            for chunk in _checked(response).iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    field, _, value = line.decode().partition(":")
                    if field == "event":
                        name = value.strip()
                    elif field == "data":
                        yield name, json.loads(value)
                        name = "message"

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise ApiError(422, "request.invalid", "an argument is not UTF-8 text") from None
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise ApiError(503, "server.unreachable", f"cannot reach loopplan at {self.url}: {error}") from None


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    response.read()
    try:
        body = response.json()
        raise ApiError(response.status_code, body["code"], body["message"], body.get("details"))
    except (ValueError, KeyError, TypeError):
        raise ApiError(response.status_code, "server.error", f"{response.url} gave {response.status_code}") from None
