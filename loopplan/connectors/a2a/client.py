"""One A2A agent, through the SDK. Slow to import: get it from `tasks.connect`."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from typing import cast

import httpx
from a2a.client import A2ACardResolver, AgentCardResolutionError, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import (
    AgentCard,
    AgentInterface,
    CancelTaskRequest,
    GetTaskRequest,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    Task,
)
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol
from a2a.utils.errors import A2AError, InternalError, TaskNotCancelableError, TaskNotFoundError

from loopplan.base import limits
from loopplan.base.lru_cache import LruCache
from loopplan.connectors.a2a import parts
from loopplan.connectors.failures import DeliveryFailed, bad_status, unreachable
from loopplan.connectors.http_client import GuardedHttpClient
from loopplan.model.a2a import Address, Question, TaskProgress
from loopplan.model.channels import origin

_CARD_SECONDS = 60
_NO_CARD = 0, None
_BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


Cards = LruCache[Address, tuple[float, AgentCard | None]]
"""The agent card that each address served, if any, and when it expires."""


class RemoteAgent:
    """Its methods raise DeliveryFailed, whatever the agent answers."""

    def __init__(self, http: GuardedHttpClient, cards: Cards, address: Address) -> None:
        self._address, self._who = address, origin(address.url)
        self._http, self._cards, self._seconds = http, cards, http.timeout_seconds

    async def ask(
        self,
        question: Question,
        on_taken: Callable[[TaskProgress], Awaitable[float]],
        on_text: Callable[[str, bool], None] | None = None,
        patience: float = 0,
    ) -> TaskProgress:
        """Send a message, and give the task as it stands when it stops working, or when the time is up.

        `on_taken` is called on the agent's first answer, and gives the seconds for which to follow the task.
        That answer is waited for as long as any delivery, or for `patience` seconds if that is longer.
        """
        # Asked to return at once, an agent may show a task that this message continues as still paused.
        configuration = SendMessageConfiguration(return_immediately=not question.task_id, history_length=0)
        request = SendMessageRequest(message=parts.message_for(question), configuration=configuration)
        task, patience = Task(), max(patience, self._seconds)
        with self._translated():
            client = await self._client(seconds_to_post=patience + 60)
        async with aclosing(cast(AsyncGenerator[StreamResponse], client.send_message(request))) as events:
            with self._translated():
                async with asyncio.timeout(patience):
                    parts.apply(task, await anext(events), on_text)
                first = parts.progress_of(task)
                if not first.task_id and first.state != "completed":
                    raise ValueError("a task has no id")
            until = asyncio.get_running_loop().time() + await on_taken(first)
            # The agent has the task, so a broken stream loses nothing: it can be asked again.
            if first.state == "working" or (first.is_paused and question.task_id):
                with suppress(DeliveryFailed), self._translated():
                    async with asyncio.timeout_at(until):
                        async for event in events:
                            parts.apply(task, event, on_text)
                            if parts.state_of(task) != "working" and not event.HasField("artifact_update"):
                                break
        with self._translated():
            return await self._poll(parts.progress_of(task), until)

    async def _poll(self, progress: TaskProgress, until: float) -> TaskProgress:
        pause = _FIRST_PAUSE
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until):
                while progress.state == "working":
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.5, _LONGEST_PAUSE)
                    progress = await self.look_at(progress.task_id) or progress
        return progress

    async def look_at(self, task_id: str) -> TaskProgress | None:
        """None if the agent is unreachable for now."""
        try:
            with self._translated():
                client = await self._client(self._seconds)
                return parts.progress_of(await client.get_task(GetTaskRequest(id=task_id, history_length=0)))
        except DeliveryFailed as error:
            if error.retryable:
                return None
            raise

    async def cancel(self, task_id: str) -> None:
        with self._translated(), suppress(TaskNotFoundError, TaskNotCancelableError):
            await (await self._client(self._seconds)).cancel_task(CancelTaskRequest(id=task_id))

    async def _client(self, seconds_to_post: float) -> Client:
        # It holds no connection, so there is nothing to close.
        transport = GuardedTransport(self._http, self._address, self._seconds, seconds_to_post)
        http = httpx.AsyncClient(transport=transport, trust_env=False)
        expires, card = self._cards.get(self._address) or _NO_CARD
        if card is None or expires < time.monotonic():
            card = await self._find_card(http)
            self._cards.keep(self._address, (time.monotonic() + _CARD_SECONDS, card))
        return ClientFactory(ClientConfig(httpx_client=http, supported_protocol_bindings=_BINDINGS)).create(card)

    async def _find_card(self, http: httpx.AsyncClient) -> AgentCard:
        """The URL may be that of the card, of the folder that holds `.well-known`, or of the endpoint itself."""
        url = httpx.URL(self._address.url)
        if url.path.endswith(".json"):
            return await A2ACardResolver(http, str(url), "").get_agent_card()
        below = url.copy_with(path=url.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH)
        if card := await _card_at(http, below):
            return card
        # The card at a host's root may be that of another of its agents.
        card = await _card_at(http, url.join(AGENT_CARD_WELL_KNOWN_PATH)) if url.path != "/" else None
        if card and any(offer.url.rstrip("/") == str(url).rstrip("/") for offer in card.supported_interfaces):
            return card
        return AgentCard(supported_interfaces=[AgentInterface(url=str(url), protocol_binding=_BINDINGS[0])])

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._cards.keep(self._address, _NO_CARD)
            raise self._undelivered(error) from None

    def _undelivered(self, error: Exception) -> DeliveryFailed:
        """The SDK's messages quote URLs and the agent's words, so only their kinds are passed on."""
        if isinstance(error, DeliveryFailed):
            return error
        if isinstance(error, TimeoutError | StopAsyncIteration):
            return unreachable(f"{self._who} did not take the message in time")
        if isinstance(error, TaskNotFoundError):
            return DeliveryFailed("a2a.task_lost", f"{self._who} no longer knows the task")
        if isinstance(error.__cause__, httpx.HTTPStatusError):
            return bad_status(self._who, error.__cause__.response.status_code)
        if isinstance(error, InternalError):
            return unreachable(f"{self._who} reported an internal error")
        if isinstance(error, A2AError) and not isinstance(error, A2AClientError):
            return DeliveryFailed("delivery.rejected", f"{self._who} refused the request: {type(error).__name__}")
        return DeliveryFailed("a2a.invalid_response", f"{self._who} did not answer in A2A over JSON-RPC or HTTP+JSON")


async def _card_at(http: httpx.AsyncClient, url: httpx.URL) -> AgentCard | None:
    try:
        return await A2ACardResolver(http, str(url), "").get_agent_card()
    except AgentCardResolutionError as error:
        if error.status_code in (404, 405):
            return None
        raise


_LARGEST_RESPONSE = limits.REQUEST_BYTES


class GuardedTransport(httpx.AsyncBaseTransport):
    def __init__(self, http: GuardedHttpClient, address: Address, seconds: float, seconds_to_post: float) -> None:
        self._http, self._token, self._home = http, address.token, _site(httpx.URL(address.url))
        self._seconds = {"GET": seconds, "POST": seconds_to_post}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, headers = str(request.url.copy_with(userinfo=b"")), dict(request.headers)
        headers |= {"user-agent": "loopplan", "accept-encoding": "identity"}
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
