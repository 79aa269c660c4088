"""The connection to MongoDB, and transactions on it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from pymongo import AsyncMongoClient, ReadPreference
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import BulkWriteError, InvalidOperation, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

from loopplan.base.batcher import Batcher
from loopplan.base.shapes import Page
from loopplan.store.changes import Changes

T = TypeVar("T")
Document = dict[str, Any]

_CONFLICT_SECONDS = 1
_AT_ONCE, _SMALL_AT_ONCE = 32, 256
_DUPLICATE_KEY = 11000
MERGED_RANGES = 200
"""MongoDB merges up to this many ranges of an index in order, and sorts all that it finds in more."""

StoreError = PyMongoError
"""MongoDB did not answer, or not in time. A write that raised this may or may not have happened."""


def only_duplicates(error: BulkWriteError) -> bool:
    """Whether every write is stored, but for those that a unique index refused."""
    codes = {problem["code"] for problem in error.details["writeErrors"]}
    return not error.details["writeConcernErrors"] and codes <= {_DUPLICATE_KEY}


@dataclass
class Transaction:
    session: AsyncClientSession
    topics: set[str] = field(default_factory=set)
    """Announced to every process if, and once, the transaction commits."""
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    """Called in this process if, and once, the transaction commits."""


class Database:
    def __init__(self, uri: str) -> None:
        self.client: AsyncMongoClient[Document] = AsyncMongoClient(
            uri,
            w="majority",
            journal=True,
            readConcernLevel="majority",
            # This overrides the address. A transaction needs the primary, and other reads must see earlier writes.
            read_preference=ReadPreference.PRIMARY,
            tz_aware=True,
            serverSelectionTimeoutMS=5000,
            appname=APP_NAME,
        )
        self._database = self.client.get_default_database("loopplan")
        self._collections: dict[str, AsyncCollection[Document]] = {}
        self._readers: dict[tuple[str, tuple[str, ...]], Batcher[str, Document | None]] = {}
        self._inserters: dict[str, Batcher[Document, bool]] = {}
        self.changes = Changes(self["notices"])
        self._abandoned = Abandoned(self.client)

    def __getitem__(self, name: str) -> AsyncCollection[Document]:
        if name not in self._collections:
            self._collections[name] = self._database[name]
        return self._collections[name]

    async def by_id(self, collection: str, identity: str, fields: tuple[str, ...] = ()) -> Document | None:
        """Callers who ask at the same time share one query, and must not change what they are given."""
        if (collection, fields) not in self._readers:
            read = partial(self._read, collection, fields)
            self._readers[collection, fields] = Batcher(read, _SMALL_AT_ONCE if fields else _AT_ONCE)
        return await self._readers[collection, fields](identity)

    async def _read(self, collection: str, fields: tuple[str, ...], identities: list[str]) -> list[Document | None]:
        query = {"_id": {"$in": identities}}
        found = await self[collection].find(query, fields or None, batch_size=len(identities) + 1).to_list()
        by_identity = {document["_id"]: document for document in found}
        return [by_identity.get(identity) for identity in identities]

    async def insert(self, collection: str, document: Document) -> bool:
        """False if a unique index refuses it. Callers who insert at the same time share one journal write."""
        if collection not in self._inserters:
            self._inserters[collection] = Batcher(partial(self._insert, collection), _SMALL_AT_ONCE)
        return await self._inserters[collection](document)

    async def _insert(self, collection: str, documents: list[Document]) -> list[bool]:
        refused = set()
        try:
            await self[collection].insert_many(documents, ordered=False)
        except BulkWriteError as error:
            if not only_duplicates(error):
                raise
            refused = {problem["index"] for problem in error.details["writeErrors"]}
        return [index not in refused for index in range(len(documents))]

    async def transact(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Do work in one transaction. It may be called again, and each of its calls must pass `session=`."""
        topics: set[str] = set()
        afterwards: list[Callable[[], None]] = []
        suspicious_at = time.monotonic() + _CONFLICT_SECONDS

        async def attempt(session: AsyncClientSession) -> T:
            if time.monotonic() > suspicious_at:
                await self._abandoned.end()
            topics.clear()
            afterwards.clear()
            result = await work(Transaction(session, topics, afterwards))
            if topics:
                await self.changes.publish(topics, session)
            return result

        async with self.client.start_session() as session:
            result = await session.with_transaction(attempt, read_concern=ReadConcern("snapshot"))
        self.changes.wake(topics)
        for call in afterwards:
            call()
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


log = logging.getLogger(__name__)

APP_NAME = "loopplan"
_STILL_SECONDS = 2


class Abandoned:
    def __init__(self, client: AsyncMongoClient[dict[str, Any]]) -> None:
        self._admin = client.admin
        self._looking = False

    async def end(self) -> None:
        """For a transaction that keeps being rolled back. One caller looks, and the others go on trying."""
        if self._looking:
            return
        self._looking = True
        try:
            if not (before := await self._idle()):
                return
            await asyncio.sleep(_STILL_SECONDS)
            if still := [{"id": one["id"]} for one in await self._idle() if one in before]:
                await self._admin.command("killSessions", still)
                log.warning("ended %d transactions that another process had left open", len(still))
        except OperationFailure as error:
            log.warning("transactions that were left open stay until MongoDB ends them: %s", error)
        finally:
            self._looking = False

    async def _idle(self) -> list[dict[str, Any]]:
        """This database user's own open transactions, which takes no privilege to list or to end."""
        progress = {"number": "$transaction.parameters.txnNumber", "active": "$transaction.timeActiveMicros"}
        pipeline: list[dict[str, Any]] = [
            {"$currentOp": {"idleSessions": True}},
            {"$match": {"type": "idleSession", "appName": APP_NAME}},
            {"$project": {"id": "$lsid.id", **progress}},
        ]
        found = await self._admin.aggregate(pipeline, readConcern={"level": "local"})
        return await found.to_list()


# A bad value or path, a duplicate key, a failed validation, and a document or a transaction that is too large.
_REFUSALS = {2, 9, 14, 28, 40, 52, 66, 121, 257, 388, 10334, 11000, 17419, 17420}


def is_store_outage(error: BaseException) -> bool:
    if isinstance(error, BulkWriteError):
        return not any(problem["code"] in _REFUSALS for problem in error.details["writeErrors"])
    if isinstance(error, OperationFailure):
        return error.code not in _REFUSALS
    return isinstance(error, PyMongoError) and not isinstance(error, InvalidOperation)
