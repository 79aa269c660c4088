"""Requests, retries, pages and event streams, as plain JSON. The `loopplan` command uses this without the models."""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from loopplan_client.errors import LoopplanError

_TIMEOUT_SECONDS = 90
"""The server holds a long poll for up to 60 seconds."""
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_STREAM = {"Accept": "text/event-stream"}


class Backoff:
    """The pauses between attempts. They end so many seconds after the first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._longest = 0.1

    def pause(self, at_least: float | None = None) -> bool:
        """Sleep until the next attempt is due, or return False if there is no time for one."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._seconds
        # The jitter keeps the clients of a restarted server from all coming back at once.
        seconds = (at_least or 0) + random.uniform(self._longest / 2, self._longest)
        if now + seconds > self._deadline:
            return False
        self._longest = min(2 * self._longest, 2)
        time.sleep(seconds)
        return True


class Transport:
    """Threads may share one. A program that has errors of its own can have a subclass raised, by `error`."""

    def __init__(
        self,
        url: str,
        key: str,
        *,
        retry_seconds: float = 0,
        error: type[LoopplanError] = LoopplanError,
        key_name: str = "the API key",
    ) -> None:
        self.url, self._retry_seconds, self._error = url, retry_seconds, error
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise error(401, "unauthorized", f"{key_name} has characters that no key has")
        # A heartbeat must never wait for a connection behind slow requests.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4)
        headers = {"Authorization": f"Bearer {key}".strip()}
        with self._reaching():
            self._http = httpx.Client(base_url=url, headers=headers, timeout=_TIMEOUT_SECONDS, limits=limits)

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: Any = None, *, idempotent: bool = False, **options: Any) -> Any:
        """A request that may have taken effect is sent again only if it is a GET, or is marked as idempotent."""
        backoff = Backoff(self._retry_seconds)
        while True:
            try:
                with self._reaching():
                    return self._json(self._checked(self._http.request(method, path, json=body, **options)))
            except LoopplanError as error:
                is_safe = idempotent or method == "GET" or _had_no_effect(error)
                if not (is_safe and is_worth_retrying(error) and backoff.pause(error.retry_after)):
                    raise

    def get(self, path: str, /, **query: Any) -> Any:
        return self.call("GET", path, params={name: value for name, value in query.items() if value is not None})

    def items(self, path: str, /, **query: Any) -> Iterator[Any]:
        """Every item of a list, page after page."""
        page = self.get(path, **query)
        yield from page["items"]
        while page["next"]:
            page = self.get(path, **query, cursor=page["next"])
            yield from page["items"]

    def events(self, method: str, path: str, body: Any = None) -> Iterator[tuple[str, Any]]:
        """The name and data of each server-sent event of one response."""
        with self._reaching(), self._http.stream(method, path, json=body, headers=_STREAM) as response:
            yield from _events_in(self._checked(response))

    def follow(
        self,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        after: int = 0,
        retry_seconds: float | None = None,
        on_break: Callable[[LoopplanError], None] | None = None,
    ) -> Iterator[Any]:
        """Each event after the given `seq`, once and in order, until the server says that there will be no more."""
        backoff = Backoff(self._retry_seconds if retry_seconds is None else retry_seconds)
        while True:
            began_after, headers = after, _STREAM | {"Last-Event-ID": str(after)}
            try:
                with self._reaching(), self._http.stream("GET", path, params=query, headers=headers) as response:
                    if self._checked(response).status_code == 204:
                        return
                    backoff.reset()
                    for _, event in _events_in(response):
                        after = event["seq"]
                        yield event
            except LoopplanError as error:
                if not (is_worth_retrying(error) and backoff.pause(error.retry_after)):
                    raise
                if on_break:
                    on_break(error)
            else:
                # A server that is stopping ends each stream at once, and must not be asked in a tight loop.
                if after == began_after:
                    time.sleep(0.5)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise self._error(422, "request.invalid", "an argument is not UTF-8 text") from None
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise self._error(503, "server.unreachable", f"cannot reach loopplan at {self.url}: {error}") from error

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        response.read()
        try:
            body = response.json()
            error = self._error(response.status_code, body["code"], body["message"], body.get("details"))
        except (ValueError, KeyError, TypeError):
            error = self._not_loopplan(response)
        if (seconds := response.headers.get("Retry-After", "")).isdecimal():
            error.retry_after = int(seconds)
        raise error

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise self._not_loopplan(response) from None

    def _not_loopplan(self, response: httpx.Response) -> LoopplanError:
        return self._error(response.status_code, "server.error", f"{response.url} gave {response.status_code}")


def _had_no_effect(error: LoopplanError) -> bool:
    return isinstance(error.__cause__, _NEVER_SENT) or error.status == 429 or error.code == "overloaded"


def is_worth_retrying(error: LoopplanError) -> bool:
    """No amount of waiting repairs a malformed URL."""
    return error.is_temporary and not isinstance(error.__cause__, httpx.InvalidURL | httpx.UnsupportedProtocol)


def _events_in(response: httpx.Response) -> Iterator[tuple[str, Any]]:
    name, rest = "message", b""
    # Not iter_lines, which also breaks at U+2028 and the like inside users' text.
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            field, _, value = line.decode().partition(":")
            if field == "event":
                name = value.strip()
            elif field == "data":
                yield name, json.loads(value)
                name = "message"
