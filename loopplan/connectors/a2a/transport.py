"""Puts the SDK's HTTP requests through the guarded client. Slow to import: see `lazy_imports.preload`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import httpx

from loopplan.base import limits
from loopplan.connectors.failures import DeliveryFailed
from loopplan.connectors.http_client import GuardedHttpClient
from loopplan.model.a2a import Address
from loopplan.model.channels import origin

_LARGEST_RESPONSE = limits.REQUEST_BYTES


class GuardedTransport(httpx.AsyncBaseTransport):
    def __init__(self, http: GuardedHttpClient, address: Address, seconds: float, seconds_to_post: float) -> None:
        self._http, self._token, self._home = http, address.token, _site(httpx.URL(address.url))
        self._seconds = {"GET": seconds, "POST": seconds_to_post}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, headers = str(request.url.copy_with(userinfo=b"")), dict(request.headers)
        # An agent's card may name any host, so the token goes only to the one in its profile.
        if self._token and _site(request.url) == self._home:
            headers["authorization"] = f"Bearer {self._token}"
        body, closing = await request.aread() or None, AsyncExitStack()
        sending = self._http.request(request.method, url, headers, body, self._seconds[request.method])
        response = await closing.enter_async_context(sending)
        stream = _BoundedBody(response.content.iter_any(), closing, origin(url))
        # Without the other headers nothing is decompressed, so the bound holds for what is parsed.
        return httpx.Response(response.status, headers={"content-type": response.content_type}, stream=stream)


def _site(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


class _BoundedBody(httpx.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes], closing: AsyncExitStack, who: str) -> None:
        self._chunks, self._closing, self._who = chunks, closing, who

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with self._closing:
            async for chunk in self._chunks:
                if (size := size + len(chunk)) > _LARGEST_RESPONSE:
                    raise DeliveryFailed("limit.response_size", f"{self._who} sent more than the limit of 8 MiB")
                yield chunk

    async def aclose(self) -> None:
        await self._closing.aclose()
