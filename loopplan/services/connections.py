"""Using a connection: who may, with what credentials, and how many calls at once."""

import asyncio
import base64
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus, urlencode

from yarl import URL

from loopplan.agents.slots import RetryAfter
from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.base.lru_cache import LruCache
from loopplan.base.retries import read_retry_after
from loopplan.connectors.bulkhead import Throttled
from loopplan.connectors.failures import DeliveryFailed
from loopplan.connectors.responses import Redactor, Response
from loopplan.language.http_parts import Pairs
from loopplan.language.times import parse_duration
from loopplan.model.connections import Connection, OAuth2
from loopplan.model.jobs import Job
from loopplan.services.container import Services
from loopplan.services.directory.operations import DirectoryCache
from loopplan.store import directory
from loopplan.store.leases import Claim

if TYPE_CHECKING:
    from loopplan.connectors.http_client import GuardedHttpClient

_CONNECTIONS_KEPT = 1000
_TOKEN_SECONDS = 3600
"""For a token that does not say when it expires."""
_OAUTH2_ERRORS = (
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_grant",
    "invalid_client",
    "invalid_request",
)
"""Those of RFC 6749, the most telling first. Nothing else of a refusal is shown, because it may quote the secret."""


@dataclass(slots=True)
class Credentials:
    headers: dict[str, str] = field(repr=False)
    """By their names in lower case."""
    redactor: Redactor
    expires: float = float("inf")
    has_worked: bool = False


class Connections:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._current = DirectoryCache(services, self._read)
        self._opened = LruCache[tuple[str, str], OpenConnection](_CONNECTIONS_KEPT)

    async def open(self, tenant: str, name: str, plan: str) -> "OpenConnection":
        connection = await self._current.get((tenant, name))
        if connection.declared.plans is not None and plan not in connection.declared.plans:
            raise ApiError(403, "connection.not_allowed", f'the connection "{name}" does not list the plan "{plan}"')
        return connection

    async def _read(self, key: tuple[str, str]) -> "OpenConnection":
        tenant, name = key
        if not (declared := await directory.get(self._services.db, tenant, Connection, name)):
            raise ApiError(404, "connection.unknown", f'there is no connection "{name}"; an admin can apply one')
        known = self._opened.get(key)
        is_unchanged = known and known.declared == declared
        return self._opened.keep(
            key, known if known and is_unchanged else OpenConnection(self._services, tenant, declared)
        )


