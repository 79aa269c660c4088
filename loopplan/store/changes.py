"""How processes wake each other without polling.

A transaction announces topics by inserting one notice, and each process follows the notices with its one change
stream. A wake-up is only a hint to read again: the query is the truth, and a slow sweep covers a missed notice.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from pymongo import IndexModel
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import PyMongoError

from loopplan.base import clock

T = TypeVar("T")
log = logging.getLogger(__name__)

INDEXES = {"notices": [IndexModel("at", expireAfterSeconds=60)]}
SWEEP_SECONDS = 5.0


class Listener:
    def __init__(self) -> None:
        self.event = asyncio.Event()
        self.announced = False
        """A committed transaction named the topic. The event is also set when a notice may have been missed."""

    async def wait(self, seconds: float) -> None:
        """Return once the topic has been announced since listening began, or after so many seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.event.wait()


class Changes:
    def __init__(self, notices: AsyncCollection[dict[str, Any]]) -> None:
        self._notices = notices
        self._listeners: dict[str, set[Listener]] = {}
        self._process = secrets.token_hex(8)
        self._draining = False

    async def publish(self, topics: Iterable[str], session: AsyncClientSession) -> None:
        notice = {"topics": list(topics), "from": self._process, "at": clock.now()}
        await self._notices.insert_one(notice, session=session)

    def wake(self, topics: Iterable[str], *, announced: bool = True) -> None:
        """Wake this process's listeners."""
        for topic in topics:
            for listener in self._listeners.get(topic, ()):
                listener.announced |= announced
                listener.event.set()

    def drain(self) -> None:
        """End every long-poll with what it has, because the process is stopping."""
        self._draining = True
        self.wake(self._listeners, announced=False)

    @property
    def draining(self) -> bool:
        return self._draining

    @contextmanager
    def listen(self, *topics: str) -> Iterator[Listener]:
        """Begin listening before reading, so that a change between the read and the wait is not missed."""
        listener = Listener()
        for topic in topics:
            self._listeners.setdefault(topic, set()).add(listener)
        try:
            yield listener
        finally:
            for topic in set(topics):
                self._listeners[topic].remove(listener)
                if not self._listeners[topic]:
                    del self._listeners[topic]

    async def until(
        self, topic: str, read: Callable[[], Awaitable[T]], ready: Callable[[T], object], seconds: float
    ) -> T:
        """Long-poll: read until the result is ready or the time is up, and return the last result."""
        deadline = time.monotonic() + seconds
        while True:
            with self.listen(topic) as announced:
                result = await read()
                left = deadline - time.monotonic()
                if ready(result) or left <= 0 or self._draining:
                    return result
                await announced.wait(min(left, SWEEP_SECONDS))

    async def follow(self) -> None:
        """Pass other processes' notices to this one's listeners, for as long as the process lives."""
        others = {"operationType": "insert", "fullDocument.from": {"$ne": self._process}}
        pipeline: list[dict[str, Any]] = [{"$match": others}, {"$project": {"fullDocument.topics": 1}}]
        while True:
            try:
                async with await self._notices.watch(pipeline) as stream:
                    self.wake(self._listeners, announced=False)
                    async for change in stream:
                        self.wake(change["fullDocument"]["topics"])
            except PyMongoError as error:
                log.warning("the change stream broke and will be opened again: %s", error)
                await asyncio.sleep(0.5)
