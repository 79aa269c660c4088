"""Lets calls that arrive while a round trip is in flight share the next one. A lone call waits for nothing."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

A = TypeVar("A")
R = TypeVar("R")


class Batcher(Generic[A, R]):
    """A call joins only a batch that has not been sent, so it sees all that a round trip of its own would."""

    def __init__(
        self, serve: Callable[[list[A]], Awaitable[Sequence[R]]], most: int, size_of: Callable[[A], int] = lambda _: 1
    ) -> None:
        self._serve, self._most, self._weigh = serve, most, size_of
        self._queue: deque[tuple[A, asyncio.Future[R]]] = deque()
        self._server: asyncio.Task[None] | None = None

    async def __call__(self, item: A) -> R:
        done: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._queue.append((item, done))
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._drain())
        return await done

    async def _drain(self) -> None:
        while self._queue:
            batch, weight = [], 0
            while self._queue and weight < self._most:
                batch.append(self._queue.popleft())
                weight += self._weigh(batch[-1][0])
            try:
                results = await self._serve([item for item, _ in batch])
            except Exception as error:
                for _, done in batch:
                    if not done.cancelled():
                        done.set_exception(error)
            else:
                for (_, done), result in zip(batch, results, strict=True):
                    if not done.cancelled():
                        done.set_result(result)
