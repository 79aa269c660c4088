"""The one HTTP client for URLs that API callers gave, with its guard against SSRF.

Slow to import: see `lazy_imports.preload`.
"""

import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import aiohttp
from yarl import URL

from loopplan.base import limits, tracing
from loopplan.connectors.failures import DeliveryFailed, unreachable
from loopplan.connectors.responses import Response
from loopplan.connectors.settings import DeliverySettings
from loopplan.infra.platform import Platform
from loopplan.language.http_parts import Pairs
from loopplan.model.channels import origin

Network = IPv4Network | IPv6Network

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some releases of Python count these as global: protocol assignments, Azure's host service, 6to4 and Teredo.
_NOT_PUBLIC = (
    IPv4Network("192.0.0.0/24"),
    IPv4Network("168.63.129.16/32"),
    IPv6Network("2002::/16"),
    IPv6Network("2001::/32"),
)


def may_dial(text: str, allowed: Sequence[Network]) -> bool:
    """Whether an IP address is a public one, or in one of the operator's networks."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return any(address in network for network in allowed) or _is_public(address)


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in found for found in _NOT_PUBLIC)


_CONNECT_SECONDS = 10
_HEADER_BYTES = 32 * limits.KIB
"""Of one header of a response. A Content-Security-Policy can be longer than aiohttp's default of 8 KiB."""


class _AddressRefused(OSError):
    """An OSError, so that the host's other addresses are still tried."""


class GuardedHttpClient:
    def __init__(self, platform: Platform, settings: DeliverySettings) -> None:
        self._allowed = settings.allowed_networks
        self.timeout_seconds = settings.delivery_timeout_seconds
        # Servers drop idle connections after as little as two seconds, and a request that met one would use an attempt.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1, socket_factory=self._open_socket)
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=_HEADER_BYTES,
            # aiohttp would call an empty POST `application/octet-stream`, which many services refuse.
            skip_auto_headers=["content-type"],
            headers={"user-agent": "loopplan", "accept-encoding": "identity"},
        )
        platform.closing.push_async_callback(self._session.close)

    def _open_socket(self, found: aiohttp.AddrInfoType) -> socket.socket:
        """The check is on the socket's own address, so neither a name nor a second look-up can get round it."""
        family, kind, protocol, _, address = found
        if not may_dial(address[0], self._allowed):
            raise _AddressRefused
        return socket.socket(family, kind, protocol)

    async def fetch(self, method: str, url: str, headers: Pairs, body: bytes | None, seconds: float) -> Response:
        """Send a request to a URL that has been encoded already, and read up to 1 MiB of the response."""
        async with self.request(method, URL(url, encoded=True), headers, body, seconds, unpack=True) as response:
            content = bytearray()
            while len(content) <= limits.VALUE_BYTES and (chunk := await response.content.readany()):
                content += chunk
            try:
                encoding = response.get_encoding()
            except RuntimeError:
                encoding = "utf-8"
        received: dict[str, str] = {}
        for raw_name, raw_value in response.raw_headers:
            name, value = raw_name.decode(errors="replace").lower(), raw_value.decode(errors="replace")
            received[name] = f"{received[name]}, {value}" if name in received else value
        return Response(response.status, received, bytes(content), encoding, len(content) > limits.VALUE_BYTES)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str | URL,
        headers: Mapping[str, str] | Pairs,
        body: bytes | None,
        seconds: float,
        *,
        unpack: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises DeliveryFailed, also while the response is read. `seconds` bounds the whole exchange."""
        # A connection that times out is told apart from a response that does, because nothing has been sent.
        timeout = aiohttp.ClientTimeout(
            total=seconds, connect=min(seconds * 0.9, _CONNECT_SECONDS), ceil_threshold=3600
        )
        with tracing.http_call(method, url, headers) as (span, headers):
            try:
                async with self._session.request(
                    method,
                    url,
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    timeout=timeout,
                    auto_decompress=unpack,
                ) as response:
                    span.set_status_code(response.status)
                    yield response
            except (aiohttp.ClientError, OSError, UnicodeError) as error:
                raise _in_words(error, origin(str(url)), seconds) from None


def _in_words(error: Exception, who: str, seconds: float) -> DeliveryFailed:
    """aiohttp's own messages quote the whole URL, so none is passed on."""
    match error:
        case aiohttp.ClientSSLError():
            return unreachable(f"TLS with {who} failed; check its certificate", sent=False)
        case aiohttp.ClientConnectorDNSError():
            return unreachable(f"the host name in {who} cannot be resolved", sent=False)
        case aiohttp.ClientConnectorError(os_error=_AddressRefused()):
            message = f"{who} is not at a public address; the operator can allow it in LOOPPLAN_ALLOWED_NETWORKS"
            return DeliveryFailed("delivery.address_refused", message, sent=False)
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return unreachable(f"{who} refused the connection, or cannot be reached", sent=False)
        case aiohttp.InvalidURL() | aiohttp.NonHttpUrlClientError() | UnicodeError():
            return DeliveryFailed("delivery.address_refused", f"{who} is not a public or allowed address", sent=False)
        case TimeoutError():
            return unreachable(f"{who} did not answer within {seconds:g} s")
    return unreachable(f"{who} closed the connection early, or did not answer in HTTP")
