"""The connection to MongoDB, and transactions on it."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pymongo import AsyncMongoClient
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from loopplan.shapes import Page
from loopplan.store.abandoned import APP_NAME, Abandoned
from loopplan.store.changes import Changes

T = TypeVar("T")
Document = dict[str, Any]

_CONFLICT_SECONDS = 1

StoreError = PyMongoError
"""MongoDB did not answer, or not in time. A write that raised this may or may not have happened."""


@dataclass
class Transaction:
    session: AsyncClientSession
    topics: set[str] = field(default_factory=set)
    """Announced to every process if, and once, the transaction commits."""


class Database:
    def __init__(self, uri: str) -> None:
        self.client: AsyncMongoClient[Document] = AsyncMongoClient(
            uri,
            w="majority",
            journal=True,
            readConcernLevel="majority",
            tz_aware=True,
            serverSelectionTimeoutMS=5000,
            appname=APP_NAME,
        )
        self._database = self.client.get_default_database("loopplan")
        self._collections: dict[str, AsyncCollection[Document]] = {}
        self.changes = Changes(self["notices"])
        self._abandoned = Abandoned(self.client)

    def __getitem__(self, name: str) -> AsyncCollection[Document]:
        if name not in self._collections:
            self._collections[name] = self._database[name]
        return self._collections[name]

    async def transact(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Do work in one transaction. It may be called again, and each of its calls must pass `session=`."""
        topics: set[str] = set()
        suspicious_at = time.monotonic() + _CONFLICT_SECONDS

        async def attempt(session: AsyncClientSession) -> T:
            if time.monotonic() > suspicious_at:
                await self._abandoned.end()
            topics.clear()
            result = await work(Transaction(session, topics))
            if topics:
                await self.changes.publish(topics, session)
            return result

        async with self.client.start_session() as session:
            result = await session.with_transaction(attempt, read_concern=ReadConcern("snapshot"))
        self.changes.wake(topics)
        return result

    async def page(
        self,
        collection: str,
        query: Document,
        by: str,
        read: Callable[[Document], T],
        cursor: str | None,
        limit: int,
        *,
        descending: bool = False,
        projection: Document | None = None,
        hint: list[str] | None = None,
    ) -> Page[T]:
        """One page of a list that is ordered by a unique text field, whose value is the cursor."""
        if cursor:
            query = query | {by: {"$lt" if descending else "$gt": cursor}}
        order = [(by, -1 if descending else 1)]
        found = await self[collection].find(query, projection, sort=order, limit=limit + 1, hint=hint).to_list()
        following = found[limit - 1][by] if len(found) > limit else None
        return Page(items=[read(document) for document in found[:limit]], next=following)

    async def ping(self) -> None:
        await self._database.command("ping")
