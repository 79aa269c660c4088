"""The one HTTP client for URLs that API callers gave. Slow to import: see `lazy_imports.preload`."""

import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp

from loopplan.connectors.addresses import may_dial
from loopplan.connectors.failures import DeliveryFailed, unreachable
from loopplan.connectors.settings import DeliverySettings
from loopplan.infra.platform import Platform
from loopplan.model.channels import origin


class _AddressRefused(OSError):
    """An OSError, so that the host's other addresses are still tried."""


class GuardedHttpClient:
    def __init__(self, platform: Platform, settings: DeliverySettings) -> None:
        self._allowed = settings.allowed_networks
        self.timeout_seconds = settings.delivery_timeout_seconds
        # Servers drop idle connections after as little as two seconds, and a request that met one would use an attempt.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1, socket_factory=self._open_socket)
        self._session = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )
        platform.closing.push_async_callback(self._session.close)

    def _open_socket(self, found: aiohttp.AddrInfoType) -> socket.socket:
        """The check is on the socket's own address, so neither a name nor a second look-up can get round it."""
        family, kind, protocol, _, address = found
        if not may_dial(address[0], self._allowed):
            raise _AddressRefused
        return socket.socket(family, kind, protocol)

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises DeliveryFailed, also while the response is read. `seconds` bounds the whole exchange."""
        who = origin(url)
        try:
            async with self._session.request(
                method,
                url,
                headers={**headers, "user-agent": "loopplan", "accept-encoding": "identity"},
                data=body,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds),
            ) as response:
                yield response
        # aiohttp's own messages quote the whole URL, so none is passed on.
        except TimeoutError:
            raise unreachable(f"{who} did not answer within {seconds:g} s") from None
        except aiohttp.ClientSSLError:
            raise unreachable(f"TLS with {who} failed; check its certificate") from None
        except aiohttp.ClientConnectorDNSError:
            raise unreachable(f"the host name in {who} cannot be resolved") from None
        except aiohttp.ClientConnectorError as error:
            if isinstance(error.os_error, _AddressRefused):
                message = f"{who} is not at a public address; the operator can allow it in LOOPPLAN_ALLOWED_NETWORKS"
                raise DeliveryFailed("delivery.address_refused", message) from None
            raise unreachable(f"{who} took no connection") from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, UnicodeError):
            raise DeliveryFailed("delivery.address_refused", f"{who} is not a public or allowed address") from None
        except (aiohttp.ClientError, OSError):
            raise unreachable(f"{who} broke off, or did not answer in HTTP") from None