class OpenConnection:
    """A connection as one process uses it, with the credentials that it has worked out."""

    def __init__(self, services: Services, tenant: str, declared: Connection) -> None:
        self.declared = declared
        self.timeout_seconds = parse_duration(declared.timeout).total_seconds()
        self._services, self._tenant = services, tenant
        self._base = _encoded(declared.base_url)
        self._credentials: Credentials | None = None
        self._fetching: asyncio.Task[Credentials] | None = None

    def url(self, path: str, query: Pairs) -> str:
        url = f"{self._base.rstrip('/')}/{path.lstrip('/')}" if path[:1] not in ("", "?") else self._base + path
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query, quote_via=quote)}" if query else url

    @asynccontextmanager
    async def turn(self, job: Job) -> AsyncIterator[None]:
        """Room for one call, in this worker and under the connection's own limit. Raises Throttled."""
        services, lease = self._services, None
        if limit := self.declared.max_concurrency:
            pool = f"{self._tenant}/Connection/{self.declared.id}"
            claim = Claim(pool, None, "", background=True, run_id=job.run_id, limit=limit)
            if isinstance(taken := await services.slots.wait_for(claim), RetryAfter):
                raise Throttled(taken.seconds)
            lease = taken
        try:
            await services.bulkhead.wait_for_room(self._tenant, self._base)
            with services.bulkhead.take(self._tenant, self._base, run_id=job.run_id):
                yield
        finally:
            if lease:
                services.slots.release(lease)

    async def credentials(self, http: "GuardedHttpClient") -> Credentials:
        if not self._credentials or self._credentials.expires < time.monotonic():
            # All the calls that need a token share one request for it.
            if not self._fetching or self._fetching.done():
                self._fetching = self._services.spawn(self._new_credentials(http))
            self._credentials = await asyncio.shield(self._fetching)
        return self._credentials

    def forget_token(self, refused: Credentials) -> bool:
        """Whether the service has refused a token that it took before, so that a new one is worth a try."""
        if self._credentials is refused:
            self._credentials = None
        return refused.has_worked and bool(self.declared.auth and self.declared.auth.oauth2)

    async def _new_credentials(self, http: "GuardedHttpClient") -> Credentials:
        auth, decrypt = self.declared.auth, self._services.cipher.decrypt
        if auth and auth.oauth2:
            return await self._token(http, auth.oauth2, decrypt(auth.oauth2.client_secret))
        if auth and auth.basic:
            pair = _basic(auth.basic.username, password := decrypt(auth.basic.password))
            return Credentials({"authorization": f"Basic {pair}"}, Redactor([password, pair]))
        if auth and auth.header:
            value = decrypt(auth.header.value)
            # A value such as "Token abc" may be echoed without its first word.
            return Credentials({auth.header.name.lower(): value}, Redactor([value, *value.split()[1:][-1:]]))
        if auth and auth.bearer:
            return Credentials({"authorization": f"Bearer {(token := decrypt(auth.bearer))}"}, Redactor([token]))
        return Credentials({}, Redactor([]))

    async def _token(self, http: "GuardedHttpClient", oauth2: OAuth2, secret: str) -> Credentials:
        form = [("grant_type", "client_credentials"), *([("scope", " ".join(oauth2.scopes))] if oauth2.scopes else [])]
        pair = _basic(quote_plus(oauth2.client_id), quote_plus(secret))
        response = first = await self._ask_for_token(http, oauth2, form, [("authorization", f"Basic {pair}")])
        if response.status in (400, 401):
            # RFC 6749 requires servers to take the header, but many take the client's secret only in the body.
            form += [("client_id", oauth2.client_id), ("client_secret", secret)]
            response = await self._ask_for_token(http, oauth2, form, [])
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            granted = response.json()
            token, seconds = granted["access_token"], float(granted.get("expires_in") or _TOKEN_SECONDS)
            if response.status == 200 and token and token.isascii() and token.isprintable():
                expires = time.monotonic() + seconds - min(seconds / 2, 60)
                return Credentials({"authorization": f"Bearer {token}"}, Redactor([token, secret, pair]), expires)
        reason = next((f" ({name})" for name in _OAUTH2_ERRORS if name.encode() in first.body + response.body), "")
        raise DeliveryFailed(
            "connection.auth_failed",
            f'the token endpoint of "{self.declared.id}" answered {response.status}{reason}, and gave no access token',
            retryable=response.status == 429 or response.status >= 500,
            retry_after=read_retry_after(response.headers.get("retry-after"), clock.now()),
            sent=False,
        )

    async def _ask_for_token(self, http: "GuardedHttpClient", oauth2: OAuth2, form: Pairs, headers: Pairs) -> Response:
        headers = [*headers, ("content-type", "application/x-www-form-urlencoded"), ("accept", "application/json")]
        try:
            body = urlencode(form).encode()
            return await http.fetch("POST", _encoded(oauth2.token_url), headers, body, self.timeout_seconds)
        except DeliveryFailed as error:
            message = f"no access token could be had: {error.message}"
            raise DeliveryFailed("http.unreachable", message, retryable=error.retryable, sent=False) from None


def _basic(username: str, password: str) -> str:
    return base64.b64encode(f"{username}:{password}".encode()).decode()


def _encoded(url: str) -> str:
    try:
        return str(URL(url))
    except ValueError:
        raise ApiError(422, "http.unreachable", "the connection has a URL whose host is not valid") from None
