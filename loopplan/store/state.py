"""State entries, the events that wrote them, and each namespace's count of its events."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from pymongo import IndexModel, ReplaceOne, ReturnDocument, UpdateOne

from loopplan.base import jsontext, limits
from loopplan.base.shapes import Page
from loopplan.model.state import StateEntry, StateEvent
from loopplan.store.database import Database, Document, Transaction

T = TypeVar("T")

INDEXES = {
    "state_entries": [],
    "state_namespaces": [],
    "state_events": [IndexModel(["tenant", "namespace", "seq"], unique=True)],
}
_PAGE_CHARACTERS = 8 * limits.MIB


def topic(tenant: str, namespace: str) -> str:
    return f"state:{tenant}{namespace}"


async def entry(db: Database, tenant: str, path: str, tx: Transaction | None = None) -> StateEntry | None:
    found = await db["state_entries"].find_one({"_id": tenant + path}, session=tx and tx.session)
    return _entry(found) if found else None


async def entries(db: Database, tenant: str, prefix: str, cursor: str | None, limit: int) -> Page[StateEntry]:
    """The entry at the prefix and those below it, by path."""
    start, after = tenant + prefix, tenant + (cursor or "")
    # "0" is the character after "/".
    below = {"_id": {"$gt": max(start + "/", after), "$lt": start + "0"}}
    query = below if cursor else {"$or": [{"_id": start}, below]}
    return await _page(db, "state_entries", query, "_id", _entry, lambda found: found.path, limit)


async def event(db: Database, tenant: str, event_id: str) -> StateEvent | None:
    found = await db["state_events"].find_one({"_id": event_id, "tenant": tenant})
    return _event(found) if found else None


async def events(db: Database, tenant: str, namespace: str, after: int, limit: int) -> Page[StateEvent]:
    query = {"tenant": tenant, "namespace": namespace, "seq": {"$gt": after}}
    return await _page(db, "state_events", query, "seq", _event, lambda found: str(found.seq), limit)


async def events_by_id(db: Database, tx: Transaction, ids: Collection[str]) -> dict[str, StateEvent]:
    found = await db["state_events"].find({"_id": {"$in": list(ids)}}, session=tx.session).to_list() if ids else []
    return {document["_id"]: _event(document) for document in found}


async def event_versions(db: Database, ids: Collection[str]) -> dict[str, int]:
    """Which version of its entry each event wrote."""
    found = db["state_events"].find({"_id": {"$in": list(ids)}}, ["version"])
    return {document["_id"]: document["version"] async for document in found}


async def versions(db: Database, tx: Transaction | None, tenant: str, paths: Collection[str]) -> dict[str, int]:
    query, session = {"_id": {"$in": [tenant + path for path in paths]}}, tx.session if tx else None
    cursor = db["state_entries"].find(query, ["path", "version"], batch_size=len(paths) + 1, session=session)
    return {document["path"]: document["version"] for document in await cursor.to_list()}


async def reserve(
    db: Database, tx: Transaction, tenant: str, counts: Mapping[str, int]
) -> tuple[dict[str, int], set[str]]:
    """Take so many numbers in each namespace. Gives the last one before them, and where steps have waited.

    Two transactions cannot both change a count, so this also makes the writes to a namespace take turns.
    """
    counters = db["state_namespaces"]
    changes = [({"_id": tenant + namespace}, {"$inc": {"seq": count}}) for namespace, count in counts.items()]
    if len(changes) == 1:
        options: Document = {"upsert": True, "return_document": ReturnDocument.AFTER, "session": tx.session}
        found = [await counters.find_one_and_update(*changes[0], **options)]
    else:
        await counters.bulk_write([UpdateOne(*change, upsert=True) for change in changes], session=tx.session)
        query = {"_id": {"$in": [tenant + namespace for namespace in counts]}}
        found = list(await counters.find(query, session=tx.session).to_list())
    last = {counter["_id"].removeprefix(tenant): counter["seq"] for counter in found if counter}
    awaited = {counter["_id"].removeprefix(tenant) for counter in found if counter and "waits" in counter}
    return {namespace: last[namespace] - count for namespace, count in counts.items()}, awaited


async def append(db: Database, tx: Transaction, tenant: str, new: Sequence[StateEvent]) -> None:
    """Store the events, and make the last one at each path its entry."""
    documents, latest = [], {}
    for item in new:
        value = {"value": jsontext.dumps(item.value)}
        documents.append({"_id": item.event_id, "tenant": tenant, **item.model_dump(exclude={"value"}), **value})
        latest[tenant + item.path] = {"tenant": tenant, **item.entry().model_dump(exclude={"value"}), **value}
        tx.topics.add(topic(tenant, item.namespace))
    await db["state_events"].insert_many(documents, session=tx.session)
    replacements = [ReplaceOne({"_id": place}, document, upsert=True) for place, document in latest.items()]
    await db["state_entries"].bulk_write(replacements, session=tx.session)


async def _page(
    db: Database,
    collection: str,
    query: Document,
    by: str,
    read: Callable[[Document], T],
    cursor_of: Callable[[T], str],
    limit: int,
) -> Page[T]:
    """A page that also ends when it grows large: a thousand values could take a gigabyte."""
    items: list[T] = []
    size = 0
    async with db[collection].find(query, sort=[(by, 1)], limit=limit + 1) as found:
        async for document in found:
            if len(items) == limit or size > _PAGE_CHARACTERS:
                return Page(items=items, next=cursor_of(items[-1]))
            items.append(read(document))
            size += len(document["value"])
    return Page(items=items)


def _entry(document: Document) -> StateEntry:
    return StateEntry.model_validate(document | {"value": jsontext.loads(document["value"])})


def _event(document: Document) -> StateEvent:
    return StateEvent.model_validate(document | {"value": jsontext.loads(document["value"])})
